#pragma once

#include <cstddef>

#include "armnn/Exceptions.hpp"

namespace armnnUtils {

// Rounds to the nearest, with ties to even.
class MARQUET_ARMNN_API FloatingPointConverter {
 public:
  static void ConvertFloat32To16(const float* source, size_t count, void* result);
  static void ConvertFloat16To32(const void* source, size_t count, float* result);
  static void ConvertFloat32ToBFloat16(const float* source, size_t count, void* result);
  static void ConvertBFloat16ToFloat32(const void* source, size_t count, float* result);
};

}  // namespace armnnUtils
