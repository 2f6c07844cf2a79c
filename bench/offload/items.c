/* Runs the kernel of the file argv[1] on argv[2] work-items, in groups of 100. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    static char text[4096];
    const char *source = text;
    FILE *file = argc == 3 ? fopen(argv[1], "r") : NULL;
    if (!file) return 2;
    size_t count = fread(text, 1, sizeof text - 1, file) ? atol(argv[2]) : 0, group = 100;
    fclose(file);
    cl_platform_id platform;
    cl_device_id device;
    if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL)) return 3;
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    if (clBuildProgram(program, 1, &device, "", NULL, NULL)) return 4;
    cl_mem cells = clCreateBuffer(context, 0, count * sizeof(int), NULL, NULL);
    cl_kernel fill = clCreateKernel(program, "fill", NULL);
    clSetKernelArg(fill, 0, sizeof cells, &cells);
    if (clEnqueueNDRangeKernel(queue, fill, 1, NULL, &count, &group, 0, NULL, NULL) || clFinish(queue)) return 5;
    puts("filled");
    return 0;
}
