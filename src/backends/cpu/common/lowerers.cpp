#include "backends/cpu/common/lowerers.hpp"

#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

struct Offer {
  Op op;
  Lowerer* lowerer;
};

constexpr Offer kOffers[] = {
    {Op::kAttention, lower_attention},
    {Op::kJoinedAttention, lower_attention},
    {Op::kGroupQueryAttention, lower_group_query},
    {Op::kLayerNormalization, lower_layer_normalization},
    {Op::kRMSNormalization, lower_layer_normalization},
    {Op::kInstanceNormalization, lower_group_normalization},
    {Op::kGroupNormalization, lower_group_normalization},
    {Op::kLRN, lower_local_normalization},
    {Op::kLpNormalization, lower_lp_normalization},
    {Op::kSoftmax, lower_softmax},
    {Op::kLogSoftmax, lower_softmax},
    {Op::kArgMax, lower_search},
    {Op::kArgMin, lower_search},
    {Op::kMaxPool, lower_pool},
    {Op::kAveragePool, lower_pool},
    {Op::kResize, lower_resize},
    {Op::kGridSample, lower_grid_sample},
    {Op::kRoiAlign, lower_roi_align},
    {Op::kPad, lower_pad},
    {Op::kTensorScatter, lower_scatter},
    {Op::kUpdateSlice, lower_update_slice},
    {Op::kExpand, lower_repetition},
    {Op::kTile, lower_repetition},
    {Op::kDepthToSpace, lower_depth_and_space},
    {Op::kSpaceToDepth, lower_depth_and_space},
    {Op::kGather, lower_gather},
    {Op::kRotaryEmbedding, lower_rotation},
    {Op::kLSTM, lower_recurrent},
    {Op::kGRU, lower_recurrent},
    {Op::kLinearAttention, lower_linear_attention},
};

}  // namespace

bool lower_vector_ops(Lowering& lowering, const Target& target, NodeId id) {
  const OpDef& def = *lowering.node(id).def;
  for (const Offer& offer : kOffers) {
    if (offer.op == def.op && offer.lowerer(lowering, target, id)) return true;
  }
  if (def.is(kReduces)) return lower_reduction(lowering, target, id);
  return def.is(kElementwise) && lower_group(lowering, target, ElementwiseGroup(lowering.graph(), id));
}

}  // namespace marquet::cpu
