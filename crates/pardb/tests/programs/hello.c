#include <mpi.h>
#include <stdio.h>

__attribute__((noinline)) static int meet(int rank) {
    MPI_Barrier(MPI_COMM_WORLD); /* @barrier */
    return rank + 1; /* @after */
}

int main(int argc, char **argv) {
    char name[MPI_MAX_PROCESSOR_NAME];
    int rank, size, length;
    puts("main runs");
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Get_processor_name(name, &length); /* @name */
    printf("%d of %d\n", meet(rank), size);
    MPI_Finalize();
    return 0;
}
