#include "backends/cpu/common/lowerers.hpp"

namespace marquet::cpu {

Lowerer lower_gather_elements;
Lowerer lower_scatter_elements;
Lowerer lower_gather_slices;
Lowerer lower_scatter_slices;
Lowerer lower_top_k;

std::span<const Offer> indexing_offers() {
  static constexpr Offer kOffers[] = {
      {Op::kGatherElements, lower_gather_elements},
      {Op::kScatterElements, lower_scatter_elements},
      {Op::kGatherND, lower_gather_slices},
      {Op::kScatterND, lower_scatter_slices},
      {Op::kTopK, lower_top_k},
  };
  return kOffers;
}

}  // namespace marquet::cpu
