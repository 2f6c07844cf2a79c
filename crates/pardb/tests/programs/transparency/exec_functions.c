/* Runs `mpi_program ARGUMENT` in a child, through the C library function that the first argument names. */
#define _GNU_SOURCE
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argument_count, char **arguments) {
    if (argument_count != 4) return 2;
    char *function = arguments[1], *path = arguments[2], *argument = arguments[3], command[4096];
    pid_t child;
    int status;
    snprintf(command, sizeof command, "'%s' '%s'; true", path, argument);
    if (!strcmp(function, "system")) return system(command) != 0;
    if (!strcmp(function, "popen")) return pclose(popen(command, "w")) != 0;
    if (!strcmp(function, "posix_spawn")) {
        posix_spawn(&child, path, NULL, NULL, arguments + 2, environ);
    } else if (!strcmp(function, "posix_spawnp")) {
        posix_spawnp(&child, path, NULL, NULL, arguments + 2, environ);
    } else if (fork() == 0) {
        if (!strcmp(function, "execl")) execl(path, path, argument, "3", "4", "5", "6", "7", NULL);
        if (!strcmp(function, "execlp")) execlp(path, path, argument, NULL);
        if (!strcmp(function, "execle")) execle(path, path, argument, "3", "4", "5", NULL, environ);
        if (!strcmp(function, "execv")) execv(path, arguments + 2);
        if (!strcmp(function, "execvp")) execvp(path, arguments + 2);
        _exit(127);
    }
    wait(&status);
    return status != 0;
}
