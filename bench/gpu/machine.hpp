#pragma once

// What the report says of the machine. It names no host, user or address.

#include <string>

namespace gpu_check {

constexpr const char* kCpuWarning = "THIS DEVICE IS A CPU. Its timings say nothing of a GPU's speed.";

std::string describe_host();
// `wanted` is as in opencl's option. The text holds kCpuWarning where that applies. Throws if there is none.
std::string describe_device(const std::string& wanted);

}  // namespace gpu_check
