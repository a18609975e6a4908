#pragma once

#include <algorithm>

#include "base/dims.hpp"
#include "marquet/tensor.hpp"

namespace marquet {

// What the memory limit judges a tensor by: its bytes, with empty and open axes taken as 1. An empty tensor
// takes no memory, but kernels still count along its other axes and multiply their sizes.
inline int64_t nominal_bytes(DType dtype, std::span<const int64_t> shape) {
  int64_t bytes = dtype_size(dtype);
  for (const int64_t size : shape) bytes = checked_mul(bytes, std::max<int64_t>(size, 1));
  return bytes;
}

}  // namespace marquet
