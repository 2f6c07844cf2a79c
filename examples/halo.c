/* Each rank passes its edge to the right, and the last one answers. One tag is wrong. */
#include <mpi.h>
#include <stdio.h>

enum { RIGHTWARD, LEFTWARD };

static double exchange(int rank, int size, double edge) {
    double ghost = 0;
    if (rank < size - 1) {
        MPI_Send(&edge, 1, MPI_DOUBLE, rank + 1, RIGHTWARD, MPI_COMM_WORLD);
    }
    if (rank > 0) {
        MPI_Recv(&ghost, 1, MPI_DOUBLE, rank - 1, RIGHTWARD, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    if (rank == size - 1) {
        MPI_Send(&edge, 1, MPI_DOUBLE, rank - 1, LEFTWARD, MPI_COMM_WORLD);
    } else if (rank == size - 2) {
        MPI_Recv(&ghost, 1, MPI_DOUBLE, rank + 1, RIGHTWARD, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    return ghost;
}

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    double total, ghost = exchange(rank, size, rank);
    MPI_Allreduce(&ghost, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) printf("total %g\n", total);
    MPI_Finalize();
    return 0;
}
