#include <algorithm>

#include "armnn/backends/ITensorHandle.hpp"
#include "armnnUtils/DataLayoutIndexed.hpp"
#include "armnnUtils/TensorUtils.hpp"
#include "values.hpp"

namespace armnnUtils {
namespace {

using armnn::formatted;
using armnn::InvalidArgumentException;
using armnn::TensorInfo;
using armnn::TensorShape;
using Sizes = std::vector<unsigned int>;

Sizes sizes_of(const TensorShape& shape) {
  Sizes sizes(shape.GetNumDimensions());
  for (unsigned int axis = 0; axis < sizes.size(); ++axis) sizes[axis] = shape[axis];
  return sizes;
}

TensorShape shape_with(const Sizes& sizes) { return {static_cast<unsigned int>(sizes.size()), sizes.data()}; }

// `sizes` has the items and then the spatial sizes.
TensorShape with_channels(Sizes sizes, unsigned int channels, armnn::DataLayout layout) {
  const DataLayoutIndexed axes(layout);
  if (std::max(axes.GetWidthIndex(), axes.GetChannelsIndex()) != sizes.size()) {
    throw InvalidArgumentException(
        formatted("{} is no layout of {} dimensions", GetDataLayoutName(layout), sizes.size() + 1));
  }
  sizes.insert(sizes.begin() + axes.GetChannelsIndex(), channels);
  return shape_with(sizes);
}

template <class Stored>
std::unique_ptr<float[]> dequantize_bytes(const std::vector<uint8_t>& bytes, const TensorInfo& info) {
  std::vector<Stored> elements(bytes.size() / sizeof(Stored));
  std::copy_n(bytes.data(), elements.size() * sizeof(Stored), reinterpret_cast<uint8_t*>(elements.data()));
  return ToFloatArray<Stored>(elements, info);
}

}  // namespace

TensorShape GetTensorShape(unsigned int items, unsigned int channels, unsigned int height, unsigned int width,
                           armnn::DataLayout layout) {
  return with_channels({items, height, width}, channels, layout);
}

TensorInfo GetTensorInfo(unsigned int items, unsigned int channels, unsigned int height, unsigned int width,
                         armnn::DataLayout layout, armnn::DataType type) {
  return {GetTensorShape(items, channels, height, width, layout), type};
}

TensorInfo GetTensorInfo(unsigned int items, unsigned int channels, unsigned int depth, unsigned int height,
                         unsigned int width, armnn::DataLayout layout, armnn::DataType type) {
  return {with_channels({items, depth, height, width}, channels, layout), type};
}

std::pair<float, float> FindMinMax(armnn::ITensorHandle* tensor) {
  const TensorShape shape = tensor->GetShape();
  if (shape.GetNumElements() == 0 || tensor->GetStrides()[shape.GetNumDimensions() - 1] != sizeof(float))
    throw InvalidArgumentException("FindMinMax needs a float32 tensor that has elements");
  const auto* values = static_cast<const float*>(tensor->Map());
  const auto [least, most] = std::minmax_element(values, values + shape.GetNumElements());
  return {*least, *most};
}

TensorShape ReduceDims(const TensorShape& shape, unsigned int rank) {
  Sizes sizes = sizes_of(shape);
  if (sizes.size() <= rank) return shape;
  while (sizes.size() > rank && sizes[0] == 1) sizes.erase(sizes.begin());
  return shape_with(sizes);
}

TensorInfo ReduceDims(const TensorInfo& info, unsigned int rank) {
  TensorInfo result = info;
  result.SetShape(ReduceDims(info.GetShape(), rank));
  return result;
}

TensorShape ExpandDims(const TensorShape& shape, int axis) {
  Sizes sizes = sizes_of(shape);
  sizes.insert(sizes.begin() + GetUnsignedAxis(sizes.size() + 1, axis), 1);
  return shape_with(sizes);
}

TensorShape ExpandDimsToRank(const TensorShape& shape, unsigned int rank) {
  TensorShape result = shape;
  while (result.GetNumDimensions() < rank) result = ExpandDims(result, 0);
  return result;
}

Sizes SqueezeDims(const TensorShape& shape) {
  Sizes sizes = sizes_of(shape);
  std::erase(sizes, 1U);
  return sizes;
}

unsigned int GetUnsignedAxis(unsigned int rank, int axis) {
  const int64_t place = axis < 0 ? int64_t{rank} + axis : axis;
  if (place >= 0 && place < rank) return place;
  throw InvalidArgumentException(formatted("a shape of {} dimensions has no dimension {}", rank, axis));
}

unsigned int GetNumElementsBetween(const TensorShape& shape, unsigned int first_axis, unsigned int end_axis) {
  unsigned int count = 1;
  for (unsigned int axis = first_axis; axis < end_axis; ++axis) count *= shape[axis];
  return count;
}

unsigned int GetNumElementsAfter(const TensorShape& shape, unsigned int axis) {
  const unsigned int rank = shape.GetNumDimensions();
  return GetNumElementsBetween(shape, GetUnsignedAxis(rank, axis) + 1, rank);
}

std::pair<unsigned int, std::vector<float>> GetPerAxisParams(const TensorInfo& info) {
  if (!info.GetQuantizationDim())
    throw InvalidArgumentException("the TensorInfo has no quantisation dimension");
  return {GetNumElementsAfter(info.GetShape(), info.GetQuantizationDim().value()),
          info.GetQuantizationScales()};
}

std::unique_ptr<float[]> ToFloatArray(const std::vector<uint8_t>& bytes, const TensorInfo& info) {
  using marquet::DType;
  const DType dtype = armnn::detail::dtype_of(info.GetDataType());
  if (dtype == DType::kUint8) return dequantize_bytes<uint8_t>(bytes, info);
  if (dtype == DType::kInt8) return dequantize_bytes<int8_t>(bytes, info);
  if (dtype == DType::kInt16) return dequantize_bytes<int16_t>(bytes, info);
  if (dtype == DType::kInt32) return dequantize_bytes<int32_t>(bytes, info);
  if (dtype == DType::kInt64) return dequantize_bytes<int64_t>(bytes, info);
  throw InvalidArgumentException(
      formatted("ToFloatArray takes integers, not {}", GetDataTypeName(info.GetDataType())));
}

}  // namespace armnnUtils
