#include "backends/cpu/conv/winograd_guard.hpp"

#include <cmath>

#include "backends/cpu/matmul/gemm.hpp"

namespace marquet::cpu {
namespace {

// A trained filter fails this within its first few weights.
bool has_round_weights(const float* filter, int64_t depth) {
  constexpr float kDenominator = 4096;
  for (int64_t i = 0; i < depth; ++i) {
    const float weight = read_weight(filter + i);
    const float numerator = weight * kDenominator;
    if (std::isnormal(weight) && numerator != std::trunc(numerator)) return false;
  }
  return true;
}

}  // namespace

bool filters_suit_winograd(const WinogradKernels& kernels, const float* filters, int64_t count,
                           int64_t depth) {
  constexpr float kMostWeight = 0x1p32F;
  for (; count > 0; --count, filters += depth) {
    float largest = 0;
    kernels.measure({filters, 0}, 1, depth, &largest);
    // A filter of zeros is exact by any method, and pruned networks have many.
    if (largest > kMostWeight || (std::isnormal(largest) && has_round_weights(filters, depth))) return false;
  }
  return true;
}

}  // namespace marquet::cpu
