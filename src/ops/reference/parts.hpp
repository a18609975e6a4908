#pragma once

// What decompositions share.

#include <algorithm>
#include <initializer_list>

#include "ops/graph_builder.hpp"

namespace marquet {

// Whether the operands have ranks, and are all float32 or all float64 but for those of `other` dtypes. In
// parts, narrower ones would be rounded at every step.
inline bool can_compute_in_parts(const GraphBuilder& builder, const Node& node,
                                 std::initializer_list<DType> other = {}) {
  const DType dtype = builder.type(node.inputs[0]).dtype;
  const auto fits = [&](ValueId value) {
    if (value == kNone) return true;
    const TensorType& type = builder.graph().type(value);
    return type.ranked && !type.quantization &&
           (type.dtype == dtype || std::find(other.begin(), other.end(), type.dtype) != other.end());
  };
  return (dtype == DType::kFloat32 || dtype == DType::kFloat64) &&
         std::all_of(node.inputs.begin(), node.inputs.end(), fits) &&
         std::all_of(node.outputs.begin(), node.outputs.end(), fits);
}

// The sizes of the axes from `start` up to `end`.
inline ValueId build_sizes(GraphBuilder& builder, ValueId x, int64_t start, int64_t end) {
  return builder.op(Op::kShape, {x}, {{"start", start}, {"end", end}});
}

// One axis's size, as a scalar. The axis may count from the end.
inline ValueId build_size(GraphBuilder& builder, ValueId x, int64_t axis) {
  return builder.op(Op::kSqueeze, {build_sizes(builder, x, axis, axis == -1 ? kMaxRank : axis + 1)});
}

// 0, 1, ... up to a scalar count.
inline ValueId build_range(GraphBuilder& builder, ValueId count) {
  return builder.op(Op::kRange, {builder.scalar(DType::kInt64, 0), count, builder.scalar(DType::kInt64, 1)});
}

// The new shape is `sizes`, joined.
inline ValueId build_reshaped(GraphBuilder& builder, ValueId x, std::vector<ValueId> sizes) {
  const ValueId shape = builder.op(Op::kConcat, std::move(sizes), {{"axis", int64_t{0}}});
  return builder.op(Op::kReshape, {x, shape}, {{"allowzero", int64_t{1}}});
}

}  // namespace marquet
