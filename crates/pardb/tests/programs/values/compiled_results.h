/* Prints each expression with the value that the compiler computes, in the format of the tests' tables. */
#include <stdio.h>

#define EXPECT(...) printf("%s => %.17g\n", #__VA_ARGS__, (double)(__VA_ARGS__))
