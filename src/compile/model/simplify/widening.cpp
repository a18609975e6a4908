// Runs the float16 and bfloat16 parts of a graph in float32, with conversions only at their edges and where
// a discontinuous operator would show that a rounding had been left out.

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

class Widener {
 public:
  explicit Widener(Rewriter& rewriter) : rewriter_(rewriter), rounding_(Sensitivity::to_rounding(rewriter)) {}

  bool is_worth_it(const Node& node) const {
    const OpDef& def = *node.def;
    if (def.evaluate == nullptr || def.context || def.is(kRandom) || node.op == Op::kBitCast ||
        node.op == Op::kReinterpret)
      return false;
    // What only moves elements follows its input, so a table of embeddings stays small.
    const bool moves = def.is(kMovesData) || def.is(kReshapes) || def.is(kWindows) ||
                       def.is(kReadsShapeOnly) || node.op == Op::kCast;
    bool found = false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      if (input == kNone || stays_half(node, i)) continue;
      if (!rewriter_.type(input).is_tensor() || (is_half(input) && def.shape_depends_on(i))) return false;
      found |= is_half(input) && (!moves || known_twin(input) != kNone);
    }
    return found;
  }

  bool widen(Node& node) {
    Node wide = node;
    wide.sources.clear();
    wide.outputs.clear();
    for (size_t i = 0; i < wide.inputs.size(); ++i) {
      if (is_half(wide.inputs[i]) && !stays_half(node, i)) wide.inputs[i] = twin(wide.inputs[i]);
    }
    std::vector<TensorType> types;
    types.reserve(node.outputs.size());
    for (const ValueId output : node.outputs) types.push_back(rewriter_.type(output));
    std::vector<ValueId> results = rewriter_.build.add(std::move(wide), types);
    for (size_t i = 0; i < results.size(); ++i) {
      if (rewriter_.type(results[i]).dtype == types[i].dtype) continue;
      const ValueId narrow = cast(results[i], types[i].dtype);
      if (!rounding_.of(node.outputs[i])) twins_[narrow] = results[i];
      results[i] = narrow;
    }
    return rewriter_.replace(node, results);
  }

 private:
  bool is_half(ValueId value) const { return value != kNone && is_half_type(rewriter_.type(value)); }

  // A cache that attention reads as it is, or for its shape alone.
  bool stays_half(const Node& node, size_t input) const {
    if (node.op == Op::kJoinedAttention) return input == kAttentionPastKey || input == kAttentionPastValue;
    return node.op == Op::kGroupQueryAttention && (input == kGroupPastKey || input == kGroupPastValue) &&
           rewriter_.type(node.inputs[input]).dtype == DType::kFloat16;
  }

  ValueId cast(ValueId value, DType to) {
    return rewriter_.build.op(Op::kCast, {value}, {{"to", static_cast<int64_t>(to)}});
  }

  // Its float32 form, unless there is none or that has been dropped.
  ValueId known_twin(ValueId value) const {
    const ValueId* known = twins_.find(value);
    return known != nullptr && rewriter_.producer(*known) != nullptr ? *known : kNone;
  }

  ValueId twin(ValueId value) {
    const ValueId known = known_twin(value);
    return known != kNone ? known : twins_[value] = cast(value, DType::kFloat32);
  }

  Rewriter& rewriter_;
  Sensitivity rounding_;
  GrowingMap<ValueId, ValueId> twins_;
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
    if (!widener.is_worth_it(node) || !is_wanted(node)) return false;
    return changed = widener.widen(node);
  });
  return changed;
}

}  // namespace marquet
