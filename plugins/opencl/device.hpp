#pragma once

#include <map>
#include <marquet/kit/cache.hpp>
#include <mutex>
#include <string>

#include "api.hpp"
#include "failure.hpp"
#include "loans.hpp"

namespace opencl {

constexpr int64_t kPage = 4096;

// A built kernel. Its arguments and `tuned` belong to whoever holds the mutex.
struct Program {
  cl_kernel kernel = nullptr;
  std::string failure;   // Why there is none.
  std::string identity;  // The device, the driver, the options and the source.
  size_t largest_group = 1;
  size_t group_multiple = 1;            // The work-items that run in step: a warp or a wavefront.
  size_t usual_group = 1;               // A power of two, up to MOST_WORKERS.
  std::map<std::string, size_t> tuned;  // Work-group sizes, by parameters.
  std::mutex mutex;
};

// A device with its context and programs, which all models share until the process ends.
class Device {
 public:
  struct Traits {
    bool is_cpu;
    bool has_unified_memory;
    bool works_in_host_memory;  // On the host's own pages, with no copy behind the scenes.
    bool has_half;
    bool rounds_division;  // And square roots, correctly, if a program asks.
    int64_t alignment;     // Of buffers, in bytes.
    int64_t largest_buffer;
    int64_t memory_bytes;
    int compute_units;
    int64_t largest_group;       // Of work-items. A program may allow fewer.
    int64_t local_memory_bytes;  // For one work-group.
    bool has_local_memory;       // Of its own. On Mali and CPUs it is ordinary memory, and no quicker.
    int lanes;                   // Of the kernels' vectors.
  };

  // See find_device().
  static Device& choose(const std::string& wanted);

  explicit Device(cl_device_id id);

  const Traits& traits() const { return traits_; }
  Loans& loans() { return loans_; }

  // Builds kernels/FILE.cl with these macros, or takes it from memory or from the cache.
  Program& program(const std::string& file, const std::string& macros, const kit::Cache& cache);

  Owned<cl_command_queue> make_queue() const;
  Owned<cl_mem> make_buffer(cl_mem_flags flags, size_t bytes, const void* data = nullptr) const;

 private:
  bool writes_reach_host() const;
  Owned<cl_program> from_binary(std::string_view binary, const std::string& options) const;
  Owned<cl_program> from_source(const std::string& source, const std::string& options) const;
  void build(const std::string& file, const std::string& macros, const kit::Cache& cache,
             Program& result) const;

  cl_device_id id_;
  Traits traits_;
  cl_context context_ = nullptr;
  Loans loans_;
  std::mutex building_;
  std::map<std::string, Program> programs_;
};

// The text of a file in kernels/. The build generates this function.
const char* kernel_source(const char* file);

}  // namespace opencl
