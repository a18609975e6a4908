#include "runtime/lasting_tensor.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <new>

#include "base/os/locks.hpp"
#include "graph/layout.hpp"
#include "graph/views.hpp"
#include "ops/sizes.hpp"

namespace marquet {
namespace {

// Room is address space, and takes memory only as it is filled. So there is enough for most conversations
// from the start, and it grows fourfold.
Shape capacity_for(DType dtype, Shape shape, int axis) {
  // Not a power of two, so that the heads' entries don't compete for the same sets of the CPU's caches.
  constexpr int64_t kLeastEntries = 4096 + 16;
  constexpr int64_t kGrowth = 4;
  constexpr int64_t kAmpleBytes = 64 << 20;
  const int64_t entries = std::exchange(shape[axis], 1);
  const int64_t ample = kAmpleBytes / nominal_bytes(dtype, shape);
  shape[axis] = std::max({std::min(std::max(kLeastEntries, checked_mul(entries, kGrowth)), ample),
                          checked_mul(entries, 2), int64_t{1}});
  return shape;
}

Shape strides_of(const Shape& shape) {
  const Dims strides = dense_strides(shape, {});
  return {strides.begin(), strides.end()};
}

std::shared_ptr<void> reserve_pages(int64_t bytes) {
  void* start =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  // A huge page would be mostly room.
  madvise(start, bytes, MADV_NOHUGEPAGE);
  return {start, [bytes](void* pages) { munmap(pages, bytes); }};
}

}  // namespace

Shape strides_with_room(DType dtype, const Shape& shape, int axis) {
  return strides_of(capacity_for(dtype, shape, axis));
}

void LastingTensor::move(int64_t entries) {
  Shape capacity = value_.shape();
  capacity[axis_] = entries;
  capacity = capacity_for(value_.dtype(), std::move(capacity), axis_);
  Shape strides = strides_of(capacity);
  std::shared_ptr<void> buffer = reserve_pages(nominal_bytes(value_.dtype(), capacity));
  Tensor moved(TensorView(value_.dtype(), buffer.get(), value_.shape(), strides), buffer);
  copy_tensor(value_, moved);
  const BriefLock lock(this);
  std::swap(value_, moved);
  buffer_.swap(buffer);
  left_.swap(buffer);
  capacity_.swap(capacity);
  strides_.swap(strides);
}

bool LastingTensor::open(int axis) {
  if (!is_in_place_ || axis >= std::ssize(value_.shape())) return false;
  if (axis >= 0 && (buffer_ == nullptr || axis != axis_)) {
    axis_ = axis;
    move(value_.shape()[axis]);
  }
  // One that doesn't grow stays as it is, which is dense.
  return axis >= 0 || buffer_ == nullptr;
}

const Tensor* LastingTensor::extended(const Shape& shape) {
  if (shape == value_.shape()) return &value_;
  if (shape[axis_] > capacity_[axis_]) {
    move(shape[axis_]);
    return nullptr;
  }
  Tensor longer(TensorView(value_.dtype(), buffer_.get(), shape, strides_), buffer_);
  const BriefLock lock(this);
  std::swap(next_, longer);
  next_is_extension_ = true;
  return &next_;
}

const Tensor* LastingTensor::spare(const TensorType& next) {
  if (!next.is_static() || next.shape != value_.shape() || next.dtype != value_.dtype()) return nullptr;
  if (next_is_extension_ || !next_.has_value() || next_.shape() != next.shape) {
    Tensor fresh(next.dtype, next.shape);
    const BriefLock lock(this);
    std::swap(next_, fresh);
    next_is_extension_ = false;
  }
  return &next_;
}

void LastingTensor::prepare(const TensorView& next) {
  keeps_value_ = &next == &value_;
  if (keeps_value_ || &next == &next_) return;
  if (!next_is_extension_ && next.dtype() == next_.dtype() && next.shape() == next_.shape())
    return copy_tensor(next, next_);
  Tensor copy = Tensor::copy_of(next);
  const BriefLock lock(this);
  std::swap(next_, copy);
  next_is_extension_ = false;
}

void LastingTensor::commit() {
  left_ = nullptr;
  if (keeps_value_) return;
  std::swap(value_, next_);
  if (next_is_extension_ || buffer_ == nullptr) return;
  // The old value lies in the buffer, so it is no spare.
  next_is_extension_ = true;
  buffer_ = nullptr;
  strides_.clear();
}

}  // namespace marquet
