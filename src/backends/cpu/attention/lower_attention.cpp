// Finds attention: the operator, and the products around a softmax that exporters write for it.

#include <cmath>
#include <limits>

#include "backends/cpu/attention/attention.hpp"
#include "backends/cpu/common/operands.hpp"
#include "ops/geometry/attention.hpp"
#include "ops/geometry/windows.hpp"

namespace marquet::cpu {
namespace {

using Stage = Attention::Stage;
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
Order order_for_readers(const Lowering& lowering, Chain chain) {
  const Shape& shape = lowering.type(chain.value()).shape;
  if (chain.next(Op::kReshape) != nullptr) chain.advance();
  const Node* transpose = chain.next(Op::kTranspose);
  const Shape& seen = lowering.type(chain.value()).shape;
  const int added = static_cast<int>(seen.size() - shape.size());
  if (transpose == nullptr || added < 0 || !std::equal(shape.begin(), shape.end(), seen.begin() + added))
    return {};
  const int rank = static_cast<int>(seen.size());
  const Order order = without_axes(Order(permutation_of(*transpose, rank)), rank, axis_range(0, added));
  return order[shape.size() - 1] == std::ssize(shape) - 1 ? order : Order();
}

// A value times a constant.
struct Scaled {
  ValueId value;
  float factor;
};

std::optional<Scaled> scaling_of(const Lowering& lowering, const Node& node) {
  if ((node.op != Op::kMul && node.op != Op::kDiv) || !is_all_f32(lowering, node)) return std::nullopt;
  const int side = node.op == Op::kMul && lowering.constant(node.inputs[0]) != nullptr ? 1 : 0;
  const std::optional<float> number = scalar_constant(lowering, node.inputs[1 - side]);
  if (!number || !std::isnormal(*number) ||
      lowering.type(node.inputs[side]).shape != lowering.type(node.outputs[0]).shape) {
    return std::nullopt;
  }
  return Scaled{node.inputs[side], node.op == Op::kMul ? *number : 1 / *number};
}

// MatMul, any scales and masks, Softmax, perhaps a guard against NaN, MatMul.
class Pattern {
 public:
  Pattern(const Lowering& lowering, NodeId product)
      : lowering_(lowering),
        product_(product),
        chain_(lowering, product),
        scores_(lowering.type(chain_.value()).shape) {}

  bool match() {
    const Node& first = lowering_.node(product_);
    if (!is_product_of_matrices(first)) return false;
    attention.batch = Dims(std::span(scores_).first(scores_.size() - 2));
    attention.queries = scores_[scores_.size() - 2];
    attention.keys = scores_.back();
    attention.stages = {{}};
    if (first.input(2) != kNone && !add_mask(Stage::Kind::kAdd, first.inputs[2])) return false;
    while (take_stage()) chain_.advance();
    const Node* softmax = chain_.next(Op::kSoftmax);
    const int rank = static_cast<int>(scores_.size());
    if (softmax == nullptr || !is_all_f32(lowering_, *softmax) ||
        normalize_axis(softmax->integer("axis", -1), rank) != rank - 1) {
      return false;
    }
    chain_.advance();
    step.nodes = chain_.nodes();
    take_guard();
    const ValueId weights = chain_.value();
    const Node* second = chain_.next(Op::kMatMul);
    if (second == nullptr || !is_product_of_matrices(*second) || second->inputs[0] != weights ||
        second->input(2) != kNone || second->integer("transpose_a") != 0) {
      return false;
    }
    chain_.advance();
    const Shape& result = lowering_.type(chain_.value()).shape;
    if (result.size() != scores_.size() || !std::equal(result.begin(), result.end() - 1, scores_.begin()))
      return false;
    step.nodes.push_back(chain_.nodes().back());
    add_operands(first, *second);
    return true;
  }

  Attention attention;
  Step step;

 private:
  bool is_product_of_matrices(const Node& node) const {
    return is_all_f32(lowering_, node) && lowering_.type(node.inputs[0]).rank() >= 2 &&
           lowering_.type(node.inputs[1]).rank() >= 2;
  }

  Matrices matrices_of(const Shape& shape, bool transposed) const {
    Matrices matrices{.row = from_end(shape, transposed ? 1 : 2),
                      .column = from_end(shape, transposed ? 2 : 1)};
    for (int distance = static_cast<int>(scores_.size()); distance > 2; --distance)
      matrices.batch.push_back(from_end(shape, distance));
    return matrices;
  }

  Matrices add_matrices(ValueId value, bool transposed, bool by_rows = true) {
    const TensorType& type = lowering_.type(value);
    Matrices matrices = matrices_of(type.shape, transposed);
    matrices.operand = add_input(step, value, by_rows ? matrices.column.axis : -1, type.rank());
    return matrices;
  }

  bool add_mask(Stage::Kind kind, ValueId mask, float fill = 0) {
    const TensorType& type = lowering_.type(mask);
    if (type.rank() == 0 || type.shape.back() != attention.keys) return false;
    attention.stages.push_back({kind, fill, add_matrices(mask, false)});
    return true;
  }

  bool take_stage() {
    const Node* node = chain_.next();
    if (node == nullptr || node->outputs.size() != 1 || !is_f32(lowering_, node->outputs[0]) ||
        lowering_.type(node->outputs[0]).shape != scores_) {
      return false;
    }
    if (const std::optional<Scaled> scaled = scaling_of(lowering_, *node)) {
      attention.stages.push_back({Stage::Kind::kScale, scaled->factor});
      return true;
    }
    if (node->op == Op::kTanh) {
      attention.stages.push_back({Stage::Kind::kTanh});
      return true;
    }
    if (node->op == Op::kAdd)
      return is_all_f32(lowering_, *node) && add_mask(Stage::Kind::kAdd, other_input(*node, chain_.value()));
    if (node->op != Op::kWhere) return false;
    const bool keeps = node->inputs[1] == chain_.value();
    const std::optional<float> fill = scalar_constant(lowering_, node->inputs[keeps ? 2 : 1]);
    return fill &&
           add_mask(keeps ? Stage::Kind::kKeepWhere : Stage::Kind::kFillWhere, node->inputs[0], *fill);
  }

  // Where(IsNaN(weights), 0, weights)
  void take_guard() {
    const ValueId weights = chain_.value();
    const std::span<const NodeId> readers = lowering_.uses().consumers(weights);
    if (readers.size() != 2 || lowering_.uses().is_output(weights) || !lowering_.is_open(readers[0])) return;
    const Node& test = lowering_.node(readers[0]);
    const Node& choice = lowering_.node(readers[1]);
    if (test.op != Op::kIsNaN || choice.op != Op::kWhere ||
        lowering_.sole_consumer(test.outputs[0]) != readers[1] || choice.inputs[2] != weights ||
        scalar_constant(lowering_, choice.inputs[1]) != 0.0F || !is_f32(lowering_, choice.outputs[0]) ||
        lowering_.type(choice.outputs[0]).shape != scores_) {
      return;
    }
    attention.zeroes_nan = true;
    step.nodes.insert(step.nodes.end(), readers.begin(), readers.end());
    chain_ = Chain(lowering_, readers[1]);
  }

  // Moves a scale on an operand of the first product to the scores.
  ValueId unscaled(ValueId value) {
    const NodeId producer = lowering_.uses().producer(value);
    if (!lowering_.is_open(producer) || lowering_.sole_consumer(value) != product_ ||
        lowering_.uses().consumers(value).size() != 1) {
      return value;
    }
    const std::optional<Scaled> scaled = scaling_of(lowering_, lowering_.node(producer));
    if (!scaled) return value;
    attention.stages[0].number *= scaled->factor;
    step.nodes.push_back(producer);
    return scaled->value;
  }

  void add_operands(const Node& first, const Node& second) {
    const Shape& query = lowering_.type(first.inputs[0]).shape;
    const Shape& result = lowering_.type(chain_.value()).shape;
    const bool transposed = first.integer("transpose_a") != 0;
    attention.depth = query[query.size() - (transposed ? 2 : 1)];
    attention.width = result.back();
    attention.query = add_matrices(unscaled(first.inputs[0]), transposed);
    attention.key = add_matrices(unscaled(first.inputs[1]), first.integer("transpose_b") != 0, false);
    attention.value = add_matrices(second.inputs[1], second.integer("transpose_b") != 0);
    attention.result = matrices_of(result, false);
    step.outputs = {{chain_.value(), order_for_readers(lowering_, chain_),
                     ~axis_bit(static_cast<int>(result.size()) - 1)}};
    if (attention.stages[0].number == 1) attention.stages.erase(attention.stages.begin());
  }

  const Lowering& lowering_;
  NodeId product_;
  Chain chain_;
  const Shape& scores_;
};

bool lower_pattern(Lowering& lowering, const Target& target, NodeId id) {
  // A scale on the queries or the keys is offered before their product is.
  const NodeId product =
      scaling_of(lowering, lowering.node(id)) ? lowering.sole_consumer(lowering.node(id).outputs[0]) : id;
  if (product == kNone || lowering.node(product).op != Op::kMatMul) return false;
  // Constant keys are weights, which a plain product packs once.
  if (lowering.constant(lowering.node(product).inputs[1]) != nullptr) return false;
  Pattern pattern(lowering, product);
  if (!pattern.match() || std::count(pattern.step.nodes.begin(), pattern.step.nodes.end(), id) == 0)
    return false;
  return add_attention(lowering, target, std::move(pattern.step), std::move(pattern.attention));
}

class OperatorLowering {
 public:
  OperatorLowering(Lowering& lowering, const Target& target, NodeId id)
      : lowering_(lowering),
        target_(target),
        id_(id),
        shape_(attention_shape_of(lowering.graph(), lowering.node(id))) {}

  bool is_supported() const {
    const Node& node = lowering_.node(id_);
    const auto fits = [&](ValueId value) {
      return is_f32(lowering_, value) && lowering_.type(value).count() > 0;
    };
    const ValueId mask = node.input(kAttentionMask);
    const auto fits_past = [&](ValueId value) { return value == kNone || is_f32(lowering_, value); };
    return node.outputs.size() <= 3 && std::all_of(node.outputs.begin(), node.outputs.end(), fits) &&
           std::all_of(node.inputs.begin(), node.inputs.begin() + kAttentionMask, fits) &&
           fits_past(node.input(kAttentionPastKey)) && fits_past(node.input(kAttentionPastValue)) &&
           (mask == kNone || (((is_f32(lowering_, mask) && !(shape_.softcap > 0)) ||
                               lowering_.type(mask).dtype == DType::kBool) &&
                              lowering_.type(mask).rank() > 0 && lowering_.type(mask).count() > 0));
  }

  bool lower() {
    const int64_t group = shape_.query_heads / shape_.key_heads;
    attention_.batch = {shape_.batch, shape_.key_heads, group};
    attention_.queries = shape_.queries;
    attention_.keys = shape_.total();
    attention_.depth = shape_.head_size;
    attention_.width = shape_.value_size;
    attention_.zeroes_blind = true;
    if (shape_.causal) attention_.causal_offset = shape_.past;
    attention_.key = add_cached(kAttentionKey, kAttentionPastKey, shape_.head_size);
    std::swap(attention_.key.row, attention_.key.column);
    attention_.value = add_cached(kAttentionValue, kAttentionPastValue, shape_.value_size);
    const Node& node = lowering_.node(id_);
    attention_.query = add_heads(node.inputs[kAttentionQuery], shape_.head_size, group);
    add_stages(node, group);
    if (const ValueId counts = node.input(kAttentionKeyCounts); counts != kNone) {
      attention_.key_counts = {add_input(step_, counts, -1, 1), {{0}}};
    }
    attention_.result = heads_of(shape_.packed, shape_.value_size, group);
    step_.nodes = {id_};
    step_.outputs = {{node.outputs[0], order_for_readers(lowering_, Chain(lowering_, id_)),
                      ~axis_bit(shape_.packed ? 2 : 3)}};
    return add_attention(lowering_, target_, std::move(step_), std::move(attention_));
  }

 private:
  // `group` heads go with each head of the keys. A group of 1 is shared by all of them.
  static Matrices heads_of(bool packed, int64_t size, int64_t group) {
    const Along head = packed ? Along{2, size} : Along{1};
    return {-1,
            {{0}, {head.axis, head.step * group}, group > 1 ? head : Along{}},
            {packed ? 1 : 2},
            {packed ? 2 : 3}};
  }

  Matrices add_heads(ValueId value, int64_t size, int64_t group) {
    const int rank = lowering_.type(value).rank();
    Matrices matrices = heads_of(rank == 3, size, group);
    matrices.operand = add_input(step_, value, rank - 1, rank);
    return matrices;
  }

  // New keys or values. A step of its own joins them to the past ones, if there are any or the result is
  // wanted.
  Matrices add_cached(AttentionInput input, AttentionInput past_input, int64_t size) {
    const Node& node = lowering_.node(id_);
    const ValueId fresh = node.inputs[input];
    const ValueId past = node.input(past_input);
    const bool is_wanted = input < node.outputs.size();
    if (shape_.past == 0 && !is_wanted) return add_heads(fresh, size, 1);
    const ValueId joined =
        is_wanted
            ? node.outputs[input]
            : lowering_.temporary({DType::kFloat32, {shape_.batch, shape_.key_heads, shape_.total(), size}});
    Step step{.nodes = {id_}, .outputs = {{joined, {}, kAllAxes}}};
    std::vector<Move> moves;
    const auto append = [&](ValueId value, int64_t first, int64_t count) {
      const Matrices from = heads_of(lowering_.type(value).rank() == 3, size, 1);
      Move& move = moves.emplace_back(
          Move{.source = static_cast<int>(step.inputs.size()), .to_origin = {0, 0, first, 0}});
      move.loops = {{shape_.batch, {0}, {0}},
                    {shape_.key_heads, from.batch[1], {1}},
                    {count, from.row, {2}},
                    {size, from.column, {3}}};
      step.inputs.push_back({value, {}, kAllAxes});
    };
    if (shape_.past > 0) append(past, 0, shape_.past);
    append(fresh, shape_.past, shape_.keys);
    add_step(lowering_, std::move(step), "cache_append", copy_kernels(target_.isa).isa,
             std::make_unique<MoveKernel>(target_, sizeof(float), std::move(moves)));
    return add_heads(joined, size, 1);
  }

  void add_stages(const Node& node, int64_t group) {
    std::vector<Stage>& stages = attention_.stages;
    stages = {{Stage::Kind::kScale, static_cast<float>(shape_.scale)}};
    if (shape_.softcap > 0) {
      stages[0].number = static_cast<float>(shape_.scale / shape_.softcap);
      stages.push_back({Stage::Kind::kTanh});
      stages.push_back({Stage::Kind::kScale, static_cast<float>(shape_.softcap)});
    }
    const ValueId mask = node.input(kAttentionMask);
    if (mask == kNone) return;
    const TensorType& type = lowering_.type(mask);
    // A short mask hides the keys past its end.
    attention_.keys = type.shape.back();
    const Along head = from_end(type.shape, 3);
    const Matrices matrices{add_input(step_, mask, type.rank() - 1, type.rank()),
                            {from_end(type.shape, 4), {head.axis, group}, head},
                            from_end(type.shape, 2)};
    stages.push_back({type.dtype == DType::kBool ? Stage::Kind::kKeepWhere : Stage::Kind::kAdd,
                      -std::numeric_limits<float>::infinity(), matrices});
  }

  Lowering& lowering_;
  const Target& target_;
  NodeId id_;
  AttentionShape shape_;
  Attention attention_;
  Step step_;
};

}  // namespace

bool lower_attention(Lowering& lowering, const Target& target, NodeId id) {
  if (lowering.node(id).op != Op::kAttention) return lower_pattern(lowering, target, id);
  OperatorLowering operation(lowering, target, id);
  return operation.is_supported() && operation.lower();
}

}  // namespace marquet::cpu
