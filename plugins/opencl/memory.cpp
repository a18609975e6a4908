#include "memory.hpp"

#include <algorithm>
#include <cstdlib>

namespace opencl {
namespace {

const Memory& memory_of(void* self) { return *static_cast<const Memory*>(self); }

}  // namespace

Memory::Memory(const Device& device, bool shared)
    : device_(device), shared_(shared), queue_(device.make_queue()) {
  kind_.size = sizeof kind_;
  kind_.id = "opencl";
  kind_.self = this;
  kind_.flags = MARQUET_MEMORY_VIEWS | MARQUET_MEMORY_IN_PLACE;
  kind_.alignment = device.traits().alignment;
  kind_.allocate = [](void* self, int64_t bytes, void** buffer) {
    return guarded([&] { *buffer = memory_of(self).allocate(bytes); });
  };
  kind_.release = [](void* self, void* buffer) { memory_of(self).release(static_cast<Buffer*>(buffer)); };
  kind_.map = [](void* self, marquet_address address, int64_t bytes, int32_t writing, void** mapped) {
    return guarded([&] { *mapped = memory_of(self).map(address, bytes, writing != 0); });
  };
  kind_.unmap = [](void* self, marquet_address address, void* mapped) {
    return guarded([&] { memory_of(self).unmap(address, mapped); });
  };
  if (shared) {
    offer_sharing();
  } else {
    offer_transfers();
  }
}

void Memory::offer_transfers() {
  kind_.upload = [](void* self, marquet_address to, const void* from, int64_t bytes) {
    return guarded([&] { memory_of(self).write(to, bytes, from); });
  };
  kind_.download = [](void* self, void* to, marquet_address from, int64_t bytes) {
    return guarded([&] { memory_of(self).read(from, bytes, to); });
  };
}

// A driver may keep a copy of any memory that it is lent. OpenCL brings either side up to date by a read or a
// write at the buffer's own host address, which moves no bytes where there is no copy. A mapping won't do
// for what the host has written already: it fetches the device's bytes over those, or discards them.
void Memory::offer_sharing() {
  kind_.export_sources = MARQUET_SOURCE_HOST_POINTER;
  kind_.import_sources = MARQUET_SOURCE_HOST_POINTER;
  kind_.export_buffer = [](void*, void* buffer, marquet_shared_memory* memory) -> marquet_error* {
    memory->pointer = static_cast<Buffer*>(buffer)->own_pages.get();
    return nullptr;
  };
  kind_.import_buffer = [](void* self, const marquet_shared_memory* memory, void** buffer) {
    return guarded([&] {
      auto* start = static_cast<char*>(memory->pointer);
      if (MARQUET_HAS(memory, read_only) && memory->read_only != 0) {
        *buffer = memory_of(self).import_input(start, memory->bytes);
        return;
      }
      *buffer = new Buffer{
          nullptr, memory_of(self).device_.make_buffer(CL_MEM_USE_HOST_PTR, memory->bytes, start), start};
    });
  };
  kind_.publish = [](void* self, marquet_address address, int64_t bytes) {
    return guarded([&] {
      const Buffer& buffer = buffer_of(address);
      if (!buffer.host_is_current()) memory_of(self).read(address, bytes, buffer.shared + address.offset);
    });
  };
  kind_.refresh = [](void* self, marquet_address address, int64_t bytes) {
    return guarded([&] {
      const Buffer& buffer = buffer_of(address);
      if (buffer.host_is_current() && !buffer.is_input)
        memory_of(self).write(address, bytes, buffer.shared + address.offset);
    });
  };
}

// OpenCL leaves undefined what buffers on overlapping host memory do, so an array that is given twice is lent
// only once.
Buffer* Memory::import_input(char* start, int64_t bytes) const {
  cl();  // Throws in a forked child, where the lock may be held for good.
  const std::lock_guard lock(lending_);
  const bool overlaps = std::ranges::any_of(lent_inputs_, [&](const auto& lent) {
    return start < std::to_address(lent.second.end()) && lent.second.data() < start + bytes;
  });
  const cl_mem_flags flags = CL_MEM_READ_ONLY | (overlaps ? CL_MEM_COPY_HOST_PTR : CL_MEM_USE_HOST_PTR);
  auto buffer = std::make_unique<Buffer>(
      Buffer{.handle = device_.make_buffer(flags, bytes, start), .shared = start, .is_input = true});
  if (!overlaps) lent_inputs_.try_emplace(buffer.get(), start, bytes);
  return buffer.release();
}

void Memory::release(const Buffer* buffer) const {
  std::unique_lock lock(lending_, std::defer_lock);
  if (buffer->is_input) {
    lock.lock();
    lent_inputs_.erase(buffer);
  }
  delete buffer;
}

Buffer* Memory::allocate(int64_t bytes) const {
  if (bytes > device_.traits().largest_buffer) {
    throw Failure(kDeviceFull, formatted("a buffer of {} bytes is needed, but the device's largest has {}",
                                         bytes, device_.traits().largest_buffer));
  }
  // In unified memory, what the driver allocates for the host can be mapped without a copy.
  const cl_mem_flags flags = device_.traits().has_unified_memory ? CL_MEM_ALLOC_HOST_PTR : CL_MEM_READ_WRITE;
  if (!shared_) return new Buffer{nullptr, device_.make_buffer(flags, bytes)};
  bytes = (bytes + kPage - 1) / kPage * kPage;
  const std::shared_ptr<void> pages(std::aligned_alloc(kPage, bytes), std::free);
  if (!pages) throw std::bad_alloc();
  return new Buffer{pages, device_.make_buffer(CL_MEM_USE_HOST_PTR, bytes, pages.get()),
                    static_cast<char*>(pages.get())};
}

void* Memory::map(marquet_address address, int64_t bytes, bool writing) const {
  Buffer& buffer = buffer_of(address);
  if (writing) buffer.device_writes = true;
  if (buffer.host_is_current()) return buffer.shared + address.offset;
  const cl_map_flags flags = writing ? CL_MAP_WRITE : CL_MAP_READ;
  cl_int status = CL_SUCCESS;
  void* mapped = cl().EnqueueMapBuffer(queue_.get(), handle_of(address), CL_TRUE, flags, address.offset,
                                       bytes, 0, nullptr, nullptr, &status);
  check(status, "mapping a buffer");
  return mapped;
}

void Memory::unmap(marquet_address address, void* mapped) const {
  if (buffer_of(address).host_is_current()) return;
  check(cl().EnqueueUnmapMemObject(queue_.get(), handle_of(address), mapped, 0, nullptr, nullptr),
        "unmapping a buffer");
  check(cl().Finish(queue_.get()), "unmapping a buffer");
}

void Memory::read(marquet_address from, int64_t bytes, void* to) const {
  check(cl().EnqueueReadBuffer(queue_.get(), handle_of(from), CL_TRUE, from.offset, bytes, to, 0, nullptr,
                               nullptr),
        "reading a buffer");
}

void Memory::write(marquet_address to, int64_t bytes, const void* from) const {
  check(cl().EnqueueWriteBuffer(queue_.get(), handle_of(to), CL_TRUE, to.offset, bytes, from, 0, nullptr,
                                nullptr),
        "writing a buffer");
  // A blocking write only promises that it has read the host's bytes.
  check(cl().Finish(queue_.get()), "writing a buffer");
}

}  // namespace opencl
