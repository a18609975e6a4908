#pragma once

// The parts of lower_vector_ops. Each is offered only the operators that it is listed for in lowerers.cpp.

#include "backends/cpu/common/lowering.hpp"

namespace marquet::cpu {

Lowerer lower_elementwise;
Lowerer lower_reduction;
Lowerer lower_search;
Lowerer lower_softmax;
Lowerer lower_layer_normalization;
Lowerer lower_added_normalization;
Lowerer lower_group_normalization;
Lowerer lower_local_normalization;
Lowerer lower_pool;
Lowerer lower_resize;
Lowerer lower_grid_sample;
Lowerer lower_roi_align;
Lowerer lower_pad;
Lowerer lower_repetition;
Lowerer lower_depth_and_space;
Lowerer lower_shuffle;
Lowerer lower_gather;
Lowerer lower_recurrent;
Lowerer lower_rotation;

}  // namespace marquet::cpu
