#pragma once

#include <array>

#include "graph/type.hpp"
#include "runtime/residence.hpp"

namespace marquet {

// A tensor that outlives a run: a model's state, or a decoder's cache. A run either updates it in place, or
// writes its next value to a second buffer. In both ways the value changes only at commit(), so a run that
// fails changes nothing. All changes are whole in a child that is forked meanwhile.
class LastingTensor {
 public:
  explicit LastingTensor(Tensor initial) : tensors_{std::move(initial), {}} {}

  // The same object until commit().
  const Tensor& value() const { return tensors_[current_]; }

  // Before a run that updates it in place. With an `axis`, it is first moved to where that axis has room to
  // grow, unless it is there already. False if it can't be updated in place.
  bool open(int axis);
  // Those of its buffer, whatever its shape.
  const Shape& strides() const { return residence_ ? residence_->strides : strides_; }
  // The same memory under a longer shape or, on a device, wherever the next value goes. Null if that has
  // changed its strides or what it shares.
  const Tensor* extended(const Shape& shape);
  // For good, because the plan doesn't allow it.
  void forgo_in_place();

  // Null while it lies in host memory.
  const Residence* residence() const { return residence_.get(); }
  // Neither changes the value, or anything if it throws. `residence` has no buffers yet.
  void move_to_device(Residence residence);
  void move_to_host();
  // For good, because the device has no memory for it.
  void stay_on_host() { may_move_ = false; }
  bool may_move() const { return may_move_; }

  // The second buffer, if the next value is sure to fit it.
  const Tensor* spare(const TensorType& next);

  // After the run. `next` is the result of extended() or spare(), or else it is copied.
  void prepare(const TensorView& next);
  // Never fails. Call it under the BriefLock that the whole of a run's changes share.
  void commit();
  // After that lock, since it may unmap memory.
  void free_earlier_buffer();

  // Between runs: keeps only the first entries along an axis.
  void truncate(int axis, int64_t entries);

 private:
  void move(int64_t entries);
  void become(LastingTensor other);
  void reside(Residence residence);
  const Tensor* next_on_device(const Shape& shape);
  void prepare_residence(const TensorView& next);
  Tensor& now() { return tensors_[current_]; }
  Tensor& later() { return tensors_[1 - current_]; }

  std::array<Tensor, 2> tensors_;
  int current_ = 0;
  bool is_in_place_ = true;
  bool next_is_extension_ = false;  // later() is no buffer of its own.
  bool keeps_value_ = false;        // The run updated the value under the same shape.

  // While the value lies in a buffer with room.
  std::shared_ptr<void> buffer_;
  Shape capacity_;
  Shape strides_;
  int axis_ = -1;
  std::shared_ptr<void> left_;  // An earlier buffer, which the run that is under way may still read.

  bool may_move_ = true;
  std::shared_ptr<const Residence> residence_;
  std::shared_ptr<const Residence> next_residence_;  // From prepare().
};

// The strides of a buffer in which `axis` has room for at least its entries in `shape`.
Shape strides_with_room(DType dtype, const Shape& shape, int axis);

}  // namespace marquet
