#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "graph/graph.hpp"

namespace marquet {

// The forms in which memory passes from one kind to another without a copy. Plugins may agree on more bits.
enum MemorySource : uint32_t { kHostPointer = 1, kDescriptor = 2 };

struct SharedMemory {
  uint32_t source = 0;  // One MemorySource.
  void* pointer = nullptr;
  int descriptor = -1;
  int64_t offset = 0;  // Into the descriptor.
  int64_t bytes = 0;
  bool read_only = false;  // Nothing writes it while it is imported, and its pages may forbid that.
};

// A place in a buffer. In an addressable kind, `buffer` is a host pointer; otherwise it is the kind's handle.
struct Address {
  void* buffer = nullptr;
  int64_t offset = 0;
};

// One backend's per-context side: its device queue. Work takes effect in the order in which it was queued.
class Queue {
 public:
  virtual ~Queue() = default;
  // Returns or throws only when no queued work touches memory any more.
  virtual void wait() = 0;
};

enum class Access : uint8_t { kRead, kWrite };

// A sort of memory and its manager. Every call is thread-safe, is complete when it returns, comes only when
// no queued work touches the bytes that it names, and reports failure by throwing. Kinds of one model that
// have equal ids are the same kind.
class MemoryKind {
 public:
  struct Traits {
    std::string id{};
    int64_t alignment = 64;      // Of tensors that are not views, and of imported memory: a power of two.
    int64_t view_alignment = 1;  // Of views, beyond their element size.
    bool addressable = false;    // Buffers are host pointers.
    bool views = false;
    bool in_place = false;
    bool mappable = false;
    bool transfers = false;  // Has upload() and download().
    uint32_t export_sources = 0;
    uint32_t import_sources = 0;
    bool import_barred_at_boundary = false;  // It may share memory with callers, but not with other backends.
    // Kinds of different models can use each other's buffers if this and the id are equal, and it is not
    // empty.
    std::string device{};
  };

  explicit MemoryKind(Traits given) : traits(std::move(given)) {}
  virtual ~MemoryKind() = default;

  const Traits traits;

  // The result points at the buffer, and frees it.
  virtual std::shared_ptr<void> allocate(int64_t bytes) = 0;
  // Bytes that a step for this node may read past its inputs and overwrite past its outputs.
  virtual int64_t padding(const Graph& graph, const Node& node) const;

  // The rest are called only as the traits allow. Mapping to write keeps the bytes that are not written.
  virtual void* map(Address address, int64_t bytes, Access access);
  virtual void unmap(Address address, void* mapped);
  virtual void upload(Address to, const void* from, int64_t bytes);
  virtual void download(void* to, Address from, int64_t bytes);
  // What either returns lasts as long as the memory that it was given.
  virtual SharedMemory export_buffer(void* buffer, int64_t bytes, uint32_t source);
  virtual std::shared_ptr<void> import_buffer(const SharedMemory& memory);
  // For shared memory that is not coherent. publish() makes this kind's writes visible to others, and
  // refresh() makes theirs visible to it.
  virtual void publish(Address address, int64_t bytes);
  virtual void refresh(Address address, int64_t bytes);
};

using MemoryKindPtr = std::shared_ptr<MemoryKind>;

// Plain host memory, with the id "host".
const MemoryKindPtr& host_memory();

}  // namespace marquet
