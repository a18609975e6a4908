// Products, normalisations and other main nodes, with the work before and after them.

#include <algorithm>
#include <utility>

#include "compile/select/fuse/rules.hpp"
#include "graph/convert.hpp"
#include "ops/op.hpp"

namespace marquet::fusion {
namespace {

using Kind = FusedOp::Kind;

// Finds the parts of a prologue or an epilogue, one after another. Each take_ function adds its part if that
// comes next.
class Parts {
 public:
  // `group` has the nodes and the value so far.
  Parts(const Scope& scope, Group& group, FusedOps& ops)
      : scope_(scope), graph_(scope.graph), group_(group), ops_(ops) {}

  // A Mul for kScale, and otherwise an Add.
  template <class Fits>
  void take_operand(Kind kind, Fits fits) {
    ValueId operand = kNone;
    const auto match = kind == Kind::kScale ? real(x * any(operand)) : real(x + any(operand));
    if (match && fits(operand)) add(kind, *match).operand = operand;
  }

  void take_activation() {
    if (const std::optional<Activated> found = activation_after(scope_, group_.result))
      add(Kind::kActivation, found->match).activation = found->activation;
  }

  template <class Fits>
  void take_slopes(Fits fits) {
    ValueId slopes = kNone;
    const auto match = real(prelu(x, any(slopes)));
    if (!match || ops_.find(Kind::kActivation) != nullptr || !fits(slopes)) return;
    FusedOp& op = add(Kind::kActivation, *match);
    op.activation.kind = Activation::Kind::kLeakyRelu;
    op.operand = slopes;
  }

  // ONNX's dynamic quantisation follows an integer product with Cast(x) * (input's scale * weights' scales).
  // An Add of an int32 bias may come first, which is then the kCast's operand, with a Cast or without.
  void take_dequantization(int channel_axis) {
    const Shape& shape = scope_.shape(group_.result);
    ValueId bias = kNone;
    const auto sum = scope_.after(group_.result, x + any(bias));
    if (sum && varies_only_along(graph_, bias, shape, channel_axis)) add(Kind::kCast, *sum).operand = bias;
    const auto widened = scope_.after(group_.result, cast(x));
    if (!widened || !is_f32(graph_, widened->result)) return;
    if (ops_.empty()) ops_.push_back({.kind = Kind::kCast, .input = group_.result});
    extend(ops_.back(), *widened);
    take_operand(Kind::kScale,
                 [&](ValueId scale) { return varies_only_along(graph_, scale, shape, channel_axis); });
    FusedOp& op = ops_.back();
    ValueId computed = kNone;
    ValueId fixed = kNone;
    const auto scales = scope_.before(op.operand, any(computed) * any(fixed));
    if (!scales || !is_all_f32(graph_, scope_.last(*scales))) return;
    if (graph_.constant(computed) != nullptr) std::swap(computed, fixed);
    if (graph_.constant(fixed) == nullptr || graph_.type(computed).count() != 1) return;
    op.operand = computed;
    op.factor = fixed;
    ++op.node_count;
    group_.nodes.push_back(scales->nodes[0]);
  }

  // All the Relu and Clip nodes in a row that keep the quantisation.
  void take_clamps(Kind kind) {
    while (const auto match = scope_.after(group_.result, function(x))) {
      const std::optional<Activation> clamp = activation_of(graph_, scope_.last(*match));
      if (!clamp || clamp->kind != Activation::Kind::kClamp || !stores_alike(match->result)) return;
      const TensorType& type = graph_.type(match->result);
      const auto least = static_cast<int32_t>(lowest_of(type.dtype));
      const auto most = static_cast<int32_t>(highest_of(type.dtype));
      if (ops_.find(kind) == nullptr)
        ops_.push_back({.kind = kind, .input = group_.result, .low = least, .high = most});
      FusedOp& op = ops_.back();
      const TensorType stored(DType::kInt32, {2}, type.quantization);
      const float reals[] = {std::min(clamp->alpha, clamp->beta), clamp->beta};
      int32_t bounds[2];
      from_real(reals, {&stored, bounds});
      for (int32_t* bound : {&op.low, &op.high})
        *bound = std::clamp(std::clamp(*bound, bounds[0], bounds[1]), least, most);
      extend(op, *match);
    }
  }

  void take_sum() {
    ValueId addend = kNone;
    const ValueId start = group_.result;
    const auto sum = scope_.after(start, x + any(addend));
    if (!sum || !is_quantized_bytes(graph_, start) || !is_quantized_bytes(graph_, addend) ||
        !is_quantized_bytes(graph_, sum->result) || graph_.type(addend).dtype != graph_.type(start).dtype ||
        scope_.shape(addend) != scope_.shape(start)) {
      return;
    }
    add(Kind::kSum, *sum).operand = addend;
    take_clamps(Kind::kSumClamp);
  }

  void take_lookup() {
    if (std::optional<LookupGroup> found = find_lookup(scope_, group_.result, kNone))
      add(Kind::kLookup, {.nodes = found->nodes, .result = found->result}).table = std::move(found->table);
  }

 private:
  std::optional<Match> real(const Pattern& pattern) const {
    return real_after(scope_, group_.result, pattern);
  }

  bool stores_alike(ValueId next) const {
    const TensorType& a = graph_.type(group_.result);
    const TensorType& b = graph_.type(next);
    return has_one_scale(graph_, next) && a.dtype == b.dtype &&
           a.quantization->scales == b.quantization->scales &&
           a.quantization->zero_points == b.quantization->zero_points;
  }

  FusedOp& add(Kind kind, const Match& match) {
    ops_.push_back({.kind = kind, .input = group_.result});
    extend(ops_.back(), match);
    return ops_.back();
  }

  void extend(FusedOp& op, const Match& match) {
    op.node_count += static_cast<int32_t>(match.nodes.size());
    op.result = match.result;
    append(group_, match);
  }

  const Scope& scope_;
  const Graph& graph_;
  Group& group_;
  FusedOps& ops_;
};

// Offers the group with ever less of its epilogue, for as long as it is more than one node.
template <class T>
GroupPtr offer_longest(const Scope& scope, T group) {
  for (; group.nodes.size() > 1; group.cut(group.epilogue.back().kind)) {
    if (scope.backend.accepts(scope.graph, group)) return std::make_shared<T>(std::move(group));
    if (group.epilogue.empty()) break;
  }
  return nullptr;
}

bool has_empty_factor(const Graph& graph, const Node& node) {
  return graph.type(node.inputs[0]).count() == 0 || graph.type(node.inputs[1]).count() == 0;
}

bool is_real_pointwise(const Graph& graph, const Node& node) {
  const Shape& filters = graph.type(node.inputs[1]).shape;
  return is_f32(graph, node.outputs[0]) && node.text("quantize_input").empty() &&
         node.integer("group") == 1 && element_count(std::span(filters).subspan(2)) == 1 &&
         !has_empty_factor(graph, node);
}

// The normalisation that reads this sum. With constant parameters, it can't depend on another reader of it.
NodeId normalization_of_sum(const Scope& scope, const Node& addition) {
  const Graph& graph = scope.graph;
  if (!is_all_f32(graph, addition) || scope.shape(addition.inputs[0]) != scope.shape(addition.inputs[1]))
    return kNone;
  const auto is_fixed = [&](ValueId value) { return value == kNone || graph.constant(value) != nullptr; };
  for (const NodeId reader : scope.uses.consumers(addition.outputs[0])) {
    const Node& candidate = graph.nodes[reader];
    if (normalizes_rows(graph, candidate) && scope.is_free(reader) && is_fixed(candidate.input(1)) &&
        is_fixed(candidate.input(2))) {
      return reader;
    }
  }
  return kNone;
}

bool can_have_epilogue(const Graph& graph, const Node& node) {
  if (node.outputs.size() != 1) return false;
  if (node.def->is(kElementwise) || node.op == Op::kRequantize) {
    const auto is_quantized = [&](ValueId value) { return value != kNone && graph.type(value).quantization; };
    return is_quantized(node.outputs[0]) || std::any_of(node.inputs.begin(), node.inputs.end(), is_quantized);
  }
  return node.def->is(kReduces) || node.op == Op::kMaxPool || node.op == Op::kAveragePool ||
         node.op == Op::kGroupNormalization || node.op == Op::kInstanceNormalization;
}

}  // namespace

std::optional<Match> real_after(const Scope& scope, ValueId start, const Pattern& pattern) {
  std::optional<Match> match = is_f32(scope.graph, start) ? scope.after(start, pattern) : std::nullopt;
  const auto is_real = [&](NodeId id) { return is_all_f32(scope.graph, scope.graph.nodes[id]); };
  if (!match || scope.shape(match->result) != scope.shape(start) ||
      !std::all_of(match->nodes.begin(), match->nodes.end(), is_real)) {
    return std::nullopt;
  }
  return match;
}

std::optional<Activated> activation_after(const Scope& scope, ValueId start) {
  if (const auto applied = real_after(scope, start, function(x))) {
    const std::optional<Activation> activation = activation_of(scope.graph, scope.last(*applied));
    return activation ? std::optional(Activated{.match = *applied, .activation = *activation}) : std::nullopt;
  }
  if (const auto silu = real_after(scope, start, x * sigmoid(x)))
    return Activated{.match = *silu, .activation = {.kind = Activation::Kind::kSilu}};
  const auto swish = real_after(scope, start, x * hard_sigmoid(x));
  if (!swish) return std::nullopt;
  Activation activation =
      activation_of(scope.graph, scope.graph.nodes[swish->nodes[0]]).value_or(Activation{});
  activation.kind = Activation::Kind::kHardSwish;
  return Activated{.match = *swish, .activation = activation};
}

// activation(x + bias + residual) + late_residual, or for quantised results lookup(clamp(clamp(x) + addend)).
ProductGroup with_epilogue(const Scope& scope, ProductGroup group) {
  const Graph& graph = scope.graph;
  const Node& main = graph.nodes[group.main()];
  const Shape& shape = scope.shape(group.result);
  Parts parts(scope, group, group.epilogue);
  if (has_one_scale(graph, group.result)) {
    parts.take_clamps(Kind::kClamp);
    parts.take_sum();
    parts.take_lookup();
    return group;
  }
  const bool is_integer_form = main.op == Op::kConvInteger || main.op == Op::kMatMulInteger;
  if (is_integer_form) parts.take_dequantization(group.channel_axis);
  const auto by_channel = [&](ValueId value) {
    return varies_only_along(graph, value, shape, group.channel_axis);
  };
  const auto is_constant_by_channel = [&](ValueId value) {
    return graph.constant(value) != nullptr && by_channel(value);
  };
  const ValueId bias = is_integer_form ? kNone : main.input(2);
  const bool bias_is_residual =
      main.op == Op::kMatMul && bias != kNone &&
      (!by_channel(bias) || (!graph.constant(bias) && graph.type(bias).count() == 1));
  if (bias == kNone) parts.take_operand(Kind::kBias, is_constant_by_channel);
  if (!bias_is_residual) parts.take_operand(Kind::kResidual, [](ValueId) { return true; });
  parts.take_activation();
  parts.take_slopes(is_constant_by_channel);
  parts.take_operand(Kind::kLateResidual, [&](ValueId value) { return scope.shape(value) == shape; });
  return group;
}

GroupPtr product(const Scope& scope, NodeId id) {
  const Node& main = scope.graph.nodes[id];
  if (!is_product(main.op) || has_empty_factor(scope.graph, main)) return nullptr;
  return offer_longest(scope, with_epilogue(scope, ProductGroup(scope.graph, id)));
}

// conv(clamp(x * scale + shift))
GroupPtr product_with_prologue(const Scope& scope, NodeId id) {
  const Graph& graph = scope.graph;
  const Node& scaling = graph.nodes[id];
  if (scaling.op != Op::kMul || !is_all_f32(graph, scaling)) return nullptr;
  const Shape& shape = scope.shape(scaling.outputs[0]);
  const int data = scope.shape(scaling.inputs[0]) == shape ? 0 : 1;
  const ValueId input = scaling.inputs[data];
  const ValueId scale = scaling.inputs[1 - data];
  if (shape.size() < 3 || scope.shape(input) != shape) return nullptr;

  Group before(Group::Kind::kProduct, graph, id);
  FusedOps prologue;
  prologue.push_back(
      {.kind = Kind::kScale, .node_count = 1, .input = input, .result = before.result, .operand = scale});
  Parts parts(scope, before, prologue);
  parts.take_operand(Kind::kBias, [&](ValueId shift) { return graph.constant(shift) != nullptr; });
  parts.take_activation();
  const Activation::Kind activation = prologue.activation().kind;
  const auto convolved = scope.after(before.result, conv(x));
  if (!convolved || !is_real_pointwise(graph, scope.last(*convolved)) ||
      (activation != Activation::Kind::kNone && activation != Activation::Kind::kClamp)) {
    return nullptr;
  }

  ProductGroup group(graph, convolved->nodes[0]);
  const auto by_channel = [&](ValueId value) {
    return varies_only_along(graph, value, shape, group.channel_axis);
  };
  Shape gate(shape.size(), 1);
  gate[0] = shape[0];
  gate[group.channel_axis] = shape[group.channel_axis];
  const ValueId shift = prologue.operand(Kind::kBias);
  if (!(graph.constant(scale) != nullptr ? by_channel(scale) : scope.shape(scale) == gate) ||
      (shift != kNone && !by_channel(shift))) {
    return nullptr;
  }
  group.input = input;
  group.prologue = std::move(prologue);
  group.nodes.insert(group.nodes.end(), before.nodes.begin(), before.nodes.end());
  return offer_longest(scope, with_epilogue(scope, std::move(group)));
}

// normalize(a + b) * scale + bias. Simplification leaves the last two where a row's length was open.
GroupPtr normalization(const Scope& scope, NodeId id) {
  const Graph& graph = scope.graph;
  const Node& first = graph.nodes[id];
  const NodeId main = first.op == Op::kAdd ? normalization_of_sum(scope, first) : id;
  if (main == kNone || !normalizes_rows(graph, graph.nodes[main])) return nullptr;
  NormalizationGroup group(graph, main);
  if (main != id) {
    const ValueId sum = first.outputs[0];
    group.nodes.push_back(group.addition = id);
    group.writes_sum = scope.uses.consumers(sum).size() > 1 || scope.uses.is_output(sum);
  }
  const Node& norm = graph.nodes[main];
  const auto fits = [&](ValueId value) {
    return graph.constant(value) != nullptr && is_row_parameter(graph, norm, value);
  };
  Parts parts(scope, group, group.epilogue);
  if (norm.input(1) == kNone && norm.input(2) == kNone) parts.take_operand(Kind::kScale, fits);
  if (norm.input(2) == kNone) parts.take_operand(Kind::kBias, fits);
  return offer_longest(scope, std::move(group));
}

GroupPtr epilogue(const Scope& scope, NodeId id) {
  if (!can_have_epilogue(scope.graph, scope.graph.nodes[id])) return nullptr;
  EpilogueGroup group(scope.graph, id);
  Parts parts(scope, group, group.epilogue);
  if (has_one_scale(scope.graph, group.result)) {
    parts.take_clamps(Kind::kClamp);
  } else {
    parts.take_activation();
  }
  return offer_longest(scope, std::move(group));
}

}  // namespace marquet::fusion
