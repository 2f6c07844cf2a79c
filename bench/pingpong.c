/* Prints the one-way time of an 8-byte message in nanoseconds: the median of many short rounds. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROUNDS = 301, TRIPS = 2000 };

static int by_value(const void *one, const void *other) {
    return (*(const double *)one > *(const double *)other) - (*(const double *)one < *(const double *)other);
}

int main(int argc, char **argv) {
    static double times[ROUNDS];
    double word = 0;
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int round = 0; round < ROUNDS; round++) {
        double start = MPI_Wtime();
        for (int trip = 0; trip < TRIPS; trip++) {
            if (rank == 0) MPI_Send(&word, 1, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
            MPI_Recv(&word, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            if (rank == 1) MPI_Send(&word, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
        }
        times[round] = (MPI_Wtime() - start) / TRIPS / 2;
    }
    qsort(times, ROUNDS, sizeof *times, by_value);
    if (rank == 0) printf("latency %.1f\n", times[ROUNDS / 2] * 1e9);
    MPI_Finalize();
    return 0;
}
