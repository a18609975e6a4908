#include "runtime/device_tensor.hpp"

#include <algorithm>

#include "base/scratch.hpp"
#include "compile/select/routes.hpp"
#include "compile/shape/copy.hpp"
#include "graph/views.hpp"

namespace marquet {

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
  // Any address will do while the layout is checked.
  const TensorView layout(dtype, &spare_bytes, shape, std::move(strides));
  const int64_t bytes = std::max<int64_t>(checked_add(extent_bytes(layout), spare_bytes), 1);
  // Most devices that import host memory want whole pages.
  constexpr int64_t kPage = 4096;
  std::shared_ptr<void> buffer = kind == host_memory() ? allocate_large(bytes, kPage) : kind->allocate(bytes);
  const auto allocation = std::make_shared<const DeviceStorage::Allocation>(
      DeviceStorage::Allocation{.kind = kind,
                                .buffer = std::move(buffer),
                                .shape = shape,
                                .strides = layout.strides(),
                                .spare_bytes = spare_bytes});
  auto* address = kind->traits.addressable ? static_cast<std::byte*>(allocation->buffer.get()) : nullptr;
  return Storage::first(
      std::make_shared<DeviceStorage>(Storage::Memory{.address = address, .end = bytes}, allocation), dtype,
      std::move(shape), layout.strides());
}

}  // namespace marquet
