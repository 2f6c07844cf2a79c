/* Operators and calls with SIMD vectors. */
#include <stdarg.h>

#include "compiled_results.h"

typedef double Doubles __attribute__((vector_size(16)));
typedef float Floats __attribute__((vector_size(16)));
typedef int Ints __attribute__((vector_size(16)));
typedef unsigned char Bytes __attribute__((vector_size(8)));
typedef short Pair __attribute__((vector_size(4)));
typedef double Wide __attribute__((vector_size(32)));
struct wrapped {
    Wide lanes;
};

Doubles upper = {10, 20}, lower = {1, 2};
Floats weights = {1, 2, 3, 4};
Ints counts = {1, -2, 3, 8};
Bytes bytes = {200, 100, 1, 2, 3, 4, 5, 6};
Pair offsets = {5, 6};
struct wrapped wrapped;

int sum_pair(Pair input) { return input[0] + input[1]; }
Pair swap_pair(Pair input) { return (Pair){input[1], input[0]}; }
Bytes double_bytes(Bytes input) { return input + input; }
double get_first(struct wrapped input) { return input.lanes[0]; }

Floats get_variadic(int count, ...) {
    va_list list;
    va_start(list, count);
    Floats first = va_arg(list, Floats);
    va_end(list);
    return first;
}

int main(void) {
    EXPECT((upper - lower)[1]);
    EXPECT((upper + 1)[1]);
    EXPECT((100 / upper)[1]);
    EXPECT((upper * lower + 0.5)[0]);
    EXPECT((-weights)[2]);
    EXPECT((~counts)[1]);
    EXPECT((counts % 3)[3]);
    EXPECT((counts >> 1)[1]);
    EXPECT((counts << (counts & 3))[2]);
    EXPECT((counts ^ 5)[0]);
    EXPECT((int)(bytes + bytes)[0]);
    EXPECT((weights > 2)[2]);
    EXPECT((weights > 2)[1]);
    EXPECT(sizeof((upper == lower)[0]));
    // cppcheck-suppress sizeofCalculation
    EXPECT(sizeof(upper + lower));
    EXPECT(((Ints)weights)[0]);
    EXPECT((int)offsets);
    EXPECT(sum_pair(offsets));
    EXPECT(swap_pair(offsets)[0]);
    EXPECT((int)double_bytes(bytes)[1]);
    EXPECT(get_variadic(1, weights)[3]);
    EXPECT(get_variadic(1, weights + weights)[1]);
    return 0; /* @ready */
}
