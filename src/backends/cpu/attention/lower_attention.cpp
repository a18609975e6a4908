// The steps of attention: the operator, and the group that exporters write for it.

#include <limits>

#include "backends/cpu/attention/attention.hpp"
#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/operands.hpp"
#include "ops/geometry/attention.hpp"
#include "ops/geometry/windows.hpp"

namespace marquet::cpu {
namespace {

using Matrices = Attention::Matrices;

using Role = AttentionHead::Role;
using Factor = AttentionGroup::Factor;

// Adds the operand whose matrices these are.
void add_input(const Lowering& lowering, Step& step, ValueId value, int contiguous_axis, Matrices& matrices) {
  const TensorType& type = lowering.type(value);
  matrices.operand = static_cast<int>(step.inputs.size());
  matrices.element_bytes = dtype_size(type.dtype);
  step.inputs.push_back(
      {value, with_inside({}, type.rank(), axis_bit(contiguous_axis)), ~axis_bit(contiguous_axis)});
}

void note_float16(const Lowering& lowering, const AttentionGroup& group, AttentionMethod& method) {
  method.float16_keys = lowering.type(group.key.value).dtype == DType::kFloat16;
  method.float16_values = lowering.type(group.value.value).dtype == DType::kFloat16;
}

// An axis of a shape that is broadcast, counted from the end.
Along from_end(const Shape& shape, int distance) {
  const int axis = static_cast<int>(shape.size()) - distance;
  return axis >= 0 && shape[axis] > 1 ? Along{axis} : Along{};
}

// The order that makes the result row-major once it has passed the Transpose that joins the heads.
Order order_for_readers(const Lowering& lowering, ValueId result) {
  const Shape& shape = lowering.type(result).shape;
  const Node* reader = only_reader(lowering, result);
  if (reader != nullptr && reader->op == Op::kReshape) reader = only_reader(lowering, reader->outputs[0]);
  if (reader == nullptr || reader->op != Op::kTranspose) return {};
  const Shape& seen = lowering.type(reader->inputs[0]).shape;
  const int added = static_cast<int>(seen.size() - shape.size());
  if (added < 0 || !std::equal(shape.begin(), shape.end(), seen.begin() + added)) return {};
  const int rank = static_cast<int>(seen.size());
  const Order order = without_axes(Order(permutation_of(*reader, rank)), rank, axis_range(0, added));
  return order[shape.size() - 1] == std::ssize(shape) - 1 ? order : Order();
}

Operand result_operand(const Lowering& lowering, ValueId result) {
  return {result, order_for_readers(lowering, result), ~axis_bit(lowering.type(result).rank() - 1)};
}

// Of an operand of products whose results have this rank. If there is a `group`, so many neighbours on the
// last batch axis go with each head of the keys.
Matrices matrices_of(const Shape& shape, bool transposed, int rank, int64_t group) {
  Matrices matrices{.row = from_end(shape, transposed ? 1 : 2),
                    .column = from_end(shape, transposed ? 2 : 1)};
  for (int distance = rank; distance > 2; --distance) matrices.batch.push_back(from_end(shape, distance));
  if (group > 1) {
    matrices.member = matrices.batch.back();
    matrices.batch.back().step = group;
  }
  return matrices;
}

// The operator's step reads heads of the sizes that it was made for, in any batch and at any lengths.
class OperatorSizes {
 public:
  OperatorSizes(const Node& node, const AttentionGroup& group, const AttentionShape& shape, int64_t repeats)
      : query_(node.inputs[kAttentionQuery]),
        key_(group.key),
        value_(group.value),
        mask_(node.input(kAttentionMask)),
        past_(node.input(kAttentionPastKey)),
        shape_(shape),
        repeats_(repeats) {}

  std::optional<AttentionSizes> operator()(const Shapes& shapes) const {
    const std::span<const int64_t> query = shapes.of(query_);
    const std::span<const int64_t> key = shapes.of(key_.value);
    if (!has_heads(query, shape_.query_heads, shape_.head_size) ||
        !has_heads(key, shape_.key_heads, shape_.head_size) ||
        !has_heads(shapes.of(value_.value), shape_.key_heads, shape_.value_size) ||
        key_.repeats(shapes) != repeats_ || value_.repeats(shapes) != repeats_) {
      return std::nullopt;
    }
    // A short mask hides the keys past its end.
    return AttentionSizes{.batch = {query[0], shape_.key_heads},
                          .problem = {.group = shape_.query_heads / shape_.key_heads,
                                      .queries = query[query.size() - 2],
                                      .keys = mask_ == kNone ? key[key.size() - 2] : shapes.of(mask_).back(),
                                      .depth = shape_.head_size,
                                      .width = shape_.value_size,
                                      .offset = past_ == kNone ? 0 : shapes.of(past_)[2],
                                      .causal = shape_.causal,
                                      .window = shape_.left_window < 0 ? INT32_MAX : shape_.left_window + 1}};
  }

 private:
  static bool has_heads(std::span<const int64_t> shape, int64_t heads, int64_t size) {
    return shape.size() == 3 ? shape[2] == heads * size : shape[1] == heads && shape[3] == size;
  }

  ValueId query_;
  Factor key_;
  Factor value_;
  ValueId mask_;
  ValueId past_;
  AttentionShape shape_;
  int64_t repeats_;
};

class OperatorLowering {
 public:
  OperatorLowering(Lowering& lowering, const AttentionGroup& group)
      : lowering_(lowering),
        group_(group),
        node_(lowering.node(group.main())),
        shape_(attention_shape_of(lowering.graph(), node_)),
        step_{.nodes = group.nodes} {}

  bool lower(const Target& target) {
    if (!is_supported()) return false;
    const int64_t repeats = group_.key.repeats(GraphShapes(lowering_.graph()));
    shape_.key_heads /= repeats;
    const int64_t members = shape_.query_heads / shape_.key_heads;
    const ValueId mask = node_.input(kAttentionMask);
    std::vector<ScoreOp> ops = scaling_ops(shape_.scale, shape_.softcap);
    if (mask != kNone) {
      ops.push_back({.kind = is_f32(lowering_, mask) ? ScoreOp::Kind::kAdd : ScoreOp::Kind::kKeepWhere,
                     .number = -std::numeric_limits<float>::infinity()});
    }
    Attention attention(target, std::move(ops));
    attention.method.zeroes_fully_masked_rows = true;
    note_float16(lowering_, group_, attention.method);
    std::vector<Matrices>& roles = attention.roles;
    roles[Role::kKey] = add_heads(group_.key.value, shape_.head_size, 1);
    std::swap(roles[Role::kKey].row, roles[Role::kKey].column);
    roles[Role::kValue] = add_heads(group_.value.value, shape_.value_size, 1);
    roles[Role::kQuery] = add_heads(node_.inputs[kAttentionQuery], shape_.head_size, members);
    roles[Role::kResult] = heads_of(shape_.packed, shape_.value_size, members);
    if (mask != kNone) {
      const TensorType& type = lowering_.type(mask);
      roles.back() = matrices_of(type.shape, false, 4, members);
      add_input(lowering_, step_, mask, type.rank() - 1, roles.back());
    }
    if (const ValueId counts = node_.input(kAttentionKeyCounts); counts != kNone) {
      attention.key_counts.batch = {{0}};
      attention.ends_at_counts = shape_.ends_at_counts;
      add_input(lowering_, step_, counts, -1, attention.key_counts);
    }
    step_.outputs = {result_operand(lowering_, node_.outputs[0])};
    return add_attention(lowering_, std::move(step_), std::move(attention),
                         OperatorSizes(node_, group_, shape_, repeats));
  }

 private:
  // An Attention with past keys or more outputs comes as a JoinedAttention, unless its ranks were unknown.
  bool is_supported() const {
    const auto fits = [&](ValueId value) {
      return is_f32(lowering_, value) && lowering_.type(value).count() > 0;
    };
    const ValueId mask = node_.input(kAttentionMask);
    const bool masks_first = shape_.softcap > 0 && node_.integer("mask_before_softcap") != 0;
    return node_.outputs.size() == 1 && fits(node_.outputs[0]) &&
           (node_.op == Op::kJoinedAttention || shape_.past == 0) &&
           std::all_of(node_.inputs.begin(), node_.inputs.begin() + kAttentionMask, fits) &&
           (mask == kNone ||
            (((is_f32(lowering_, mask) && !masks_first) || lowering_.type(mask).dtype == DType::kBool) &&
             lowering_.type(mask).rank() > 0 && lowering_.type(mask).count() > 0));
  }

  // `members` heads go with each head of the keys.
  static Matrices heads_of(bool packed, int64_t size, int64_t members) {
    const Along head = packed ? Along{2, size} : Along{1};
    return {.batch = {{0}, {head.axis, head.step * members}},
            .member = head,
            .row = {packed ? 1 : 2},
            .column = {packed ? 2 : 3}};
  }

  Matrices add_heads(ValueId value, int64_t size, int64_t members) {
    const int rank = lowering_.type(value).rank();
    Matrices matrices = heads_of(rank == 3, size, members);
    add_input(lowering_, step_, value, rank - 1, matrices);
    return matrices;
  }

  Lowering& lowering_;
  const AttentionGroup& group_;
  const Node& node_;
  AttentionShape shape_;
  Step step_;
};

// The exported products' step serves any sizes at which as many query heads share each head of the keys.
struct ProductSizes {
  std::optional<AttentionSizes> operator()(const Shapes& shapes) const {
    if (key.repeats(shapes) != repeats || value.repeats(shapes) != repeats) return std::nullopt;
    const std::span<const int64_t> mixed = shapes.of(result);
    const std::span<const int64_t> keys = shapes.of(key.value).last(2);
    AttentionSizes sizes{.batch = Dims(mixed.first(mixed.size() - 2)),
                         .problem = {.queries = mixed[mixed.size() - 2],
                                     .keys = keys[key.transposed ? 0 : 1],
                                     .depth = keys[key.transposed ? 1 : 0],
                                     .width = mixed.back()}};
    if (is_broadcast || repeats > 1) {
      sizes.problem.group = is_broadcast ? sizes.batch.back() : repeats;
      sizes.batch.back() /= sizes.problem.group;
    }
    return sizes;
  }

  ValueId result;
  Factor key;
  Factor value;
  int64_t repeats;
  bool is_broadcast;  // Whether the whole of the last batch axis shares its keys and values.
};

bool lower_products(Lowering& lowering, const Target& target, const AttentionGroup& group) {
  const Shape& result = lowering.type(group.result).shape;
  const int rank = static_cast<int>(result.size());
  const auto is_shared = [&](ValueId value) { return from_end(lowering.type(value).shape, 3).axis < 0; };
  const ProductSizes sizes{
      .result = group.result,
      .key = group.key,
      .value = group.value,
      .repeats = group.key.repeats(GraphShapes(lowering.graph())),
      .is_broadcast = !is_shared(group.result) && is_shared(group.key.value) && is_shared(group.value.value)};
  const int64_t members = sizes.is_broadcast ? result[rank - 3] : sizes.repeats;
  Step step{.nodes = group.nodes, .outputs = {result_operand(lowering, group.result)}};
  Attention attention(target, group.scores);
  attention.method.zeroes_nan = group.zeroes_nan;
  note_float16(lowering, group, attention.method);
  const auto add_matrices = [&](size_t role, const Factor& factor) {
    const TensorType& type = lowering.type(factor.value);
    const bool is_cache = role == Role::kKey || role == Role::kValue;
    Matrices& matrices = attention.roles[role] =
        matrices_of(type.shape, factor.transposed, rank, is_cache ? 1 : members);
    const int free = type.dtype == DType::kFloat16 ? type.rank() - 1 : -1;
    add_input(lowering, step, factor.value, is_cache ? free : matrices.column.axis, matrices);
  };
  add_matrices(Role::kQuery, group.query);
  add_matrices(Role::kKey, group.key);
  add_matrices(Role::kValue, group.value);
  attention.roles[Role::kResult] = matrices_of(result, false, rank, members);
  for (size_t i = 0; i < group.scores.size(); ++i) {
    if (group.scores[i].mask != kNone) add_matrices(Role::kMasks + i, {.value = group.scores[i].mask});
  }
  return add_attention(lowering, std::move(step), std::move(attention), sizes);
}

}  // namespace

bool lower_group(Lowering& lowering, const Target& target, const AttentionGroup& group) {
  if (lowering.node(group.main()).op == Op::kMatMul) return lower_products(lowering, target, group);
  return OperatorLowering(lowering, group).lower(target);
}

bool lower_attention(Lowering& lowering, const Target& target, NodeId id) {
  AttentionGroup group(lowering.graph(), id);
  group.key.value = lowering.node(id).inputs[kAttentionKey];
  group.value.value = lowering.node(id).inputs[kAttentionValue];
  return lower_group(lowering, target, group);
}

}  // namespace marquet::cpu
