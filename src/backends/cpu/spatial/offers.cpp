#include "backends/cpu/common/lowerers.hpp"

namespace marquet::cpu {

Lowerer lower_planar_pool;
Lowerer lower_pool;
Lowerer lower_indexed_pool;
Lowerer lower_unpool;
Lowerer lower_resize;
Lowerer lower_grid_sample;
Lowerer lower_affine_grid;
Lowerer lower_roi_align;
Lowerer lower_roi_pool;

std::span<const Offer> spatial_offers() {
  static constexpr Offer kOffers[] = {
      {Op::kMaxPool, lower_planar_pool},    {Op::kMaxPool, lower_pool},
      {Op::kMaxPool, lower_indexed_pool},   {Op::kAveragePool, lower_planar_pool},
      {Op::kAveragePool, lower_pool},       {Op::kLpPool, lower_planar_pool},
      {Op::kMaxUnpool, lower_unpool},       {Op::kResize, lower_resize},
      {Op::kGridSample, lower_grid_sample}, {Op::kAffineGrid, lower_affine_grid},
      {Op::kRoiAlign, lower_roi_align},     {Op::kMaxRoiPool, lower_roi_pool},
  };
  return kOffers;
}

}  // namespace marquet::cpu
