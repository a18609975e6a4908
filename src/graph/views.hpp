#pragma once

// What the library does with a TensorView, beyond its public members.

#include "base/dims.hpp"
#include "marquet/tensor.hpp"

namespace marquet {

// Of a dense tensor. Throws InvalidInput for a type or shape that none can have.
int64_t checked_bytes(DType dtype, const Shape& shape);

// Also where the view leaves them out.
Dims strides_of(const TensorView& view);

// From the first element to just past the last.
int64_t extent_bytes(const TensorView& view);

// Between two tensors of one type and shape.
void copy_tensor(const TensorView& from, const TensorView& to);

}  // namespace marquet
