/* Variables that no unevaluated operand and no assignment to a copy may change. */
#include <stdio.h>

struct cell {
    double mass;
    int owner;
    unsigned flag : 3;
    int corners[3];
    struct cell *next;
};
struct __attribute__((packed)) header {
    char kind;
    int length;
    char padding[3];
};
typedef int aligned_int __attribute__((aligned(32)));

struct cell neighbour = {1.5, 7, 0, {0, 0, 0}, NULL};
struct cell cell = {2.5, 3, 1, {4, 5, 6}, &neighbour};
struct cell *null_cell;
struct header header;
aligned_int aligned;
double samples[4] = {1, 2, 3, 4};
char large[2 << 20];
int cursor;

int advance(void) { return ++cursor; }
struct cell copy_cell(void) { cursor++; return cell; }
double clear_first(double *values) { double first = values[0]; values[0] = 0; return first; }

int main(void) {
    int is_unchanged = 1; /* @ready */
    is_unchanged &= cursor == 0 && cell.mass == 2.5 && cell.owner == 3 && cell.flag == 1 && cell.corners[1] == 5;
    is_unchanged &= samples[0] == 1 && samples[1] == 2;
    puts(is_unchanged ? "ok" : "changed");
    return 0;
}
