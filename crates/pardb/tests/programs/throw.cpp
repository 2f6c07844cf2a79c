#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpi.h>

#include <cstdlib>
#include <stdexcept>
#include <vector>

namespace mesh {
struct Torn : std::out_of_range {
    using std::out_of_range::out_of_range;
};

void check(int rank) {
    try {
        throw rank;
    } catch (int) {
    }
    if (rank == 1 && std::getenv("IN_LIBRARY")) std::vector<int>(1).at(rank) = 0; // @at
    if (rank == 1) throw Torn("cell <b>7</b> has no \033[31mneighbour"); // @throw
}
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    mesh::check(rank);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}
