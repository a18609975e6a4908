#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <ostream>
#include <type_traits>

#include "armnn/Tensor.hpp"
#include "armnn/Types.hpp"

namespace armnn {

constexpr unsigned int GetDataTypeSize(DataType type) {
  if (type == DataType::Signed64) return 8;
  if (type == DataType::Float32 || type == DataType::Signed32) return 4;
  return type == DataType::Float16 || type == DataType::BFloat16 || type == DataType::QSymmS16 ? 2 : 1;
}

constexpr bool IsQuantized8BitType(DataType type) {
  return type == DataType::QAsymmU8 || type == DataType::QAsymmS8 || type == DataType::QSymmS8;
}
constexpr bool IsQuantizedType(DataType type) {
  return IsQuantized8BitType(type) || type == DataType::QSymmS16;
}
template <class T>
constexpr bool IsQuantizedType() {
  return std::is_integral<T>::value;
}

MARQUET_ARMNN_API const char* GetDataTypeName(DataType type);
constexpr const char* GetDataLayoutName(DataLayout layout) {
  return layout == DataLayout::NHWC ? "NHWC" : "NCHW";
}
constexpr const char* GetStatusAsCString(Status status) {
  return status == Status::Success ? "Status::Success" : "Status::Failure";
}

inline Compute ParseComputeDevice(const char* name) {
  for (const Compute device : {Compute::CpuRef, Compute::CpuAcc, Compute::GpuAcc}) {
    if (BackendId(device) == name) return device;
  }
  return Compute::Undefined;
}

inline std::ostream& operator<<(std::ostream& out, Status status) {
  return out << GetStatusAsCString(status);
}
MARQUET_ARMNN_API std::ostream& operator<<(std::ostream& out, const TensorShape& shape);

// Rounds halves away from zero, and saturates.
template <class Stored>
Stored Quantize(float value, float scale, int32_t offset) {
  const double steps = static_cast<double>(std::round(value / scale)) + offset;
  if (std::isnan(steps) || scale == 0) throw InvalidArgumentException("Quantize needs a number and a scale");
  const double lowest = std::numeric_limits<Stored>::lowest();
  return static_cast<Stored>(std::max(lowest, std::min<double>(steps, std::numeric_limits<Stored>::max())));
}

template <class Stored>
float Dequantize(Stored value, float scale, int32_t offset) {
  return static_cast<float>(static_cast<int64_t>(value) - offset) * scale;
}

}  // namespace armnn
