#pragma once

// The weights of CodebookMatMul.

#include <algorithm>
#include <cstring>

#include "ops/op.hpp"

namespace marquet {

// Decodes 4-bit codes that pick one of 16 levels, which a scale for each block then multiplies.
class Codebook {
 public:
  static constexpr int kLevels = 16;

  // The node's rule has checked the attributes.
  explicit Codebook(const Node& node) : block_size_(node.integer("block_size")) {
    const std::span<const double> levels = node.reals("levels");
    for (int byte = 0; byte < kLevels * kLevels; ++byte) {
      pairs_[byte][0] = static_cast<float>(levels[byte / kLevels]);
      pairs_[byte][1] = static_cast<float>(levels[byte % kLevels]);
    }
  }

  // The weights from `first` on, in row-major order.
  void decode(const uint8_t* codes, const float* scales, int64_t first, int64_t count, float* to) const {
    using Pair = float __attribute__((vector_size(2 * sizeof(float))));
    using Quad = float __attribute__((vector_size(4 * sizeof(float))));
    const auto pair_of = [&](uint8_t byte) {
      Pair pair;
      std::memcpy(&pair, pairs_[byte], sizeof pair);
      return pair;
    };
    int64_t block = first / block_size_;
    for (int64_t at = first, end = first + count; at < end; ++block) {
      const float scale = scales[block];
      const int64_t stop = std::min(end, (block + 1) * block_size_);
      const auto decode_one = [&] {
        *to++ = pairs_[codes[at / 2]][at % 2] * scale;
        ++at;
      };
      if (at % 2 != 0) decode_one();
#pragma GCC unroll 4
      for (const uint8_t* bytes = codes + at / 2; at + 4 <= stop; at += 4, bytes += 2, to += 4) {
        const Quad weights =
            __builtin_shufflevector(pair_of(bytes[0]), pair_of(bytes[1]), 0, 1, 2, 3) * scale;
        std::memcpy(to, &weights, sizeof weights);
      }
      while (at < stop) decode_one();
    }
  }

 private:
  int64_t block_size_;
  float pairs_[kLevels * kLevels][2] = {};  // For each byte.
};

}  // namespace marquet
