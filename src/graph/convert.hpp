#pragma once

// Conversions between element types, and between stored integers and the real numbers they stand for.

#include <optional>
#include <vector>

#include "graph/constant.hpp"
#include "graph/type.hpp"

namespace marquet {

// Converts as ONNX's Cast does: to nearest even between floats, towards zero from float to integer (out of
// range saturates, NaN is 0), with wrap-around between integers. Complex to real keeps the real part.
// Without `saturate`, a value too large for an 8-bit float becomes infinity or NaN. Needs no alignment.
void convert(DType from, const void* source, DType to, void* target, int64_t count, bool saturate = true);

// Any tensor's real numbers as float32, and back. Quantising rounds as the target's format does.
void to_real(const TensorRef& source, float* target);
void from_real(const float* source, const TensorRef& target);

// A constant's stored elements, converted.
std::vector<int64_t> integers_of(const Constant& constant);
std::vector<float> floats_of(const Constant& constant);
// The stored element of a constant that has exactly one. Takes null.
std::optional<double> scalar_of(const Constant* constant);

}  // namespace marquet
