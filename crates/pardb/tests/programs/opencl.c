/* Runs the kernels of the file argv[1] on the first device. argv[2] is "fault" or "spin", and argv[3] the build options. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    static char text[4096];
    const char *source = text, *mode = argc > 2 ? argv[2] : "";
    FILE *file = fopen(argv[1], "r");
    if (!file || !fread(text, 1, sizeof text - 1, file))
        return 2;
    fclose(file);
    cl_platform_id platform;
    cl_device_id device;
    if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL))
        return 3;
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    if (clBuildProgram(program, 1, &device, argc > 3 ? argv[3] : "", NULL, NULL))
        return 4;
    int cells[32] = {0}, zero = 0, by = 3;
    cl_mem buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof cells, cells, NULL);
    cl_mem trap = strcmp(mode, "fault") ? clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof zero, &zero, NULL) : NULL;
    cl_kernel scale = clCreateKernel(program, "scale", NULL);
    clSetKernelArg(scale, 0, sizeof buffer, &buffer);
    clSetKernelArg(scale, 1, sizeof trap, &trap);
    clSetKernelArg(scale, 2, sizeof by, &by);
    clEnqueueNDRangeKernel(queue, scale, 2, NULL, (size_t[]){8, 4}, (size_t[]){4, 2}, 0, NULL, NULL); /* @submit */
    clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof cells, cells, 0, NULL, NULL);
    int is_right = cells[31] == 438, spins = !strcmp(mode, "spin");
    cl_kernel second = clCreateKernel(program, spins ? "spin" : "mirror", NULL);
    clSetKernelArg(second, 0, sizeof buffer, &buffer);
    clEnqueueNDRangeKernel(queue, second, 1, NULL, (size_t[]){spins ? 1 : 32}, (size_t[]){spins ? 1 : 8}, 0, NULL, NULL);
    clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof cells, cells, 0, NULL, NULL);
    clReleaseKernel(scale);
    clReleaseKernel(second);
    clReleaseProgram(program);
    puts(is_right && cells[9] == 14 ? "ok" : "harmed"); /* @done */
    return 0;
}
