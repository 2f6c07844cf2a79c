/* Control flow of many kinds, for comparing steps and frames with another debugger's. */
#include <stdio.h>
#include <stdlib.h>

#define OWN_FRAME __attribute__((noinline))

volatile int sink;
int start_value = 3;

static inline int square(int x) {
    sink = x;
    return x * x; /* @square */
}

static inline int sum_of_squares(int a, int b) {
    int first = square(a);
    int second = square(b);
    return first + second;
}

OWN_FRAME int leaf(int n, double scale) {
    sink += n; /* @leaf */
    return (int)(n * scale);
}

OWN_FRAME int passes_on(int n) {
    sink = n;
    return leaf(n + 1, 2.5); /* @tail */
}

OWN_FRAME int factorial(int n) {
    if (n <= 1) /* @factorial */
        return 1;
    int rest = factorial(n - 1); /* @recurse */
    sink = rest; /* @recursed */
    return n * rest;
}

OWN_FRAME int choose(int kind, int value) {
    switch (kind) {
    case 0:
        sink = 10;
        break;
    case 1:
        value += leaf(value, 1.0);
        break;
    case 2:
        sink = value;
        value *= 7;
        break;
    case 3:
        return passes_on(value);
    case 4:
        sink -= 2;
        break;
    default:
        value = -value;
    }
    return value;
}

OWN_FRAME long busy(long count) {
    long total = 0;
    for (long i = 0; i < count; i++) total += sink + 1; /* @one_line_loop */
    return total; /* @after_one_line_loop */
}

int (*volatile indirect)(int) = factorial;

int main(int argc, char **argv) {
    int total = start_value;
    char text[32];
    for (int round = 0; round < 6; round++) { /* @loop */
        total += choose(round, total % 5);
        total += sum_of_squares(round, total % 3); /* @loop_end */
    }
    total += passes_on(total % 7); /* @after_loop */
    total += indirect(start_value + 1); /* @indirect */
    snprintf(text, sizeof text, "%d", total);
    total = atoi(text);
    sink = 0;
    total += busy(argc > 1 ? atol(argv[1]) : 3) > 0;
    printf("total %d\n", total); /* @print */
    return 0;
}
