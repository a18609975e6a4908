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

template <class T>
using IsHalfType = std::integral_constant<bool, std::is_floating_point<T>::value && sizeof(T) == 2>;

namespace detail {

// The names are in the order of the enumerators.
template <class Enum, size_t kCount>
constexpr const char* name_among(Enum value, const char* const (&names)[kCount]) {
  return static_cast<size_t>(value) < kCount ? names[static_cast<size_t>(value)] : "Unknown";
}

}  // namespace detail

constexpr const char* GetDataTypeName(DataType type) {
  return detail::name_among(type, {"Float16", "Float32", "QAsymmU8", "Signed32", "Boolean", "QSymm16",
                                   "QSymmS8", "QAsymmS8", "BFloat16", "Signed64"});
}
constexpr const char* GetMemBlockStrategyTypeName(MemBlockStrategyType type) {
  return detail::name_among(type, {"SingleAxisPacking", "MultiAxisPacking"});
}
constexpr const char* GetDataLayoutName(DataLayout layout) {
  return detail::name_among(layout, {"Unknown", "NCHW", "NHWC", "NDHWC", "NCDHW"});
}
constexpr const char* GetActivationFunctionAsCString(ActivationFunction value) {
  return detail::name_among(value, {"Sigmoid", "TanH", "Linear", "ReLu", "BoundedReLu", "SoftReLu",
                                    "LeakyReLu", "Abs", "Sqrt", "Square", "Elu", "HardSwish", "Gelu"});
}
constexpr const char* GetArgMinMaxFunctionAsCString(ArgMinMaxFunction value) {
  return detail::name_among(value, {"Min", "Max"});
}
constexpr const char* GetComparisonOperationAsCString(ComparisonOperation value) {
  return detail::name_among(value, {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "NotEqual"});
}
constexpr const char* GetBinaryOperationAsCString(BinaryOperation value) {
  return detail::name_among(
      value, {"Add", "Div", "Maximum", "Minimum", "Mul", "Sub", "SqDiff", "Power", "FloorDiv"});
}
constexpr const char* GetUnaryOperationAsCString(UnaryOperation value) {
  return detail::name_among(
      value, {"Abs", "Exp", "Sqrt", "Rsqrt", "Neg", "LogicalNot", "Log", "Sin", "Ceil", "Floor"});
}
constexpr const char* GetLogicalBinaryOperationAsCString(LogicalBinaryOperation value) {
  return detail::name_among(value, {"LogicalAnd", "LogicalOr"});
}
constexpr const char* GetPoolingAlgorithmAsCString(PoolingAlgorithm value) {
  return detail::name_among(value, {"Max", "Average", "L2"});
}
constexpr const char* GetOutputShapeRoundingAsCString(OutputShapeRounding value) {
  return detail::name_among(value, {"Floor", "Ceiling"});
}
constexpr const char* GetPaddingMethodAsCString(PaddingMethod value) {
  return detail::name_among(value, {"IgnoreValue", "Exclude"});
}
constexpr const char* GetPaddingModeAsCString(PaddingMode value) {
  return detail::name_among(value, {"Constant", "Reflect", "Symmetric"});
}
constexpr const char* GetReduceOperationAsCString(ReduceOperation value) {
  return detail::name_among(value, {"Sum", "Max", "Mean", "Min", "Prod"});
}
constexpr const char* GetNormalizationAlgorithmChannelAsCString(NormalizationAlgorithmChannel value) {
  return detail::name_among(value, {"Across", "Within"});
}
constexpr const char* GetNormalizationAlgorithmMethodAsCString(NormalizationAlgorithmMethod value) {
  return detail::name_among(value, {"LocalBrightness", "LocalContrast"});
}
constexpr const char* GetResizeMethodAsCString(ResizeMethod value) {
  return detail::name_among(value, {"Bilinear", "NearestNeighbour"});
}
constexpr const char* GetStatusAsCString(Status status) {
  return status == Status::Success ? "Status::Success" : "Status::Failure";
}

constexpr bool StrEqual(const char* a, const char* b) {
  for (; *a != 0 && *a == *b; ++a) ++b;
  return *a == *b;
}

constexpr Compute ParseComputeDevice(const char* name) {
  if (StrEqual(name, "CpuRef")) return Compute::CpuRef;
  if (StrEqual(name, "CpuAcc")) return Compute::CpuAcc;
  return StrEqual(name, "GpuAcc") ? Compute::GpuAcc : Compute::Undefined;
}

inline std::ostream& operator<<(std::ostream& out, Status status) {
  return out << GetStatusAsCString(status);
}
MARQUET_ARMNN_API std::ostream& operator<<(std::ostream& out, const TensorShape& shape);

// Throws unless the tensor has that type.
MARQUET_ARMNN_API void VerifyTensorInfoDataType(const TensorInfo& info, DataType type);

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
