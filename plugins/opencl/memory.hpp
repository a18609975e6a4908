#pragma once

#include <atomic>
#include <marquet/kit/memory.hpp>

#include "device.hpp"

namespace opencl {

// What the host holds as a buffer.
struct Buffer {
  std::shared_ptr<void> own_pages{};
  Owned<cl_mem> own_handle{};  // Null for one on loan.
  cl_mem handle = own_handle.get();
  char* shared = nullptr;  // The host's bytes, if it lies on any. The driver may keep a copy of them.
  bool is_input = false;   // Nothing writes it, and nothing may.
  std::atomic<bool> device_writes = false;

  // Only one kind writes a buffer, so the driver's copy must never be fetched over what another has written.
  bool host_is_current() const { return shared != nullptr && !device_writes; }
};

inline Buffer& buffer_of(kit::Address address) { return kit::buffer_of<Buffer>(address); }
inline cl_mem handle_of(kit::Address address) { return buffer_of(address).handle; }

// The device's memory kind. If `shared`, its buffers lie in host memory, which it imports and exports.
class Memory : public kit::MemoryKind {
 public:
  Memory(Device& device, cl_command_queue queue, bool shared);

  void* allocate(int64_t bytes) override;
  void release(void* buffer) noexcept override;
  void* map(kit::Address address, int64_t bytes, bool writing) override;
  void unmap(kit::Address address, void* mapped) override;
  void upload(kit::Address to, const void* from, int64_t bytes) override;
  void download(void* to, kit::Address from, int64_t bytes) override;
  void export_buffer(void* buffer, marquet_shared_memory& memory) override;
  void* import_buffer(const marquet_shared_memory& memory) override;
  void publish(kit::Address address, int64_t bytes) override;
  void refresh(kit::Address address, int64_t bytes) override;

 private:
  Device& device_;
  cl_command_queue queue_;
  bool shared_;
};

}  // namespace opencl
