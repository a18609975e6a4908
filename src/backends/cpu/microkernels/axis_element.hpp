#pragma once

// The element types of kernels that work along an axis.

#include <cstdint>

namespace marquet::cpu {

// A bool is a kUint8.
enum class AxisElement : uint8_t { kFloat32, kFloat64, kInt32, kInt64, kUint8, kInt8 };

// As Rows, for elements whose type is given beside them.
struct AnyRows {
  const void* data = nullptr;
  int64_t stride = 0;
};

}  // namespace marquet::cpu
