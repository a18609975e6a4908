// Rewrites of the ways in which PyTorch's exporters build a mask for attention.

#include <algorithm>
#include <numeric>

#include "compile/model/simplify/rules.hpp"
#include "graph/convert.hpp"

namespace marquet {
namespace {

// Whether the value's elements, in row-major order, are 0, 1, 2 and so on.
bool counts_up(const Rewriter& rewriter, ValueId value) {
  constexpr int64_t kMostScanned = 1 << 16;
  if (const Constant* constant = rewriter.graph.constant(value)) {
    if (constant->count() > kMostScanned) return false;
    Ints wanted(constant->count());
    std::iota(wanted.begin(), wanted.end(), 0);
    return integers_of(*constant) == wanted;
  }
  const Node* node = rewriter.producer(value);
  if (node && node->def->is(kReshapes)) node = rewriter.producer(node->inputs[0]);
  return node && node->op == Op::kRange && rewriter.scalar(node->inputs[0]) == 0 &&
         rewriter.scalar(node->inputs[2]) == 1;
}

// Whether the value has this shape and one more axis, and holds each element's own index on `axis`.
bool is_coordinate(const Rewriter& rewriter, KnownSizes& sizes, ValueId value, const DimList& shape,
                   size_t axis) {
  const Node* unsqueeze = rewriter.producer(value, Op::kUnsqueeze);
  const int rank = static_cast<int>(shape.size());
  if (!unsqueeze || listed_axes(rewriter.graph, unsqueeze->inputs[1], rank + 1) != AxisMask{1} << rank ||
      sizes.shape(unsqueeze->inputs[0]) != shape)
    return false;
  const Node* expand = rewriter.producer(unsqueeze->inputs[0], Op::kExpand);
  const ValueId line = expand ? expand->inputs[0] : unsqueeze->inputs[0];
  DimList own = sizes.shape(line);
  own.insert(own.begin(), shape.size() - own.size(), 1);
  DimList wanted(shape.size(), 1);
  wanted[axis] = shape[axis];
  return rewriter.type(line).ranked && own == wanted && counts_up(rewriter, line);
}

}  // namespace

bool remove_full_scatter(Rewriter& rewriter, Node& node, KnownSizes& sizes) {
  if (node.op != Op::kScatterND || (!node.text("reduction").empty() && node.text("reduction") != "none") ||
      rewriter.type(node.outputs[0]).quantization || rewriter.type(node.inputs[2]).quantization)
    return false;
  const DimList& shape = sizes.shape(node.inputs[0]);
  const int rank = static_cast<int>(shape.size());
  const Node* reshape = rewriter.producer(node.inputs[2], Op::kReshape);
  const DimList updates = reshape ? sizes.asked_shape(*reshape) : sizes.shape(node.inputs[2]);
  const Node* stack = rewriter.producer(node.inputs[1], Op::kConcat);
  if (!stack || stack->inputs.size() != shape.size() || updates != shape ||
      (stack->integer("axis") != -1 && stack->integer("axis") != rank))
    return false;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!is_coordinate(rewriter, sizes, stack->inputs[axis], shape, axis)) return false;
  }
  return rewriter.replace(node, node.inputs[2]);
}

bool choose_before_slicing(Rewriter& rewriter, Node& node) {
  const Node* slice = node.op == Op::kWhere ? rewriter.producer(node.inputs[0], Op::kSlice) : nullptr;
  if (!slice || rewriter.scalar(slice->inputs[1]) != 0) return false;
  const TensorType mask = rewriter.type(slice->inputs[0]);
  const auto is_number = [&](ValueId value) {
    return rewriter.scalar(value) && rewriter.type(value).rank() <= mask.rank();
  };
  if (!mask.ranked || !rewriter.producer(slice->inputs[0]) || rewriter.has_one_reader(slice->inputs[0]) ||
      !is_number(node.inputs[1]) || !is_number(node.inputs[2]) || rewriter.type(node.outputs[0]).quantization)
    return false;
  std::vector<Node> nodes{node, *slice};
  const ValueId whole = rewriter.build.value({rewriter.type(node.outputs[0]).dtype, mask.shape});
  nodes[0].inputs[0] = std::exchange(nodes[1].inputs[0], whole);
  nodes[1].outputs = std::exchange(nodes[0].outputs, {whole});
  return rewriter.expand(node, std::move(nodes));
}

}  // namespace marquet
