// Variables that the runtimes keep in unusual places. It stands in for winding.cl, and gives the same results.
int waited(int own) {
    barrier(CLK_LOCAL_MEM_FENCE); // @waited
    return own;
}

__kernel void wind(__global int *cells) {
    __local int common[4];
    int own = 64 * get_global_id(0) + get_global_id(1), unused = -own;
    int3 triple = (int3)(own, 77, 3);
    common[get_local_id(0)] = 1000 + get_local_id(0);
    int same = waited(own); // @call
#ifdef SUB_GROUPS
    same += 0 * sub_group_reduce_add(own);
#endif
    cells[same] = triple.z * same + same / 256 % 2 * common[0] + same % 5 * 7; // @last
}
