__kernel void fill(__global int *cells) {
    int own = get_global_id(0);
    cells[own] = 2 * own;
}
