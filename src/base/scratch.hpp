#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/dims.hpp"

namespace marquet {

// Working memory for kernels whose needs are not planned. It keeps what it has grown to, so a repeated
// sequence of requests allocates nothing.
class Scratch {
 public:
  explicit Scratch(int64_t limit_bytes) : limit_(limit_bytes) {}

  // Uninitialised, and valid until release().
  template <class T>
  std::span<T> take(int64_t count) {
    return {static_cast<T*>(take_bytes(checked_mul(count, sizeof(T)))), static_cast<size_t>(count)};
  }
  void release() { used_ = 0; }

 private:
  struct Chunk {
    std::shared_ptr<void> memory;
    int64_t bytes = 0;
  };
  void* take_bytes(int64_t bytes);

  std::vector<Chunk> chunks_;
  size_t used_ = 0;
  int64_t held_ = 0;
  int64_t limit_;
};

// Uninitialised memory on a cache line's boundary.
std::shared_ptr<void> allocate_aligned(int64_t bytes);
// Likewise at a boundary of any power of two.
std::shared_ptr<void> allocate_at_boundary(int64_t bytes, int64_t alignment);
// Likewise, in huge pages where it fills some. They are several times quicker to touch for the first time,
// and a convolution reads more small pages at once than the TLB holds.
std::shared_ptr<void> allocate_large(int64_t bytes, int64_t alignment);

}  // namespace marquet
