/* A parallel region in which every thread runs the same lines. */
#include <omp.h>
#include <stdio.h>

__attribute__((noinline)) long work(int id) {
    volatile long value = id; /* @work */
    value = value * 2; /* @doubled */
    value = value + 1; /* @odd */
    return value;
}

int main(void) {
    long total = 0;
#pragma omp parallel num_threads(4) reduction(+ : total)
    total += work(omp_get_thread_num());
    puts(total == 16 ? "ok" : "wrong");
    return total != 16;
}
