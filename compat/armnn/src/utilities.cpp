// The functions of armnnUtils with which applications prepare their data.
#include <algorithm>

#include "armnnUtils/FloatingPointConverter.hpp"
#include "armnnUtils/Permute.hpp"
#include "armnnUtils/Transpose.hpp"
#include "values.hpp"

namespace armnnUtils {
namespace {

using armnn::PermutationVector;
using armnn::TensorInfo;
using armnn::TensorShape;
using armnn::detail::inverse;
using marquet::DType;

void convert(DType from, const void* source, size_t count, DType to, void* result) {
  armnn::detail::throwing<armnn::InvalidArgumentException>("FloatingPointConverter", [&] {
    const marquet::Shape shape{static_cast<int64_t>(count)};
    armnn::detail::cast({from, source, shape}, {to, result, shape});
  });
}

}  // namespace

TensorShape TransposeTensorShape(const TensorShape& shape, const PermutationVector& sources) {
  if (sources.GetSize() != shape.GetNumDimensions()) {
    throw armnn::InvalidArgumentException("the permutation lacks the shape's rank");
  }
  TensorShape result = shape;
  for (unsigned int axis = 0; axis < sources.GetSize(); ++axis) result[axis] = shape[sources[axis]];
  return result;
}

TensorInfo TransposeTensorShape(const TensorInfo& info, const PermutationVector& sources) {
  return Permuted(info, inverse(sources));
}

void Transpose(const TensorShape& source_shape, const PermutationVector& sources, const void* source,
               void* result, size_t element_bytes) {
  // An element's bytes are one more axis.
  marquet::Shape shape = armnn::detail::shape_of(TransposeTensorShape(source_shape, sources));
  shape.push_back(static_cast<int64_t>(element_bytes));
  marquet::Shape strides(shape.size(), 1);
  const PermutationVector destinations = inverse(sources);
  int64_t stride = shape.back();
  for (unsigned int axis = sources.GetSize(); axis-- > 0; stride *= source_shape[axis]) {
    strides[destinations[axis]] = stride;
  }
  armnn::detail::throwing<armnn::InvalidArgumentException>("Transpose", [&] {
    const marquet::TensorView target(DType::kUint8, result, shape);
    const marquet::Tensor moved = marquet::Tensor::copy_of({DType::kUint8, source, shape, strides});
    std::copy_n(static_cast<const char*>(moved.address()), target.bytes(), static_cast<char*>(result));
  });
}

TensorShape Permuted(const TensorShape& shape, const PermutationVector& destinations) {
  return TransposeTensorShape(shape, inverse(destinations));
}

TensorInfo Permuted(const TensorInfo& info, const PermutationVector& destinations,
                    bool scales_follow_their_axis) {
  TensorInfo result = info;
  result.SetShape(Permuted(info.GetShape(), destinations));
  if (scales_follow_their_axis && info.GetQuantizationDim()) {
    result.SetQuantizationDim(destinations[info.GetQuantizationDim().value()]);
  }
  return result;
}

void Permute(const TensorShape& result_shape, const PermutationVector& destinations, const void* source,
             void* result, size_t element_bytes) {
  Transpose(TransposeTensorShape(result_shape, destinations), inverse(destinations), source, result,
            element_bytes);
}

void FloatingPointConverter::ConvertFloat32To16(const float* source, size_t count, void* result) {
  convert(DType::kFloat32, source, count, DType::kFloat16, result);
}

void FloatingPointConverter::ConvertFloat16To32(const void* source, size_t count, float* result) {
  convert(DType::kFloat16, source, count, DType::kFloat32, result);
}

void FloatingPointConverter::ConvertFloat32ToBFloat16(const float* source, size_t count, void* result) {
  convert(DType::kFloat32, source, count, DType::kBfloat16, result);
}

void FloatingPointConverter::ConvertBFloat16ToFloat32(const void* source, size_t count, float* result) {
  convert(DType::kBfloat16, source, count, DType::kFloat32, result);
}

}  // namespace armnnUtils
