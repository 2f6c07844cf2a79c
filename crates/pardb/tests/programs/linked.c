/* Calls into a library that it is linked with. */
int twice(int n);
extern int loads;

int main(void) {
    int first = twice(loads); /* @first_call */
    loads = twice(first); /* @second_call */
    return loads != 4; /* @end */
}
