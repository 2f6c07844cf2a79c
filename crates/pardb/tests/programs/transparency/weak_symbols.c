/* Prints which optional MPI functions the library seems to have. As a shared object, it is opened by itself. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

extern int MPI_Init(int *, char ***), MPI_Finalize(void);
extern int MPI_Bcast(void) __attribute__((weak));
extern int MPI_Bcast_c(void) __attribute__((weak));
extern int MPI_Isendrecv(void) __attribute__((weak));

void print_functions(void) {
    printf("%d %d %d %d\n", MPI_Bcast != NULL, MPI_Bcast_c != NULL, MPI_Isendrecv != NULL,
           dlsym(RTLD_DEFAULT, "MPI_Send_c") != NULL);
}

int main(int argument_count, char **arguments) {
    print_functions();
    MPI_Init(&argument_count, &arguments);
    void (*print_in_library)(void) = dlsym(dlopen(arguments[1], RTLD_NOW), "print_functions");
    print_in_library();
    return MPI_Finalize();
}
