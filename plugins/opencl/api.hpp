#pragma once

// OpenCL 1.2, through an ICD loader that is opened at run time: without one, the plugin still loads, and can
// say why it is unavailable.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <memory>
#include <type_traits>

namespace opencl {

// clang-format off
#define MARQUET_OPENCL_FUNCTIONS(X)                                                                    \
  X(BuildProgram) X(CreateBuffer) X(CreateCommandQueue) X(CreateContext) X(CreateKernel)               \
  X(CreateProgramWithBinary) X(CreateProgramWithSource) X(EnqueueCopyBuffer) X(EnqueueMapBuffer)       \
  X(EnqueueNDRangeKernel) X(EnqueueReadBuffer) X(EnqueueUnmapMemObject) X(EnqueueWriteBuffer)          \
  X(Finish) X(Flush) X(GetDeviceIDs) X(GetDeviceInfo) X(GetKernelWorkGroupInfo) X(GetPlatformIDs)      \
  X(GetProgramBuildInfo) X(GetProgramInfo) X(ReleaseCommandQueue) X(ReleaseEvent) X(ReleaseMemObject)  \
  X(ReleaseProgram) X(SetKernelArg) X(WaitForEvents)
// clang-format on

struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name.
#define MARQUET_OPENCL_DECLARE(name) decltype(&cl##name) name;
  MARQUET_OPENCL_FUNCTIONS(MARQUET_OPENCL_DECLARE)
};

// Throws if there is no loader, or after a fork, which a driver's threads don't survive.
const Api& cl();

// Throws unless the status is CL_SUCCESS. `doing` is such as "allocating a buffer". The host may then turn to
// another backend.
void check(cl_int status, const char* doing);

struct Release {
  void operator()(cl_mem memory) const;
  void operator()(cl_program program) const;
  void operator()(cl_command_queue queue) const;
};

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release>;

}  // namespace opencl
