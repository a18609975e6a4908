// litert-torch folds a group of query heads into the rows of attention's scores, and takes them apart again
// only to add the mask. For one token the mask is a single row, which needs no such detour.

#include "compile/model/simplify/rules.hpp"

namespace marquet {

bool unwrap_row_addition(Rewriter& rewriter, Node& node) {
  if (node.op != Op::kReshape || !rewriter.has_one_reader(node.inputs[0])) return false;
  const Node* sum = rewriter.producer(node.inputs[0], Op::kAdd);
  const TensorType result = rewriter.type(node.outputs[0]);
  if (sum == nullptr || !is_plain_float(rewriter.graph, *sum) || result.quantization || !result.is_static() ||
      result.rank() == 0) {
    return false;
  }
  const auto ends_alike = [&](const TensorType& type) {
    return type.is_static() && type.rank() > 0 && type.shape.back() == result.shape.back();
  };
  for (const size_t side : {0, 1}) {
    const Node* first = rewriter.producer(sum->inputs[side], Op::kReshape);
    const ValueId row = sum->inputs[1 - side];
    if (first == nullptr || !ends_alike(rewriter.type(sum->inputs[side])) ||
        !ends_alike(rewriter.type(row)) || rewriter.type(row).count() != result.shape.back()) {
      continue;
    }
    const ValueId source = first->inputs[0];
    if (rewriter.type(source).quantization || rewriter.type(source).shape != result.shape) continue;
    const ValueId flat = rewriter.build.op(Op::kReshape, {row, rewriter.build.integers({-1})});
    return rewriter.replace(node, rewriter.build.op(Op::kAdd, {source, flat}));
  }
  return false;
}

}  // namespace marquet
