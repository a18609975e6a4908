#pragma once

// TFLite's tensors as Marquet's.

#include "compat/delegate/graphs.hpp"
#include "marquet/tensor.hpp"

namespace marquet::delegate {

// kUndefined for a type that can't pass between the two while they run, such as one narrower than a byte.
DType dtype_of_type(int type);
// Throws for a DType that no type is.
int type_of_dtype(DType dtype);

// A view of TFLite's memory. For strings it is a copy, which keeps itself alive.
TensorView view_of(const abi::Tensor& tensor);

// A dynamic tensor then has its memory. One in the arena gets it only after the node is prepared.
void resize(abi::Context* context, abi::Tensor& tensor, const Shape& shape);

// Gives a dynamic tensor the value's shape and elements.
void store(abi::Context* context, abi::Tensor& tensor, const TensorView& value);

}  // namespace marquet::delegate
