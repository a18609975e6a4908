#include "backends/cpu/common/lowerers.hpp"

#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

struct Offer {
  std::string_view op;
  Lowerer* lowerer;
};

constexpr Offer kOffers[] = {
    {"Add", lower_added_normalization},
    {"Concat", lower_shuffle},
    {"LayerNormalization", lower_layer_normalization},
    {"RMSNormalization", lower_layer_normalization},
    {"InstanceNormalization", lower_group_normalization},
    {"GroupNormalization", lower_group_normalization},
    {"LRN", lower_local_normalization},
    {"Softmax", lower_softmax},
    {"LogSoftmax", lower_softmax},
    {"ArgMax", lower_search},
    {"ArgMin", lower_search},
    {"MaxPool", lower_pool},
    {"AveragePool", lower_pool},
    {"Resize", lower_resize},
    {"GridSample", lower_grid_sample},
    {"RoiAlign", lower_roi_align},
    {"Pad", lower_pad},
    {"Expand", lower_repetition},
    {"Tile", lower_repetition},
    {"DepthToSpace", lower_depth_and_space},
    {"SpaceToDepth", lower_depth_and_space},
    {"Gather", lower_gather},
    {"RotaryEmbedding", lower_rotation},
    {"LSTM", lower_recurrent},
    {"GRU", lower_recurrent},
};

}  // namespace

bool lower_vector_ops(Lowering& lowering, const Target& target, NodeId id) {
  const OpDef& def = *lowering.node(id).def;
  for (const Offer& offer : kOffers) {
    if (offer.op == def.name && offer.lowerer(lowering, target, id)) return true;
  }
  if (def.name.starts_with("Reduce")) return lower_reduction(lowering, target, id);
  return def.is(kElementwise) && lower_elementwise(lowering, target, id);
}

}  // namespace marquet::cpu
