// The products around a softmax that exporters write for attention, and the nodes that bring it a cache.

#include <cmath>

#include "compile/select/fuse/rules.hpp"
#include "ops/geometry/attention.hpp"
#include "ops/geometry/windows.hpp"
#include "ops/op.hpp"

namespace marquet::fusion {
namespace {

using ScoreKind = ScoreOp::Kind;

bool is_product_of_matrices(const Graph& graph, const Node& node) {
  return node.op == Op::kMatMul && is_all_f32(graph, node) && graph.type(node.inputs[0]).rank() >= 2 &&
         graph.type(node.inputs[1]).rank() >= 2;
}

// Each take_ function extends the group if its nodes come next.
class AttentionFinder {
 public:
  AttentionFinder(const Scope& scope, AttentionGroup& group)
      : scope_(scope), graph_(scope.graph), group_(group), scores_(scope.shape(group.result)) {}

  bool find() {
    const Node& first = graph_.nodes[group_.main()];
    if (first.input(2) != kNone && !add_mask(ScoreKind::kAdd, first.inputs[2])) return false;
    while (const std::optional<Match> match = take_score_op()) append(group_, *match);
    const auto weights = real(softmax(x));
    const auto rank = std::ssize(scores_);
    if (!weights || normalize_axis(scope_.last(*weights).integer("axis"), rank) != rank - 1) return false;
    append(group_, *weights);
    take_nan_guard();
    if (!take_values()) return false;
    float scale = 1;
    group_.query = {.value = unscaled(first.inputs[0], scale),
                    .transposed = first.integer("transpose_a") != 0};
    group_.key = {.value = unscaled(first.inputs[1], scale), .transposed = first.integer("transpose_b") != 0};
    if (scale != 1) group_.scores.insert(group_.scores.begin(), {.kind = ScoreKind::kScale, .number = scale});
    return true;
  }

 private:
  std::optional<Match> real(const Pattern& pattern) const {
    return real_after(scope_, group_.result, pattern);
  }

  // A Where, whose condition is no float.
  std::optional<Match> selection(const Pattern& pattern) const {
    std::optional<Match> match = scope_.after(group_.result, pattern);
    if (match && (!is_f32(graph_, match->result) || scope_.shape(match->result) != scores_)) match.reset();
    return match;
  }

  // What the match, a Mul or a Div by this value, multiplies by.
  std::optional<float> factor_of(const std::optional<Match>& match, ValueId value) const {
    const std::optional<float> number = match ? scalar_constant(graph_, value) : std::nullopt;
    if (!number || !std::isnormal(*number)) return std::nullopt;
    return scope_.last(*match).op == Op::kMul ? *number : 1 / *number;
  }

  bool add_mask(ScoreKind kind, ValueId mask, float fill = 0) {
    const Shape& shape = scope_.shape(mask);
    if (shape.empty() || shape.back() != scores_.back()) return false;
    group_.scores.push_back({.kind = kind, .number = fill, .mask = mask});
    return true;
  }

  std::optional<Match> take_score_op() {
    ValueId mask = kNone;
    ValueId constant = kNone;
    std::optional<Match> match = real(x * any(constant));
    if (!match) match = real(x / any(constant));
    if (const std::optional<float> factor = factor_of(match, constant)) {
      group_.scores.push_back({.kind = ScoreKind::kScale, .number = *factor});
      return match;
    }
    if (match = real(tanh(x)); match) {
      group_.scores.push_back({.kind = ScoreKind::kTanh});
      return match;
    }
    if (match = real(x + any(mask)); match) return add_mask(ScoreKind::kAdd, mask) ? match : std::nullopt;
    match = selection(where(any(mask), x, any(constant)));
    const ScoreKind kind = match ? ScoreKind::kKeepWhere : ScoreKind::kFillWhere;
    if (!match) match = selection(where(any(mask), any(constant), x));
    const std::optional<float> fill = match ? scalar_constant(graph_, constant) : std::nullopt;
    return fill && add_mask(kind, mask, *fill) ? match : std::nullopt;
  }

  void take_nan_guard() {
    ValueId zero = kNone;
    const auto guard = selection(where(is_nan(x), any(zero), x));
    group_.zeroes_nan = guard && scalar_constant(graph_, zero) == 0.0F;
    if (group_.zeroes_nan) append(group_, *guard);
  }

  bool take_values() {
    const auto mixed = scope_.after(group_.result, matmul(x, any(group_.value.value)));
    if (!mixed) return false;
    const Node& second = scope_.last(*mixed);
    const Shape& result = scope_.shape(mixed->result);
    group_.value.transposed = second.integer("transpose_b") != 0;
    append(group_, *mixed);
    return is_product_of_matrices(graph_, second) && second.input(2) == kNone &&
           second.integer("transpose_a") == 0 && result.size() == scores_.size() &&
           std::equal(result.begin(), result.end() - 1, scores_.begin());
  }

  // Moves a scale on a factor of the first product to the scores.
  ValueId unscaled(ValueId factor, float& scale) {
    ValueId value = kNone;
    ValueId constant = kNone;
    std::optional<Match> match = scope_.before(factor, any(value) * any(constant));
    if (match && graph_.constant(value) != nullptr) std::swap(value, constant);
    if (!match) match = scope_.before(factor, any(value) / any(constant));
    const std::optional<float> number = factor_of(match, constant);
    if (!number || !is_f32(graph_, value) || scope_.shape(value) != scope_.shape(factor)) return factor;
    scale *= *number;
    group_.nodes.push_back(match->nodes[0]);
    return value;
  }

  const Scope& scope_;
  const Graph& graph_;
  AttentionGroup& group_;
  const Shape& scores_;
};

// What the node is as a hop to `result`, if it is one.
std::optional<AttentionGroup::Hop> hop_of(const Graph& graph, const Node& node, ValueId result) {
  AttentionGroup::Hop hop{.from = node.input(0), .to = result};
  if (hop.from == kNone || graph.constant(hop.from) != nullptr) return std::nullopt;
  const TensorType& from = graph.type(hop.from);
  if (from.quantization || (from.dtype != DType::kFloat32 && from.dtype != DType::kFloat16))
    return std::nullopt;
  hop.repeats = is_one_of(node.op, {Op::kExpand, Op::kTile});
  if (node.op == Op::kTranspose && from.rank() >= 2) {
    Dims order = permutation_of(node, from.rank());
    std::swap(order[from.rank() - 1], order[from.rank() - 2]);
    hop.transposes = std::ranges::is_sorted(order);
  }
  const bool widens = node.op == Op::kCast && from.dtype == DType::kFloat16;
  return hop.repeats || hop.transposes || widens || node.def->is(kReshapes) ? std::optional(hop)
                                                                            : std::nullopt;
}

// Follows a factor back for as long as that spares a copy: a Cast from float16, or repeated heads.
void take_hops(const Scope& scope, AttentionGroup::Factor& factor, bool may_transpose,
               std::vector<NodeId>& nodes) {
  constexpr size_t kMostHops = 12;
  AttentionGroup::Factor further = factor;
  std::vector<NodeId> passed;
  bool spares = false;
  while (further.hops.size() < kMostHops) {
    ValueId input = kNone;
    const std::optional<Match> match = scope.before(further.value, function(any(input)));
    if (!match) return;
    const Node& node = scope.last(*match);
    const std::optional<AttentionGroup::Hop> hop = hop_of(scope.graph, node, match->result);
    if (!hop || (hop->transposes && !may_transpose)) return;
    further.value = input;
    further.hops.push_back(*hop);
    further.transposed ^= hop->transposes;
    passed.push_back(match->nodes[0]);
    spares |= hop->repeats || node.op == Op::kCast;
    if (!spares || further.repeats(GraphShapes(scope.graph)) == 0) continue;
    factor = further;
    nodes.insert(nodes.end(), passed.begin(), passed.end());
    passed.clear();
    spares = false;
  }
}

// Null unless the keys or values have hops, and the backend takes them.
GroupPtr with_hops(const Scope& scope, AttentionGroup group, bool may_transpose) {
  take_hops(scope, group.key, may_transpose, group.nodes);
  take_hops(scope, group.value, may_transpose, group.nodes);
  const GraphShapes shapes(scope.graph);
  if (!group.has_hops() || group.key.repeats(shapes) != group.value.repeats(shapes)) return nullptr;
  return offer(scope, std::move(group));
}

}  // namespace

GroupPtr attention(const Scope& scope, NodeId id) {
  const Node& first = scope.graph.nodes[id];
  if (is_one_of(first.op, {Op::kAttention, Op::kJoinedAttention})) {
    AttentionGroup group(scope.graph, id);
    group.key.value = first.inputs[kAttentionKey];
    group.value.value = first.inputs[kAttentionValue];
    return scope.shape(group.key.value).size() == 4 ? with_hops(scope, std::move(group), false) : nullptr;
  }
  // Constant keys are weights, which a plain product packs once.
  if (!is_product_of_matrices(scope.graph, first) || scope.graph.constant(first.inputs[1]) != nullptr)
    return nullptr;
  AttentionGroup group(scope.graph, id);
  if (!AttentionFinder(scope, group).find()) return nullptr;
  const GroupPtr from_cache = with_hops(scope, group, true);
  return from_cache != nullptr ? from_cache : offer(scope, std::move(group));
}

}  // namespace marquet::fusion
