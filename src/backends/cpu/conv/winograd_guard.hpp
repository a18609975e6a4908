#pragma once

// When Winograd's method may be used. Its transforms mix all the inputs of a tile, so each output gets the
// rounding errors of inputs that it doesn't read. A tile in which those could matter is computed directly.
//
// An output's error is then bounded relative to the largest input in its own window, a window of zeros gives
// exactly the bias, and a NaN or infinity reaches only the outputs that read it.

#include <algorithm>
#include <cstdint>

#include "backends/cpu/microkernels/winograd.hpp"

namespace marquet::cpu {

inline bool suits_winograd(const TileRange& inputs) {
  // Costs at most four bits. Trained networks pass it in few tiles.
  constexpr float kMostRatio = 16;
  // Leaves the transforms and sums room below infinity.
  constexpr float kMostInput = 0x1p64F;
  return inputs.largest <= std::min(kMostRatio * inputs.least_window, kMostInput);
}

// For `count` filters of `depth` weights, which may be misaligned. False if one is made of whole numbers or
// short binary fractions, as a count or a box or binomial blur is: direct sums of those can be exact, and
// what reads them may rely on it. Also false if the transforms could overflow.
bool filters_suit_winograd(const WinogradKernels& kernels, const float* filters, int64_t count,
                           int64_t depth);

}  // namespace marquet::cpu
