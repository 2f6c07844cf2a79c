/* Threads that count, come and go, and outlive main. argv[1] chooses which. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { THREADS = 8 };

atomic_long counter;
atomic_int done;
long calls;
__thread int own_id = -1;
pthread_barrier_t barrier;
pthread_t main_thread;

__attribute__((noinline)) void bump(int id) {
    counter += id >= 0; /* @bump */
}

static void *count(void *argument) {
    own_id = (int)(long)argument;
    pthread_barrier_wait(&barrier);
    for (long i = 0; i < calls; i++)
        bump(own_id); /* @call */
    int quotient = (int)calls / (own_id + 1);
    pthread_barrier_wait(&barrier); /* @barrier */
    return (void *)(long)quotient; /* @after_barrier */
}

static void *brief(void *argument) {
    bump(0);
    return argument;
}

static void *churn(void *argument) {
    long made = 0;
    for (pthread_t thread; !done; made++)
        if (pthread_create(&thread, NULL, brief, argument) || pthread_join(thread, NULL))
            abort();
    return (void *)made;
}

static void *outlive(void *argument) {
    pthread_join(main_thread, NULL);
    puts("ready");
    fflush(stdout);
    if (argument)
        getchar();
    bump(0);
    puts("ok");
    exit(0);
}

static void *replace(void *path) {
    execl(path, path, "count", "1", (char *)NULL);
    abort();
}

static void *sleep_for_ever(void *argument) {
    while (!done)
        pause();
    return argument;
}

int main(int argc, char **argv) {
    pthread_t threads[THREADS];
    long expected = 0;
    main_thread = pthread_self();
    if (!strcmp(argv[1], "count")) {
        calls = atol(argv[2]);
        pthread_barrier_init(&barrier, NULL, THREADS);
        for (long i = 0; i < THREADS; i++)
            pthread_create(&threads[i], NULL, count, (void *)i);
        for (int i = 0; i < THREADS; i++)
            pthread_join(threads[i], NULL);
        expected = THREADS * calls;
    } else if (!strcmp(argv[1], "churn")) {
        for (int i = 0; i < 2; i++)
            pthread_create(&threads[i], NULL, churn, NULL);
        puts("ready");
        fflush(stdout);
        getchar();
        done = 1;
        for (int i = 0; i < 2; i++) {
            void *made;
            pthread_join(threads[i], &made);
            expected += (long)made;
        }
    } else if (!strcmp(argv[1], "cancel")) {
        pthread_create(&threads[0], NULL, sleep_for_ever, NULL);
        pthread_cancel(threads[0]);
        pthread_join(threads[0], NULL);
    } else {
        int execs = !strcmp(argv[1], "exec");
        pthread_create(&threads[0], NULL, execs ? replace : outlive, execs ? argv[0] : argc > 2 ? argv[2] : NULL);
        pthread_exit(NULL);
    }
    puts(counter == expected ? "ok" : "wrong"); /* @end */
    return counter != expected;
}
