/* As items.c, in OpenMP. */
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int count = argc > 1 ? atoi(argv[1]) : 1, *cells = calloc(count, sizeof *cells);
#pragma omp target teams distribute parallel for map(cells[:count])
    for (int own = 0; own < count; own++) {
        cells[own] = 2 * own;
    }
    puts("filled");
    free(cells);
    return 0;
}
