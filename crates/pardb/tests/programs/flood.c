/* Each rank writes argv[1] numbered lines, or lines without end. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    long count = argc > 1 ? atol(argv[1]) : -1;
    for (long line = 0; line != count; line++)
        printf("%0200ld\n", line);
    MPI_Finalize(); /* @written */
    return 0;
}
