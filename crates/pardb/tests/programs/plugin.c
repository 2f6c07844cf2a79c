/* A library with a constructor. */
int loads;

__attribute__((constructor)) static void prepare(void) {
    loads++; /* @prepare */
}

int twice(int n) {
    int result = 2 * n; /* @twice */
    return result;
}
