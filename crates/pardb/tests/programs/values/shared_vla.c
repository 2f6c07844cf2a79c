/* An OpenMP loop that shares variable-length arrays. */
#include <stdio.h>

static void fill_values(int element_count) {
    int values[element_count];
    double grid[2][element_count];
    int offset = 10;
    for (int i = 0; i < element_count; i++) {
        values[i] = -1;
        grid[0][i] = grid[1][i] = i;
    }
#pragma omp parallel for num_threads(2)
    for (int i = 0; i < element_count; i++) {
        values[i] = i + (int)grid[1][i] + offset; /* @body */
    }
    // cppcheck-suppress uninitvar
    printf("%d\n", values[7]);
}

int main(void) { fill_values(8); }
