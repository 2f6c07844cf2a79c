/* Shared and private variables of OpenMP. */
#include <omp.h>
#include <stdio.h>

__attribute__((noinline)) static void note(int *sum, int value) {
#pragma omp atomic
    *sum += value;
}

__attribute__((noinline)) static int relax(int steps) {
    int sum = 0, own = -1, start = 100, cells[3] = {1, 2, 3};
#pragma omp parallel num_threads(3) private(own) firstprivate(start)
    {
        own = omp_get_thread_num();
        start += own;
        note(&sum, start + cells[own] * steps); /* @inside */
        note(&sum, own + start + steps);
    }
    return sum;
}

int main(int argc, char **argv) {
    puts(relax(argc + 6) && argv ? "ok" : "harmed");
    return 0;
}
