// Preloaded in front of the OpenCL loader, this makes the real driver pose as the GPU that these describe:
//
//   UNITS      Its compute units.
//   DISCRETE   1 if it has local and global memory of its own, and 0 if it has neither, as on a phone.
//   GROUP      The largest work-group that any of its kernels allows.
//   IDLE       1 if it is to compile and run nothing.
//
// It tells the standard error of each launch: its work-items, its work-group and its program's options.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define REAL(name) ((__typeof__(&(name)))dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), #name))

static int setting(const char* name) { return (int)strtol(getenv(name), NULL, 10); }

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info name, size_t room, void* value, size_t* bytes) {
  const cl_int status = REAL(clGetDeviceInfo)(device, name, room, value, bytes);
  if (value == NULL) return status;
  if (name == CL_DEVICE_TYPE) *(cl_device_type*)value = CL_DEVICE_TYPE_GPU;
  if (name == CL_DEVICE_MAX_COMPUTE_UNITS) *(cl_uint*)value = setting("UNITS");
  if (name == CL_DEVICE_HOST_UNIFIED_MEMORY) *(cl_bool*)value = !setting("DISCRETE");
  if (name == CL_DEVICE_LOCAL_MEM_TYPE) *(cl_uint*)value = setting("DISCRETE") ? CL_LOCAL : CL_GLOBAL;
  if (name == CL_DEVICE_LOCAL_MEM_SIZE) *(cl_ulong*)value = 32 << 10;
  return status;
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info name,
                                size_t room, void* value, size_t* bytes) {
  const cl_int status = REAL(clGetKernelWorkGroupInfo)(kernel, device, name, room, value, bytes);
  if (name == CL_KERNEL_WORK_GROUP_SIZE) *(size_t*)value = setting("GROUP");
  return status;
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char** texts,
                                     const size_t* lengths, cl_int* status) {
  const char* empty = "kernel void run() {}";
  if (setting("IDLE")) return REAL(clCreateProgramWithSource)(context, 1, &empty, NULL, status);
  return REAL(clCreateProgramWithSource)(context, count, texts, lengths, status);
}

cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id* devices, const char* options,
                      void (*notify)(cl_program, void*), void* data) {
  return REAL(clBuildProgram)(program, count, devices, setting("IDLE") ? "" : options, notify, data);
}

cl_int clSetKernelArg(cl_kernel kernel, cl_uint index, size_t bytes, const void* value) {
  return setting("IDLE") ? CL_SUCCESS : REAL(clSetKernelArg)(kernel, index, bytes, value);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t* origin,
                              const size_t* items, const size_t* group, cl_uint count,
                              const cl_event* earlier, cl_event* event) {
  cl_program program = NULL;
  cl_device_id device = NULL;
  char options[1000] = "";
  size_t required[3] = {0};
  REAL(clGetKernelInfo)(kernel, CL_KERNEL_PROGRAM, sizeof(cl_program), (void*)&program, NULL);
  REAL(clGetCommandQueueInfo)(queue, CL_QUEUE_DEVICE, sizeof(cl_device_id), (void*)&device, NULL);
  REAL(clGetProgramBuildInfo)(program, device, CL_PROGRAM_BUILD_OPTIONS, sizeof options, options, NULL);
  REAL(clGetKernelWorkGroupInfo)(kernel, device, CL_KERNEL_COMPILE_WORK_GROUP_SIZE, sizeof required, required,
                                 NULL);
  fprintf(stderr, "<launch> %zu %zu %s%s\n", items[0], group[0], options, required[0] ? " fixed_group" : "");
  if (rank != 1 || group[0] > (size_t)setting("GROUP")) return CL_INVALID_WORK_GROUP_SIZE;
  if (setting("IDLE")) return REAL(clEnqueueMarkerWithWaitList)(queue, count, earlier, event);
  return REAL(clEnqueueNDRangeKernel)(queue, kernel, rank, origin, items, group, count, earlier, event);
}
