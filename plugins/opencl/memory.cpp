#include "memory.hpp"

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
  kind_.release = [](void*, void* buffer) { delete static_cast<Buffer*>(buffer); };
  kind_.map = [](void* self, marquet_address address, int64_t bytes, int32_t writing, void** mapped) {
    return guarded(
        [&] { *mapped = memory_of(self).map(address, bytes, writing ? CL_MAP_WRITE : CL_MAP_READ); });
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
    return guarded([&] {
      cl_command_queue queue = memory_of(self).queue_.get();
      check(
          cl().EnqueueWriteBuffer(queue, handle_of(to), CL_TRUE, to.offset, bytes, from, 0, nullptr, nullptr),
          "writing a buffer");
      // A blocking write only promises that it has read the host's bytes.
      check(cl().Finish(queue), "writing a buffer");
    });
  };
  kind_.download = [](void* self, void* to, marquet_address from, int64_t bytes) {
    return guarded([&] {
      check(cl().EnqueueReadBuffer(memory_of(self).queue_.get(), handle_of(from), CL_TRUE, from.offset, bytes,
                                   to, 0, nullptr, nullptr),
            "reading a buffer");
    });
  };
}

// Mapping and unmapping is how OpenCL 1.2 keeps caches coherent. On shared memory, it moves no bytes.
void Memory::offer_sharing() {
  kind_.export_sources = MARQUET_SOURCE_HOST_POINTER;
  kind_.import_sources = MARQUET_SOURCE_HOST_POINTER;
  kind_.export_buffer = [](void*, void* buffer, marquet_shared_memory* memory) -> marquet_error* {
    memory->pointer = static_cast<Buffer*>(buffer)->own_pages.get();
    return nullptr;
  };
  kind_.import_buffer = [](void* self, const marquet_shared_memory* memory, void** buffer) {
    return guarded([&] {
      *buffer = new Buffer{
          nullptr, memory_of(self).device_.make_buffer(CL_MEM_USE_HOST_PTR, memory->bytes, memory->pointer)};
    });
  };
  kind_.publish = [](void* self, marquet_address address, int64_t bytes) {
    return guarded([&] { memory_of(self).unmap(address, memory_of(self).map(address, bytes, CL_MAP_READ)); });
  };
  kind_.refresh = [](void* self, marquet_address address, int64_t bytes) {
    return guarded([&] {
      memory_of(self).unmap(address, memory_of(self).map(address, bytes, CL_MAP_WRITE_INVALIDATE_REGION));
    });
  };
}

Buffer* Memory::allocate(int64_t bytes) const {
  if (bytes > device_.traits().largest_buffer) {
    throw Failure(kDeviceFull, text("a buffer of ", bytes, " bytes is needed, but the device's largest has ",
                                    device_.traits().largest_buffer));
  }
  // In unified memory, what the driver allocates for the host can be mapped without a copy.
  const cl_mem_flags flags = device_.traits().has_unified_memory ? CL_MEM_ALLOC_HOST_PTR : CL_MEM_READ_WRITE;
  if (!shared_) return new Buffer{nullptr, device_.make_buffer(flags, bytes)};
  bytes = (bytes + kPage - 1) / kPage * kPage;
  const std::shared_ptr<void> pages(std::aligned_alloc(kPage, bytes), std::free);
  if (!pages) throw std::bad_alloc();
  return new Buffer{pages, device_.make_buffer(CL_MEM_USE_HOST_PTR, bytes, pages.get())};
}

void* Memory::map(marquet_address address, int64_t bytes, cl_map_flags flags) const {
  cl_int status = CL_SUCCESS;
  void* mapped = cl().EnqueueMapBuffer(queue_.get(), handle_of(address), CL_TRUE, flags, address.offset,
                                       bytes, 0, nullptr, nullptr, &status);
  check(status, "mapping a buffer");
  return mapped;
}

void Memory::unmap(marquet_address address, void* mapped) const {
  check(cl().EnqueueUnmapMemObject(queue_.get(), handle_of(address), mapped, 0, nullptr, nullptr),
        "unmapping a buffer");
  check(cl().Finish(queue_.get()), "unmapping a buffer");
}

}  // namespace opencl
