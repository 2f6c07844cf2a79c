/* A setuid wrapper, which fails without its privilege. */
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc < 2 || geteuid() != 0 || setuid(getuid()) != 0) {
        fputs("no privilege\n", stderr);
        return 1;
    }
    execv(argv[1], argv + 1);
    return 127;
}
