#pragma once

// The buffers of a lasting tensor that lies on a device. No run writes the bytes of its value: a run either
// appends after them, or writes another buffer. So the value is whole after any failure, and needs no undo
// log.

#include "base/os/locks.hpp"
#include "compile/request.hpp"
#include "compile/select/state_moves.hpp"

namespace marquet {

struct Residence {
  MemoryKindPtr kind;
  StateLayout layout;
  int axis = kNone;  // Along which the value grows in place, if it does.
  Tensor room{};     // With an axis, all of the buffer that the value lies in.
  // The one that takes the next value, when `room` is full. The run's own Concat copies the old entries
  // there.
  Tensor larger{};
  Shape strides{};  // That plans are told the next value has. None for row-major.
  // The value in host memory, until a run has changed it, in case the device fails first.
  Tensor source{};
  uint32_t generation = fork_generation();  // Of the process that made the buffers.

  // Whether the next value shares the present one's memory.
  bool appends() const { return axis != kNone && !larger.has_value(); }

  // Each of these two sets `strides`. Without an axis, a buffer for a value of this shape.
  Tensor allocate(DType dtype, const Shape& shape);
  // With one, all of a buffer in which it has room to grow.
  Tensor allocate_room(DType dtype, const Shape& shape);
  // Whether the tensor is as allocate() would make it.
  bool can_reuse(const TensorView& tensor, const Shape& shape) const;
};

// Makes a request what a run asks once a state has moved to a device. `axis` is as in Residence.
void request_on_device(const StateMove& move, int axis, const TensorType& next, const Compiler& compiler,
                       PlanRequest& request);

}  // namespace marquet
