#include "memory.hpp"

#include <cstdlib>

namespace opencl {
namespace {

kit::MemoryKind::Traits traits_for(const Device& device, bool shared) {
  const uint32_t sources = shared ? MARQUET_SOURCE_HOST_POINTER : 0;
  return {.id = "opencl",
          .flags = MARQUET_MEMORY_VIEWS | MARQUET_MEMORY_IN_PLACE,
          .alignment = device.traits().alignment,
          .maps = true,
          .transfers = !shared,
          .export_sources = sources,
          .import_sources = sources,
          .coherent = !shared,
          // A device keeps its one context until the process ends.
          .device = message("{} {}", reinterpret_cast<uintptr_t>(&device), shared ? "shared" : "separate")};
}

}  // namespace

Memory::Memory(Device& device, cl_command_queue queue, bool shared)
    : MemoryKind(traits_for(device, shared)), device_(device), queue_(queue), shared_(shared) {}

void Memory::export_buffer(void* buffer, marquet_shared_memory& memory) {
  memory.pointer = static_cast<Buffer*>(buffer)->own_pages.get();
}

void* Memory::import_buffer(const marquet_shared_memory& memory) {
  auto* start = static_cast<char*>(memory.pointer);
  const bool read_only = kit::is_read_only(memory);
  auto buffer = std::make_unique<Buffer>();
  buffer->shared = start;
  if (const Loans::Loan* loan = device_.loans().lend(device_, std::span(start, memory.bytes), read_only)) {
    buffer->handle = loan->buffer.get();
    buffer->is_input = loan->read_only;
    return buffer.release();
  }
  // Results that went through a copy would bring its stale bytes back into the gaps between their elements.
  need(read_only, "the memory overlaps some that the device has been lent already");
  buffer->own_handle = device_.make_buffer(CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, memory.bytes, start);
  buffer->handle = buffer->own_handle.get();
  buffer->is_input = true;
  return buffer.release();
}

// A driver may keep a copy of any memory that it is lent. OpenCL brings either side up to date by a read or a
// write at the buffer's own host address, which moves no bytes where there is no copy. A mapping won't do
// for what the host has written already: it fetches the device's bytes over those, or discards them.
void Memory::publish(kit::Address address, int64_t bytes) {
  const Buffer& buffer = buffer_of(address);
  if (!buffer.host_is_current()) download(buffer.shared + address.offset, address, bytes);
}

void Memory::refresh(kit::Address address, int64_t bytes) {
  const Buffer& buffer = buffer_of(address);
  if (buffer.host_is_current() && !buffer.is_input) upload(address, buffer.shared + address.offset, bytes);
}

void Memory::release(void* given) noexcept {
  const std::unique_ptr<Buffer> buffer(static_cast<Buffer*>(given));
  if (!buffer->own_handle) device_.loans().give_back(buffer->shared);
}

void* Memory::allocate(int64_t bytes) {
  if (bytes > device_.traits().largest_buffer) {
    kit::fail(kit::kDeviceFull, "a buffer of {} bytes is needed, but the device's largest has {}", bytes,
              device_.traits().largest_buffer);
  }
  // In unified memory, what the driver allocates for the host can be mapped without a copy.
  const cl_mem_flags flags = device_.traits().has_unified_memory ? CL_MEM_ALLOC_HOST_PTR : CL_MEM_READ_WRITE;
  if (!shared_) return new Buffer{.own_handle = device_.make_buffer(flags, bytes)};
  bytes = kit::round_up(bytes, kPage);
  const std::shared_ptr<void> pages(std::aligned_alloc(kPage, bytes), std::free);
  if (!pages) throw std::bad_alloc();
  marquet_shared_memory memory{};
  memory.pointer = pages.get();
  memory.bytes = bytes;
  auto* buffer = static_cast<Buffer*>(import_buffer(memory));
  buffer->own_pages = pages;
  return buffer;
}

void* Memory::map(kit::Address address, int64_t bytes, bool writing) {
  Buffer& buffer = buffer_of(address);
  if (writing) buffer.device_writes = true;
  if (buffer.host_is_current()) return buffer.shared + address.offset;
  const cl_map_flags flags = writing ? CL_MAP_WRITE : CL_MAP_READ;
  cl_int status = CL_SUCCESS;
  void* mapped = cl().EnqueueMapBuffer(queue_, handle_of(address), CL_TRUE, flags, address.offset, bytes, 0,
                                       nullptr, nullptr, &status);
  check(status, "mapping a buffer");
  return mapped;
}

void Memory::unmap(kit::Address address, void* mapped) {
  if (buffer_of(address).host_is_current()) return;
  check(cl().EnqueueUnmapMemObject(queue_, handle_of(address), mapped, 0, nullptr, nullptr),
        "unmapping a buffer");
  check(cl().Finish(queue_), "unmapping a buffer");
}

void Memory::download(void* to, kit::Address from, int64_t bytes) {
  check(cl().EnqueueReadBuffer(queue_, handle_of(from), CL_TRUE, from.offset, bytes, to, 0, nullptr, nullptr),
        "reading a buffer");
}

void Memory::upload(kit::Address to, const void* from, int64_t bytes) {
  check(cl().EnqueueWriteBuffer(queue_, handle_of(to), CL_TRUE, to.offset, bytes, from, 0, nullptr, nullptr),
        "writing a buffer");
  // A blocking write only promises that it has read the host's bytes.
  check(cl().Finish(queue_), "writing a buffer");
}

}  // namespace opencl
