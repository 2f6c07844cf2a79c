/* C's rarer kinds of data, and functions to call. */
#include <complex.h>
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>
#include <wchar.h>

typedef float four_floats __attribute__((vector_size(16)));
struct mixed { int count; double weight; };
struct large { long cells[5]; };
struct node { int value; struct node *next; };

int calls;
pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

int bump(int by) { return calls += by; }
void reset(void) { calls = 0; }
long double third(long double whole) { return whole / 3; }
struct mixed scaled(struct mixed own, float by) { return (struct mixed){own.count + 1, own.weight * by}; }
struct large shifted(struct large own, char by) { own.cells[4] += by; return own; }
double complex turned(double complex own) { return own * I; }
four_floats doubled(four_floats own) { return own + own; }
int first(const int *cells) { return cells[0]; }
int wait_for_lock(void) { return pthread_mutex_lock(&lock) + pthread_mutex_unlock(&lock) + 5; }
long many(int a, int b, int c, int d, int e, int f, int g, double h, short i) { return a + b + c + d + e + f + 100 * g + h * i; }

double sum(int count, ...) {
    va_list rest;
    double total = 0;
    va_start(rest, count);
    while (count--)
        total += va_arg(rest, double);
    va_end(rest);
    return total;
}

static int rows(int height, int width, double (*table)[width]) {
    int line[width];
    for (int i = 0; i < width; i++)
        line[i] = table[height - 1][i];
    /* cppcheck-suppress uninitvar */
    return line[0]; /* @rows */
}

static void *look(void *library) {
    errno = 7;
    __asm__ volatile("nop"); /* @untouched */
    ((void (*)(void))dlsym(library, "touch"))();
    return NULL; /* @touched */
}

static pthread_barrier_t locked;
static volatile int may_unlock;

static void *hold(void *unused) {
    pthread_mutex_lock(&lock);
    pthread_barrier_wait(&locked);
    while (!may_unlock)
        ;
    pthread_mutex_unlock(&lock);
    return unused;
}

int main(int argc, char **argv) {
    double table[2][3] = {{1, 2, 3}, {4, 5, 6}};
    double complex wave = 3 + 4 * I;
    four_floats lanes = {1, 2, 3, 4};
    __int128 huge = (__int128)1 << 100;
    __float128 fine = (__float128)1 / 3;
#ifndef __clang__
    _Float16 half = 0.5;
#else
    __fp16 half = 0.5;
#endif
    wchar_t wide[] = L"été";
    char wild[] = "a\033[2J\n";
    struct mixed mixed = {1, 2.5};
    struct large large = {{1, 2, 3, 4, 5}};
    struct node ring = {1, &ring};
    pthread_t thread;
    pthread_barrier_init(&locked, NULL, 2);
    pthread_create(&thread, NULL, hold, NULL);
    pthread_barrier_wait(&locked);
    int result = rows(2, 3, table); /* @ready */
    may_unlock = 1;
    pthread_join(thread, NULL);
    if (argc > 1) {
        void *library = dlopen(argv[1], RTLD_NOW);
        pthread_create(&thread, NULL, look, library);
        pthread_join(thread, NULL);
    } else {
        puts("reading");
        fflush(stdout);
        result += read(0, wild, 1) - 1;
    }
    (void)&half;
    int is_whole = creal(wave) == 3 && lanes[1] == 2 && huge && fine && wide[0] && mixed.count && large.cells[0] && ring.value;
    puts(is_whole && result == 4 ? "ok" : "harmed");
    return 0;
}
