/* Uses more communicators, requests and tags than the record has room for, and then deadlocks. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

static long churn(int rank, int rounds) {
    int words[2] = {0};
    struct rusage usage;
    MPI_Request requests[3];
    MPI_Status statuses[3];
    MPI_Comm copy;
    for (int round = 0; round < rounds; round++) {
        MPI_Comm_dup(MPI_COMM_SELF, &copy);
        for (int tag = 20 * round; tag < 20 * round + 20; tag++) {
            MPI_Irecv(words, 1, MPI_INT, MPI_ANY_SOURCE, tag, copy, requests);
            MPI_Issend(words + 1, 1, MPI_INT, 0, tag, copy, requests + 1);
            MPI_Irecv(words, 1, MPI_INT, 1 - rank, tag, MPI_COMM_WORLD, requests + 2);
            MPI_Cancel(requests + 2);
            MPI_Waitall(3, requests, statuses);
        }
        MPI_Comm_free(&copy);
    }
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    long early = churn(rank, 1000), late = churn(rank, 10000);
    printf("%s: %ld KiB more\n", late - early < 1024 ? "bounded" : "growing", late - early);
    if (system("! grep -q recorder /proc/self/maps") == 0) puts("children are free of it");
    fflush(stdout);
    MPI_Recv(&rank, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Finalize();
    return 0;
}
