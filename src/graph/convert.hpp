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

// Turns elements [first, first + count) of a quantised tensor, already converted to floats, into real
// numbers.
void dequantize(const TensorType& type, int64_t first, int64_t count, float* numbers);
// The real numbers of a range of a constant that has this type.
void read_real_range(const ConstantReader& reader, const TensorType& type, int64_t first, int64_t count,
                     float* target);

// Spreads a range of elements that are narrower than a byte, lowest bits first, to one byte each.
void unpack_narrow(const std::byte* packed, DType dtype, int64_t first, int64_t count, void* target);
// The inverse of converting float16 or bfloat16 to float32, bit for bit, for floats that were made so.
void narrow_exactly(const float* source, DType to, uint16_t* target, int64_t count);

// A constant's stored elements, converted.
std::vector<int64_t> integers_of(const Constant& constant);
std::vector<float> floats_of(const Constant& constant);
bool are_finite(const Constant& constant);
// The stored element of a constant that has exactly one. Takes null.
std::optional<double> scalar_of(const Constant* constant);

}  // namespace marquet
