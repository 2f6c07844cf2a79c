/* A random pattern of communication from a seed. Rank 0 first says who is to blame, if anybody.

   All ranks draw the same events in the same order, and each event needs only its own members, so the pattern
   is correct with any amount of buffering. An odd seed has one fault put into it. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define LARGE (1 << 18)
#define IGNORE MPI_STATUS_IGNORE

static unsigned long long state;
static int rank, size, tag, may_poll = 1, out[LARGE], in[2][LARGE];
static MPI_Comm comms[3];

static int below(int limit) {
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (int)(state >> 33) % limit;
}

static int any_count(void) { return below(4) == 0 ? LARGE : below(3) * 5; }

static void finish(MPI_Request *request, int manner) {
    int done = 0, index;
    while (manner == 0 && may_poll && !done) MPI_Test(request, &done, IGNORE);
    if (manner == 1) MPI_Waitany(1, request, &index, IGNORE);
    MPI_Wait(request, IGNORE);
}

static void send_one(int manner, int count, int to, MPI_Comm comm) {
    MPI_Request request;
    if (manner == 0) MPI_Send(out, count, MPI_INT, to, tag, comm);
    if (manner == 1) MPI_Ssend(out, count, MPI_INT, to, tag, comm);
    if (manner == 2) MPI_Isend(out, count, MPI_INT, to, tag, comm, &request);
    if (manner == 3) MPI_Issend(out, count, MPI_INT, to, tag, comm, &request);
    if (manner == 4) MPI_Send_init(out, count, MPI_INT, to, tag, comm, &request), MPI_Start(&request);
    if (manner >= 2) finish(&request, tag % 3);
    if (manner == 4) MPI_Request_free(&request);
}

static void receive_one(int manner, int from, int wanted, MPI_Comm comm) {
    MPI_Request request;
    MPI_Message message;
    if (manner == 1) MPI_Probe(from, wanted, comm, IGNORE);
    if (manner <= 1) MPI_Recv(in[0], LARGE, MPI_INT, from, wanted, comm, IGNORE);
    if (manner == 2) MPI_Mprobe(from, wanted, comm, &message, IGNORE), MPI_Mrecv(in[0], LARGE, MPI_INT, &message, IGNORE);
    if (manner == 3) MPI_Irecv(in[0], LARGE, MPI_INT, from, wanted, comm, &request);
    if (manner == 4) MPI_Recv_init(in[0], LARGE, MPI_INT, from, wanted, comm, &request), MPI_Start(&request);
    if (manner >= 3) finish(&request, tag % 3);
    if (manner == 4) MPI_Request_free(&request);
}

static void message(void) {
    int from = below(size), to = (from + 1 + below(size - 1)) % size, count = any_count();
    int sending = below(5), receiving = below(5), wildcard = below(4);
    MPI_Comm comm = comms[below(2)];
    if (rank == from) send_one(sending, count, to, comm);
    if (rank == to) receive_one(receiving, wildcard == 0 ? MPI_ANY_SOURCE : from, wildcard == 1 ? MPI_ANY_TAG : tag, comm);
}

static void halo(void) {
    int count = any_count(), manner = below(3), own, members, done, indexes[4];
    MPI_Comm comm = comms[below(3)];
    MPI_Request requests[4];
    MPI_Status statuses[4];
    MPI_Comm_rank(comm, &own), MPI_Comm_size(comm, &members);
    int peers[2] = {(own + 1) % members, (own + members - 1) % members};
    if (manner == 0) {
        MPI_Sendrecv(out, count, MPI_INT, peers[0], tag, in[0], count, MPI_INT, peers[1], tag, comm, IGNORE);
        return;
    }
    for (int side = 0; side < 2; side++) {
        MPI_Irecv(in[side], count, MPI_INT, peers[side], tag, comm, requests + side);
        MPI_Isend(out, count, MPI_INT, peers[side], tag, comm, requests + 2 + side);
    }
    if (manner == 1) MPI_Waitsome(4, requests, &done, indexes, statuses);
    MPI_Waitall(4, requests, statuses);
}

static void collective(void) {
    int kind = below(7), count = any_count() / 8, root = below(2), members;
    MPI_Comm comm = comms[below(3)], copy;
    MPI_Request request;
    MPI_Comm_size(comm, &members);
    if (kind == 0) MPI_Barrier(comm);
    if (kind == 1) MPI_Bcast(in[0], count, MPI_INT, root % members, comm);
    if (kind == 2) MPI_Reduce(out, in[0], count, MPI_INT, MPI_SUM, root % members, comm);
    if (kind == 3) MPI_Alltoall(out, count, MPI_INT, in[0], count, MPI_INT, comm);
    if (kind == 4) MPI_Scan(out, in[0], count, MPI_INT, MPI_SUM, comm);
    if (kind == 5) MPI_Iallreduce(out, in[0], count, MPI_INT, MPI_SUM, comm, &request), finish(&request, tag % 3);
    if (kind == 6) MPI_Comm_dup(comm, &copy), MPI_Comm_free(&copy);
}

/* Longer than a send may wait for its receive. The stop lands wherever the rank then is. */
static void delay(void) {
    int victim = below(size), stops = below(2);
    char line[100];
    snprintf(line, sizeof line, "(kill -STOP %d; sleep 3; kill -CONT %d) >/dev/null 2>&1 &", getpid(), getpid());
    if (rank == victim && stops && system(line) != 0) abort();
    if (rank == victim && !stops) usleep(2600000);
}

/* The members are `length` ranks from `first` on, round the ring. */
static void fault(int kind, int first, int length) {
    int place = (rank - first + size) % size, sending = below(5), receiving = below(5);
    int next = (first + (place + 1) % length) % size, previous = (first + (place + length - 1) % length) % size;
    may_poll = 0;
    if (kind == 4 && place == 0) MPI_Barrier(comms[1]);
    if (kind == 5 && place == 0) MPI_Finalize(), exit(0);
    if (kind >= 4) MPI_Allreduce(out, in[0], 1, MPI_INT, MPI_SUM, comms[1]);
    if (place >= length) return;
    if (kind == 0) receive_one(receiving, previous, tag, comms[0]);
    if (kind == 1 || place == 0) send_one(sending, LARGE, next, comms[0]);
    if (kind == 2) receive_one(receiving, previous, tag + 251 * (1 + sending), comms[0]);
    if (kind == 3) receive_one(receiving, previous, tag, comms[1]);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &size);
    int seed = atoi(argv[1]);
    state = (unsigned long long)seed * 0x9e3779b97f4a7c15ULL;
    int events = 10 + below(40), faulty = seed % 2 ? below(events) : -1, delayed = below(3) == 0 ? below(events) : -1;
    int kind = below(6), first = below(size), length = kind >= 4 ? 1 : kind >= 2 ? 2 : 2 + below(size - 1);
    if (rank == 0) {
        printf("culprits ");
        for (int place = 0; faulty >= 0 && place < length; place++) printf("%s%d", place ? "," : "", (first + place) % size);
        printf("\n"), fflush(stdout);
    }
    comms[0] = MPI_COMM_WORLD, tag = below(20000);
    MPI_Comm_dup(comms[0], &comms[1]);
    MPI_Comm_split(comms[0], rank % 2, -rank, &comms[2]);
    for (int event = 0; event < events; event++, tag++) {
        int choice = below(4);
        if (event == delayed) delay();
        if (event == faulty) fault(kind, first, length), tag++;
        if (choice == 0) halo();
        if (choice == 1) collective();
        if (choice >= 2) message();
    }
    MPI_Finalize();
    return 0;
}
