#include "machine.hpp"

#include <gnu/libc-version.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <fstream>

#include "api.hpp"
#include "marquet/model.hpp"
#include "text/format.hpp"

namespace gpu_check {
namespace {

using marquet::formatted;

constexpr int kKibibyte = 1 << 10;
constexpr int kMebibyte = 1 << 20;

// Arm's kernels name the board, and not the processor.
std::string processor_name() {
  std::string line;
  if (std::getline(std::ifstream("/proc/device-tree/model"), line, '\0')) return line;
  for (std::ifstream facts("/proc/cpuinfo"); std::getline(facts, line);) {
    if (line.starts_with("model name")) return line.substr(std::min(line.find(':') + 2, line.size()));
  }
  return "an unnamed processor";
}

}  // namespace

std::string describe_host() {
  utsname system{};
  uname(&system);
  return formatted("Marquet {}\nHost:    {}, {} cores, {} MiB\nSystem:  Linux {} on {}, with glibc {} in use",
                   marquet::version(), processor_name(), sysconf(_SC_NPROCESSORS_ONLN),
                   sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / kMebibyte, +system.release,
                   +system.machine, gnu_get_libc_version());
}

std::string describe_device(const std::string& wanted) {
  using opencl::property;
  const opencl::FoundDevice& found = opencl::find_device(wanted);
  cl_device_id id = found.id;
  const auto text = [&](cl_device_info name) { return opencl::text_property(id, name); };
  std::string lines = formatted("Device:  {}, by {}\n", text(CL_DEVICE_NAME), text(CL_DEVICE_VENDOR));
  if (opencl::runs_on_cpu(id)) lines += formatted("         {}\n", kCpuWarning);
  lines += formatted("Driver:  {}, {}, through {}\n", text(CL_DRIVER_VERSION), text(CL_DEVICE_VERSION),
                     found.library);
  lines += formatted("Units:   {} at up to {} MHz, with groups of up to {} work-items\n",
                     property<cl_uint>(id, CL_DEVICE_MAX_COMPUTE_UNITS),
                     property<cl_uint>(id, CL_DEVICE_MAX_CLOCK_FREQUENCY),
                     property<size_t>(id, CL_DEVICE_MAX_WORK_GROUP_SIZE));
  lines +=
      formatted("Memory:  {} MiB {}, and {} KiB of {} local memory\n",
                property<cl_ulong>(id, CL_DEVICE_GLOBAL_MEM_SIZE) / kMebibyte,
                property<cl_bool>(id, CL_DEVICE_HOST_UNIFIED_MEMORY) != 0 ? "of the host's" : "of its own",
                property<cl_ulong>(id, CL_DEVICE_LOCAL_MEM_SIZE) / kKibibyte,
                property<cl_uint>(id, CL_DEVICE_LOCAL_MEM_TYPE) == CL_LOCAL ? "dedicated" : "emulated");
  return lines + formatted("Offers:  {}", text(CL_DEVICE_EXTENSIONS));
}

}  // namespace gpu_check
