#include "api.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include "failure.hpp"

namespace opencl {
namespace {

bool forked = false;

Api open_loader() {
  void* library = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) need(false, "the OpenCL loader can't be opened: {}", dlerror());
  // As for a program that links the loader, a preloaded profiler or simulator comes first.
  const auto find = [&](const char* name) {
    void* function = dlsym(RTLD_DEFAULT, name);
    if (function == nullptr) function = dlsym(library, name);
    need(function != nullptr, "the OpenCL loader lacks {}", name);
    return function;
  };
#define MARQUET_OPENCL_FIND(name) reinterpret_cast<decltype(&cl##name)>(find("cl" #name)),
  const Api api{MARQUET_OPENCL_FUNCTIONS(MARQUET_OPENCL_FIND)};
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  return api;
}

const char* meaning_of(cl_int status) {
  switch (status) {
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
    case CL_INVALID_BUFFER_SIZE:
      return "the device's memory is exhausted";
    case CL_OUT_OF_RESOURCES:
      return "the device ran out of resources";
    case CL_OUT_OF_HOST_MEMORY:
      return "the driver ran out of host memory";
    default:
      return nullptr;
  }
}

}  // namespace

const Api& cl() {
  static const Api api = open_loader();
  if (forked) throw Failure(kDeviceFailed, "OpenCL can't be used in a child of the process that opened it");
  return api;
}

void check(cl_int status, const char* doing) {
  if (status == CL_SUCCESS) return;
  const char* shortage = meaning_of(status);
  throw Failure(
      shortage ? kDeviceFull : kDeviceFailed,
      formatted("{} failed{} (OpenCL error {})", doing, shortage ? formatted(": {}", shortage) : "", status));
}

void Release::operator()(cl_mem memory) const {
  if (!forked) cl().ReleaseMemObject(memory);
}

void Release::operator()(cl_program program) const {
  if (!forked) cl().ReleaseProgram(program);
}

void Release::operator()(cl_command_queue queue) const {
  if (!forked) cl().ReleaseCommandQueue(queue);
}

}  // namespace opencl
