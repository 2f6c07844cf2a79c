// The kernels of opencl.c. sycl.cpp has the same ones.
int weigh(int value, __global int *trap) {
    int heavy = 2 * value; // @weigh
    return value == 52 && heavy ? heavy + *trap : heavy; // @fault
}

__kernel void scale(__global int *cells, __global int *trap, int by) {
    int row = get_global_id(0), column = get_global_id(1);
    int own = 10 * row + column;
    int heavy = weigh(own, trap); // @call
    cells[4 * row + column] = heavy * by; // @store
}

__kernel void mirror(__global int *cells) {
    __local int shared[8];
    int lane = get_local_id(0), own = get_global_id(0);
    shared[lane] = own; // @share
    barrier(CLK_LOCAL_MEM_FENCE); // @barrier
    cells[own] = shared[7 - lane]; // @mirror
}

__kernel void spin(volatile __global int *cells) {
    cells[1] = 1;
    while (cells[0] >= 0) {} // @spin
}
