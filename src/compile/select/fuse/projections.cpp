// Products that share their input, with the normalisation before them and the gate between them.

#include <algorithm>

#include "compile/select/fuse/rules.hpp"
#include "ops/op.hpp"

namespace marquet::fusion {
namespace {

using Kind = FusedOp::Kind;
using Factor = ProjectionsGroup::Factor;

// A value with more readers is no layer's input, and its products may be needed far apart.
constexpr size_t kMostReaders = 4;

// A factor, its value, and the nodes that make it.
struct Found {
  Factor factor;
  Match match;
};

class ProjectionFinder {
 public:
  ProjectionFinder(const Scope& scope, ProjectionsGroup& group)
      : scope_(scope), graph_(scope.graph), group_(group) {}

  // Adds the projections of a value. Returns how many of its readers they are.
  size_t add_projections(ValueId input) {
    std::vector<Found> found;
    for (const NodeId id : scope_.uses.consumers(input)) {
      if (std::optional<Found> product = find_product(id, input)) found.push_back(std::move(*product));
    }
    const size_t readers = found.size();
    while (!found.empty()) {
      const Found first = std::move(found.front());
      found.erase(found.begin());
      take(first.match);
      if (add_halves(first)) continue;
      const auto gate =
          std::ranges::find_if(found, [&](const Found& other) { return add_gated(first, other); });
      if (gate == found.end()) {
        group_.projections.push_back({.factor = first.factor, .result = first.match.result});
      } else {
        found.erase(gate);
      }
    }
    return readers;
  }

 private:
  std::optional<Found> find_product(NodeId id, ValueId input) const {
    const Node& node = graph_.nodes[id];
    if (node.op != Op::kMatMul || !scope_.is_free(id) || node.inputs[0] != input ||
        node.integer("transpose_a") != 0 || !node.text("quantize_input").empty() ||
        !is_f32(graph_, node.outputs[0])) {
      return std::nullopt;
    }
    const TensorType& weights = graph_.type(node.inputs[1]);
    const Shape& shape = scope_.shape(node.outputs[0]);
    if (!graph_.constant(node.inputs[1]) || weights.rank() != 2 || weights.count() == 0 || shape.back() == 1)
      return std::nullopt;
    const ProductGroup product = with_epilogue(scope_, ProductGroup(graph_, id));
    const auto is_simple = [](const FusedOp& op) {
      return op.kind == Kind::kBias || (op.kind == Kind::kActivation && op.operand == kNone);
    };
    const ValueId bias = node.input(2) != kNone ? node.inputs[2] : product.epilogue.operand(Kind::kBias);
    const bool bias_fits = bias == kNone || (graph_.constant(bias) && is_f32(graph_, bias) &&
                                             varies_only_along(graph_, bias, shape, product.channel_axis));
    if (!bias_fits || !std::ranges::all_of(product.epilogue, is_simple)) return std::nullopt;
    return Found{.factor = {.product = id, .bias = bias, .activation = product.epilogue.activation()},
                 .match = {.nodes = product.nodes, .result = product.result}};
  }

  // If nothing but a Mul of the two needs them. Takes the second's nodes.
  bool add_gated(const Found& first, const Found& second) {
    const ValueId wanted = second.match.result;
    ValueId other = kNone;
    const auto gated = real_after(scope_, first.match.result, x * any(other));
    if (!gated || other != wanted || scope_.shape(wanted) != scope_.shape(gated->result) ||
        scope_.uses.consumers(wanted).size() != 1 || scope_.uses.is_output(wanted))
      return false;
    take(second.match);
    take(*gated);
    group_.projections.push_back({.factor = first.factor, .gate = second.factor, .result = gated->result});
    return true;
  }

  // One product for both factors, which a Split cuts in two.
  bool add_halves(const Found& whole) {
    const ValueId value = whole.match.result;
    const std::span<const NodeId> readers = scope_.uses.consumers(value);
    if (whole.factor.activation.kind != Activation::Kind::kNone || readers.size() != 1 ||
        scope_.uses.is_output(value))
      return false;
    const Node& split = graph_.nodes[readers[0]];
    if (split.op != Op::kSplit || split.outputs.size() != 2 || !scope_.is_free(readers[0]) ||
        2 * scope_.shape(split.outputs[0]).back() != scope_.shape(value).back()) {
      return false;
    }
    const Found first = activated(whole.factor, 0, split.outputs[0]);
    if (!add_gated(first, activated(whole.factor, 1, split.outputs[1]))) return false;
    group_.nodes.push_back(readers[0]);
    take(first.match);
    return true;
  }

  Found activated(Factor factor, int half, ValueId value) const {
    Found found{.factor = factor, .match = {.result = value}};
    found.factor.half = half;
    if (std::optional<Activated> after = activation_after(scope_, value)) {
      found.factor.activation = after->activation;
      found.match = std::move(after->match);
    }
    return found;
  }

  void take(const Match& match) {
    for (const NodeId id : match.nodes) {
      if (id != group_.main()) group_.nodes.push_back(id);
    }
  }

  const Scope& scope_;
  const Graph& graph_;
  ProjectionsGroup& group_;
};

bool normalizes_last_axis(const Graph& graph, const Node& node) {
  const auto is_fixed = [&](ValueId value) { return value == kNone || graph.constant(value) != nullptr; };
  if (!normalizes_rows(graph, node) || !is_fixed(node.input(1)) || !is_fixed(node.input(2))) return false;
  const int rank = graph.type(node.inputs[0]).rank();
  return normalize_axis(node.integer("axis"), rank) == rank - 1;
}

}  // namespace

GroupPtr projections(const Scope& scope, NodeId id) {
  const Graph& graph = scope.graph;
  const Node& first = graph.nodes[id];
  const bool normalizes = first.op != Op::kMatMul;
  if (normalizes && !normalizes_last_axis(graph, first)) return nullptr;
  const ValueId shared = normalizes ? first.outputs[0] : first.inputs[0];
  const size_t readers = scope.uses.consumers(shared).size();
  if (readers == 0 || readers > kMostReaders || !is_f32(graph, shared) || graph.type(shared).count() == 0)
    return nullptr;
  const auto is_product_of_it = [&](NodeId reader) { return graph.nodes[reader].op == Op::kMatMul; };
  const auto main = std::ranges::find_if(scope.uses.consumers(shared), is_product_of_it);
  if (main == scope.uses.consumers(shared).end()) return nullptr;

  ProjectionsGroup group(graph, normalizes ? *main : id);
  group.input = first.inputs[0];
  const size_t products = ProjectionFinder(scope, group).add_projections(shared);
  if (products == 0 || group.projections[0].factor.product != group.main()) return nullptr;
  if (normalizes) {
    if (products != readers || scope.uses.is_output(shared)) return nullptr;
    group.nodes.push_back(group.normalization = id);
  } else if (products == 1 && !group.projections[0].gate) {
    return nullptr;
  }
  group.result = group.projections[0].result;
  return offer(scope, std::move(group));
}

}  // namespace marquet::fusion
