/* Signals and system calls that a debugger must not disturb. argv[1] chooses which. */
#include <poll.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define OWN_FRAME __attribute__((noinline))

volatile sig_atomic_t received;
volatile long value;
jmp_buf landing;

OWN_FRAME void handler(int number) {
    received += number > 0; /* @handler */
}

OWN_FRAME void visit(void) {
    value++; /* @visit */
}

OWN_FRAME int under_timer(void) {
    struct itimerval often = {{0, 1000}, {0, 1000}};
    signal(SIGALRM, handler);
    setitimer(ITIMER_REAL, &often, NULL);
    while (value < 3000 || received < 20)
        visit(); /* @call_visit */
    printf("%ld visits\n", value);
    return 1;
}

OWN_FRAME int queued(void) {
    enum { COUNT = 500 };
    signal(SIGRTMIN, handler);
    pid_t parent = getpid();
    if (fork() == 0) {
        for (int sent = 0; sent < COUNT;)
            sent += sigqueue(parent, SIGRTMIN, (union sigval){0}) == 0;
        _exit(0);
    }
    while (waitpid(-1, NULL, WNOHANG) == 0)
        visit();
    printf("%ld visits\n", value);
    return received == COUNT;
}

OWN_FRAME int on_own_stack(void) {
    stack_t stack = {.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK};
    sigaltstack(&stack, NULL);
    sigaction(SIGUSR1, &action, NULL);
    raise(SIGUSR1); /* @raise */
    return received == 1; /* @raised */
}

OWN_FRAME void leave(void) {
    longjmp(landing, 1);
}

OWN_FRAME int jumps(void) {
    if (setjmp(landing) == 0) {
        leave(); /* @leave */
        abort();
    }
    value = 1; /* @landed */
    return 1;
}

OWN_FRAME int asks_the_time(void) {
    /* The kernel's fast path faults on this address, inside the vdso. */
    return clock_gettime(CLOCK_MONOTONIC_COARSE, (struct timespec *)(value + 8)) + 1; /* @time */
}

OWN_FRAME int calls_nothing(void) {
    int (*nothing)(void) = (int (*)(void))value;
    return nothing() + 1; /* @wild */
}

OWN_FRAME int overflows(int depth) {
    volatile char room[200] = {0};
    return value ? 0 : overflows(depth + 1) + room[depth % 200]; /* @overflow */
}

OWN_FRAME int blocks(const char *how) {
    struct epoll_event event = {.events = EPOLLIN};
    int queue = epoll_create(1);
    char byte;
    epoll_ctl(queue, EPOLL_CTL_ADD, 0, &event);
    puts("ready");
    fflush(stdout);
    if (!strcmp(how, "epoll"))
        return epoll_wait(queue, &event, 1, -1) == 1;
    if (!strcmp(how, "poll"))
        return poll(&(struct pollfd){.events = POLLIN}, 1, 1000000) == 1;
    if (!strcmp(how, "vfork")) {
        /* The parent cannot be stopped until its child has ended. */
        if (vfork() == 0)
            _exit(read(0, &byte, 1) != 1);
        return 1;
    }
    return read(0, &byte, 1) == 1; /* @read */
}

int main(int argc, char **argv) {
    const char *mode = argv[argc - 1];
    int good = !strcmp(mode, "timer")      ? under_timer()
               : !strcmp(mode, "queue")    ? queued()
               : !strcmp(mode, "altstack") ? on_own_stack()
               : !strcmp(mode, "longjmp")  ? jumps()
               : !strcmp(mode, "vdso")     ? asks_the_time()
               : !strcmp(mode, "wild")     ? calls_nothing()
               : !strcmp(mode, "overflow") ? overflows(0)
               : !strcmp(mode, "stop")     ? raise(SIGSTOP) == 0
                                           : blocks(mode);
    puts(good ? "ok" : "wrong"); /* @end */
    return !good;
}
