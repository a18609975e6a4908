#include "runtime/lasting_tensor.hpp"

#include <algorithm>

#include "base/os/locks.hpp"
#include "base/os/zero_pages.hpp"
#include "graph/layout.hpp"
#include "graph/storage.hpp"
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

Shape dense_strides_of(const Shape& shape) {
  const Dims strides = dense_strides(shape, {});
  return {strides.begin(), strides.end()};
}

}  // namespace

Shape strides_with_room(DType dtype, const Shape& shape, int axis) {
  return dense_strides_of(capacity_for(dtype, shape, axis));
}

void LastingTensor::move(int64_t entries) {
  Shape capacity = now().shape();
  capacity[axis_] = entries;
  capacity = capacity_for(now().dtype(), std::move(capacity), axis_);
  Shape strides = dense_strides_of(capacity);
  std::shared_ptr<void> buffer = reserve_zero_pages(nominal_bytes(now().dtype(), capacity));
  Tensor moved(TensorView(now().dtype(), buffer.get(), now().shape(), strides), buffer);
  copy_tensor(now(), moved);
  const BriefLock lock(this);
  std::swap(now(), moved);
  buffer_.swap(buffer);
  left_.swap(buffer);
  capacity_.swap(capacity);
  strides_.swap(strides);
}

bool LastingTensor::open(int axis) {
  if (!is_in_place_ || axis >= std::ssize(now().shape())) return false;
  if (axis >= 0 && (buffer_ == nullptr || axis != axis_)) {
    axis_ = axis;
    move(now().shape()[axis]);
  }
  // One that doesn't grow stays as it is, which is dense.
  return axis >= 0 || buffer_ == nullptr;
}

void LastingTensor::forgo_in_place() {
  is_in_place_ = false;
  if (residence_)
    reside({.kind = residence_->kind, .layout = residence_->layout, .source = residence_->source});
}

// Registers point at value(), so that stays the same object.
void LastingTensor::become(LastingTensor other) {
  if (other.current_ != current_) std::swap(other.tensors_[0], other.tensors_[1]);
  other.current_ = current_;
  const BriefLock lock(this);
  std::swap(*this, other);
}

void LastingTensor::reside(Residence residence) {
  std::shared_ptr<const Residence> changed = std::make_shared<Residence>(std::move(residence));
  const BriefLock lock(this);
  residence_.swap(changed);
}

void LastingTensor::move_to_device(Residence residence) {
  const DType dtype = now().dtype();
  const Shape& shape = now().shape();
  if (residence.axis != kNone) residence.room = residence.allocate_room(dtype, shape);
  LastingTensor moved(residence.axis == kNone
                          ? residence.allocate(dtype, shape)
                          : Storage::view(residence.room, dtype, shape, residence.strides));
  copy_tensor(now(), moved.now());
  residence.source = now();
  moved.reside(std::move(residence));
  become(std::move(moved));
}

void LastingTensor::move_to_host() {
  become(LastingTensor(Tensor::copy_of(residence_->source.has_value() ? residence_->source : now())));
}

const Tensor* LastingTensor::next_on_device(const Shape& shape) {
  const DType dtype = now().dtype();
  const int axis = residence_->axis;
  if (axis == kNone && Storage::of(later()) != Storage::of(now()) && residence_->can_reuse(later(), shape))
    return &later();
  const Tensor& room = residence_->appends() ? residence_->room : residence_->larger;
  if (axis != kNone && shape[axis] > room.shape()[axis]) {
    Residence grown = *residence_;
    grown.larger = grown.allocate_room(dtype, shape);
    reside(std::move(grown));
    return nullptr;
  }
  Residence changed = *residence_;
  Tensor next =
      axis == kNone ? changed.allocate(dtype, shape) : Storage::view(room, dtype, shape, changed.strides);
  {
    const BriefLock lock(this);
    std::swap(later(), next);
  }
  if (changed.strides == residence_->strides) return &later();
  reside(std::move(changed));
  return nullptr;
}

const Tensor* LastingTensor::extended(const Shape& shape) {
  if (residence_) return next_on_device(shape);
  if (shape == now().shape()) return &now();
  if (shape[axis_] > capacity_[axis_]) {
    move(shape[axis_]);
    return nullptr;
  }
  Tensor longer(TensorView(now().dtype(), buffer_.get(), shape, strides_), buffer_);
  const BriefLock lock(this);
  std::swap(later(), longer);
  next_is_extension_ = true;
  return &later();
}

void LastingTensor::truncate(int axis, int64_t entries) {
  Shape shape = now().shape();
  shape[axis] = entries;
  const Dims strides = strides_of(now());
  if (residence_) {
    LastingTensor shorter(
        Storage::view(now(), now().dtype(), std::move(shape), {strides.begin(), strides.end()}));
    Residence same = *residence_;
    same.source = {};
    shorter.reside(std::move(same));
    return become(std::move(shorter));
  }
  const bool has_room = buffer_ != nullptr && axis == axis_;
  const TensorView start(now().dtype(), now().address(), std::move(shape),
                         has_room ? strides_ : Shape(strides.begin(), strides.end()));
  if (has_room) {
    Tensor shorter(start, buffer_);
    const BriefLock lock(this);
    std::swap(now(), shorter);
    return;
  }
  LastingTensor copy(Tensor::copy_of(start));
  copy.is_in_place_ = is_in_place_;
  become(std::move(copy));
}

const Tensor* LastingTensor::spare(const TensorType& next) {
  if (!next.ranked || next.shape != now().shape() || next.dtype != now().dtype()) return nullptr;
  if (next_is_extension_ || !later().has_value() || later().shape() != next.shape) {
    Tensor fresh(next.dtype, next.shape);
    const BriefLock lock(this);
    std::swap(later(), fresh);
    next_is_extension_ = false;
  }
  return &later();
}

// A next value that is made elsewhere takes the state back to host memory.
void LastingTensor::prepare_residence(const TensorView& next) {
  std::shared_ptr<const Residence> after = keeps_value_ || &next == &later() ? residence_ : nullptr;
  const bool changes_strides =
      after && after->axis == kNone && !after->strides.empty() && next.shape() != now().shape();
  if (after && (changes_strides || after->larger.has_value() || after->source.has_value())) {
    after =
        std::make_shared<Residence>(Residence{.kind = after->kind,
                                              .layout = after->layout,
                                              .axis = after->axis,
                                              .room = after->larger.has_value() ? after->larger : after->room,
                                              .strides = changes_strides ? Shape() : after->strides});
  }
  const BriefLock lock(this);
  next_residence_.swap(after);
  next_is_extension_ = true;
}

void LastingTensor::prepare(const TensorView& next) {
  keeps_value_ = &next == &now();
  if (residence_) prepare_residence(next);
  if (keeps_value_ || &next == &later()) return;
  if (!next_is_extension_ && next.dtype() == later().dtype() && next.shape() == later().shape())
    return copy_tensor(next, later());
  Tensor copy = Tensor::copy_of(next);
  const BriefLock lock(this);
  std::swap(later(), copy);
  next_is_extension_ = false;
}

void LastingTensor::commit() {
  if (keeps_value_) return;
  current_ = 1 - current_;
  if (residence_) {
    residence_.swap(next_residence_);
    next_is_extension_ = true;
  }
  if (next_is_extension_ || buffer_ == nullptr) return;
  // The old value lies in the buffer, so it is no spare.
  next_is_extension_ = true;
  buffer_ = nullptr;
  strides_.clear();
}

void LastingTensor::free_earlier_buffer() {
  left_ = nullptr;
  next_residence_ = nullptr;
}

}  // namespace marquet
