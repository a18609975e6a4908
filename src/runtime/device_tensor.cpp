#include "runtime/device_tensor.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/os/shareable_memory.hpp"
#include "base/scratch.hpp"
#include "compile/select/routes.hpp"
#include "compile/shape/copy.hpp"
#include "graph/views.hpp"

namespace marquet {
namespace {

// `allocate(memory)` returns a buffer of `memory.end` bytes, and fills in the rest of `memory`.
template <class Allocate>
Tensor make_tensor(const MemoryKindPtr& kind, DType dtype, Shape shape, Shape strides, int64_t spare_bytes,
                   Allocate allocate) {
  // Any address will do while the layout is checked.
  const TensorView layout(dtype, &spare_bytes, shape, std::move(strides));
  Storage::Memory memory{.end = std::max<int64_t>(checked_add(extent_bytes(layout), spare_bytes), 1)};
  const auto allocation = std::make_shared<const DeviceStorage::Allocation>(
      DeviceStorage::Allocation{.kind = kind,
                                .buffer = allocate(memory),
                                .shape = shape,
                                .strides = layout.strides(),
                                .spare_bytes = spare_bytes});
  return Storage::first(std::make_shared<DeviceStorage>(memory, allocation), dtype, std::move(shape),
                        layout.strides());
}

}  // namespace

int64_t DeviceStorage::spare_bytes(const TensorView& view) const {
  const bool is_whole =
      offset_of(view) == 0 && view.shape() == allocation_.shape && view.strides() == allocation_.strides;
  return is_whole ? allocation_.spare_bytes : kNone;
}

void DeviceStorage::copy(const TensorView& from, const TensorView& to) const {
  if (!is_reachable(kind().traits))
    unsupported("a buffer of memory kind {} can't be mapped or transferred", Quoted{kind().traits.id});
  const auto side_of = [&](const TensorView& view) {
    return is_opaque(view) ? CopySide{&kind(), {buffer(), offset_of(view)}, strides_of(view)}
                           : CopySide{host_memory().get(), {view.address(), 0}, strides_of(view)};
  };
  copy_through_host(from.shape(), from.dtype(), side_of(from), side_of(to));
}

Tensor allocate_in(const MemoryKindPtr& kind, DType dtype, Shape shape, Shape strides, int64_t spare_bytes) {
  return make_tensor(
      kind, dtype, std::move(shape), std::move(strides), spare_bytes, [&](Storage::Memory& memory) {
        // Most devices that import host memory want whole pages.
        constexpr int64_t kPage = 4096;
        std::shared_ptr<void> buffer =
            kind == host_memory() ? allocate_large(memory.end, kPage) : kind->allocate(memory.end);
        if (kind->traits.addressable) memory.address = static_cast<std::byte*>(buffer.get());
        return buffer;
      });
}

Tensor allocate_with_descriptor(DType dtype, Shape shape, Shape strides, int64_t spare_bytes) {
  const Tensor tensor = make_tensor(
      host_memory(), dtype, std::move(shape), std::move(strides), spare_bytes, [](Storage::Memory& memory) {
        const int descriptor = open_shareable_memory(memory.end);
        const std::unique_ptr<const int, void (*)(const int*)> closer(&descriptor,
                                                                      [](const int* open) { close(*open); });
        const auto bytes =
            std::make_shared<Tensor>(Tensor::from_descriptor(descriptor, DType::kUint8, {memory.end}));
        memory = Storage::of(*bytes)->memory;
        return std::shared_ptr<void>(bytes, bytes->address());
      });
  return is_opaque(tensor) ? Tensor() : tensor;
}

}  // namespace marquet
