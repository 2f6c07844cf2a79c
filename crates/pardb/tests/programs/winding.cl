// Loops and branches around barriers, of which compilers make several copies.
__kernel void wind(__global int *cells) {
    int own = 64 * get_global_id(0) + get_global_id(1), sum = 0;
    for (int round = 0; round < 3; round++) {
        barrier(CLK_LOCAL_MEM_FENCE);
        sum += own; // @round
    }
    if (get_group_id(0) % 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        sum += 1000; // @branch
    }
    for (int step = 0; step < own % 5; step++)
        sum += 7; // @inner
    cells[own] = sum; // @last
}
