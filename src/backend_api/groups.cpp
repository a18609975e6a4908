#include "backend_api/groups.hpp"

#include <algorithm>

#include "backend_api/values.hpp"
#include "ops/op.hpp"

namespace marquet {
namespace {

int channel_axis_of(const Graph& graph, const Node& node) {
  const int rank = graph.type(node.outputs[0]).rank();
  if (node.op == Op::kMatMul || node.op == Op::kMatMulInteger)
    return graph.type(node.inputs[1]).rank() > 1 ? rank - 1 : rank;
  return node.integer("channels_last") != 0 ? rank - 1 : 1;
}

}  // namespace

const FusedOp* FusedOps::find(FusedOp::Kind kind) const {
  const auto found = std::find_if(begin(), end(), [&](const FusedOp& op) { return op.kind == kind; });
  return found == end() ? nullptr : &*found;
}

ValueId FusedOps::operand(FusedOp::Kind kind) const {
  const FusedOp* op = find(kind);
  return op == nullptr ? kNone : op->operand;
}

Activation FusedOps::activation() const {
  const FusedOp* op = find(FusedOp::Kind::kActivation);
  return op == nullptr ? Activation{} : op->activation;
}

void GroupWithEpilogue::cut(FusedOp::Kind first_dropped) {
  for (; !epilogue.empty() && epilogue.back().kind >= first_dropped; epilogue.pop_back()) {
    nodes.resize(nodes.size() - epilogue.back().node_count);
    result = epilogue.back().input;
  }
}

ProductGroup::ProductGroup(const Graph& graph, NodeId main)
    : GroupWithEpilogue(kKind, graph, main),
      input(graph.nodes[main].inputs[0]),
      channel_axis(channel_axis_of(graph, graph.nodes[main])) {}

int64_t AttentionGroup::Factor::repeats(const Shapes& shapes) const {
  if (hops.empty()) return 1;
  int64_t count = 1;
  for (const Hop& hop : hops) {
    const std::span<const int64_t> from = shapes.of(hop.from);
    const std::span<const int64_t> to = shapes.of(hop.to);
    if (from.size() < 3 || to.size() < 3) return 0;
    if (!hop.transposes && !std::ranges::equal(from.last(2), to.last(2))) return 0;
    if (!hop.repeats) continue;
    const size_t axis = from.size() - 3;
    if (to.size() != from.size() || from[axis] != 1 || !std::ranges::equal(from.first(axis), to.first(axis)))
      return 0;
    count *= to[axis];
  }
  const std::span<const int64_t> source = shapes.of(value);
  const std::span<const int64_t> seen = shapes.of(hops[0].to);
  const size_t outer = source.size() - 3;
  return seen.size() == source.size() && std::ranges::equal(seen.first(outer), source.first(outer)) ? count
                                                                                                    : 0;
}

bool is_product(Op op) {
  return op == Op::kConv || op == Op::kConvTranspose || op == Op::kMatMul || op == Op::kConvInteger ||
         op == Op::kMatMulInteger;
}

bool is_row_parameter(const Graph& graph, const Node& normalization, ValueId value) {
  if (scalar_constant(graph, value)) return true;
  const std::span<const int64_t> shape = graph.type(normalization.inputs[0]).shape;
  const auto row = shape.subspan(normalize_axis(normalization.integer("axis"), std::ssize(shape)));
  const std::span<const int64_t> own = graph.type(value).shape;
  const int64_t count = element_count(row);
  return element_count(own) == count && element_count(own.last(std::min(own.size(), row.size()))) == count;
}

bool normalizes_rows(const Graph& graph, const Node& node) {
  if (node.op != Op::kLayerNormalization && node.op != Op::kRMSNormalization) return false;
  if (node.outputs.size() != 1 || !is_all_f32(graph, node)) return false;
  return std::all_of(node.inputs.begin() + 1, node.inputs.end(),
                     [&](ValueId value) { return value == kNone || is_row_parameter(graph, node, value); });
}

}  // namespace marquet
