/* A library with a thread-local variable. */
__thread long per_thread = 5;

void touch(void) { per_thread += 1; }
