// For each axis of the source, `destinations` has the axis that it becomes.
#pragma once

#include "armnn/Tensor.hpp"

namespace armnnUtils {

MARQUET_ARMNN_API armnn::TensorShape Permuted(const armnn::TensorShape& shape,
                                              const armnn::PermutationVector& destinations);
MARQUET_ARMNN_API armnn::TensorInfo Permuted(const armnn::TensorInfo& info,
                                             const armnn::PermutationVector& destinations,
                                             bool scales_follow_their_axis = true);
MARQUET_ARMNN_API void Permute(const armnn::TensorShape& result_shape,
                               const armnn::PermutationVector& destinations, const void* source, void* result,
                               size_t element_bytes);

}  // namespace armnnUtils
