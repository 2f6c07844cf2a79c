// A kernel for the check on a real GPU. With an argument, one of its threads writes through a wild pointer.
#include <cstdio>

__global__ void scale(float *values, float factor, float *wild) {
    int own = blockIdx.x * blockDim.x + threadIdx.x;
    float scaled = own * factor;
    values[own] = scaled; // @store
    if (wild && own == 70)
        *wild = scaled; // @wild
}

int main(int argc, char **) {
    float *values = nullptr;
    cudaMalloc(&values, 256 * sizeof(float)); // @allocate
    scale<<<4, 64>>>(values, 0.5f, argc > 1 ? reinterpret_cast<float *>(16) : nullptr);
    std::puts(cudaDeviceSynchronize() == cudaSuccess ? "ok" : "no result");
}
