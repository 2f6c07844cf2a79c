/* Healthy programs whose communication the recorder cannot count in full. Each prints "done" in every rank.
 * Built with -DLIBRARY, it is the part that has no debug information. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef LIBRARY
static const char *stop_file;
static int sum = 1;

static int run_cleanup(MPI_Comm communicator, int key, void *value, void *state) {
    int rank;
    (void)communicator, (void)key, (void)value, (void)state;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    while (rank == 0 && access(stop_file, F_OK)) usleep(10000);
    return MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
}

void register_cleanup(const char *path) {
    int key;
    stop_file = path;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, run_cleanup, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
}
#else
/* Returns the MPI library's own function. No interposer sees the look-up through the C library's own `dlsym`. */
static void *find_unrecorded_function(const char *name, int uses_dlsym) {
    Dl_info library;
    dladdr(dlsym(RTLD_DEFAULT, "PMPI_Get_version"), &library);
    void *handle = dlopen(library.dli_fname, RTLD_NOW);
    void *(*unseen_dlsym)(void *, const char *) = dlvsym(dlopen("libc.so.6", RTLD_NOW), "dlsym", "GLIBC_2.34");
    return uses_dlsym ? dlsym(handle, name) : unseen_dlsym(handle, name);
}

/* Rank 0 waits in a barrier, and rank 1 for a strided message that takes seconds to arrive. */
static void transfer_slowly(int rank, __typeof__(MPI_Isend) *start_send, int megabytes) {
    MPI_Datatype strided, overlapping;
    MPI_Request request;
    MPI_Type_vector(1 << 20, 1, 2, MPI_CHAR, &strided);
    MPI_Type_create_resized(strided, 0, 0, &overlapping);
    MPI_Type_commit(&overlapping);
    char *buffer = calloc(rank == 0 ? 4 : megabytes, 1 << 20);
    if (rank == 0) {
        start_send(buffer, megabytes, overlapping, 1, 0, MPI_COMM_WORLD, &request);
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        MPI_Recv(buffer, megabytes << 20, MPI_CHAR, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    free(buffer);
}

int main(int argument_count, char **arguments) {
    const char *mode = arguments[1];
    int rank;
    MPI_Init(&argument_count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
    if (!strcmp(mode, "finalize")) {
        void (*register_cleanup)(const char *) = dlsym(dlopen(arguments[2], RTLD_NOW), "register_cleanup");
        register_cleanup(arguments[3]);
    } else if (!strcmp(mode, "deadlock")) {
        MPI_Recv(&rank, 1, MPI_INT, rank ? 0 : 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
        transfer_slowly(rank, find_unrecorded_function("MPI_Isend", !strcmp(mode, "dlsym")), atoi(arguments[2]));
    }
    MPI_Finalize();
    puts("done");
}
#endif
