#pragma once

// OpenCL 1.2, from libraries that are opened at run time: without any, the plugin still loads, and can say
// why it is unavailable.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <memory>
#include <string>
#include <type_traits>
#include <vector>

namespace opencl {

// clang-format off
#define MARQUET_OPENCL_FUNCTIONS(X)                                                                    \
  X(BuildProgram) X(CreateBuffer) X(CreateCommandQueue) X(CreateContext) X(CreateKernel)               \
  X(CreateProgramWithBinary) X(CreateProgramWithSource) X(EnqueueCopyBuffer) X(EnqueueMapBuffer)       \
  X(EnqueueNDRangeKernel) X(EnqueueReadBuffer) X(EnqueueUnmapMemObject) X(EnqueueWriteBuffer)          \
  X(Finish) X(Flush) X(GetDeviceIDs) X(GetDeviceInfo) X(GetKernelWorkGroupInfo) X(GetPlatformInfo)     \
  X(GetProgramBuildInfo) X(GetProgramInfo) X(ReleaseCommandQueue) X(ReleaseEvent) X(ReleaseMemObject)  \
  X(ReleaseProgram) X(SetKernelArg) X(WaitForEvents)
// clang-format on

struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name.
#define MARQUET_OPENCL_DECLARE(name) decltype(&cl##name) name;
  MARQUET_OPENCL_FUNCTIONS(MARQUET_OPENCL_DECLARE)
};

// Throws if there is no device, or after a fork, which a driver's threads don't survive.
const Api& cl();
bool has_forked();

// Throws unless the status is CL_SUCCESS. `doing` is such as "allocating a buffer". The host may then turn to
// another backend.
void check(cl_int status, const char* doing);

struct FoundDevice {
  cl_device_id id;
  std::string library;  // The loader or driver that listed it.
};

// `wanted` is an index, part of a name, or empty for the first GPU or else the first device.
const FoundDevice& find_device(const std::string& wanted);

template <class T>
T property(cl_device_id device, cl_device_info name) {
  T value{};
  check(cl().GetDeviceInfo(device, name, sizeof value, &value, nullptr), "querying a device");
  return value;
}
std::string text_property(cl_device_id device, cl_device_info name);

// Whether a CPU does its work, even under a simulator or a driver that calls it a GPU.
bool runs_on_cpu(cl_device_id device);

struct Release {
  void operator()(cl_mem memory) const;
  void operator()(cl_program program) const;
  void operator()(cl_command_queue queue) const;
};

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release>;

}  // namespace opencl
