#pragma once

#include "backend_api/groups.hpp"
#include "backends/cpu/common/lowering.hpp"

namespace marquet::cpu {

// One that returns false has added nothing, and the group's nodes are then lowered one by one.
bool lower_group(Lowering& lowering, const Target& target, const AttentionGroup& group);
bool lower_group(Lowering& lowering, const Target& target, const ElementwiseGroup& group);
bool lower_group(Lowering& lowering, const Target& target, const LookupGroup& group);
bool lower_group(Lowering& lowering, const Target& target, const NormalizationGroup& group);
bool lower_group(Lowering& lowering, const Target& target, const ShuffleGroup& group);

// The parts of lower_vector_ops. Each is offered only the operators that it is listed for in lowerers.cpp,
// and takes in its node's EpilogueGroup itself.
Lowerer lower_attention;
Lowerer lower_group_query;
Lowerer lower_reduction;
Lowerer lower_search;
Lowerer lower_softmax;
Lowerer lower_layer_normalization;
Lowerer lower_group_normalization;
Lowerer lower_local_normalization;
Lowerer lower_lp_normalization;
Lowerer lower_pool;
Lowerer lower_resize;
Lowerer lower_grid_sample;
Lowerer lower_roi_align;
Lowerer lower_pad;
Lowerer lower_repetition;
Lowerer lower_depth_and_space;
Lowerer lower_gather;
Lowerer lower_scatter;
Lowerer lower_update_slice;
Lowerer lower_recurrent;
Lowerer lower_linear_attention;
Lowerer lower_rotation;

}  // namespace marquet::cpu
