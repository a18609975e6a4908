#pragma once

#include <optional>
#include <string_view>

#include "marquet/tensor.hpp"

namespace marquet {

// Both are false for bool and complex numbers.
bool is_float(DType dtype);
bool is_integer(DType dtype);
// A float of fewer than 32 bits, which kernels compute in float32.
bool is_small_float(DType dtype);
bool is_signed(DType dtype);
// The bits that an element takes in a file.
int dtype_bits(DType dtype);

// The range of an integer type; that of uint64 is cut to what an int64_t holds.
int64_t lowest_of(DType dtype);
int64_t highest_of(DType dtype);

// The tensor element type with this ONNX number, or this dtype_name(), if there is one.
std::optional<DType> dtype_numbered(int64_t number);
std::optional<DType> dtype_named(std::string_view name);

}  // namespace marquet
