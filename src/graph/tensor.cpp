#include "marquet/tensor.hpp"

#include <algorithm>

#include "base/message.hpp"
#include "base/os/cpu_access.hpp"
#include "base/scratch.hpp"
#include "graph/layout.hpp"
#include "graph/members.hpp"
#include "graph/storage.hpp"
#include "graph/strings.hpp"
#include "graph/views.hpp"

namespace marquet {
namespace {

bool has_negative(const Shape& values) {
  return std::any_of(values.begin(), values.end(), [](int64_t value) { return value < 0; });
}

}  // namespace

int64_t checked_bytes(DType dtype, const Shape& shape) {
  if (dtype_size(dtype) == 0) fail(Fault::kInvalidInput, "a tensor's elements can't have type {}", dtype);
  if (shape.size() > kMaxRank) throw_rank_exceeded();
  if (has_negative(shape)) fail(Fault::kInvalidInput, "a tensor's shape {} has a negative size", shape);
  return checked_mul(element_count(shape), dtype_size(dtype));
}

Dims strides_of(const TensorView& view) {
  return view.strides().empty() ? row_major_strides(view.shape()) : Dims(view.strides());
}

int64_t extent_bytes(const TensorView& view) {
  return view.strides().empty() ? view.bytes()
                                : extent_of(view.shape(), view.strides()) * dtype_size(view.dtype());
}

void copy_tensor(const TensorView& from, const TensorView& to) {
  if (is_opaque(from) && is_opaque(to)) return copy_tensor(Tensor::copy_of(from), to);
  const CpuAccess reading(is_opaque(from) ? -1 : from.descriptor(), false);
  const CpuAccess writing(is_opaque(to) ? -1 : to.descriptor(), true);
  if (is_opaque(from) || is_opaque(to)) return Storage::of(is_opaque(from) ? from : to)->copy(from, to);
  copy_strided(from.shape(), dtype_size(from.dtype()), from.address(), strides_of(from), to.address(),
               strides_of(to));
}

TensorView::TensorView(DType dtype, void* data, Shape shape, Shape strides)
    : dtype_(dtype), writable_(true), data_(data), shape_(std::move(shape)), strides_(std::move(strides)) {
  count_ = checked_bytes(dtype, shape_) / dtype_size(dtype);
  if (data == nullptr && count_ > 0) fail(Fault::kInvalidInput, "a tensor of shape {} has no data", shape_);
  if (strides_.empty()) return;
  if (strides_.size() != shape_.size() || has_negative(strides_)) {
    fail(Fault::kInvalidInput, "a tensor of shape {} needs one stride per axis, and none negative", shape_);
  }
  checked_mul(extent_of(shape_, strides_), 2 * dtype_size(dtype));
  if (strides_fit(shape_, strides_, {}, 0)) strides_.clear();
}

TensorView::TensorView(DType dtype, const void* data, Shape shape, Shape strides)
    : TensorView(dtype, const_cast<void*>(data), std::move(shape), std::move(strides)) {
  writable_ = false;
}

void TensorView::expect_count(int64_t count) const {
  if (count != count_) {
    fail(Fault::kInvalidInput, "shape {} has {} elements, but the buffer has {}", shape_, count_, count);
  }
}

void TensorView::expect_elements(DType dtype, bool writing) const {
  if (dtype != dtype_) fail(Fault::kInvalidInput, "the tensor holds {}, not {}", dtype_, dtype);
  if (is_opaque(*this))
    fail(Fault::kInvalidInput, "the CPU can't address the tensor's memory: copy it first");
  if (!strides_.empty())
    fail(Fault::kInvalidInput, "the tensor is not row-major: use address() and strides()");
  if (writing && !writable_) fail(Fault::kInvalidInput, "the tensor is read-only");
}

const std::vector<Tensor>& TensorView::items() const {
  if (dtype_ != DType::kSequence)
    fail(Fault::kInvalidInput, "a sequence is needed, but the value has type {}", dtype_);
  return members_->items;
}

const Tensor& TensorView::keys() const {
  if (dtype_ != DType::kMap) fail(Fault::kInvalidInput, "a map is needed, but the value has type {}", dtype_);
  return members_->items[0];
}

const Tensor& TensorView::values() const { return *(&keys() + 1); }

Tensor::Tensor(DType dtype, Shape shape, const std::vector<int>& order) {
  const int64_t size = checked_bytes(dtype, shape);
  Shape layout;
  if (!order.empty()) {
    const Shape axes(order.begin(), order.end());
    Shape sorted = axes;
    std::sort(sorted.begin(), sorted.end());
    if (axes.size() != shape.size() || sorted.front() != 0 || sorted.back() != std::ssize(shape) - 1 ||
        std::adjacent_find(sorted.begin(), sorted.end()) != sorted.end()) {
      fail(Fault::kInvalidInput, "the order must name each axis of shape {} once", shape);
    }
    const Dims dense = dense_strides(shape, Order(axes));
    layout.assign(dense.begin(), dense.end());
  }
  std::shared_ptr<void> memory = allocate_aligned(size);
  TensorView::operator=(TensorView(dtype, memory.get(), std::move(shape), std::move(layout)));
  if (dtype == DType::kString) std::fill_n(static_cast<std::string_view*>(data_), count_, "");
  owner_ = std::move(memory);
}

Tensor::Tensor(TensorView view, std::shared_ptr<const void> owner) : TensorView(std::move(view)) {
  if (owner) owner_ = std::move(owner);
}

Tensor Tensor::copy_of(const TensorView& view) {
  if (!view.has_value()) return {};
  if (view.dtype() == DType::kSequence) {
    std::vector<Tensor> items;
    items.reserve(view.items().size());
    for (const Tensor& item : view.items()) items.push_back(copy_of(item));
    return sequence(std::move(items));
  }
  if (view.dtype() == DType::kMap) return map(copy_of(view.keys()), copy_of(view.values()));
  Tensor copy(view.dtype(), view.shape());
  copy_tensor(view, copy);
  return view.dtype() == DType::kString ? string_tensor(copy.data<std::string_view>(), view.shape()) : copy;
}

Tensor Tensor::sequence(std::vector<Tensor> items) {
  for (const Tensor& item : items) {
    if (dtype_size(item.dtype()) == 0 || item.dtype() != items.front().dtype()) {
      fail(Fault::kInvalidInput, "a sequence holds tensors of one type, not {} and {}", items.front().dtype(),
           item.dtype());
    }
  }
  Tensor list;
  list.dtype_ = DType::kSequence;
  list.members_ = std::make_shared<Members>(Members{std::move(items)});
  return list;
}

Tensor Tensor::map(Tensor keys, Tensor values) {
  if ((keys.dtype() != DType::kString && keys.dtype() != DType::kInt64) || keys.shape().size() != 1) {
    fail(Fault::kInvalidInput, "a map's keys are a vector of strings or int64, not {} {}", keys.dtype(),
         keys.shape());
  }
  if (values.shape().empty() || values.shape().size() > 2 || values.shape().back() != keys.count()) {
    fail(Fault::kInvalidInput, "a map with {} keys can't have values of shape {}", keys.count(),
         values.shape());
  }
  Tensor pairs;
  pairs.dtype_ = DType::kMap;
  pairs.members_ = std::make_shared<Members>(Members{{std::move(keys), std::move(values)}});
  return pairs;
}

}  // namespace marquet
