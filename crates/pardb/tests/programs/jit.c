/* Announces objects as a JIT compiler would, with the damage that argv[1] names. argv[2] is an object file. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct entry {
    struct entry *next, *previous;
    const char *start;
    uint64_t size;
};

struct {
    uint32_t version, action;
    struct entry *relevant, *first;
} __jit_debug_descriptor = {1, 0, NULL, NULL};

__attribute__((noinline)) void __jit_debug_register_code(void) { __asm__ volatile("" ::: "memory"); }

static void announce(uint32_t action, struct entry *entry) {
    __jit_debug_descriptor.action = action;
    __jit_debug_descriptor.first = __jit_debug_descriptor.relevant = entry;
    __jit_debug_register_code();
}

int main(int argc, char **argv) {
    static char object[1 << 16] = "no object", damaged[sizeof object];
    struct entry entry = {NULL, NULL, object, 100};
    if (!strcmp(argv[1], "huge")) entry.size = UINT64_MAX;
    if (!strcmp(argv[1], "unmapped")) entry.start = (char *)8;
    if (!strcmp(argv[1], "version")) __jit_debug_descriptor.version = 7;
    if (!strcmp(argv[1], "circle")) entry.next = &entry;
    announce(1, strcmp(argv[1], "wild") ? &entry : (struct entry *)16);
    FILE *file = argc > 2 ? fopen(argv[2], "r") : NULL;
    if (file) {
        entry = (struct entry){NULL, NULL, damaged, fread(object, 1, sizeof object, file)};
        for (int round = 0; round < 300; round++) {
            announce(2, &entry);
            memcpy(damaged, object, sizeof object);
            for (int byte = 0; byte < round % 20; byte++) damaged[rand() % entry.size] = (char)rand();
            announce(1, &entry);
        }
        fclose(file);
    }
    if (!strcmp(argv[1], "circle")) {
        printf("ready 0 %d\n", getpid());
        fflush(stdout);
        getchar();
    }
    puts("ok");
    return 0;
}
