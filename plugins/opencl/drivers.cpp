#include "drivers.hpp"

#include <CL/cl_icd.h>
#include <dlfcn.h>
#include <glob.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <span>

#include "failure.hpp"

namespace opencl {
namespace {

constexpr const char* kLoader = "libOpenCL.so.1";

constexpr const char* kVendorLibraries[] = {
    // NVIDIA, and where Kubernetes mounts it.
    "libnvidia-opencl.so.1", "/usr/local/nvidia/lib64/libnvidia-opencl.so.1",
    // Arm Mali.
    "libMaliOpenCL.so.1", "libMaliOpenCL.so", "libmali.so.1", "libmali.so.0", "libmali.so", "libMali.so",
    // Qualcomm Adreno, Imagination PowerVR and Vivante.
    "libOpenCL_adreno.so.1", "libOpenCL_adreno.so", "libPVROCL.so.1", "libPVROCL.so", "libVivanteOpenCL.so",
    // AMD and Mesa.
    "libamdocl64.so", "/opt/rocm/lib/libamdocl64.so", "libRusticlOpenCL.so.1",
    // A board's driver often has the loader's name, without its version.
    "libOpenCL.so"};

// Each object of an ICD driver starts with a pointer to the driver's functions.
template <class First, class... Rest>
const cl_icd_dispatch& table_for(First object, Rest...) {
  return **reinterpret_cast<const cl_icd_dispatch* const*>(object);
}
// The two functions whose first argument is no object, clCreateContext and clWaitForEvents, take a list.
template <class... Rest>
const cl_icd_dispatch& table_for(const cl_context_properties*, cl_uint, const cl_device_id* devices,
                                 Rest...) {
  return table_for(devices[0]);
}
const cl_icd_dispatch& table_for(cl_uint, const cl_event* events) { return table_for(events[0]); }

// What a loader does.
Api dispatching_api() {
#define MARQUET_OPENCL_DISPATCH(name) \
  [](auto... arguments) { return table_for(arguments...).cl##name(arguments...); },
  return {MARQUET_OPENCL_FUNCTIONS(MARQUET_OPENCL_DISPATCH)};
}

// What one library offers.
struct Library {
  Api api;
  std::vector<cl_platform_id> platforms;
};

std::vector<cl_platform_id> platforms_from(void* function) {
  const auto list = reinterpret_cast<decltype(&clGetPlatformIDs)>(function);
  cl_uint count = 0;
  if (list(0, nullptr, &count) != CL_SUCCESS || count == 0) return {};
  std::vector<cl_platform_id> platforms(count);
  if (list(count, platforms.data(), nullptr) != CL_SUCCESS) return {};
  return platforms;
}

// A library that exports all of OpenCL. As for a program that links the loader, a preloaded profiler or
// simulator comes before that.
std::optional<Library> by_exports(void* handle, bool is_loader) {
  bool complete = true;
  const auto find = [&](const char* name) {
    void* function = is_loader ? dlsym(RTLD_DEFAULT, name) : nullptr;
    if (function == nullptr) function = dlsym(handle, name);
    complete = complete && function != nullptr;
    return function;
  };
#define MARQUET_OPENCL_FIND(name) reinterpret_cast<decltype(&cl##name)>(find("cl" #name)),
  const Api api{MARQUET_OPENCL_FUNCTIONS(MARQUET_OPENCL_FIND)};
  void* list = find("clGetPlatformIDs");
  if (!complete) return std::nullopt;
  return Library{.api = api, .platforms = platforms_from(list)};
}

// An ICD driver, which may export just one of these two functions.
std::optional<Library> by_dispatch(void* handle) {
  constexpr const char* kEntry = "clIcdGetPlatformIDsKHR";
  void* list = dlsym(handle, kEntry);
  const auto look_up =
      reinterpret_cast<void* (*)(const char*)>(dlsym(handle, "clGetExtensionFunctionAddress"));
  if (list == nullptr && look_up != nullptr) list = look_up(kEntry);
  if (list == nullptr) return std::nullopt;
  return Library{.api = dispatching_api(), .platforms = platforms_from(list)};
}

bool is_icd(const Api& api, cl_platform_id platform) {
  size_t bytes = 0;
  api.GetPlatformInfo(platform, CL_PLATFORM_EXTENSIONS, 0, nullptr, &bytes);
  std::string extensions(bytes, 0);
  api.GetPlatformInfo(platform, CL_PLATFORM_EXTENSIONS, bytes, extensions.data(), nullptr);
  return extensions.find("cl_khr_icd") != std::string::npos;
}

// The loader's variable, which names a folder of ICD files, one file or one library. Null if it is empty.
const char* chosen_vendors() {
  const char* variable = secure_getenv("OCL_ICD_VENDORS");
  return variable != nullptr && *variable != 0 ? variable : nullptr;
}

// Those that a loader would open.
std::vector<std::string> registered_libraries() {
  const std::string place = chosen_vendors() != nullptr ? chosen_vendors() : "/etc/OpenCL/vendors";
  const bool is_one_file = place.ends_with(".icd");
  glob_t files{};
  if (glob((is_one_file ? place : place + "/*.icd").c_str(), 0, nullptr, &files) != 0) return {place};
  std::vector<std::string> names;
  for (const char* path : std::span(files.gl_pathv, files.gl_pathc)) {
    std::string name;
    std::getline(std::ifstream(path), name);
    name.erase(name.find_last_not_of(" \t\r") + 1);
    if (!name.empty()) names.push_back(name);
  }
  globfree(&files);
  return names;
}

class Search {
 public:
  Drivers run() && {
    const bool has_loader = add(kLoader);
    if (!has_loader) {
      for (const std::string& name : registered_libraries()) add(name);
    }
    const bool is_chosen = !found_.devices.empty() && chosen_vendors() != nullptr;
    for (const char* name : kVendorLibraries) {
      if (!is_chosen && !has_gpu(found_)) add(name);
    }
    need(!found_.devices.empty(), "no OpenCL driver {}{}", has_platform_ ? "has a device" : "is installed",
         troubles_);
    return std::move(found_);
  }

 private:
  static bool has_gpu(const Drivers& drivers) {
    return std::ranges::any_of(drivers.devices,
                               [&](const FoundDevice& device) { return is_gpu(drivers.api, device.id); });
  }

  // Says whether the library is one of OpenCL's. It is never closed, since drivers start threads.
  bool add(const std::string& name) {
    const bool is_loader = name == kLoader;
    void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) {
      // Most names are those of other vendors, and their absence is no news.
      const std::string reason = dlerror();
      if (is_loader || !reason.starts_with(name + ": cannot "))
        troubles_ += message("; {} can't be opened: {}", is_loader ? "the OpenCL loader" : name, reason);
      return false;
    }
    if (std::ranges::count(opened_, handle) > 0) return true;
    opened_.push_back(handle);
    std::optional<Library> library = is_loader ? by_exports(handle, true) : by_dispatch(handle);
    if (!library) library = is_loader ? by_dispatch(handle) : by_exports(handle, false);
    if (library) {
      take(*library, name);
    } else {
      troubles_ += message("; {} lacks OpenCL 1.2's functions", name);
    }
    return library.has_value();
  }

  void take(const Library& library, const std::string& name) {
    Drivers added{.api = library.api, .devices = {}};
    bool all_icd = true;
    for (cl_platform_id platform : library.platforms) {
      has_platform_ = true;
      cl_uint count = 0;
      if (library.api.GetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count) != CL_SUCCESS) continue;
      std::vector<cl_device_id> ids(count);
      if (library.api.GetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, count, ids.data(), nullptr) != CL_SUCCESS)
        continue;
      all_icd = all_icd && is_icd(library.api, platform);
      for (cl_device_id id : ids) {
        if (std::ranges::count(found_.devices, id, &FoundDevice::id) == 0)
          added.devices.push_back({.id = id, .library = name});
      }
    }
    if (added.devices.empty()) return;
    // Only the devices of ICD drivers can share one set of functions.
    if (!found_.devices.empty() && all_icd_ && all_icd) {
      found_.api = dispatching_api();
      found_.devices.insert(found_.devices.end(), added.devices.begin(), added.devices.end());
    } else if (found_.devices.empty() || (has_gpu(added) && !has_gpu(found_))) {
      found_ = std::move(added);
      all_icd_ = all_icd;
    }
  }

  Drivers found_{};
  bool all_icd_ = true;
  bool has_platform_ = false;
  std::vector<void*> opened_;
  std::string troubles_;
};

}  // namespace

Drivers find_drivers() { return Search().run(); }

bool is_gpu(const Api& api, cl_device_id device) {
  cl_device_type type = 0;
  api.GetDeviceInfo(device, CL_DEVICE_TYPE, sizeof type, &type, nullptr);
  return (type & CL_DEVICE_TYPE_GPU) != 0;
}

}  // namespace opencl
