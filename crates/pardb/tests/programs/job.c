/* An MPI job. argv[1] chooses what it does. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int rank, size;
volatile int *nowhere;

int work(int token) {
    int result = token * 10; /* @work */
    result += rank; /* @work_more */
    return result;
}

static void ring(const char *label) {
    int token;
    MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % size, 0, &token, 1, MPI_INT, (rank + size - 1) % size, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    int result = work(token), total; /* @call_work */
    MPI_Allreduce(&result, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD); /* @reduce */
    printf("%s total %d\n", label, total);
}

static void hand_over(int polls) {
    int message = 42, arrived = 0;
    if (rank == 0) {
        MPI_Send(&message, 1, MPI_INT, 1, 0, MPI_COMM_WORLD); /* @send */
    } else if (rank == 1) {
        while (polls && !arrived)
            MPI_Iprobe(0, 0, MPI_COMM_WORLD, &arrived, MPI_STATUS_IGNORE); /* @poll */
        MPI_Recv(&message, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* @receive */
    }
    MPI_Barrier(MPI_COMM_WORLD); /* @barrier */
}

/* Ranks 1 and 2 spend their time in MPI, but are getting on with it. */
static void rally(void) {
    double end = MPI_Wtime() + 1.5; /* @rally */
    for (int more = rank > 0; more;) {
        more = MPI_Wtime() < end;
        MPI_Sendrecv_replace(&more, 1, MPI_INT, 3 - rank, 0, 3 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        int other = more;
        MPI_Sendrecv_replace(&other, 1, MPI_INT, 3 - rank, 0, 3 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        more &= other;
    }
    work(0);
}

/* Computes until the file appears, and checks every result. */
static void endure(const char *file) {
    int wrong = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
    for (int round = 0, stop = 0; !stop; round = (round + 1) % 1000) {
        int own[2] = {work(round), access(file, F_OK) == 0}, total[2];
        MPI_Allreduce(own, total, 2, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        wrong += total[0] != size * round * 10 + size * (size - 1) / 2;
        stop = total[1];
        usleep(1000);
    }
    puts(wrong ? "wrong" : "ok");
}

static void talk(void) {
    int number = 0;
    printf("hello\nrank %d\n", rank);
    fputs("warning \033[2J\n", stderr);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        printf("number? ");
        fflush(stdout);
        if (scanf("%d", &number) != 1)
            number = -1;
    }
    MPI_Bcast(&number, 1, MPI_INT, 0, MPI_COMM_WORLD);
    printf("got %d\n", number); /* @got */
}

static void fail(const char *how) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1 && !strcmp(how, "exit"))
        exit(3);
    if (rank == 1)
        *nowhere = 1; /* @crash */
    MPI_Barrier(MPI_COMM_WORLD); /* @left_waiting */
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv); /* @init */
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const char *mode = argc > 1 ? argv[1] : "ring";
    if (!strcmp(mode, "send") || !strcmp(mode, "poll"))
        hand_over(mode[0] == 'p');
    else if (!strcmp(mode, "rally"))
        rally();
    else if (!strcmp(mode, "endure"))
        endure(argv[2]);
    else if (!strcmp(mode, "talk"))
        talk();
    else if (!strcmp(mode, "crash") || !strcmp(mode, "exit"))
        fail(mode);
    else
        ring(mode);
    MPI_Finalize();
    return 0;
}
