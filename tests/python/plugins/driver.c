// Preloaded in front of the OpenCL loader, this makes the real driver fail or pose as the variable DRIVER
// says. It tells the standard error of each build from source, kernel and wait.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REAL(name) ((__typeof__(&(name)))dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), #name))

static int is(const char* setting) { return strcmp(getenv("DRIVER"), setting) == 0; }

cl_int clGetDeviceIDs(cl_platform_id platform, cl_device_type type, cl_uint room, cl_device_id* devices,
                      cl_uint* count) {
  return is("no_device") ? CL_DEVICE_NOT_FOUND : REAL(clGetDeviceIDs)(platform, type, room, devices, count);
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info name, size_t room, void* value, size_t* bytes) {
  const cl_int status = REAL(clGetDeviceInfo)(device, name, room, value, bytes);
  if (value == NULL) return status;
  if (is("gpu") && name == CL_DEVICE_TYPE) *(cl_device_type*)value = CL_DEVICE_TYPE_GPU;
  if (is("gpu") && name == CL_DEVICE_HOST_UNIFIED_MEMORY) *(cl_bool*)value = CL_FALSE;
  if (is("small") && name == CL_DEVICE_MAX_MEM_ALLOC_SIZE) *(cl_ulong*)value = 1000;
  if (is("updated") && name == CL_DRIVER_VERSION) *(char*)value = '~';
  return status;
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char** texts,
                                     const size_t* lengths, cl_int* status) {
  const char* refusal = "#error the compiler is out of order";
  fputs("<build>\n", stderr);
  return REAL(clCreateProgramWithSource)(context, count, is("build") ? &refusal : texts, lengths, status);
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t bytes, void* data, cl_int* status) {
  if (is("full") && bytes > 4096) return *status = CL_MEM_OBJECT_ALLOCATION_FAILURE, NULL;
  if (is("copies") && (flags & CL_MEM_USE_HOST_PTR)) flags = CL_MEM_COPY_HOST_PTR;
  return REAL(clCreateBuffer)(context, flags, bytes, data, status);
}

cl_command_queue clCreateCommandQueue(cl_context context, cl_device_id device,
                                      cl_command_queue_properties properties, cl_int* status) {
  if (is("no_queue")) return *status = CL_OUT_OF_HOST_MEMORY, NULL;
  return REAL(clCreateCommandQueue)(context, device, properties, status);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t* origin,
                              const size_t* items, const size_t* group, cl_uint count,
                              const cl_event* earlier, cl_event* event) {
  fputs("<kernel>\n", stderr);
  if (is("enqueue")) return CL_OUT_OF_RESOURCES;
  return REAL(clEnqueueNDRangeKernel)(queue, kernel, rank, origin, items, group, count, earlier, event);
}

cl_int clWaitForEvents(cl_uint count, const cl_event* events) {
  fputs("<wait>\n", stderr);
  return is("abort") ? CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST : REAL(clWaitForEvents)(count, events);
}
