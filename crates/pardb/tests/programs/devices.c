/* Runs two programs, which differ only in their text, on every device of every platform. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>

static const char *texts[2] = {
    "__kernel void mark(__global int *cell) {\n  *cell += 1;\n}\n",
    "__kernel void mark(__global int *cell) {\n  *cell += 20;\n}\n",
};

static int run(cl_device_id device, const char *text) {
    int cell = 0;
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &text, NULL, NULL);
    clBuildProgram(program, 1, &device, "", NULL, NULL);
    cl_mem buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof cell, &cell, NULL);
    cl_kernel kernel = clCreateKernel(program, "mark", NULL);
    clSetKernelArg(kernel, 0, sizeof buffer, &buffer);
    clEnqueueNDRangeKernel(queue, kernel, 1, (size_t[]){5}, (size_t[]){1}, NULL, 0, NULL, NULL);
    clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof cell, &cell, 0, NULL, NULL);
    clReleaseKernel(kernel);
    clReleaseProgram(program);
    return cell;
}

int main(void) {
    cl_platform_id platforms[4];
    cl_device_id devices[4];
    cl_uint platform_count = 0, count = 0;
    int is_right = !clGetPlatformIDs(4, platforms, &platform_count);
    for (cl_uint platform = 0; platform < platform_count; platform++) {
        clGetDeviceIDs(platforms[platform], CL_DEVICE_TYPE_ALL, 4, devices, &count);
        for (cl_uint index = 0; index < count; index++)
            is_right &= run(devices[index], texts[0]) == 1 && run(devices[index], texts[1]) == 20;
    }
    puts(is_right ? "ok" : "harmed");
    return 0;
}
