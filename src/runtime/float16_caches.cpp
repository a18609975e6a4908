#include "runtime/float16_caches.hpp"

#include <algorithm>

#include "ops/geometry/attention.hpp"
#include "ops/geometry/group_query.hpp"
#include "ops/graph_builder.hpp"
#include "runtime/carry.hpp"

namespace marquet {
namespace {

bool reads_shape_only(const Node& node) { return node.def->is(kReadsShapeOnly); }

// Finds the states that can be narrowed.
class CacheFinder {
 public:
  explicit CacheFinder(const Graph& graph) : graph_(graph), uses_(graph) {}

  // The node that makes the state's next value and is all that reads its present one; or null.
  const Node* updater_of(const State& state) const {
    const TensorType& type = graph_.type(state.before);
    const NodeId id = uses_.producer(state.after);
    const auto is_exposed = [&](ValueId value) { return std::ranges::count(graph_.outputs, value) != 0; };
    if (type.dtype != DType::kFloat32 || type.rank() != 4 || id == kNone || uses_.is_output(state.before) ||
        is_exposed(state.after) || std::ranges::count(graph_.states, state.after, &State::after) != 1) {
      return nullptr;
    }
    const bool is_private = std::ranges::all_of(uses_.consumers(state.before), [&](NodeId reader) {
      return reader == id || reads_shape_only(graph_.nodes[reader]);
    });
    return is_private ? &graph_.nodes[id] : nullptr;
  }

  // GroupQueryAttention takes a cache of either type, but its keys and values must be alike.
  bool is_group_query(const State& state) const {
    const Node* node = updater_of(state);
    if (node == nullptr || node->op != Op::kGroupQueryAttention) return false;
    return std::ranges::all_of(std::span(node->outputs).subspan(1), [&](ValueId present) {
      const auto own = std::ranges::find(graph_.states, present, &State::after);
      return own != graph_.states.end() && updater_of(*own) == node &&
             updated_value(*node, present) == own->before &&
             std::ranges::all_of(uses_.consumers(present),
                                 [&](NodeId reader) { return reads_shape_only(graph_.nodes[reader]); });
    });
  }

  bool is_appended(const State& state) const {
    const Node* node = updater_of(state);
    return node != nullptr && node->op == Op::kConcat && node->inputs.size() == 2 &&
           node->inputs[0] == state.before && node->inputs[1] != state.before &&
           reaches_attention(state.after);
  }

 private:
  // Through what the attention step looks through, so that the cache is never widened whole.
  bool reaches_attention(ValueId value) const {
    for (;;) {
      const Node* reader = nullptr;
      for (const NodeId id : uses_.consumers(value)) {
        if (reads_shape_only(graph_.nodes[id])) continue;
        if (std::exchange(reader, &graph_.nodes[id]) != nullptr) return false;
      }
      if (reader == nullptr) return false;
      if (reader->op == Op::kMatMul) return reader->inputs[0] != value;
      if (reader->op == Op::kAttention) return reader->inputs[kAttentionQuery] != value;
      if (!reader->def->is(kReshapes) &&
          !is_one_of(reader->op, {Op::kExpand, Op::kTile, Op::kTranspose, Op::kMul, Op::kCast})) {
        return false;
      }
      value = reader->outputs[0];
    }
  }

  const Graph& graph_;
  const Uses uses_;
};

// The Concat appends narrowed entries, and its readers get the result widened under its old name.
void narrow_append(Graph& graph, Node concat, State& state, const Limits& limits) {
  GraphBuilder builder(graph, limits);
  builder.set_source(concat.name);
  const auto cast = [&](ValueId value, DType to) {
    return builder.op(Op::kCast, {value}, {{"to", static_cast<int64_t>(to)}});
  };
  state.after =
      builder.op(Op::kConcat, {state.before, cast(concat.inputs[1], DType::kFloat16)}, concat.attributes);
  cast(state.after, DType::kFloat32);
  graph.nodes.back().outputs = std::move(concat.outputs);
}

}  // namespace

void store_caches_as_float16(Graph& graph, const Limits& limits) {
  std::vector<State*> in_group_query;
  std::vector<State*> appended;
  const CacheFinder finder(graph);
  for (State& state : graph.states) {
    if (finder.is_group_query(state)) in_group_query.push_back(&state);
    if (finder.is_appended(state)) appended.push_back(&state);
  }
  for (State* state : in_group_query) graph.values[state->after].type.dtype = DType::kFloat16;
  for (const std::vector<State*>* states : {&in_group_query, &appended}) {
    for (State* state : *states) {
      TensorType& type = graph.values[state->before].type;
      type.dtype = DType::kFloat16;
      state->initial = zeros_of(type, state->initial.shape(), limits);
    }
  }
  if (appended.empty()) return;
  for (Node& node : std::exchange(graph.nodes, {})) {
    const auto state =
        node.op == Op::kConcat ? std::ranges::find(appended, node.outputs[0], &State::after) : appended.end();
    if (state == appended.end()) {
      graph.nodes.push_back(std::move(node));
    } else {
      narrow_append(graph, std::move(node), **state, limits);
    }
  }
}

}  // namespace marquet
