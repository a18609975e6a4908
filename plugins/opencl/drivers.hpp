#pragma once

// Finds OpenCL's drivers. The usual way is an ICD loader, which opens those that the system's ICD files name.
// Containers and boards often lack the file, the loader or both, so while no GPU has been found, the search
// goes on to the ICD files themselves, and then to the names under which vendors install their libraries.

#include "api.hpp"

namespace opencl {

struct Drivers {
  Api api;  // It serves all the devices.
  std::vector<FoundDevice> devices;
};

// Throws unless there is a device.
Drivers find_drivers();

bool is_gpu(const Api& api, cl_device_id device);

}  // namespace opencl
