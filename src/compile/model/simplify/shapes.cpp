// Rewrites of shape arithmetic, and of the nodes that read it, by what is known of open sizes.

#include <algorithm>

#include "compile/model/simplify/rules.hpp"
#include "graph/convert.hpp"

namespace marquet {
namespace {

std::optional<Ints> numbers_of(const DimList& list) {
  if (!std::ranges::all_of(list, &Dim::is_number)) return std::nullopt;
  Ints numbers;
  for (const Dim dim : list) numbers.push_back(dim.number);
  return numbers;
}

// A list of numbers is a constant, and one with symbols is computed once.
bool settle_list(Rewriter& rewriter, Node& node, KnownSizes& sizes) {
  const ValueId result = node.outputs[0];
  const std::optional<DimList> list = sizes.list(result);
  if (!list) return false;
  const std::optional<Ints> numbers = numbers_of(*list);
  if (!numbers) {
    const ValueId first = sizes.first_like(result);
    return first != result && rewriter.replace(node, first);
  }
  Tensor tensor(rewriter.type(result).dtype, rewriter.type(result).shape);
  convert(DType::kInt64, numbers->data(), tensor.dtype(), tensor.address(), std::ssize(*numbers));
  return rewriter.replace(node, rewriter.build.constant(std::move(tensor)));
}

// Gives a Reshape or an Expand a constant target, if the open sizes in it are those that the input has on the
// same axes. A Reshape copies such a size for 0, and an Expand keeps it for 1.
void fix_target(Rewriter& rewriter, Node& node, KnownSizes& sizes) {
  std::optional<DimList> target = sizes.list(node.inputs[1]);
  if (!target || rewriter.graph.constant(node.inputs[1])) return;
  const bool expands = node.op == Op::kExpand;
  if (!expands && node.integer("allowzero") != 0 && std::ranges::count(*target, Dim(0)) > 0) return;
  const DimList& input = sizes.shape(node.inputs[0]);
  const int64_t shift = expands ? std::ssize(input) - std::ssize(*target) : 0;
  for (int64_t axis = std::max<int64_t>(-shift, 0); axis < std::ssize(*target); ++axis) {
    Dim& size = (*target)[axis];
    if (axis + shift < std::ssize(input) && size == input[axis + shift] && (expands || !size.is_number()))
      size = expands ? 1 : 0;
  }
  const std::optional<Ints> numbers = numbers_of(*target);
  if (!numbers) return;
  if (!expands) node.attributes.clear();
  rewriter.rewire(node, 1, rewriter.build.integers(*numbers));
}

bool slices_all(const Rewriter& rewriter, const Node& node, KnownSizes& sizes) {
  const DimList& input = sizes.shape(node.inputs[0]);
  const std::optional<DimList> end = sizes.list(node.inputs[2]);
  const std::optional<double> axis = node.input(3) == kNone ? 0 : rewriter.scalar(node.inputs[3]);
  if (!end || end->size() != 1 || !axis || *axis < -std::ssize(input) || *axis >= std::ssize(input))
    return false;
  return rewriter.scalar(node.inputs[1]) == 0 &&
         (node.input(4) == kNone || rewriter.scalar(node.inputs[4]) == 1) &&
         (end->front() == INT64_MAX ||
          end->front() == input[normalize_axis(static_cast<int64_t>(*axis), std::ssize(input))]);
}

bool keeps_shape(const Rewriter& rewriter, const Node& node, KnownSizes& sizes) {
  if (node.op == Op::kSlice) return slices_all(rewriter, node, sizes);
  return rewriter.type(node.outputs[0]).ranked && sizes.shape(node.inputs[0]) == sizes.shape(node.outputs[0]);
}

}  // namespace

bool simplify_shapes(Rewriter& rewriter, Node& node, KnownSizes& sizes) {
  if (node.op == Op::kReshape || node.op == Op::kExpand) fix_target(rewriter, node, sizes);
  sizes.note(node);
  if (settle_list(rewriter, node, sizes)) return true;
  return is_one_of(node.op, {Op::kReshape, Op::kExpand, Op::kSlice}) &&
         rewriter.type(node.inputs[0]).ranked &&
         same_quantization(rewriter.type(node.inputs[0]), rewriter.type(node.outputs[0])) &&
         keeps_shape(rewriter, node, sizes) && rewriter.replace(node, node.inputs[0]);
}

}  // namespace marquet
