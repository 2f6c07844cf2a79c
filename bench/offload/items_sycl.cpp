// As items.c, in SYCL.
#include <cstdio>
#include <cstdlib>
#include <sycl/sycl.hpp>

int main(int, char **argv) {
    sycl::queue queue;
    size_t count = std::atol(argv[1]);
    int *cells = sycl::malloc_shared<int>(count, queue);
    queue.parallel_for<class fill>(sycl::range<1>(count), [=](sycl::id<1> at) {
        int own = at[0];
        cells[own] = 2 * own;
    }).wait();
    std::puts("filled");
}
