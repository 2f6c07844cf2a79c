/* Forks, runs a shell, loads a plugin twice, and executes itself. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

volatile int stage;

__attribute__((noinline)) void reach(int next) {
    stage = next; /* @reach */
}

static int use_plugin(const char *path) {
    void *plugin = dlopen(path, RTLD_NOW);
    int (*twice)(int) = (int (*)(int))dlsym(plugin, "twice");
    int result = twice(stage); /* @use_plugin */
    dlclose(plugin);
    return result;
}

int main(int argc, char **argv) {
    if (argc == 1) {
        reach(4);
        puts("ok");
        return 0;
    }
    int status = -1;
    pid_t child = fork(); /* @fork */
    if (child == 0) { /* @forked */
        reach(100);
        _exit(7);
    }
    waitpid(child, &status, 0);
    reach(WIFEXITED(status) && WEXITSTATUS(status) == 7 ? 1 : -1);
    status = system("exit 5"); /* @system */
    reach(WIFEXITED(status) && WEXITSTATUS(status) == 5 ? 2 : -2); /* @after_system */
    reach(use_plugin(argv[1]) + use_plugin(argv[1]) == 8 ? 3 : -3);
    execl(argv[0], argv[0], (char *)NULL);
    return 1;
}
