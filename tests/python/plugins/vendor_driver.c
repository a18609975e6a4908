// A vendor's library that no ICD file names. The real driver REAL_DRIVER does its work. A macro says what it
// exports:
//   ICD_ENTRY     only clIcdGetPlatformIDsKHR;
//   LOOK_UP       only clGetExtensionFunctionAddress;
//   ALL_OF_OPENCL clGetPlatformIDs and what the macro FUNCTIONS lists, but neither of those;
//   IDLE_GPU      as ICD_ENTRY, with a platform and a GPU of its own, which can only be listed.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl_icd.h>
#include <dlfcn.h>
#include <string.h>

#ifndef REAL_DRIVER
#define REAL_DRIVER "libpocl.so.2"
#endif

#ifdef IDLE_GPU
static cl_icd_dispatch own_table;
static cl_icd_dispatch* own_object = &own_table;

static cl_int answer(const void* given, size_t count, void* value, size_t* bytes) {
  if (value != NULL) memcpy(value, given, count);
  if (bytes != NULL) *bytes = count;
  return CL_SUCCESS;
}

static cl_int describe_platform(cl_platform_id platform, cl_uint name, size_t room, void* value,
                                size_t* bytes) {
  return answer("cl_khr_icd", sizeof "cl_khr_icd", value, bytes);
}

static cl_int describe_device(cl_device_id device, cl_uint name, size_t room, void* value, size_t* bytes) {
  const cl_device_type type = CL_DEVICE_TYPE_GPU;
  if (name == CL_DEVICE_TYPE) return answer(&type, sizeof type, value, bytes);
  return name == CL_DEVICE_NAME ? answer("Idle", sizeof "Idle", value, bytes) : CL_INVALID_VALUE;
}

static cl_int list_devices(cl_platform_id platform, cl_device_type type, cl_uint room, cl_device_id* devices,
                           cl_uint* count) {
  if (devices != NULL) *devices = (cl_device_id)&own_object;
  if (count != NULL) *count = 1;
  return CL_SUCCESS;
}

static cl_int list_platforms(cl_uint room, cl_platform_id* platforms, cl_uint* count) {
  own_table.clGetPlatformInfo = describe_platform;
  own_table.clGetDeviceInfo = describe_device;
  own_table.clGetDeviceIDs = list_devices;
  return list_devices(NULL, 0, room, (cl_device_id*)platforms, count);
}
#else
static cl_int list_platforms(cl_uint room, cl_platform_id* platforms, cl_uint* count) {
  void* (*look_up)(const char*) = dlsym(dlopen(REAL_DRIVER, RTLD_NOW), "clGetExtensionFunctionAddress");
  return ((cl_api_clGetPlatformIDs)look_up("clIcdGetPlatformIDsKHR"))(room, platforms, count);
}
#endif

#if !defined(LOOK_UP) && !defined(ALL_OF_OPENCL)
cl_int clIcdGetPlatformIDsKHR(cl_uint room, cl_platform_id* platforms, cl_uint* count) {
  return list_platforms(room, platforms, count);
}
#elif defined(LOOK_UP)
void* clGetExtensionFunctionAddress(const char* name) {
  return strcmp(name, "clIcdGetPlatformIDsKHR") == 0 ? list_platforms : NULL;
}
#else
cl_int clGetPlatformIDs(cl_uint room, cl_platform_id* platforms, cl_uint* count) {
  return list_platforms(room, platforms, count);
}

static const cl_icd_dispatch* real_table(void) {
  cl_platform_id platform = NULL;
  list_platforms(1, &platform, NULL);
  return *(cl_icd_dispatch**)platform;
}

// On x86-64 and Arm, ten words pass on the arguments of any of these functions.
typedef void* Word;
#define FORWARD(name)                                                                                   \
  Word forward_##name(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word) __asm__("cl" #name);  \
  Word forward_##name(Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j) { \
    return ((__typeof__(&forward_##name))real_table()->cl##name)(a, b, c, d, e, f, g, h, i, j);         \
  }
FUNCTIONS(FORWARD)
#endif
