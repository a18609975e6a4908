#include "backends/cpu/common/lowerers.hpp"

namespace marquet::cpu {

Lowerer lower_col2im;
Lowerer lower_deformable;

std::span<const Offer> conv_offers() {
  static constexpr Offer kOffers[] = {
      {Op::kCol2Im, lower_col2im},
      {Op::kDeformConv, lower_deformable},
  };
  return kOffers;
}

}  // namespace marquet::cpu
