#pragma once

// Releases a constant once it is packed, with a way to restore it from the packing. That is rarely needed:
// for another packing, for a kernel that reads it in place, or for the model's fingerprint.

#include <functional>
#include <memory>

#include "graph/constant.hpp"

namespace marquet::cpu {

// `element(i)` finds the stored bits of row-major element i in a packing that it owns. For elements of up
// to 32 bits, in any encoding but kBlocks, whose parts are released one by one.
void release_weights(const Constant& constant, std::function<uint32_t(int64_t index)> element);

// Packs a constant's real numbers, which are row-major and may be misaligned.
using FloatPacker = std::function<void(const float* weights, float* packed)>;

// What a packer that only moves weights has made of a float32 constant.
struct Permuted {
  std::shared_ptr<const void> packed;
  DType dtype;  // float32 or float16.
  int64_t count;
  int64_t first_copy;
  FloatPacker pack;
};
void release_permuted(const Constant& constant, Permuted permuted);

}  // namespace marquet::cpu
