/* A page without read permission, followed by one that is not mapped. */
#include <sys/mman.h>

int main(void) {
    int *page = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    page[0] = 42;
    page[1023] = 7;
    mprotect(page, 4096, PROT_NONE);
    munmap(page + 1024, 4096);
    return 3; /* @ready */
}
