#include "base/dims.hpp"

#include <algorithm>

#include "base/message.hpp"

namespace marquet {

void throw_rank_exceeded() { fail(Fault::kLimit, "a tensor has more than {} axes", kMaxRank); }

void throw_size_overflow() { fail(Fault::kLimit, "a size is too large for 64 bits"); }

int64_t element_count(std::span<const int64_t> shape) {
  // Zeros are left out of the product, so that the strides of an empty tensor are known not to overflow.
  int64_t product = 1;
  bool empty = false;
  bool unknown = false;
  for (const int64_t size : shape) {
    empty |= size == 0;
    unknown |= size < 0;
    if (size > 0) product = checked_mul(product, size);
  }
  if (empty) return 0;
  return unknown ? -1 : product;
}

Dims row_major_strides(std::span<const int64_t> shape) {
  Dims strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

}  // namespace marquet
