#pragma once

#include "device.hpp"
#include "failure.hpp"

namespace opencl {

// What the host holds as a buffer.
struct Buffer {
  std::shared_ptr<void> own_pages;  // First, so that they outlast the handle.
  Owned<cl_mem> handle;
};

inline cl_mem handle_of(marquet_address address) {
  return static_cast<Buffer*>(address.buffer)->handle.get();
}

// The device's memory kind. If `shared`, its buffers lie in host memory, which it imports and exports.
class Memory {
 public:
  Memory(const Device& device, bool shared);
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  const marquet_memory_kind* kind() const { return &kind_; }

 private:
  Buffer* allocate(int64_t bytes) const;
  void* map(marquet_address address, int64_t bytes, cl_map_flags flags) const;
  void unmap(marquet_address address, void* mapped) const;
  void offer_sharing();
  void offer_transfers();

  const Device& device_;
  bool shared_;
  Owned<cl_command_queue> queue_;
  marquet_memory_kind kind_{};
};

}  // namespace opencl
