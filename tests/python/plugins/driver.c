// Preloaded in front of the OpenCL loader, this makes the real driver fail or pose as the variable DRIVER
// says. It tells the standard error of each queue, build from source, request for correct rounding, kernel,
// flush and wait.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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
  if (is("rough") && name == CL_DEVICE_SINGLE_FP_CONFIG)
    *(cl_device_fp_config*)value &= ~CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
  if (is("updated") && name == CL_DRIVER_VERSION) *(char*)value = '~';
  return status;
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char** texts,
                                     const size_t* lengths, cl_int* status) {
  const char* refusal = "#error the compiler is out of order";
  fputs("<build>\n", stderr);
  if (is("rough")) {
    // The first division and the first root of the source become as rough as OpenCL allows.
    const char* division = strstr(texts[0], "top / bottom");
    const char* root = strstr(division, "sqrt(x)");
    const char* parts[] = {texts[0], "0.9999999f * ", division, "0.9999999f * ", root};
    const size_t sizes[] = {division - texts[0], 0, root - division, 0, 0};
    return REAL(clCreateProgramWithSource)(context, 5, parts, sizes, status);
  }
  return REAL(clCreateProgramWithSource)(context, count, is("build") ? &refusal : texts, lengths, status);
}

cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id* devices, const char* options,
                      void (*notify)(cl_program, void*), void* data) {
  if (strstr(options, "-cl-fp32-correctly-rounded-divide-sqrt")) fputs("<rounded>\n", stderr);
  return REAL(clBuildProgram)(program, count, devices, options, notify, data);
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t bytes, void* data, cl_int* status) {
  if (is("full") && bytes > 4096) return *status = CL_MEM_OBJECT_ALLOCATION_FAILURE, NULL;
  if (is("copies") && (flags & CL_MEM_USE_HOST_PTR)) flags = CL_MEM_COPY_HOST_PTR;
  return REAL(clCreateBuffer)(context, flags, bytes, data, status);
}

cl_command_queue clCreateCommandQueue(cl_context context, cl_device_id device,
                                      cl_command_queue_properties properties, cl_int* status) {
  fputs("<queue>\n", stderr);
  if (is("no_queue")) return *status = CL_OUT_OF_HOST_MEMORY, NULL;
  return REAL(clCreateCommandQueue)(context, device, properties, status);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t* origin,
                              const size_t* items, const size_t* group, cl_uint count,
                              const cl_event* earlier, cl_event* event) {
  fputs("<kernel>\n", stderr);
  if (is("crash")) abort();
  while (is("hang")) pause();
  if (is("idle")) return REAL(clEnqueueMarkerWithWaitList)(queue, count, earlier, event);
  if (is("enqueue")) return CL_OUT_OF_RESOURCES;
  return REAL(clEnqueueNDRangeKernel)(queue, kernel, rank, origin, items, group, count, earlier, event);
}

cl_int clFlush(cl_command_queue queue) {
  fputs("<flush>\n", stderr);
  return REAL(clFlush)(queue);
}

cl_int clWaitForEvents(cl_uint count, const cl_event* events) {
  fputs("<wait>\n", stderr);
  return is("abort") ? CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST : REAL(clWaitForEvents)(count, events);
}
