/* Programs that do little else than one thing which a tracer makes slow. The argument names it. */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>

static volatile long signal_count;
static char *page;

static void count_signal(int number) { signal_count += number > 0; }

static void unprotect_page(int number) {
    count_signal(number);
    mprotect(page, 4096, PROT_READ | PROT_WRITE);
}

static void *return_argument(void *argument) { return argument; }

static int compute_under_timer(void) {
    struct itimerval timer = {{0, 100}, {0, 100}};
    volatile double sum = 0;
    signal(SIGALRM, count_signal);
    setitimer(ITIMER_REAL, &timer, NULL);
    for (long index = 0; index < 400000000; index++) sum += index;
    return signal_count > 0;
}

static int handle_faults(void) {
    const long fault_count = 400000;
    page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    signal(SIGSEGV, unprotect_page);
    for (long index = 0; index < fault_count; index++) {
        mprotect(page, 4096, PROT_NONE);
        *(volatile char *)page = 1;
    }
    return signal_count == fault_count;
}

static int create_threads(void) {
    for (int index = 0; index < 50000; index++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, return_argument, NULL) || pthread_join(thread, NULL)) return 0;
    }
    return 1;
}

static int open_libraries(void) {
    for (int index = 0; index < 20000; index++) {
        void *library = dlopen("libm.so.6", RTLD_NOW);
        if (!library || !dlsym(library, "cos") || dlclose(library)) return 0;
    }
    return 1;
}

int main(int argument_count, char **arguments) {
    const char *mode = argument_count > 1 ? arguments[1] : "";
    int has_succeeded = 0;
    if (!strcmp(mode, "timer")) has_succeeded = compute_under_timer();
    if (!strcmp(mode, "faults")) has_succeeded = handle_faults();
    if (!strcmp(mode, "threads")) has_succeeded = create_threads();
    if (!strcmp(mode, "dlopen")) has_succeeded = open_libraries();
    puts(has_succeeded ? "finished" : "failed");
}
