#include "backends/cpu/common/lowerers.hpp"

namespace marquet::cpu {

Lowerer lower_layer_normalization;
Lowerer lower_group_normalization;
Lowerer lower_local_normalization;
Lowerer lower_lp_normalization;
Lowerer lower_softmax;
Lowerer lower_search;
Lowerer lower_reduction;
Lowerer lower_scan;
Lowerer lower_batch_normalization;
Lowerer lower_half_rows;

std::span<const Offer> reduce_offers() {
  static constexpr Offer kOffers[] = {
      {Op::kLayerNormalization, lower_layer_normalization},
      {Op::kRMSNormalization, lower_layer_normalization},
      {Op::kInstanceNormalization, lower_group_normalization},
      {Op::kGroupNormalization, lower_group_normalization},
      {Op::kBatchNormalization, lower_batch_normalization},
      {Op::kLRN, lower_local_normalization},
      {Op::kLpNormalization, lower_lp_normalization},
      {Op::kSoftmax, lower_softmax},
      {Op::kLogSoftmax, lower_softmax},
      {Op::kArgMax, lower_search},
      {Op::kArgMin, lower_search},
      {Op::kHardmax, lower_search},
      {Op::kCumSum, lower_scan},
      {Op::kCumProd, lower_scan},
      {Op::kLogCumSumExp, lower_scan},
      {Op::kReduceL1, lower_reduction},
      {Op::kReduceL2, lower_reduction},
      {Op::kReduceLogSum, lower_reduction},
      {Op::kReduceLogSumExp, lower_reduction},
      {Op::kReduceMax, lower_reduction},
      {Op::kReduceMean, lower_reduction},
      {Op::kReduceMin, lower_reduction},
      {Op::kReduceProd, lower_reduction},
      {Op::kReduceSum, lower_reduction},
      {Op::kReduceSumSquare, lower_reduction},
      {Op::kCast, lower_half_rows},
  };
  return kOffers;
}

}  // namespace marquet::cpu
