/* A profiling tool that counts one call. */
#include <mpi.h>
#include <stdio.h>

int MPI_Barrier(MPI_Comm comm) {
    puts("the tool has seen a barrier");
    fflush(stdout);
    return PMPI_Barrier(comm);
}

int MPI_Recv(void *buffer, int count, MPI_Datatype type, int source, int tag, MPI_Comm comm, MPI_Status *status) {
    return PMPI_Recv(buffer, count, type, source, tag, comm, status);
}
