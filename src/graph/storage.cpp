#include "graph/storage.hpp"

#include <algorithm>

#include "base/message.hpp"
#include "base/os/locks.hpp"
#include "base/os/page_rights.hpp"
#include "graph/views.hpp"

namespace marquet {
namespace {

// Devices, files and other views may write a storage's bytes, so those must never be taken for pointers.
void refuse_strings(DType dtype) {
  if (dtype == DType::kString) fail(Fault::kInvalidInput, "a buffer or a descriptor can't hold strings");
}

}  // namespace

Tensor Storage::first(std::shared_ptr<Storage> storage, DType dtype, Shape shape, Shape strides) {
  TensorView start;
  start.writable_ = storage->memory.writers == Writers::kAny;
  start.storage_offset_ = storage->memory.begin;
  start.owner_ = storage->owner_;
  start.storage_ = std::move(storage);
  return view(start, dtype, std::move(shape), std::move(strides));
}

Tensor Storage::view(const TensorView& tensor, DType dtype, Shape shape, Shape strides, int64_t offset) {
  refuse_strings(dtype);
  const Memory& memory = tensor.storage_->memory;
  // Any address will do while the layout is checked.
  TensorView made(dtype, &offset, std::move(shape), std::move(strides));
  const int64_t start = checked_add(tensor.storage_offset_, offset);
  if (start < memory.begin || checked_add(start, extent_bytes(made)) > memory.end)
    fail(Fault::kInvalidInput, "the view doesn't lie within the tensor");
  made.data_ = memory.address == nullptr ? nullptr : memory.address + start;
  made.writable_ = tensor.writable_;
  made.descriptor_ = memory.descriptor;
  made.storage_offset_ = start;
  made.storage_ = tensor.storage_;
  return {std::move(made), tensor.owner_};
}

Tensor Storage::adopt(const TensorView& view) {
  refuse_strings(view.dtype());
  Tensor tensor(view, nullptr);
  if (view.storage_) return tensor;
  checked_bytes(view.dtype(), view.shape());  // Refuses a sequence, and no value.
  const int64_t bytes = extent_bytes(view);
  const bool may_write = view.writable() || pages_are_writable(view.address(), bytes);
  tensor.storage_ = std::make_shared<Storage>(Memory{.address = static_cast<std::byte*>(view.address()),
                                                     .end = bytes,
                                                     .writers = may_write ? Writers::kAny : Writers::kOthers},
                                              view.owner());
  return tensor;
}

void Storage::copy(const TensorView& from, const TensorView& to) const {
  throw Unmappable(is_opaque(from) ? from : to, "the host must copy it");
}

std::shared_ptr<const Storage::Import> Storage::find(const void* importer, bool is_for_writing) const {
  const BriefLock lock(this);
  for (const auto& import : imports_) {
    if (import->importer == importer && import->is_for_writing == is_for_writing) return import;
  }
  return nullptr;
}

// Releasing an import calls a plugin, so here and below that comes after the lock.
void Storage::remember(std::shared_ptr<const Import> import) {
  const BriefLock lock(this);
  for (auto& known : imports_) {
    if (known->importer == import->importer && known->is_for_writing == import->is_for_writing)
      return known.swap(import);
  }
  imports_.push_back(import);
}

void Storage::forget(const void* importer) {
  std::vector<std::shared_ptr<const Import>> before;
  const BriefLock lock(this);
  before = imports_;
  std::erase_if(imports_, [&](const auto& import) { return import->importer == importer; });
}

Unmappable::Unmappable(const TensorView& view, const std::string& cause)
    : InvalidInput(formatted("the CPU can't map the tensor's descriptor, but {}", cause)),
      storage_(Storage::of(view).get()),
      offset_(Storage::offset_of(view)) {}

}  // namespace marquet
