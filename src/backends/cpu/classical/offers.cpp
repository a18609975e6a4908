#include "backends/cpu/common/lowerers.hpp"

namespace marquet::cpu {

Lowerer lower_coupling;
Lowerer lower_distances;
Lowerer lower_trees;

std::span<const Offer> classical_offers() {
  static constexpr Offer kOffers[] = {
      {Op::kCDist, lower_distances},
      {Op::kPairwiseCoupling, lower_coupling},
      {Op::kTreeEnsemble, lower_trees},
  };
  return kOffers;
}

}  // namespace marquet::cpu
