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

int add_input(Step& step, ValueId value, int contiguous_axis, int rank) {
  step.inputs.push_back(
      {value, with_inside({}, rank, axis_bit(contiguous_axis)), ~axis_bit(contiguous_axis)});
  return static_cast<int>(step.inputs.size()) - 1;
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

// Of an operand of products whose results have this rank.
Matrices matrices_of(const Shape& shape, bool transposed, int rank) {
  Matrices matrices{.row = from_end(shape, transposed ? 1 : 2),
                    .column = from_end(shape, transposed ? 2 : 1)};
  for (int distance = rank; distance > 2; --distance) matrices.batch.push_back(from_end(shape, distance));
  return matrices;
}

// The operator's step reads heads of the sizes that it was made for, in any batch and at any lengths.
class OperatorSizes {
 public:
  OperatorSizes(const Node& node, const AttentionShape& shape)
      : query_(node.inputs[kAttentionQuery]),
        key_(node.inputs[kAttentionKey]),
        value_(node.inputs[kAttentionValue]),
        mask_(node.input(kAttentionMask)),
        past_(node.input(kAttentionPastKey)),
        shape_(shape) {}

  std::optional<AttentionSizes> operator()(const Shapes& shapes) const {
    const std::span<const int64_t> query = shapes.of(query_);
    const std::span<const int64_t> key = shapes.of(key_);
    if (!has_heads(query, shape_.query_heads, shape_.head_size) ||
        !has_heads(key, shape_.key_heads, shape_.head_size) ||
        !has_heads(shapes.of(value_), shape_.key_heads, shape_.value_size)) {
      return std::nullopt;
    }
    // A short mask hides the keys past its end.
    AttentionSizes sizes{.batch = {query[0], shape_.key_heads, shape_.query_heads / shape_.key_heads},
                         .queries = query[query.size() - 2],
                         .keys = mask_ == kNone ? key[key.size() - 2] : shapes.of(mask_).back(),
                         .depth = shape_.head_size,
                         .width = shape_.value_size};
    if (shape_.causal) sizes.causal_offset = past_ == kNone ? 0 : shapes.of(past_)[2];
    return sizes;
  }

 private:
  static bool has_heads(std::span<const int64_t> shape, int64_t heads, int64_t size) {
    return shape.size() == 3 ? shape[2] == heads * size : shape[1] == heads && shape[3] == size;
  }

  ValueId query_;
  ValueId key_;
  ValueId value_;
  ValueId mask_;
  ValueId past_;
  AttentionShape shape_;
};

class OperatorLowering {
 public:
  OperatorLowering(Lowering& lowering, NodeId id)
      : lowering_(lowering),
        node_(lowering.node(id)),
        shape_(attention_shape_of(lowering.graph(), node_)),
        step_{.nodes = {id}} {}

  // An Attention with past keys or more outputs comes as a JoinedAttention, unless its ranks were unknown.
  bool is_supported() const {
    const auto fits = [&](ValueId value) {
      return is_f32(lowering_, value) && lowering_.type(value).count() > 0;
    };
    const ValueId mask = node_.input(kAttentionMask);
    return node_.outputs.size() == 1 && fits(node_.outputs[0]) &&
           (node_.op == Op::kJoinedAttention || shape_.past == 0) &&
           std::all_of(node_.inputs.begin(), node_.inputs.begin() + kAttentionMask, fits) &&
           (mask == kNone || (((is_f32(lowering_, mask) && !(shape_.softcap > 0)) ||
                               lowering_.type(mask).dtype == DType::kBool) &&
                              lowering_.type(mask).rank() > 0 && lowering_.type(mask).count() > 0));
  }

  bool lower(const Target& target) {
    const int64_t group = shape_.query_heads / shape_.key_heads;
    attention_.zeroes_fully_masked_rows = true;
    attention_.key = add_heads(node_.inputs[kAttentionKey], shape_.head_size, 1);
    std::swap(attention_.key.row, attention_.key.column);
    attention_.value = add_heads(node_.inputs[kAttentionValue], shape_.value_size, 1);
    attention_.query = add_heads(node_.inputs[kAttentionQuery], shape_.head_size, group);
    add_modifiers(group);
    if (const ValueId counts = node_.input(kAttentionKeyCounts); counts != kNone)
      attention_.key_counts = {.operand = add_input(step_, counts, -1, 1), .batch = {{0}}};
    attention_.result = heads_of(shape_.packed, shape_.value_size, group);
    step_.outputs = {result_operand(lowering_, node_.outputs[0])};
    return add_attention(lowering_, target, std::move(step_), std::move(attention_),
                         OperatorSizes(node_, shape_));
  }

 private:
  // `group` heads go with each head of the keys. A group of 1 is shared by all of them.
  static Matrices heads_of(bool packed, int64_t size, int64_t group) {
    const Along head = packed ? Along{2, size} : Along{1};
    return {.batch = {{0}, {head.axis, head.step * group}, group > 1 ? head : Along{}},
            .row = {packed ? 1 : 2},
            .column = {packed ? 2 : 3}};
  }

  Matrices add_heads(ValueId value, int64_t size, int64_t group) {
    const int rank = lowering_.type(value).rank();
    Matrices matrices = heads_of(rank == 3, size, group);
    matrices.operand = add_input(step_, value, rank - 1, rank);
    return matrices;
  }

  void add_modifiers(int64_t group) {
    using Kind = ScoreOp::Kind;
    std::vector<Attention::Modifier>& modifiers = attention_.modifiers;
    modifiers = {{.kind = Kind::kScale, .number = static_cast<float>(shape_.scale)}};
    if (shape_.softcap > 0) {
      modifiers[0].number = static_cast<float>(shape_.scale / shape_.softcap);
      modifiers.push_back({.kind = Kind::kTanh});
      modifiers.push_back({.kind = Kind::kScale, .number = static_cast<float>(shape_.softcap)});
    }
    const ValueId mask = node_.input(kAttentionMask);
    if (mask == kNone) return;
    const TensorType& type = lowering_.type(mask);
    const Along head = from_end(type.shape, 3);
    const Matrices matrices{.operand = add_input(step_, mask, type.rank() - 1, type.rank()),
                            .batch = {from_end(type.shape, 4), {head.axis, group}, head},
                            .row = from_end(type.shape, 2)};
    modifiers.push_back({.kind = type.dtype == DType::kBool ? Kind::kKeepWhere : Kind::kAdd,
                         .number = -std::numeric_limits<float>::infinity(),
                         .mask = matrices});
  }

  Lowering& lowering_;
  const Node& node_;
  AttentionShape shape_;
  Attention attention_;
  Step step_;
};

}  // namespace

bool lower_group(Lowering& lowering, const Target& target, const AttentionGroup& group) {
  const int rank = lowering.type(group.result).rank();
  Step step{.nodes = group.nodes, .outputs = {result_operand(lowering, group.result)}};
  const auto add_matrices = [&](AttentionGroup::Factor factor, bool by_rows = true) {
    const TensorType& type = lowering.type(factor.value);
    Matrices matrices = matrices_of(type.shape, factor.transposed, rank);
    matrices.operand = add_input(step, factor.value, by_rows ? matrices.column.axis : -1, type.rank());
    return matrices;
  };
  Attention attention;
  attention.query = add_matrices(group.query);
  attention.key = add_matrices(group.key, false);
  attention.value = add_matrices(group.value);
  attention.result = matrices_of(lowering.type(group.result).shape, false, rank);
  attention.zeroes_nan = group.zeroes_nan;
  for (const ScoreOp& op : group.scores) {
    attention.modifiers.push_back({.kind = op.kind,
                                   .number = op.number,
                                   .mask = op.mask == kNone ? Matrices{} : add_matrices({op.mask})});
  }
  const auto measure = [result = group.result, key = group.key](const Shapes& shapes) {
    const std::span<const int64_t> mixed = shapes.of(result);
    const std::span<const int64_t> keys = shapes.of(key.value).last(2);
    return AttentionSizes{.batch = Dims(mixed.first(mixed.size() - 2)),
                          .queries = mixed[mixed.size() - 2],
                          .keys = keys[key.transposed ? 0 : 1],
                          .depth = keys[key.transposed ? 1 : 0],
                          .width = mixed.back()};
  };
  return add_attention(lowering, target, std::move(step), std::move(attention), measure);
}

bool lower_attention(Lowering& lowering, const Target& target, NodeId id) {
  OperatorLowering operation(lowering, id);
  return operation.is_supported() && operation.lower(target);
}

}  // namespace marquet::cpu
