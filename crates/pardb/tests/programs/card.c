/* Stands in for an offloaded process on any processor. argv[1] chooses what it does. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

struct point {
    double x, y;
};
struct label {
    char text[24];
    long weight;
};

__thread int own = 41;
long double third = 1.0L / 3;
volatile long rounds;
int *volatile nowhere;

struct point scaled(struct point from, int by) {
    struct point to = {from.x * by, from.y * by}; /* @scale */
    return to;
}

struct label named(long weight) {
    struct label made = {"card", weight};
    return made;
}

long sum(char a, short b, int c, long d, long e, long f, long g, long h, long i, double j) {
    return a + b + c + d + e + f + g + h + i + (long)j;
}

static void handler(int number) {
    rounds += number; /* @handler */
}

static void fill(int value) {
    *nowhere = value; /* @crash */
}

static void work(int round) {
    rounds += round > 0; /* @work */
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    struct point start = {1.5, -2};
    struct point end = scaled(start, 3); /* @call */
    int status = 0; /* @called */
    signal(SIGUSR1, handler);
    if (!strcmp(mode, "signal")) raise(SIGUSR1); /* @raise */
    if (!strcmp(mode, "crash")) fill(own);
    if (!strcmp(mode, "fork")) {
        if (fork() == 0) {
            work(1);
            _exit(7);
        }
        wait(&status);
        status = (status != 7 << 8) + (system("exit 5") != 5 << 8);
    }
    if (argc > 2) { /* It works until the file argv[2] appears. */
        puts("ready");
        fflush(stdout);
        while (access(argv[2], F_OK) != 0) work(usleep(1000) + 1);
        if (!strcmp(mode, "late")) fill(own);
    }
    for (int round = 0; round < 5; round++) work(round);
    puts(end.x == 4.5 && !status ? "ok" : "wrong"); /* @end */
    return status;
}
