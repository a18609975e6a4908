// Rewrites that merge or cancel reshapes and transposes.

#include <algorithm>
#include <numeric>

#include "compile/model/simplify/rules.hpp"
#include "ops/geometry/windows.hpp"

namespace marquet {
namespace {

// Whether a node leaves the stored elements, and what they stand for wherever they lie, as they are.
bool only_moves(const Graph& graph, const Node& node) {
  const TensorType& input = graph.type(node.inputs[0]);
  return input.is_tensor() && same_quantization(input, graph.type(node.outputs[0])) &&
         (!input.quantization || input.quantization->scales.size() == 1);
}

// Whether a node that reshapes the elements of `source` holds an open size to some values, and so may fail.
bool constrains_open_size(const Graph& graph, const Node& node, ValueId source) {
  const TensorType& input = graph.type(node.inputs[0]);
  const TensorType& output = graph.type(node.outputs[0]);
  if (input.is_static()) return false;
  const auto open_sizes = [](const TensorType& type) {
    return std::count(type.shape.begin(), type.shape.end(), kUnknown);
  };
  if (node.op == Op::kSqueeze) return !input.ranked || open_sizes(output) < open_sizes(input);
  // Modulo 2^64: the sizes of a tensor that is never made may be of any size.
  const auto fixed_count = [](const TensorType& type) {
    uint64_t count = 1;
    for (const int64_t size : type.shape) count *= static_cast<uint64_t>(std::max<int64_t>(size, 1));
    return std::max<uint64_t>(count, 1);
  };
  return node.op == Op::kReshape && fixed_count(graph.type(source)) % fixed_count(output) != 0;
}

struct Transposed {
  ValueId source = kNone;  // kNone if the value is not a Transpose's result.
  Dims order;
};

Transposed transposed_from(const Rewriter& rewriter, ValueId value) {
  const Node* maker = rewriter.producer(value, Op::kTranspose);
  if (!maker || !only_moves(rewriter.graph, *maker) || !rewriter.type(value).ranked) return {};
  return {maker->inputs[0], permutation_of(*maker, rewriter.type(value).rank())};
}

bool swaps_last_axes(Dims order) {
  if (order.size() < 2) return false;
  std::swap(order[order.size() - 2], order.back());
  return std::is_sorted(order.begin(), order.end());
}

// The constant that `order` turns into this one, broadcast to that rank.
ValueId untransposed(Rewriter& rewriter, ValueId constant, const Dims& order) {
  if (rewriter.type(constant).count() == 1) return constant;
  Shape shape = rewriter.type(constant).shape;
  shape.insert(shape.begin(), order.size() - shape.size(), 1);
  Ints inverse(order.size());
  for (size_t axis = 0; axis < order.size(); ++axis) inverse[order[axis]] = axis;
  GraphBuilder& build = rewriter.build;
  const ValueId full = build.op(Op::kReshape, {constant, build.integers(shape)}, {{"allowzero", int64_t{1}}});
  return build.op(Op::kTranspose, {full}, {{"perm", inverse}});
}

}  // namespace

void merge_reshapes(Rewriter& rewriter, Node& node) {
  if (!node.def->is(kReshapes) || !only_moves(rewriter.graph, node)) return;
  const Node* first = rewriter.producer(node.inputs[0]);
  if (!first || !first->def->is(kReshapes) || !only_moves(rewriter.graph, *first)) return;
  const ValueId source = first->inputs[0];
  const TensorType result = rewriter.type(node.outputs[0]);
  const auto count_of = [](const Ints& sizes, int64_t size) {
    return std::count(sizes.begin(), sizes.end(), size);
  };
  if (result.ranked && count_of(result.shape, kUnknown) + count_of(result.shape, 0) <= 1) {
    // The result's own shape says it all, with -1 for an open size. But that would take in an input which
    // the file's nodes refuse.
    if (!result.is_static() && (constrains_open_size(rewriter.graph, *first, source) ||
                                constrains_open_size(rewriter.graph, node, source)))
      return;
    node.become(Op::kReshape);
    node.attributes = {{"allowzero", int64_t{1}}};
    rewriter.rewire(node, 1, rewriter.build.integers(result.shape));
  } else if (node.op != Op::kReshape || node.integer("allowzero") == 0) {
    return;
  }
  rewriter.rewire(node, 0, source);
}

void merge_transposes(Rewriter& rewriter, Node& node) {
  if (node.op != Op::kTranspose || !only_moves(rewriter.graph, node)) return;
  const Transposed first = transposed_from(rewriter, node.inputs[0]);
  if (first.source == kNone) return;
  Ints order;
  for (const int64_t axis : permutation_of(node, first.order.size())) order.push_back(first.order[axis]);
  node.set("perm", std::move(order));
  rewriter.rewire(node, 0, first.source);
}

void unwrap_matrix_transpose(Rewriter& rewriter, Node& node, KnownSizes& sizes) {
  if (node.op != Op::kReshape || !only_moves(rewriter.graph, node)) return;
  const Transposed middle = transposed_from(rewriter, node.inputs[0]);
  const Node* first = rewriter.producer(middle.source, Op::kReshape);
  if (!first || !swaps_last_axes(middle.order) || !rewriter.type(middle.source).ranked ||
      !only_moves(rewriter.graph, *first))
    return;
  DimList shape = sizes.shape(first->inputs[0]);
  const DimList matrices = sizes.asked_shape(*first);
  if (shape.size() < 2 || matrices.size() < 2 ||
      !std::equal(shape.end() - 2, shape.end(), matrices.end() - 2))
    return;
  Ints order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[order.size() - 2], order.back());
  std::swap(shape[shape.size() - 2], shape.back());
  if (shape != sizes.asked_shape(node)) return;
  node.become(Op::kTranspose);
  node.attributes = {{"perm", std::move(order)}};
  rewriter.rewire(node, 0, first->inputs[0]);
  rewriter.rewire(node, 1, kNone);
  node.inputs.pop_back();
}

void absorb_transposes_in_matmul(Rewriter& rewriter, Node& node) {
  if (node.op != Op::kMatMul || node.attribute("quantize_input")) return;
  for (const size_t input : {0, 1}) {
    const Transposed operand = transposed_from(rewriter, node.inputs[input]);
    if (!swaps_last_axes(operand.order)) continue;
    const char* flag = input == 0 ? "transpose_a" : "transpose_b";
    node.set(flag, int64_t{node.integer(flag) == 0});
    rewriter.rewire(node, input, operand.source);
  }
}

std::vector<bool> find_transposed_values(const Graph& graph) {
  std::vector<bool> transposed(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->op != Op::kTranspose && !(node->def->is(kElementwise) && transposed[node->outputs[0]]))
      continue;
    for (const ValueId input : node->inputs) {
      if (input != kNone) transposed[input] = true;
    }
  }
  return transposed;
}

bool sink_transposes(Rewriter& rewriter, Node& node) {
  const TensorType& result = rewriter.type(node.outputs[0]);
  const auto is_per_axis = [](const TensorType& type) {
    return type.quantization && type.quantization->scales.size() > 1;
  };
  if (!node.def->is(kElementwise) || !result.ranked || is_per_axis(result)) return false;
  std::vector<ValueId> inputs = node.inputs;
  std::optional<Dims> order;
  bool frees_one = false;  // So that the number of Transposes doesn't grow.
  for (ValueId& input : inputs) {
    if (input == kNone) continue;
    if (rewriter.graph.constant(input)) {
      if (is_per_axis(rewriter.type(input)) || rewriter.type(input).rank() > result.rank()) return false;
      continue;
    }
    const Transposed operand = transposed_from(rewriter, input);
    if (operand.source == kNone || operand.order.size() != result.shape.size()) return false;
    if (order && *order != operand.order) return false;
    order = operand.order;
    frees_one |= rewriter.has_one_reader(input);
    input = operand.source;
  }
  if (!frees_one) return false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (rewriter.graph.constant(node.inputs[i])) inputs[i] = untransposed(rewriter, inputs[i], *order);
  }
  const ValueId moved = rewriter.rebuild(node, std::move(inputs));
  if (!rewriter.graph.constant(moved)) rewriter.graph.nodes.back().sources = std::exchange(node.sources, {});
  return rewriter.replace(
      node, rewriter.build.op(Op::kTranspose, {moved}, {{"perm", Ints(order->begin(), order->end())}}));
}

}  // namespace marquet
