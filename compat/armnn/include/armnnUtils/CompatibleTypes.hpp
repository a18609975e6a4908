#pragma once

#include <cstdint>
#include <type_traits>

#include "armnn/Types.hpp"

// Applications that use these bring their definitions.
namespace half_float {
class half;
}
namespace armnn {
class BFloat16;
}

namespace armnnUtils {

// Whether T holds one element of that type.
template <class T>
bool CompatibleTypes(armnn::DataType type) {
  using armnn::DataType;
  if (type == DataType::Float32) return std::is_same<T, float>::value;
  if (type == DataType::Float16) return std::is_same<T, half_float::half>::value;
  if (type == DataType::BFloat16) return std::is_same<T, armnn::BFloat16>::value;
  if (type == DataType::Signed64) return std::is_same<T, int64_t>::value;
  if (type == DataType::Signed32) return std::is_same<T, int32_t>::value;
  if (type == DataType::QSymmS16) return std::is_same<T, int16_t>::value;
  if (type == DataType::QSymmS8 || type == DataType::QAsymmS8) return std::is_same<T, int8_t>::value;
  return std::is_same<T, uint8_t>::value;
}

}  // namespace armnnUtils
