#include "backends/cpu/common/lowerers.hpp"

namespace marquet::cpu {

Lowerer lower_linear_quantization;

std::span<const Offer> elementwise_offers() {
  static constexpr Offer kOffers[] = {
      {Op::kQuantizeLinear, lower_linear_quantization},
      {Op::kDequantizeLinear, lower_linear_quantization},
  };
  return kOffers;
}

}  // namespace marquet::cpu
