/* Results that come back in each kind of register, and in memory. */
#include <complex.h>

struct mixed {
    float x, y;
    int count;
};
struct large {
    long words[3];
};

static struct mixed mixed(void) { return (struct mixed){1.5f, 2.5f, 7}; }
static struct large large(void) { return (struct large){{1, 2, 3}}; }
static long double extended(void) { return 1.0L / 3; }
static double complex imaginary(void) { return 1 + 2 * I; }
static __int128 wide(void) { return (__int128)1 << 70; }

int main(void) { return mixed().count + large().words[0] + extended() + creal(imaginary()) + (wide() > 0) < 0; }
