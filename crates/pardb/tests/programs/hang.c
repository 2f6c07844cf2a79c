/* Four ranks stop moving in the way that the first argument names. */
#include <mpi.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#define LARGE (1 << 20)

static const char *mode, *stop_file;
static int rank, size, small, large[LARGE], other[LARGE];

static int is(const char *name) { return strcmp(mode, name) == 0; }

static void receive(int source, int tag, MPI_Comm comm) {
    int expected = source;
    MPI_Recv(&expected, 1, MPI_INT, source, tag, comm, IGNORE); /* @receive */
}

static void await_stop_file(void) {
    while (access(stop_file, F_OK) != 0) usleep(20000); /* @sleep */
}

static void *send_late(void *unused) {
    await_stop_file();
    MPI_Send(&small, 1, MPI_INT, 1, 0, WORLD);
    return unused;
}

static jmp_buf escape;

static void jump_out(MPI_Comm *comm, int *code, ...) { longjmp(escape, *comm == WORLD && *code != MPI_SUCCESS); }

/* Rank 0 leaves a receive through its error handler, and is then merely slow. */
static void leave_by_jump(void) {
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(jump_out, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    if (rank == 0 && !setjmp(escape)) MPI_Recv(&small, -1, MPI_INT, 1, 0, WORLD, IGNORE);
    if (rank == 0) await_stop_file(), MPI_Send(&small, 1, MPI_INT, 1, 0, WORLD);
    if (rank == 1) receive(0, 0, WORLD);
}

static void checkpoint(int number) { _exit(write(1, "checkpoint\n", 11) == 11 && number == SIGUSR1 ? 9 : 0); }

static void messages(MPI_Comm copy, MPI_Comm half) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    int next = (rank + 1) % size, index;
    if ((is("pair") || is("partial")) && rank < 2) receive(1 - rank, 7, WORLD);
    if (is("pair") && rank == 2) receive(0, 8, WORLD);
    if (is("partial") && rank == 2) await_stop_file();
    if (is("ring")) MPI_Send(large, LARGE, MPI_INT, next, 0, WORLD); /* @ring */
    if ((is("tag") || is("comm")) && rank == 0) MPI_Send(&small, 1, MPI_INT, 1, 1, WORLD); /* @stray */
    if (is("tag") && rank == 1) receive(0, 1 + 251, WORLD);
    if (is("comm") && rank == 1) receive(0, 1, copy);
    if ((is("stolen") || is("wrongpeer")) && rank == 0) MPI_Send(&small, 1, MPI_INT, is("stolen") ? 1 : 2, 1, WORLD);
    if (is("stolen") && rank == 1) MPI_Irecv(large, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, requests);
    if ((is("stolen") || is("wrongpeer")) && rank == 1) receive(0, 1, WORLD);
    if (is("split") && rank % 2 == 1) receive(rank / 2, 0, half);
    if (is("any")) receive(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD);
    if (is("probe") && rank < 2) MPI_Probe(1 - rank, 0, WORLD, IGNORE);
    if (is("persistent") && rank < 2) {
        MPI_Ssend_init(&small, 1, MPI_INT, 1 - rank, 3, WORLD, requests);
        MPI_Start(requests);
        MPI_Wait(requests, IGNORE);
    }
    if (is("waitall") && rank < 2) {
        MPI_Send(&small, 1, MPI_INT, 1 - rank, 4, WORLD);
        for (index = 0; index < 2; index++) MPI_Irecv(large + index, 1, MPI_INT, 1 - rank, 4, WORLD, requests + index); /* @post */
        MPI_Waitall(2, requests, statuses); /* @waitall */
    }
    if ((is("waitany") || is("alternative")) && rank == 0) {
        for (index = 0; index < 2; index++) MPI_Irecv(large + index, 1, MPI_INT, 1 + index, 0, WORLD, requests + index);
        MPI_Waitany(2, requests, &index, IGNORE);
    }
    if ((is("waitany") && rank == 2) || ((is("waitany") || is("alternative")) && rank == 1)) receive(0, 0, WORLD);
    if (is("alternative") && rank == 2) await_stop_file();
}

static void collectives(MPI_Comm copy) {
    MPI_Request request;
    if (is("mismatch") && rank != 2) MPI_Allreduce(&small, other, 1, MPI_INT, MPI_SUM, WORLD); /* @allreduce */
    if (is("count")) MPI_Bcast(large, rank != 0, MPI_INT, 0, copy);
    if (is("roots")) MPI_Bcast(large, LARGE, MPI_INT, rank == 3 ? 3 : 0, WORLD);
    if (is("order")) MPI_Barrier(rank == 1 ? copy : WORLD);
    if (is("ibarrier") && rank == 3) receive(0, 0, WORLD);
    if (is("ibarrier")) {
        MPI_Ibarrier(copy, &request);
        MPI_Wait(&request, IGNORE);
    }
}

static void windows(void) {
    MPI_Win window;
    MPI_Group all, peer;
    int partner = rank ^ 1, *base;
    MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &base, &window);
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 1, &partner, &peer);
    if (is("fence") && rank == 1) receive(0, 0, WORLD);
    if (is("fence")) MPI_Win_fence(0, window);
    if (is("exposure") && rank < 2) {
        MPI_Win_post(peer, 0, window);
        MPI_Win_wait(window);
    }
    if (is("lock") && rank == 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
        MPI_Put(&small, 1, MPI_INT, 1, 0, 1, MPI_INT, window);
        MPI_Win_flush(1, window);
        MPI_Send(&small, 1, MPI_INT, 1, 0, WORLD);
        receive(1, 0, WORLD);
    } else if (is("lock") && rank == 1) {
        receive(0, 0, WORLD);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
    }
}

/* None of these is a deadlock. */
static void stalls(MPI_Comm half) {
    MPI_Request request;
    MPI_Comm bridge;
    pthread_t thread;
    int flag = 0;
    if (is("jump")) leave_by_jump();
    if (is("sleep") && rank == 2) await_stop_file();
    while (is("loop") && rank == 2 && small == 0) flag = !flag; /* @loop */
    if (is("read") && rank == 0) flag = getchar(); /* @read */
    if (is("poll") && rank == 2) {
        MPI_Irecv(&small, 1, MPI_INT, 0, 0, WORLD, &request);
        while (!flag) MPI_Test(&request, &flag, IGNORE);
    }
    for (flag = 0; is("busy") && !flag; MPI_Allreduce(MPI_IN_PLACE, &flag, 1, MPI_INT, MPI_MAX, WORLD)) {
        flag = access(stop_file, F_OK) == 0;
    }
    if (is("threads") && rank == 0) pthread_create(&thread, NULL, send_late, NULL);
    if (is("threads") && rank < 2) receive(1 - rank, 0, WORLD);
    if (is("threads") && rank == 1) MPI_Send(&small, 1, MPI_INT, 0, 0, WORLD);
    if (is("threads") && rank == 0) pthread_join(thread, NULL);
    if (is("bridge")) {
        MPI_Intercomm_create(half, 0, WORLD, rank % 2 == 0 ? 3 : 2, 9, &bridge);
        receive(0, 0, bridge);
    }
}

int main(int argc, char **argv) {
    MPI_Comm copy, half;
    int level;
    mode = argv[1], stop_file = argc > 2 ? argv[2] : "";
    MPI_Init_thread(&argc, &argv, is("threads") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    MPI_Comm_dup(WORLD, &copy); /* @dup */
    MPI_Comm_split(WORLD, rank % 2, -rank, &half);
    signal(SIGUSR1, checkpoint);
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
    messages(copy, half);
    collectives(copy);
    if (is("fence") || is("exposure") || is("lock")) windows();
    stalls(half);
    if (!is("finalized") || rank != 3) {
        MPI_Barrier(WORLD); /* @barrier */
    }
    MPI_Finalize(); /* @finalize */
    puts("ok");
    return 0;
}
