#include "api.hpp"

#include <pthread.h>

#include <algorithm>
#include <cstring>

#include "drivers.hpp"
#include "failure.hpp"

namespace opencl {
namespace {

bool forked = false;

const Drivers& drivers() {
  // Never destroyed, since a thread may still be waiting for a hung device at exit.
  static const Drivers& found = *[] {
    const auto* made = new Drivers(find_drivers());
    pthread_atfork(nullptr, nullptr, [] { forked = true; });
    return made;
  }();
  if (forked) kit::fail(kit::kDeviceFailed, "OpenCL can't be used in a child of the process that opened it");
  return found;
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

const Api& cl() { return drivers().api; }

bool has_forked() { return forked; }

void check(cl_int status, const char* doing) {
  if (status == CL_SUCCESS) return;
  if (const char* shortage = meaning_of(status))
    kit::fail(kit::kDeviceFull, "{} failed: {} (OpenCL error {})", doing, shortage, status);
  kit::fail(kit::kDeviceFailed, "{} failed (OpenCL error {})", doing, status);
}

const FoundDevice& find_device(const std::string& wanted) {
  const std::vector<FoundDevice>& devices = drivers().devices;
  const bool is_index = wanted.find_first_not_of("0123456789") == std::string::npos;
  std::string names;
  for (size_t i = 0; i < devices.size(); ++i) {
    cl_device_id id = devices[i].id;
    const std::string name = text_property(id, CL_DEVICE_NAME);
    if (wanted.empty() ? is_gpu(cl(), id)
        : is_index     ? wanted == std::to_string(i)
                       : strcasestr(name.c_str(), wanted.c_str()) != nullptr) {
      return devices[i];
    }
    const char* kind = runs_on_cpu(id) ? "CPU" : is_gpu(cl(), id) ? "GPU" : "accelerator";
    names += message("{}{} \"{}\" ({})", i == 0 ? "" : ", ", i, name, kind);
  }
  need(wanted.empty(), "there is no device \"{}\", only {}", wanted, names);
  return devices[0];
}

std::string text_property(cl_device_id device, cl_device_info name) {
  size_t bytes = 0;
  check(cl().GetDeviceInfo(device, name, 0, nullptr, &bytes), "querying a device");
  std::string value(bytes, 0);
  check(cl().GetDeviceInfo(device, name, bytes, value.data(), nullptr), "querying a device");
  value.resize(std::strlen(value.c_str()));
  return value;
}

bool runs_on_cpu(cl_device_id device) {
  // Mesa's and Google's software renderers, and PoCL's devices for the host.
  constexpr const char* kNames[] = {"llvmpipe", "SwiftShader", "pthread-", "basic-", "cpu-"};
  const std::string name = text_property(device, CL_DEVICE_NAME);
  return (property<cl_device_type>(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) != 0 ||
         std::ranges::any_of(kNames, [&](const char* part) { return name.find(part) != std::string::npos; });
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
