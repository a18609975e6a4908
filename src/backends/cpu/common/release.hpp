#pragma once

// Releases a constant once it is packed, with a way to restore it from the packing. That is rarely needed:
// for another packing, for a kernel that reads it in place, or for the model's fingerprint.

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "base/thread_pool.hpp"
#include "graph/constant.hpp"

namespace marquet::cpu {

// `element(i)` finds the stored bits of row-major element i in a packing that it owns. For elements of up
// to 32 bits, in any encoding but kBlocks, whose parts are released one by one.
void release_weights(const Constant& constant, std::function<uint32_t(int64_t index)> element);

// The float32 weights that packers turn into 0: subnormal ones and -0.
class FlushedWeights {
 public:
  FlushedWeights(const std::byte* weights, int64_t count, Threads threads);

  // Otherwise they were not all kept, and the constant must stay.
  bool are_few() const { return are_few_; }
  void put_back(std::byte* weights) const;

 private:
  std::vector<std::pair<uint32_t, uint32_t>> weights_;  // Index and bits.
  bool are_few_ = true;
};

// Packs a constant's real numbers, which are row-major and may be misaligned.
using FloatPacker = std::function<void(const float* weights, float* packed)>;

// What a packer that only moves weights has made of a float32 constant.
struct Permuted {
  std::shared_ptr<const void> packed;
  DType dtype;  // float32 or float16.
  int64_t count;
  int64_t first_copy;
  FloatPacker pack;
  FlushedWeights flushed;
};
void release_permuted(const Constant& constant, Permuted permuted);

}  // namespace marquet::cpu
