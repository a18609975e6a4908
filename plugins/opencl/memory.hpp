#pragma once

#include <map>
#include <mutex>
#include <span>

#include "device.hpp"
#include "failure.hpp"

namespace opencl {

// What the host holds as a buffer.
struct Buffer {
  std::shared_ptr<void> own_pages{};  // First, so that they outlast the handle.
  Owned<cl_mem> handle;
  char* shared = nullptr;  // The host's bytes, if it lies on any. The driver may keep a copy of them.
  bool is_input = false;   // Nothing writes it, and nothing may.
  bool device_writes = false;

  // Only one kind writes a buffer, so the driver's copy must never be fetched over what another has written.
  bool host_is_current() const { return shared != nullptr && !device_writes; }
};

inline Buffer& buffer_of(marquet_address address) { return *static_cast<Buffer*>(address.buffer); }
inline cl_mem handle_of(marquet_address address) { return buffer_of(address).handle.get(); }

// The device's memory kind. If `shared`, its buffers lie in host memory, which it imports and exports.
class Memory {
 public:
  Memory(const Device& device, bool shared);
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  const marquet_memory_kind* kind() const { return &kind_; }

 private:
  Buffer* allocate(int64_t bytes) const;
  Buffer* import_input(char* start, int64_t bytes) const;
  void release(const Buffer* buffer) const;
  void* map(marquet_address address, int64_t bytes, bool writing) const;
  void unmap(marquet_address address, void* mapped) const;
  void read(marquet_address from, int64_t bytes, void* to) const;
  void write(marquet_address to, int64_t bytes, const void* from) const;
  void offer_sharing();
  void offer_transfers();

  const Device& device_;
  bool shared_;
  Owned<cl_command_queue> queue_;
  marquet_memory_kind kind_{};
  mutable std::mutex lending_;
  mutable std::map<const Buffer*, std::span<const char>> lent_inputs_;
};

}  // namespace opencl
