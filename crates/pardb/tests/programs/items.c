/* Runs the kernel of winding.cl, whose path is argv[1], and checks every result. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>

int main(int argc, char **argv) {
    static char text[4096];
    static int cells[4096];
    const char *source = text;
    FILE *file = fopen(argv[argc - 1], "r");
    if (!file) return 2;
    int is_right = fread(text, 1, sizeof text - 1, file) > 0;
    fclose(file);
    cl_platform_id platform;
    cl_device_id device;
    if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL)) return 3;
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    if (clBuildProgram(program, 1, &device, "", NULL, NULL)) return 4;
    cl_mem buffer = clCreateBuffer(context, 0, sizeof cells, NULL, NULL);
    cl_kernel wind = clCreateKernel(program, "wind", NULL);
    clSetKernelArg(wind, 0, sizeof buffer, &buffer);
    clEnqueueNDRangeKernel(queue, wind, 2, NULL, (size_t[]){64, 64}, (size_t[]){4, 4}, 0, NULL, NULL);
    clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof cells, cells, 0, NULL, NULL);
    for (int own = 0; own < 4096; own++) is_right &= cells[own] == 3 * own + own / 256 % 2 * 1000 + own % 5 * 7;
    puts(is_right ? "ok" : "harmed");
    return 0;
}
