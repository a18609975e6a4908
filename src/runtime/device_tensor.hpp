#pragma once

// Tensors in a memory kind's own buffers.

#include "backend_api/memory.hpp"
#include "graph/storage.hpp"

namespace marquet {

// It keeps its kind, and so its backend, alive.
class DeviceStorage final : public Storage {
 public:
  struct Allocation {
    MemoryKindPtr kind;  // First, so that it outlasts the buffer.
    std::shared_ptr<void> buffer;
    // Of the tensor that it was made for.
    Shape shape;
    Shape strides;
    int64_t spare_bytes = 0;
  };

  DeviceStorage(const Memory& given, const std::shared_ptr<const Allocation>& allocation)
      : Storage(given, allocation), allocation_(*allocation) {}

  // Null unless the tensor lies in one.
  static const DeviceStorage* of(const TensorView& view) {
    return dynamic_cast<const DeviceStorage*>(Storage::of(view).get());
  }

  MemoryKind& kind() const { return *allocation_.kind; }
  void* buffer() const { return allocation_.buffer.get(); }
  // As in BufferMemory. A part has none, since its gaps and what follows it are other parts'.
  int64_t spare_bytes(const TensorView& view) const;

  void copy(const TensorView& from, const TensorView& to) const override;

 private:
  const Allocation& allocation_;
};

// An uninitialised tensor in a new buffer of any kind, with `spare_bytes` after its last element. No strides
// means row-major. copy_tensor() works on it if the kind is reachable.
Tensor allocate_in(const MemoryKindPtr& kind, DType dtype, Shape shape, Shape strides = {},
                   int64_t spare_bytes = 0);

// The same in host memory that has a descriptor. It has no value if the CPU can't map that.
Tensor allocate_with_descriptor(DType dtype, Shape shape, Shape strides, int64_t spare_bytes);

}  // namespace marquet
