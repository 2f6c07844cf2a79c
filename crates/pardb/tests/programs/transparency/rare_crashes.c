/* Failures that a signal handler inside the rank could miss. */
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static volatile int depth_limit = 1 << 30;

static int recurse(int depth) { volatile char frame[256] = {0}; return depth < depth_limit ? recurse(depth + 1) + frame[0] : 0; } /* @overflow */

static void *overflow_stack(void *argument) { return (char *)argument + recurse(0); }

static void write_to_null(void) {
    int *volatile pointer = NULL;
    // cppcheck-suppress nullPointer
    *pointer = 1; /* @null */
}

static void ignore_signal(int number) { (void)number; }

static void raise_again(int number) {
    signal(number, SIG_DFL);
    raise(number);
}

int main(int argument_count, char **arguments) {
    const char *mode = arguments[1];
    int rank;
    pthread_t thread;
    MPI_Init(&argument_count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) {
        if (!strcmp(mode, "thread-overflow")) {
            pthread_create(&thread, NULL, overflow_stack, NULL);
            pthread_join(thread, NULL);
        }
        if (!strcmp(mode, "abort-handler")) {
            signal(SIGABRT, ignore_signal);
            abort(); /* @abort */
        }
        if (!strcmp(mode, "raise-again")) signal(SIGSEGV, raise_again);
        if (!strcmp(mode, "no-descriptors")) {
            signal(SIGSEGV, SIG_DFL);
            while (open("/dev/null", O_RDONLY) >= 0) {}
        }
        if (!strcmp(mode, "blocked")) {
            sigset_t all_signals;
            sigfillset(&all_signals);
            pthread_sigmask(SIG_BLOCK, &all_signals, NULL);
        }
        write_to_null();
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}
