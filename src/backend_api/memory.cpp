#include "backend_api/memory.hpp"

#include "base/message.hpp"
#include "base/os/locks.hpp"
#include "base/scratch.hpp"

namespace marquet {
namespace {

[[noreturn]] void lacks(const MemoryKind& kind, const char* ability) {
  fail(Fault::kBackend, "memory kind {} claims that it can {}, but can't", Quoted{kind.traits.id}, ability);
}

class HostMemory final : public MemoryKind {
 public:
  HostMemory()
      : MemoryKind({.id = "host",
                    .addressable = true,
                    .views = true,
                    .in_place = true,
                    .mappable = true,
                    .export_sources = kHostPointer,
                    .import_sources = kHostPointer | kDescriptor}) {}

  std::shared_ptr<void> allocate(int64_t bytes) override { return allocate_aligned(bytes); }

  SharedMemory export_buffer(void* buffer, int64_t bytes, uint32_t source) override {
    return {.source = source, .pointer = buffer, .bytes = bytes};
  }

  std::shared_ptr<void> import_buffer(const SharedMemory& memory) override {
    if (memory.source == kHostPointer) return {std::shared_ptr<void>(), memory.pointer};
    const auto mapping = std::make_shared<Tensor>(
        Tensor::from_descriptor(memory.descriptor, DType::kUint8, {memory.bytes}, memory.offset));
    if (mapping->address() == nullptr)
      fail(Fault::kBackend, "the CPU can't map a descriptor that a backend exports");
    return {mapping, mapping->address()};
  }
};

}  // namespace

int64_t MemoryKind::padding(const Graph& /*graph*/, const Node& /*node*/) const { return 0; }

void* MemoryKind::map(Address /*address*/, int64_t /*bytes*/, Access /*access*/) { lacks(*this, "map"); }
void MemoryKind::unmap(Address /*address*/, void* /*mapped*/) {}
void MemoryKind::upload(Address /*to*/, const void* /*from*/, int64_t /*bytes*/) { lacks(*this, "upload"); }
void MemoryKind::download(void* /*to*/, Address /*from*/, int64_t /*bytes*/) { lacks(*this, "download"); }

SharedMemory MemoryKind::export_buffer(void* /*buffer*/, int64_t /*bytes*/, uint32_t /*source*/) {
  lacks(*this, "export");
}
std::shared_ptr<void> MemoryKind::import_buffer(const SharedMemory& /*memory*/) { lacks(*this, "import"); }

void MemoryKind::publish(Address /*address*/, int64_t /*bytes*/) {}
void MemoryKind::refresh(Address /*address*/, int64_t /*bytes*/) {}

const MemoryKindPtr& host_memory() {
  return made_once([]() -> MemoryKindPtr { return std::make_shared<HostMemory>(); });
}

}  // namespace marquet
