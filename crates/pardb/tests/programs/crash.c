/* One rank fails in the way that the first argument names, while the others wait for it. */
#include <assert.h>
#include <limits.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct cell {
    long id;
    double heat;
};

static const char *mode;
static char *guarded;
static volatile int zero, minus_one = -1;

static int is(const char *name) { return strcmp(mode, name) == 0; }

static int descend(int depth) {
    volatile char room[512];
    room[0] = (char)depth;
    return depth < 0 ? 0 : descend(depth + 1) + room[0];
}

/* As a collector does. */
static void unprotect(int number, siginfo_t *info, void *context) {
    (void)context;
    if (info->si_addr == guarded) {
        mprotect(guarded, 4096, PROT_READ | PROT_WRITE);
    } else {
        _exit(40 + number);
    }
}

static void complain(MPI_Comm *comm, int *code, ...) {
    (void)comm;
    fprintf(stderr, "the handler has seen an error: %d\n", *code != MPI_SUCCESS);
}

static void survive(int size) {
    struct sigaction action = {.sa_sigaction = unprotect, .sa_flags = SA_SIGINFO};
    sigaction(SIGSEGV, &action, NULL);
    guarded = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int round = 0; round < 100; round++) {
        guarded[0] = 1;
        mprotect(guarded, 4096, PROT_NONE);
    }
    MPI_Errhandler handlers[2] = {MPI_ERRORS_RETURN};
    MPI_Comm_create_errhandler(complain, &handlers[1]);
    for (int index = 0; index < 2; index++) {
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, handlers[index]);
        MPI_Send(&size, 1, MPI_INT, size, 0, MPI_COMM_WORLD);
        puts("survived");
        fflush(stdout);
    }
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
}

static int fail(int size) {
    int answer = 42;
    struct cell *volatile nowhere = NULL;
    char *volatile block = malloc(16);
    char *volatile text = "fixed";
    if (is("survive") || is("handled")) survive(size);
    // cppcheck-suppress nullPointer
    if (is("null") || is("handled")) nowhere->heat = answer; /* @null */
    if (is("overflow")) answer = descend(0);
    if (is("divide")) answer /= zero; /* @divide */
    if (is("lowest")) answer = (INT_MIN + zero) / minus_one; /* @lowest */
    // cppcheck-suppress stringLiteralWrite
    if (is("constant")) text[0] = 'x'; /* @constant */
    if (is("abort")) abort(); /* @abort */
    assert(!is("assert")); /* @assert */
    if (is("mpi-abort")) MPI_Abort(MPI_COMM_WORLD, 7); /* @mpi-abort */
    if (is("rank")) MPI_Send(&answer, 1, MPI_INT, size, 0, MPI_COMM_WORLD); /* @rank */
    if (is("truncate")) MPI_Recv(&answer, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* @truncate */
    if (is("exit")) exit(3); /* @exit */
    if (is("kill")) raise(SIGKILL); /* @kill */
    if (is("heap")) block[16 + zero] = 1; /* @heap */
    if (is("signed")) answer += INT_MAX + zero; /* @signed */
    while (is("hog")) {
        memset(block = malloc(1 << 20), 1, 1 << 20); /* @hog */
    }
    free(block);
    // cppcheck-suppress doubleFree
    if (is("free")) free(block); /* @free */
    return answer;
}

int main(int argc, char **argv) {
    int rank, size, four[4] = {0};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    mode = argv[1];
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0 && is("truncate")) MPI_Send(four, 4, MPI_INT, 1, 0, MPI_COMM_WORLD);
    if (rank == 1 && is("return")) return 0;
    if (rank == 1) fail(size);
    MPI_Barrier(MPI_COMM_WORLD); /* @others */
    MPI_Finalize();
    if (rank == 1 && is("late")) MPI_Barrier(MPI_COMM_WORLD); /* @late */
    if (rank == 0) puts("finished");
    return rank == 1 && is("status") ? 5 : 0;
}
