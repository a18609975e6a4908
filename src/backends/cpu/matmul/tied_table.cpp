#include "backends/cpu/matmul/tied_table.hpp"

#include "backends/cpu/common/weights.hpp"
#include "graph/derived_constants.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {

MultiplierPtr tied_multiplier(Lowering& lowering, const Target& target, ValueId table, int axis,
                              DType wanted) {
  // A smaller one is not worth the search.
  constexpr int64_t kLeastElements = 1 << 14;
  const TensorType& type = lowering.type(table);
  const ConstantPtr& stored = lowering.graph().values[table].constant;
  if (type.rank() != 2 || type.count() < kLeastElements || type.shape[axis] == 1 ||
      (type.quantization ? wanted != DType::kFloat32 : !widens_in_place(*stored))) {
    return nullptr;
  }
  const std::string identity = identity_of(type.quantization ? *stored : *widened(stored));
  for (const NodeId id : lowering.nodes()) {
    const Node& node = lowering.node(id);
    const Constant* weights = node.op == Op::kMatMul ? lowering.constant(node.inputs[1]) : nullptr;
    if (weights == nullptr || weights->shape() != type.shape || !lowering.is_open(id) ||
        (node.integer("transpose_b") != 0) != (axis == 0) || !node.text("quantize_input").empty() ||
        !is_f32(lowering, node.inputs[0]) || identity_of(*weights) != identity ||
        quantization_tag(lowering.type(node.inputs[1])) != quantization_tag(type)) {
      continue;
    }
    const MultiplierPtr multiplier = constant_multiplier(lowering, target,
                                                         {.value = node.inputs[1],
                                                          .depth = type.shape[1 - axis],
                                                          .columns = type.shape[axis],
                                                          .transposed = axis == 0},
                                                         false);
    return multiplier->traits().reads_columns ? multiplier : nullptr;
  }
  return nullptr;
}

}  // namespace marquet::cpu
