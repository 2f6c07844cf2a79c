/* Data that is the same in all ranks, but for what rank 2 gets wrong. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct cell { int kind; double load; };
struct grid { int width; double dt; double *field; const char *name; MPI_Comm comm; struct cell cells[300]; };

double inbox[1 << 16];
long total;

int everyones(int own) {
    MPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    return own;
}

static void advance(struct grid *grid, int rank, long count) {
    int first = 10 * rank + 5, steps = rank == 2 ? 41 : 40;
    float plane[20][30];
    long wide[2] = {(1L << 60) + 1, -rank};
    char label[16] = "same";
    label[9] = rank;
    for (int i = 0; i < 600; i++)
        plane[i / 30][i % 30] = i == 65 && rank == 2 ? INFINITY : i;
    grid->width += first + steps + count + plane[0][0] + wide[1] + label[0]; /* @advance */
}

static void exchange(int rank) {
    static double outbox[1 << 16];
    MPI_Comm half;
    MPI_Datatype triple, type = MPI_DOUBLE;
    MPI_Op op = MPI_MAXLOC;
    MPI_Request request, idle = MPI_REQUEST_NULL;
    MPI_Status status;
    MPI_Comm_split(MPI_COMM_WORLD, rank / 2, rank, &half);
    MPI_Type_contiguous(3, type, &triple);
    MPI_Type_commit(&triple);
    outbox[60000] = 2.5;
    MPI_Irecv(inbox, 1 << 16, type, 1 - rank % 2, 9, half, &request);
    MPI_Barrier(MPI_COMM_WORLD); /* @posted */
    MPI_Send(outbox, 1 << 16, type, 1 - rank % 2, 9, half);
    MPI_Wait(&request, &status);
    total += op == MPI_SUM || idle != request; /* @received */
}

int main(int argc, char **argv) {
    int rank;
    long count = 300000;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    char *padding = malloc(1 + 1000 * rank);
    struct grid grid = {8, rank == 2 ? NAN : 0.25, malloc(count * sizeof(double)), strdup("north"), MPI_COMM_WORLD};
    struct { double *field; int width; } view = {(double *)(padding + 1000 * rank), 8};
    for (long i = 0; i < count; i++)
        grid.field[i] = i == 200001 && rank == 2 ? NAN : i;
    grid.cells[270].load = rank == 2;
    advance(&grid, rank, count);
    exchange(rank);
    for (int step = 0; step < 3; step++) {
        total += step + view.width; /* @step */
        MPI_Barrier(MPI_COMM_WORLD);
    }
    free(padding);
    MPI_Finalize();
    puts("ok");
    return 0;
}
