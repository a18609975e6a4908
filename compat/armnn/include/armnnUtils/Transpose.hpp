// For each axis of the result, `sources` has the source's axis that it is.
#pragma once

#include "armnn/Tensor.hpp"

namespace armnnUtils {

MARQUET_ARMNN_API armnn::TensorShape TransposeTensorShape(const armnn::TensorShape& shape,
                                                          const armnn::PermutationVector& sources);
MARQUET_ARMNN_API armnn::TensorInfo TransposeTensorShape(const armnn::TensorInfo& info,
                                                         const armnn::PermutationVector& sources);
MARQUET_ARMNN_API void Transpose(const armnn::TensorShape& source_shape,
                                 const armnn::PermutationVector& sources, const void* source, void* result,
                                 size_t element_bytes);

}  // namespace armnnUtils
