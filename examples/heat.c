/* Heat spreads along a rod that is split among the ranks. The total should stay at 100.
 * It does not, because of a bug that shows in one rank only. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>

enum { CELLS = 30, STEPS = 20 };

struct slab {
    int first, count;
    double width;
    double heat[CELLS + 2]; /* with a ghost cell at each end */
};

static struct slab make_slab(int rank, int size) {
    struct slab slab = {.first = rank * (CELLS / size), .count = CELLS / size, .width = 1.0};
    if (rank == size - 1) {
        slab.count += CELLS % size;
        slab.width = (CELLS / size) / slab.count;
    }
    for (int i = 1; i <= slab.count; i++)
        slab.heat[i] = slab.first + i == CELLS / 2 ? 100 : 0;
    return slab;
}

static void exchange_ghosts(struct slab *slab, int rank, int size) {
    int left = (rank + size - 1) % size, right = (rank + 1) % size;
    MPI_Sendrecv(&slab->heat[1], 1, MPI_DOUBLE, left, 0, &slab->heat[slab->count + 1], 1, MPI_DOUBLE, right, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(&slab->heat[slab->count], 1, MPI_DOUBLE, right, 1, &slab->heat[0], 1, MPI_DOUBLE, left, 1,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static double diffuse(struct slab *slab) {
    double rate = 0.25 / (slab->width * slab->width), before = slab->heat[0], sum = 0;
    for (int i = 1; i <= slab->count; i++) {
        double own = slab->heat[i];
        slab->heat[i] += rate * (before - 2 * own + slab->heat[i + 1]);
        before = own;
        sum += slab->heat[i];
    }
    return sum;
}

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    struct slab slab = make_slab(rank, size);
    double sum = 0, total = 0;
    for (int step = 0; step < STEPS; step++) {
        exchange_ghosts(&slab, rank, size);
        sum = diffuse(&slab);
    }
    MPI_Allreduce(&sum, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    printf("total heat %g\n", fabs(total));
    MPI_Finalize();
    return 0;
}
