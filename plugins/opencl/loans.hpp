#pragma once

#include <map>
#include <mutex>
#include <span>

#include "api.hpp"

namespace opencl {

class Device;

// The host memory that a context works in. OpenCL leaves undefined what buffers on overlapping host memory
// do, so each range is lent once, and those who ask for the same range share its buffer.
class Loans {
 public:
  struct Loan {
    Owned<cl_mem> buffer;
    size_t bytes = 0;
    bool read_only = false;
    int holders = 0;
  };

  // Null if the range overlaps a loan that can't stand for it. Otherwise it lasts until give_back().
  const Loan* lend(const Device& device, std::span<char> range, bool read_only);
  void give_back(const char* start) noexcept;

 private:
  std::mutex mutex_;
  std::map<const char*, Loan> loans_;  // By their first byte.
};

}  // namespace opencl
