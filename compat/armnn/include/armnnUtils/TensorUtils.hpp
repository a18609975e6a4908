// An axis or a layout that doesn't fit throws InvalidArgumentException.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "armnn/TypesUtils.hpp"

namespace armnnUtils {

MARQUET_ARMNN_API armnn::TensorShape GetTensorShape(unsigned int items, unsigned int channels,
                                                    unsigned int height, unsigned int width,
                                                    armnn::DataLayout layout);
MARQUET_ARMNN_API armnn::TensorInfo GetTensorInfo(unsigned int items, unsigned int channels,
                                                  unsigned int height, unsigned int width,
                                                  armnn::DataLayout layout, armnn::DataType type);
MARQUET_ARMNN_API armnn::TensorInfo GetTensorInfo(unsigned int items, unsigned int channels,
                                                  unsigned int depth, unsigned int height, unsigned int width,
                                                  armnn::DataLayout layout, armnn::DataType type);

// Of a float32 tensor.
MARQUET_ARMNN_API std::pair<float, float> FindMinMax(armnn::ITensorHandle* tensor);

// Drops leading sizes of 1, down to that rank at most.
MARQUET_ARMNN_API armnn::TensorShape ReduceDims(const armnn::TensorShape& shape, unsigned int rank);
MARQUET_ARMNN_API armnn::TensorInfo ReduceDims(const armnn::TensorInfo& info, unsigned int rank);
// The result has a size of 1 at `axis`, which counts from its end if negative.
MARQUET_ARMNN_API armnn::TensorShape ExpandDims(const armnn::TensorShape& shape, int axis);
MARQUET_ARMNN_API armnn::TensorShape ExpandDimsToRank(const armnn::TensorShape& shape, unsigned int rank);
MARQUET_ARMNN_API std::vector<unsigned int> SqueezeDims(const armnn::TensorShape& shape);

MARQUET_ARMNN_API unsigned int GetUnsignedAxis(unsigned int rank, int axis);
MARQUET_ARMNN_API unsigned int GetNumElementsBetween(const armnn::TensorShape& shape, unsigned int first_axis,
                                                     unsigned int end_axis);
MARQUET_ARMNN_API unsigned int GetNumElementsAfter(const armnn::TensorShape& shape, unsigned int axis);

// How many neighbouring elements share a scale, and the scales.
MARQUET_ARMNN_API std::pair<unsigned int, std::vector<float>> GetPerAxisParams(const armnn::TensorInfo& info);

// Dequantises the elements.
template <class Stored>
std::unique_ptr<float[]> ToFloatArray(const std::vector<Stored>& elements, const armnn::TensorInfo& info) {
  armnn::ConditionalThrowIfNotEqual<armnn::InvalidArgumentException, size_t>(
      "ToFloatArray: the data doesn't have the TensorInfo's count of elements", elements.size(),
      info.GetNumElements());
  std::pair<unsigned int, std::vector<float>> scales{1, {info.GetQuantizationScale()}};
  if (info.HasMultipleQuantizationScales()) scales = GetPerAxisParams(info);
  auto reals = std::make_unique<float[]>(elements.size());
  for (size_t i = 0; i < elements.size(); ++i) {
    const float scale = scales.second[i / scales.first % scales.second.size()];
    reals[i] = armnn::Dequantize(elements[i], scale, info.GetQuantizationOffset());
  }
  return reals;
}

// The same from the bytes of any type of integers.
MARQUET_ARMNN_API std::unique_ptr<float[]> ToFloatArray(const std::vector<uint8_t>& bytes,
                                                        const armnn::TensorInfo& info);

}  // namespace armnnUtils
