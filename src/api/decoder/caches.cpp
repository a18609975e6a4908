#include "api/decoder/caches.hpp"

#include <algorithm>

#include "api/decoder/lookups.hpp"
#include "ops/geometry/attention.hpp"
#include "ops/geometry/group_query.hpp"

namespace marquet::decoding {
namespace {

bool scatters(const Node& node) {
  return is_one_of(node.op, {Op::kTensorScatter, Op::kUpdateSlice, Op::kScatterElements, Op::kScatterND});
}

// The indices come last in the first two of those, and the entries in the others.
bool takes_indices_last(const Node& scatter) {
  return is_one_of(scatter.op, {Op::kTensorScatter, Op::kUpdateSlice});
}

// The axis along which it writes, or kNone if the shapes don't tell.
int scattered_axis(const Graph& graph, const Node& scatter) {
  const TensorType& data = graph.type(scatter.inputs[0]);
  const TensorType& entries = graph.type(scatter.inputs[takes_indices_last(scatter) ? 1 : 2]);
  if (!data.ranked) return kNone;
  if (is_one_of(scatter.op, {Op::kTensorScatter, Op::kScatterElements}))
    return normalize_axis(scatter.integer("axis"), data.rank());
  int found = kNone;
  for (int axis = 0; axis < data.rank() && entries.rank() == data.rank(); ++axis) {
    if (data.shape[axis] <= 1 || data.shape[axis] == entries.shape[axis]) continue;
    if (found != kNone) return kNone;
    found = axis;
  }
  return found;
}

bool wraps_around(const Graph& graph, const Uses& uses, const Node& scatter) {
  constexpr size_t kMostSteps = 64;
  if (scatter.op == Op::kTensorScatter && scatter.text("mode") == "circular") return true;
  std::vector<ValueId> indices{scatter.input(takes_indices_last(scatter) ? 2 : 1)};
  for (size_t i = 0; i < std::min(indices.size(), kMostSteps); ++i) {
    if (indices[i] == kNone || uses.producer(indices[i]) == kNone) continue;
    const Node& maker = graph.nodes[uses.producer(indices[i])];
    if (maker.op == Op::kMod) return true;
    if (!maker.def->is(kReadsShapeOnly))
      indices.insert(indices.end(), maker.inputs.begin(), maker.inputs.end());
  }
  return false;
}

}  // namespace

CacheForm form_of(const Graph& graph, const Uses& uses, const State& state) {
  using Kind = CacheForm::Kind;
  const Shape& start = state.initial.shape();
  if (const auto empty = std::ranges::find(start, 0); empty != start.end())
    return {.kind = Kind::kGrowing, .axis = static_cast<int>(empty - start.begin())};
  const NodeId maker = uses.producer(origin_of(graph, uses, state.after));
  if (maker == kNone || updated_input(graph, uses, state.after) != state.before) return {};
  const Node& node = graph.nodes[maker];
  if (node.op == Op::kGroupQueryAttention && start.size() > kCacheAxis) {
    return {.kind = Kind::kSlots,
            .axis = kCacheAxis,
            .slots = start[kCacheAxis],
            .slides = GroupQueryOptions(node).slides};
  }
  const int axis = scatters(node) ? scattered_axis(graph, node) : kNone;
  if (axis == kNone || origin_of(graph, uses, node.inputs[0]) != state.before) return {};
  const int64_t slots = graph.type(node.inputs[0]).shape[axis];
  if (slots == kUnknown && graph.type(node.inputs[0]).shape != graph.type(state.before).shape) return {};
  return {.kind = Kind::kSlots, .axis = axis, .slots = slots, .slides = wraps_around(graph, uses, node)};
}

ValueId updated_input(const Graph& graph, const Uses& uses, ValueId value) {
  bool is_updated = false;
  for (;;) {
    value = origin_of(graph, uses, value);
    if (uses.producer(value) == kNone) return is_updated && !graph.constant(value) ? value : kNone;
    const Node& node = graph.nodes[uses.producer(value)];
    is_updated |= node.op != Op::kSlice;
    if (node.op == Op::kGroupQueryAttention) {
      value = updated_value(node, value);
    } else if (node.op == Op::kAttention && value != node.outputs[0]) {
      value = node.input(value == node.outputs[1] ? kAttentionPastKey : kAttentionPastValue);
    } else {
      value = scatters(node) || is_one_of(node.op, {Op::kConcat, Op::kSlice}) ? node.inputs[0] : kNone;
    }
    if (value == kNone) return kNone;
  }
}

}  // namespace marquet::decoding
