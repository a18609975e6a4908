#include "backends/cpu/common/lowerers.hpp"

namespace marquet::cpu {

Lowerer lower_pad;
Lowerer lower_constant_of_shape;
Lowerer lower_range;
Lowerer lower_random;
Lowerer lower_one_hot;
Lowerer lower_triangle;
Lowerer lower_reverse_sequence;
Lowerer lower_scatter;
Lowerer lower_update_slice;
Lowerer lower_repetition;
Lowerer lower_depth_and_space;
Lowerer lower_permute;
Lowerer lower_gather;

std::span<const Offer> movement_offers() {
  static constexpr Offer kOffers[] = {
      {Op::kPad, lower_pad},
      {Op::kConstantOfShape, lower_constant_of_shape},
      {Op::kRange, lower_range},
      {Op::kRandom, lower_random},
      {Op::kOneHot, lower_one_hot},
      {Op::kTrilu, lower_triangle},
      {Op::kReverseSequence, lower_reverse_sequence},
      {Op::kTensorScatter, lower_scatter},
      {Op::kUpdateSlice, lower_update_slice},
      {Op::kExpand, lower_repetition},
      {Op::kTile, lower_repetition},
      {Op::kDepthToSpace, lower_depth_and_space},
      {Op::kSpaceToDepth, lower_depth_and_space},
      {Op::kPermute, lower_permute},
      {Op::kGather, lower_gather},
  };
  return kOffers;
}

}  // namespace marquet::cpu
