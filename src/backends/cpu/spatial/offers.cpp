#include "backends/cpu/common/lowerers.hpp"

namespace marquet::cpu {

Lowerer lower_pool;
Lowerer lower_resize;
Lowerer lower_grid_sample;
Lowerer lower_roi_align;

std::span<const Offer> spatial_offers() {
  static constexpr Offer kOffers[] = {
      {Op::kMaxPool, lower_pool},           {Op::kAveragePool, lower_pool},   {Op::kResize, lower_resize},
      {Op::kGridSample, lower_grid_sample}, {Op::kRoiAlign, lower_roi_align},
  };
  return kOffers;
}

}  // namespace marquet::cpu
