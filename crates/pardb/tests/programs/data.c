/* Values of the kinds that C has. */
#include <math.h>
#include <stdbool.h>
#include <stdint.h>

enum colour { RED, GREEN = 5, BLUE };
enum access { READ = 1, WRITE = 2, RUN = 8 };

typedef struct node {
    int key;
    struct node *next;
} node_t;

struct grid {
    int size[2];
    double spacing;
    char name[16];
    enum colour colour;
    unsigned flag : 1;
    int level : 5;
    union {
        int as_int;
        float as_float;
    };
    node_t *head;
};

node_t second = {2, 0}, first = {1, &second};
struct grid grid = {{4, 8}, 0.1, "coarse", BLUE, 1, -3, {1078530011}, &first};
double matrix[2][3] = {{1, 2.5, -3}, {1e-7, 1e20, 0}};
int zeros[300], ramp[300];
char padded[64] = "ab";
const char *greeting = "tab\t\"quote\" \033[31m\377";
uint8_t bytes[3] = {1, 128, 255};
unsigned long long huge = 18446744073709551615ull;
enum access access = READ | RUN;
bool truth = true;
float third = 1.0f / 3;
double infinite = -INFINITY;
static short private_value = -7;

int add(int a, int b) { return a + b + private_value; }
int (*operation)(int, int) = add;

void inspect(int n, const double row[n], struct grid copy) {
    int squares[n];
    squares[0] = 0;
    for (int i = 1; i < n; i++)
        squares[i] = i * i;
    {
        int n = squares[2] + 38;
        private_value += n + row[0] + copy.level; /* @inspect */
    }
}

int main(void) {
    for (int i = 0; i < 300; i++)
        ramp[i] = i;
    inspect(3, matrix[0], grid);
    return grid.size[0] - 4;
}
