/* Makes infinities and NaNs, and checks that they are those of IEEE 754. */
#include <fenv.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef USE_MPI
#include <mpi.h>
#endif

typedef double pair __attribute__((vector_size(16)));

static volatile double zero, one = 1, huge = 1e308, results[5];
static volatile pair tops = {1, 2}, bottoms = {4, 0}, quotients;

static void *in_thread(void *unused) {
    results[2] = huge * 10; /* @overflow */
    return unused;
}

__attribute__((noinline)) static void careless(void) {
    results[3] = log(zero); /* @log */
}

int main(void) {
    pthread_t thread;
    int status = 1;
#ifdef USE_MPI
    MPI_Init(NULL, NULL);
#endif
    results[0] = one / zero; /* @divide */
    results[1] = results[0] - results[0]; /* @invalid */
    results[4] = results[1] < one ? 1 : (int)results[1];
    pthread_create(&thread, NULL, in_thread, NULL);
    pthread_join(thread, NULL);
    careless();
    quotients = tops / bottoms; /* @vector */
    if (fork() == 0) _exit(!isinf(one / zero));
    wait(&status);
#ifdef USE_MPI
    MPI_Finalize();
#endif
    int are_flagged = fetestexcept(FE_DIVBYZERO) && fetestexcept(FE_INVALID);
    int are_right = isinf(results[0]) && isnan(results[1]) && isinf(results[2]) && results[3] < -huge && quotients[0] == 0.25;
    puts(are_flagged && are_right && status == 0 ? "ok" : "wrong");
    return 0;
}
