/* Threads that work and ranks that add up, until the file argv[1] appears. It checks every result. */
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum { THREADS = 3, TERMS = 400 };

__attribute__((noinline)) long term(long index, long round) {
    long square = index * index; /* @term */
    return square + round;
}

static void *add_up(void *place) {
    long *value = place, round = *value;
    *value = 0;
    for (long index = 0; index < TERMS; index++) *value += term(index, round); /* @add */
    return NULL;
}

int main(int argc, char **argv) {
    int rank, size, level, wrong = 0;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
    for (long round = 0, stop = 0; !stop; round++) {
        pthread_t threads[THREADS];
        long parts[THREADS], own[2] = {0, access(argv[1], F_OK) == 0}, total[2];
        for (int i = 0; i < THREADS; i++) {
            parts[i] = round;
            pthread_create(&threads[i], NULL, add_up, &parts[i]);
        }
        for (int i = 0; i < THREADS; i++) {
            pthread_join(threads[i], NULL);
            own[0] += parts[i];
        }
        MPI_Allreduce(own, total, 2, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
        wrong += total[0] != size * THREADS * ((TERMS - 1L) * TERMS * (2 * TERMS - 1) / 6 + TERMS * round);
        stop = total[1];
        usleep(200);
    }
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    puts(wrong || sigismember(&blocked, SIGUSR1) ? "wrong" : "ok");
    MPI_Finalize();
}
