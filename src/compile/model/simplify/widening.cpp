// Runs the float16 and bfloat16 parts of a graph in float32, with conversions only at their edges and where
// a discontinuous operator would show that a rounding had been left out. A decoder's cache keeps its type, so
// that it can be appended to in place.

#include <algorithm>
#include <utility>

#include "compile/model/simplify/rules.hpp"
#include "ops/geometry/attention.hpp"
#include "ops/geometry/group_query.hpp"

namespace marquet {
namespace {

bool is_half_type(const TensorType& type) {
  return type.dtype == DType::kFloat16 || type.dtype == DType::kBfloat16;
}

bool moves_bits(const Node& node) {
  return node.def->is(kMovesData) || node.def->is(kReshapes) || node.def->is(kWindows);
}

bool updates_first_input(const Node& node) { return node.op == Op::kConcat || node.op == Op::kTensorScatter; }

// What the graph does with a value, as it stood before the sweep.
struct Role {
  bool is_input = false;
  bool is_output = false;
  bool is_weights = false;   // A constant that a MatMul multiplies by.
  bool is_attended = false;  // Heads that reach attention as keys or values, through moves and scaling.
  bool is_widened = false;   // float32 that the file computes from 16-bit floats.
};

std::vector<Role> find_roles(const Rewriter& rewriter) {
  const Graph& graph = rewriter.graph;
  std::vector<Role> roles(graph.values.size());
  for (const ValueId input : graph.inputs) roles[input].is_input = true;
  for (const ValueId output : graph.outputs) roles[output].is_output = true;
  for (const State& state : graph.states) roles[state.before].is_input = roles[state.after].is_output = true;
  for (const Node& node : graph.nodes) {
    const auto is_source = [&](ValueId input) {
      return input != kNone &&
             (roles[input].is_widened || (is_half_type(graph.type(input)) && !graph.constant(input)));
    };
    for (const ValueId output : node.outputs)
      roles[output].is_widened =
          graph.type(output).dtype == DType::kFloat32 && std::ranges::any_of(node.inputs, is_source);
  }
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->op == Op::kMatMul) {
      roles[node->inputs[1]].is_weights = graph.constant(node->inputs[1]) != nullptr;
      roles[node->inputs[1]].is_attended |= graph.type(node->inputs[1]).rank() == 4;
    } else if (node->op == Op::kAttention || node->op == Op::kJoinedAttention) {
      roles[node->inputs[1]].is_attended = roles[node->inputs[2]].is_attended = true;
    } else if (moves_bits(*node) || node->op == Op::kCast ||
               (node->op == Op::kMul && rewriter.scalar(node->input(1)))) {
      roles[node->inputs[0]].is_attended |= roles[node->outputs[0]].is_attended;
    }
  }
  return roles;
}

class Widener {
 public:
  explicit Widener(Rewriter& rewriter)
      : rewriter_(rewriter),
        rounding_(Sensitivity::to_rounding(rewriter.graph, rewriter.is_sensitive)),
        roles_(find_roles(rewriter)) {}

  // Returns true if the node stays as it is.
  bool note_edge(const Node& node) {
    const ValueId result = node.outputs[0];
    if (!is_half(result)) return false;
    if (updates_first_input(node) && role(node.inputs[0]).is_input && role(result).is_output)
      return roles_[result].is_input = true;
    if (node.op != Op::kCast || rewriter_.type(node.inputs[0]).dtype != DType::kFloat32) return false;
    if (rounding_.of(result)) return true;
    // A converter to float16 that keeps the inputs' types casts the whole cache in each run.
    if (role(node.inputs[0]).is_input && role(result).is_attended) twins_[result] = {.value = node.inputs[0]};
    // Mixed precision ends a stretch of float32 so, as after a normalisation.
    if (role(node.inputs[0]).is_widened) twins_[result] = {.value = node.inputs[0], .skips_cast = true};
    return true;
  }

  bool is_worth_it(const Node& node) const {
    const OpDef& def = *node.def;
    if (def.evaluate == nullptr || def.context || def.is(kRandom) || node.op == Op::kBitCast ||
        node.op == Op::kReinterpret)
      return false;
    bool found = false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      if (input == kNone || stays_half(node, i)) continue;
      if (!rewriter_.type(input).is_tensor() || (is_half(input) && def.shape_depends_on(i))) return false;
      found |= is_half(input) && wants_twin(node, input);
    }
    return found;
  }

  bool widen(Node& node) {
    Node wide = node;
    wide.sources.clear();
    wide.outputs.clear();
    bool skips_cast = false;
    for (size_t i = 0; i < wide.inputs.size(); ++i) {
      ValueId& input = wide.inputs[i];
      if (!is_half(input) || stays_half(node, i)) continue;
      skips_cast |= moves_bits(node) && known_twin(input).skips_cast;
      input = twin(input);
    }
    std::vector<TensorType> types;
    types.reserve(node.outputs.size());
    for (const ValueId output : node.outputs) types.push_back(rewriter_.type(output));
    std::vector<ValueId> results = rewriter_.build.add(std::move(wide), types);
    for (size_t i = 0; i < results.size(); ++i) {
      if (rewriter_.type(results[i]).dtype == types[i].dtype) continue;
      const ValueId narrow = cast(results[i], types[i].dtype);
      if (!rounding_.of(node.outputs[i])) twins_[narrow] = {.value = results[i], .skips_cast = skips_cast};
      results[i] = narrow;
    }
    roles_.resize(rewriter_.graph.values.size());
    for (size_t i = 0; i < results.size(); ++i)
      roles_[results[i]].is_widened = roles_[node.outputs[i]].is_widened;
    return rewriter_.replace(node, results);
  }

 private:
  // A value's float32 form.
  struct Twin {
    ValueId value = kNone;
    // It lacks a rounding that the file asks for with a Cast, which counts if the file only casts back.
    bool skips_cast = false;
  };

  bool is_half(ValueId value) const { return value != kNone && is_half_type(rewriter_.type(value)); }
  Role role(ValueId value) const { return value < std::ssize(roles_) ? roles_[value] : Role(); }

  // A cache that attention reads as it is, or for its shape alone.
  bool stays_half(const Node& node, size_t input) const {
    if (node.op == Op::kJoinedAttention) return input == kAttentionPastKey || input == kAttentionPastValue;
    return node.op == Op::kGroupQueryAttention && (input == kGroupPastKey || input == kGroupPastValue) &&
           rewriter_.type(node.inputs[input]).dtype == DType::kFloat16;
  }

  // What only moves elements follows its input, so a table of embeddings stays small. But it shares the
  // constant that a MatMul gets, and a cache is cast before it is moved, where attention can take the Cast
  // in.
  bool wants_twin(const Node& node, ValueId input) const {
    const Twin known = known_twin(input);
    if (node.op == Op::kCast) return known.value != kNone && !known.skips_cast;
    if (node.def->is(kReadsShapeOnly)) return known.value != kNone;
    return !moves_bits(node) || known.value != kNone || role(input).is_weights ||
           (role(input).is_input && role(input).is_attended);
  }

  ValueId cast(ValueId value, DType to) {
    return rewriter_.build.op(Op::kCast, {value}, {{"to", static_cast<int64_t>(to)}});
  }

  // Empty if there is none, or that has been dropped.
  Twin known_twin(ValueId value) const {
    const Twin* known = twins_.find(value);
    const auto exists = [&](ValueId twin) {
      return rewriter_.producer(twin) || rewriter_.graph.constant(twin) || role(twin).is_input;
    };
    return known != nullptr && exists(known->value) ? *known : Twin();
  }

  ValueId twin(ValueId value) {
    const ValueId known = known_twin(value).value;
    return known != kNone ? known : (twins_[value] = {.value = cast(value, DType::kFloat32)}).value;
  }

  Rewriter& rewriter_;
  Sensitivity rounding_;
  std::vector<Role> roles_;
  GrowingMap<ValueId, Twin> twins_;
};

}  // namespace

bool widen_halves(Rewriter& rewriter, const std::function<bool(const Node&)>& is_wanted) {
  if (std::ranges::none_of(rewriter.graph.values,
                           [](const Value& value) { return is_half_type(value.type); }))
    return false;
  // The appends to a cache are taken out of its Attention, so that they can stay in float16.
  rewriter.sweep([&](Node& node) {
    if (node.op != Op::kAttention || !is_half_type(rewriter.type(node.inputs[0])) || !is_wanted(node))
      return false;
    const std::vector<ValueId> parts = build_joined_attention(rewriter.build, Node(node));
    return !parts.empty() && rewriter.replace(node, parts);
  });
  Widener widener(rewriter);
  bool changed = false;
  rewriter.sweep([&](Node& node) {
    if (widener.note_edge(node) || !widener.is_worth_it(node) || !is_wanted(node)) return false;
    return changed = widener.widen(node);
  });
  return changed;
}

}  // namespace marquet
