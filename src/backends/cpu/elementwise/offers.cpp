#include "backends/cpu/common/lowerers.hpp"

namespace marquet::cpu {

Lowerer lower_linear_quantization;
Lowerer lower_packed_blocks;

std::span<const Offer> elementwise_offers() {
  static constexpr Offer kOffers[] = {
      {Op::kQuantizeLinear, lower_linear_quantization},
      {Op::kDequantizeLinear, lower_linear_quantization},
      {Op::kDequantizePacked, lower_packed_blocks},
  };
  return kOffers;
}

}  // namespace marquet::cpu
