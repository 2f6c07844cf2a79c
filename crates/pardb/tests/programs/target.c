/* OpenMP's target regions on two devices. argv[1] is "fault" or "spin". */
#include <stdio.h>
#include <string.h>

#pragma omp declare target
int visits = 100;

int weigh(int value, const int *trap) {
    int heavy = 2 * value; /* @weigh */
    return value == 52 && heavy ? heavy + *trap : heavy; /* @fault */
}
#pragma omp end declare target

static void scale(int *cells, int rows, int device, int faults, int by) {
#pragma omp target teams distribute parallel for collapse(2) map(cells[:32]) device(device) /* @submit */
    for (int row = 0; row < rows; row++)
        for (int column = 0; column < 4; column++) {
            int own = 10 * row + column, zero = 0;
            int heavy = weigh(own, faults ? NULL : &zero); /* @call */
            cells[4 * row + column] = heavy * by; /* @store */
        }
}

/* The compiler describes the variables of a loop with constant bounds in another way. */
static int count_odd(void) {
    int odd = 0, bit;
#pragma omp target teams distribute parallel for private(bit) reduction(+ : odd) device(2)
    for (int cell = 10; cell < 5000; cell += 2) {
        bit = cell / 2 % 2;
        odd += bit; /* @odd */
    }
#pragma omp target parallel device(2) map(odd)
    {
#pragma omp for
        for (int late = 0; late < odd; late++)
            weigh(late % 2, NULL); /* @late */
    }
    return odd;
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    int cells[32] = {0};
    volatile int spins = !strcmp(mode, "spin");
    scale(cells, 8, 2, !strcmp(mode, "fault"), 3);
    for (int device = 1; device >= 0; device--) {
#pragma omp target device(device)
        {
            visits += 1 + device;
            while (spins) {} /* @spin */
        }
    }
    puts(cells[31] == 438 && count_odd() == 1248 && visits == 100 ? "ok" : "harmed"); /* @done */
    return 0;
}
