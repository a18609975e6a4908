#include "backends/cpu/common/lowerers.hpp"

namespace marquet::cpu {

Lowerer lower_codebook_matmul;
Lowerer lower_grouped_matmul;
Lowerer lower_determinant;

std::span<const Offer> matmul_offers() {
  static constexpr Offer kOffers[] = {
      {Op::kCodebookMatMul, lower_codebook_matmul},
      {Op::kGroupedMatMul, lower_grouped_matmul},
      {Op::kDet, lower_determinant},
  };
  return kOffers;
}

}  // namespace marquet::cpu
