/* Prints the state that a process inherits and can observe. It must be the same under `pardb run`. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

extern char **environ;
extern int MPI_Finalize(void) __attribute__((weak));

static void print_signal_stack(void) {
    stack_t stack;
    sigaltstack(NULL, &stack);
    printf("signal stack %p %d %zu\n", stack.ss_sp, stack.ss_flags, stack.ss_size);
}

static void *run_thread(void *argument) {
    print_signal_stack();
    return argument;
}

static void handle_signal(int number) { (void)number; }

static const char *describe_handler(void (*handler)(int)) {
    return handler == SIG_DFL ? "default" : handler == SIG_IGN ? "ignored" : handler == handle_signal ? "own" : "foreign";
}

static void print_actions(void) {
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    for (int number = 1; number < 32; number++) {
        struct sigaction action;
        sigaction(number, NULL, &action);
        printf("%d %s %x %d %d\n", number, describe_handler(action.sa_handler), action.sa_flags,
               sigismember(&action.sa_mask, SIGUSR2), sigismember(&blocked, number));
    }
}

int main(void) {
    char line[256];
    pthread_t thread;
    FILE *status = fopen("/proc/self/status", "r");
    while (status && fgets(line, sizeof line, status))
        if (!strncmp(line, "TracerPid", 9) || !strncmp(line, "Threads", 7)) fputs(line, stdout);
    if (status) fclose(status);
    for (char **entry = environ; *entry; entry++) puts(*entry);
    printf("first free descriptor %d\n", dup(0));
    printf("MPI %d %d\n", MPI_Finalize != NULL, dlsym(RTLD_DEFAULT, "MPI_Send") != NULL);
    print_signal_stack();
    pthread_create(&thread, NULL, run_thread, NULL);
    pthread_join(thread, NULL);

    print_actions();
    struct sigaction action = {.sa_handler = handle_signal, .sa_flags = SA_RESETHAND | SA_NODEFER};
    sigaddset(&action.sa_mask, SIGUSR2);
    sigaction(SIGBUS, &action, NULL);
    sigaction(SIGFPE, &action, NULL);
    raise(SIGFPE);
    for (int round = 0; round < 2; round++) {
        printf("%s\n", describe_handler(signal(SIGSEGV, round ? SIG_DFL : handle_signal)));
        printf("%s\n", describe_handler(sysv_signal(SIGTERM, round ? SIG_DFL : handle_signal)));
    }
    print_actions();
}
