// The kernels of kernels.cl in SYCL. argv[1] is "fault" or "spin".
#ifdef WITH_MPI
#include <mpi.h>
#endif
#include <cstdio>
#include <string>
#include <sycl/sycl.hpp>

int weigh(int value, int *trap) {
    int heavy = 2 * value; // @weigh
    return value == 52 && heavy ? heavy + *trap : heavy; // @fault
}

int main(int argc, char **argv) {
    std::string mode = argc > 1 ? argv[1] : "";
    int by = 3;
#ifdef WITH_MPI
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &by);
#endif
    sycl::queue queue;
    int *trap = mode == "fault" ? nullptr : sycl::malloc_shared<int>(1, queue);
    int *flat = sycl::malloc_shared<int>(32, queue);
    if (trap)
        *trap = flat[0] = 0;
    sycl::buffer<int, 2> buffer{sycl::range<2>(8, 4)};
    queue.submit([&](sycl::handler &handler) { // @submit
        sycl::accessor cells(buffer, handler, sycl::read_write);
        handler.parallel_for<class scale>(sycl::nd_range<2>({8, 4}, {4, 2}), [=](sycl::nd_item<2> item) {
            sycl::id<2> at = item.get_global_id();
            sycl::range<2> all = item.get_global_range();
            sycl::int2 pair(at[0], all[1]);
            int row = pair[0], column = at[1];
            int own = 10 * row + column;
            int heavy = weigh(own, trap); // @call
            cells[at] = heavy * by; // @store
        });
    });
    bool is_right = sycl::host_accessor(buffer)[7][3] == 146 * by;
    {
        sycl::host_accessor corner(buffer, sycl::range<2>(2, 2), sycl::id<2>(6, 1));
        is_right &= corner[0][0] == 122 * by; // @corner
    }
    if (mode == "spin")
        queue.single_task<class spin>([=] {
            while (*(volatile int *)flat >= 0) {} // @spin
        }).wait();
    queue.submit([&](sycl::handler &handler) {
        sycl::local_accessor<int> shared(8, handler);
        handler.parallel_for<class mirror>(sycl::nd_range<1>(32, 8), [=](sycl::nd_item<1> item) {
            int lane = item.get_local_id(0), own = item.get_global_id(0);
            shared[lane] = own; // @share
            sycl::group_barrier(item.get_group()); // @barrier
            flat[own] = shared[7 - lane]; // @mirror
        });
    }).wait();
    queue.parallel_for(sycl::range<2>(2, 3), [=](sycl::item<2> item) {
        flat[item.get_linear_id()] += 0; // @plain
    }).wait();
    std::puts(is_right && flat[9] == 14 ? "ok" : "harmed"); // @done
#ifdef WITH_MPI
    MPI_Finalize();
#endif
}
