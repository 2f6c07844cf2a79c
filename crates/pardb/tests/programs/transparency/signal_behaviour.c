/* Each mode checks one thing about signals, and prints what it has seen. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static char *page;
static char *handler_stack;
static int fault_count;

static void unprotect_page(int number, siginfo_t *info, void *context) {
    /* This is more than an alternate stack holds. */
    volatile char frame[400000];
    memset((char *)frame, number, sizeof frame);
    handler_stack = __builtin_frame_address(0);
    fault_count += info->si_addr == page && context;
    mprotect(page, 4096, PROT_READ | PROT_WRITE);
}

/* The handler must run on the interrupted stack, and the floating-point state must survive it. */
static void *survive_faults(void *argument) {
    double sum = 0;
    for (int index = 0; index < 100; index++) {
        mprotect(page, 4096, PROT_NONE);
        __asm__ volatile("addsd %2, %0; movb $1, (%1); addsd %2, %0" : "+x"(sum) : "r"(page), "x"(0.25) : "memory");
    }
    long depth = (char *)__builtin_frame_address(0) - handler_stack;
    printf("%d faults, sum %g, same stack %d\n", fault_count, sum, depth > 0 && depth < 65536);
    return argument;
}

static void check_faults(void) {
    pthread_t thread;
    struct sigaction action = {.sa_sigaction = unprotect_page, .sa_flags = SA_SIGINFO};
    page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sigaction(SIGSEGV, &action, NULL);
    survive_faults(NULL);
    pthread_create(&thread, NULL, survive_faults, NULL);
    pthread_join(thread, NULL);
}

/* SIGCHLD is ignored by default, so it must not interrupt the wait. */
static void check_ignored_signal(void) {
    int pipe_ends[2], queue = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    if (pipe(pipe_ends)) exit(1);
    epoll_ctl(queue, EPOLL_CTL_ADD, pipe_ends[0], &event);

    if (fork() == 0) {
        usleep(50000);
        _exit(0);
    }
    if (fork() == 0) {
        usleep(300000);
        _exit(write(pipe_ends[1], "x", 1) != 1);
    }
    printf("epoll_wait %d\n", epoll_wait(queue, &event, 1, 100000));
}

static void check_child_signals(void) {
    int numbers[] = {SIGSEGV, SIGABRT, SIGTERM, SIGPIPE};
    for (int index = 0; index < 4; index++) {
        int status;
        if (fork() == 0) _exit(raise(numbers[index]));
        wait(&status);
        printf("child signal %d\n", WIFSIGNALED(status) ? WTERMSIG(status) : 0);
    }
}

static void *wait_in_epoll(void *argument) {
    struct epoll_event event = {.events = EPOLLIN};
    int queue = epoll_create1(0);
    epoll_ctl(queue, EPOLL_CTL_ADD, *(int *)argument, &event);
    return epoll_wait(queue, &event, 1, 1000000) == 1 ? NULL : "epoll_wait";
}

static void *wait_in_recv(void *argument) {
    char byte;
    struct timeval timeout = {1000, 0};
    setsockopt(*(int *)argument, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    return recv(*(int *)argument, &byte, 1, 0) == 0 ? NULL : "recv";
}

static void *wait_in_sigtimedwait(void *argument) {
    struct timespec timeout = {1000, 0};
    return sigtimedwait(argument, NULL, &timeout) == SIGUSR1 ? NULL : "sigtimedwait";
}

/* These calls fail with EINTR after a ptrace stop, unless the debugger restarts them. */
static void check_waits(const char *stop_file) {
    int sockets[2];
    sigset_t signals;
    pthread_t threads[3];
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    socketpair(AF_UNIX, SOCK_STREAM, 0, sockets);
    pthread_create(&threads[0], NULL, wait_in_epoll, &sockets[0]);
    pthread_create(&threads[1], NULL, wait_in_recv, &sockets[0]);
    pthread_create(&threads[2], NULL, wait_in_sigtimedwait, &signals);
    printf("ready 0 %d\n", getpid());
    fflush(stdout);
    while (access(stop_file, F_OK)) usleep(10000);
    close(sockets[1]);
    kill(getpid(), SIGUSR1);
    for (int index = 0; index < 3; index++) {
        void *failed_call;
        pthread_join(threads[index], &failed_call);
        if (failed_call) printf("%s failed\n", (char *)failed_call);
    }
    puts("ok");
}

static volatile sig_atomic_t signal_count;

static void count_signal(int number) { signal_count += number > 0; }

/* SIGUSR2 ends the count. pardb passes signals on in order, so a second SIGUSR1 would come before it. */
static void count_signals(void) {
    sigset_t awaited;
    int number;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGUSR2);
    sigprocmask(SIG_BLOCK, &awaited, NULL);
    signal(SIGUSR1, count_signal);
    printf("ready 0 %d\n", getpid());
    fflush(stdout);
    sigwait(&awaited, &number);
    printf("%d signals\n", signal_count);
}

int main(int argument_count, char **arguments) {
    const char *mode = argument_count > 1 ? arguments[1] : "";
    if (!strcmp(mode, "faults")) check_faults();
    if (!strcmp(mode, "ignored")) check_ignored_signal();
    if (!strcmp(mode, "children")) check_child_signals();
    if (!strcmp(mode, "waits")) check_waits(arguments[2]);
    if (!strcmp(mode, "count")) count_signals();
}
