// Attention, JoinedAttention and RotaryEmbedding.

#include "ops/geometry/attention.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/interruption.hpp"
#include "ops/reference/checks.hpp"
#include "ops/reference/doubles.hpp"
#include "ops/reference/parts.hpp"
#include "ops/reference/rotation.hpp"

namespace marquet {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

// What the fourth output holds. The two steps are the cap and the mask, in the node's order.
enum ScorePhase : uint8_t { kProducts, kFirstStep, kSecondStep, kProbabilities };

bool is_joined(const Node& node) { return node.op == Op::kJoinedAttention; }

bool has_window(const Node& node) {
  return is_joined(node) && (node.integer("left_window") >= 0 || node.integer("ends_at_counts") != 0);
}

bool masks_first(const Node& node) { return node.integer("mask_before_softcap") != 0; }

// As batch x heads x sequence x size. An operand of rank 3 is split into as many heads as `key` says.
Dims heads_of(const Node& node, std::string_view key, std::span<const int64_t> shape) {
  require(shape.size() == 3 || shape.size() == 4, "an operand has shape {}, not 3 or 4 axes", shape);
  const int64_t heads = node.integer(key);
  if (shape.size() == 4) {
    require(heads == 0 || sizes_agree(heads, shape[1]), "{} is {}, but an operand has shape {}", key, heads,
            shape);
    return Dims(shape);
  }
  require(heads >= 1, "operands with 3 axes need {}", key);
  require(shape[2] == kUnknown || shape[2] % heads == 0,
          "an operand of shape {} can't be divided into {} heads", shape, heads);
  return {shape[0], heads, shape[1], shape[2] == kUnknown ? kUnknown : shape[2] / heads};
}

Doubles read_heads(const Evaluation& call, size_t input, std::string_view key) {
  const Doubles values = read_reals(call.input(input), call.scratch);
  if (call.input(input).rank() == 4) return values;
  const Dims shape = heads_of(call.node, key, call.input(input).shape());
  return permuted(values, {shape[0], shape[2], shape[1], shape[3]}, {0, 2, 1, 3}, call.scratch);
}

// Writes batch x heads x sequence x size to the first output, which may have rank 3.
void write_heads(const Evaluation& call, Doubles values, const Dims& shape) {
  if (call.output(0).rank() == 3) values = permuted(values, shape, {0, 2, 1, 3}, call.scratch);
  write_reals(values, call.output(0), call.scratch);
}

ValueId build_heads(GraphBuilder& builder, ValueId x, int64_t heads) {
  if (builder.type(x).rank() == 4) return x;
  const ValueId split = builder.op(Op::kReshape, {x, builder.integers({0, 0, heads, -1})});
  return builder.op(Op::kTranspose, {split}, {{"perm", Ints{0, 2, 1, 3}}});
}

ValueId build_packed(GraphBuilder& builder, ValueId heads) {
  const ValueId by_position = builder.op(Op::kTranspose, {heads}, {{"perm", Ints{0, 2, 1, 3}}});
  return builder.op(Op::kReshape, {by_position, builder.integers({0, 0, -1})});
}

void check_attention_mask(const Inference& rule, const AttentionShape& shape) {
  if (!rule.has(kAttentionMask) || !rule.type(kAttentionMask).ranked) return;
  const Shape& mask = rule.shape(kAttentionMask);
  require(!mask.empty(), "the mask is a scalar");
  // A mask that is too short hides the rest.
  const bool is_short = shape.total() == kUnknown || mask.back() < shape.total();
  expect_broadcasts_to(
      rule, kAttentionMask,
      Dims{shape.batch, shape.query_heads, shape.queries, is_short ? mask.back() : shape.total()});
}

void infer_attention(const Inference& rule) {
  expect_reals(rule, {kAttentionQuery, kAttentionValue});
  rule.require_same_dtype({kAttentionQuery, kAttentionKey});
  if (!is_joined(rule.node)) {
    rule.require_same_dtype({kAttentionKey, kAttentionPastKey});
    rule.require_same_dtype({kAttentionValue, kAttentionPastValue});
  }
  expect_dtype(rule, kAttentionKeyCounts, {DType::kInt64});
  rule.set_dtype(2, rule.dtype(kAttentionValue));
  const bool has_past = rule.has(kAttentionPastKey);
  require(has_past == rule.has(kAttentionPastValue), "past_key and past_value must be given together");
  const int64_t stage = rule.node.integer("qk_matmul_output_mode");
  require(stage >= kProducts && stage <= kProbabilities, "qk_matmul_output_mode is {}", stage);
  require(is_float(dtype_attribute(rule.node, "softmax_precision", DType::kFloat32)),
          "softmax_precision is not a float type");
  require(!is_joined(rule.node) || rule.node.integer("ends_at_counts") == 0 ||
              (rule.has(kAttentionKeyCounts) && !has_past),
          "ends_at_counts needs counts of keys, and no past ones");
  if (!rule.type(kAttentionQuery).ranked) return;
  const int rank = rule.rank(kAttentionQuery);
  const int key_rank = is_joined(rule.node) ? 4 : rank;
  const AttentionShape shape =
      attention_shape_of(rule.node, rule.shape(kAttentionQuery), shape_of_rank(rule, kAttentionKey, key_rank),
                         shape_of_rank(rule, kAttentionValue, key_rank),
                         has_past ? shape_of_rank(rule, kAttentionPastKey, 4) : Shape{});
  expect_shape(rule, kAttentionPastKey, {shape.batch, shape.key_heads, shape.past, shape.head_size});
  expect_shape(rule, kAttentionPastValue, {shape.batch, shape.key_heads, shape.past, shape.value_size});
  expect_shape(rule, kAttentionKeyCounts, {shape.batch});
  check_attention_mask(rule, shape);
  if (shape.packed) {
    rule.set_shape(0, {shape.batch, shape.queries, size_product(shape.query_heads, shape.value_size)});
  } else {
    rule.set_shape(0, {shape.batch, shape.query_heads, shape.queries, shape.value_size});
  }
  rule.set_shape(1, {shape.batch, shape.key_heads, shape.total(), shape.head_size});
  rule.set_shape(2, {shape.batch, shape.key_heads, shape.total(), shape.value_size});
  rule.set_shape(3, {shape.batch, shape.query_heads, shape.queries, shape.total()});
}

// The past keys or values, followed by the new ones.
Doubles read_cache(const Evaluation& call, const AttentionShape& shape, size_t input, size_t past_input) {
  const Doubles fresh = read_heads(call, input, "kv_num_heads");
  if (is_joined(call.node)) return fresh;
  const Doubles past = read_reals(call.input(past_input), call.scratch);
  if (past.empty()) return fresh;
  const Doubles all = call.scratch.take<double>(std::ssize(past) + std::ssize(fresh));
  const size_t heads = shape.batch * shape.key_heads;
  double* next = all.data();
  for (size_t head = 0; head < heads; ++head) {
    for (const Doubles part : {past, fresh}) {
      next = std::copy_n(part.data() + head * (part.size() / heads), part.size() / heads, next);
    }
  }
  return all;
}

// Everything that hides keys from a query, or adds to their scores.
class Mask {
 public:
  Mask(const Evaluation& call, const AttentionShape& shape)
      : shape_(shape),
        bias_(read_reals(call.input(kAttentionMask), call.scratch)),
        counts_(call.input(kAttentionKeyCounts).as<int64_t>()),
        length_(shape.total()) {
    const TensorRef mask = call.input(kAttentionMask);
    if (!mask) return;
    strides_ = broadcast_strides(mask.shape(), 4);
    length_ = std::min(length_, mask.shape().back());
    if (mask.dtype() != DType::kBool) return;
    for (double& value : bias_) value = value != 0 ? 0 : kHidden;
  }

  void apply(int64_t item, int64_t head, int64_t query, Doubles scores) const {
    const int64_t count = counts_ == nullptr ? length_ : std::clamp<int64_t>(counts_[item], 0, INT32_MAX);
    const int64_t own = query + (shape_.ends_at_counts ? count - shape_.queries : shape_.past);
    int64_t visible = std::min(length_, count);
    if (shape_.causal) visible = std::clamp<int64_t>(own + 1, 0, visible);
    if (!bias_.empty()) {
      const double* bias = &bias_[item * strides_[0] + head * strides_[1] + query * strides_[2]];
      for (int64_t key = 0; key < visible; ++key) scores[key] += bias[key];
    }
    std::fill(scores.begin() + visible, scores.end(), kHidden);
    if (shape_.left_window >= 0 && own > shape_.left_window)
      std::fill_n(scores.begin(), std::min(own - shape_.left_window, visible), kHidden);
  }

 private:
  const AttentionShape& shape_;
  Doubles bias_;
  Dims strides_;
  const int64_t* counts_;
  int64_t length_;
};

// A query that sees no key attends to nothing.
void to_probabilities(Doubles scores) {
  if (std::all_of(scores.begin(), scores.end(), [](double score) { return score == kHidden; })) {
    std::fill(scores.begin(), scores.end(), 0);
    return;
  }
  softmax(scores);
}

void evaluate_attention(const Evaluation& call) {
  const TensorRef past_key = call.input(kAttentionPastKey);
  const AttentionShape shape =
      attention_shape_of(call.node, call.input(kAttentionQuery).shape(), call.input(kAttentionKey).shape(),
                         call.input(kAttentionValue).shape(),
                         past_key ? std::span(past_key.shape()) : std::span<const int64_t>());
  Scratch& scratch = call.scratch;
  const Doubles queries = read_heads(call, kAttentionQuery, "q_num_heads");
  const Doubles keys = read_cache(call, shape, kAttentionKey, kAttentionPastKey);
  const Doubles values = read_cache(call, shape, kAttentionValue, kAttentionPastValue);
  const Doubles results = filled_doubles(call.output(0).count(), 0, scratch);
  const Doubles report = scratch.take<double>(call.output(3) ? call.output(3).count() : 0);
  const int64_t total = shape.total();
  const Doubles scores = scratch.take<double>(total);
  const Mask mask(call, shape);
  const ScorePhase masking = masks_first(call.node) ? kFirstStep : kSecondStep;
  const int64_t reported = report.empty() ? kNone : call.node.integer("qk_matmul_output_mode");
  const int64_t rows =
      results.empty() && report.empty() ? 0 : shape.batch * shape.query_heads * shape.queries;
  for (int64_t row = 0; row < rows; ++row) {
    const auto reach = [&](ScorePhase stage) {
      if (stage == reported) std::copy(scores.begin(), scores.end(), report.begin() + row * total);
    };
    count_work(total * (shape.head_size + shape.value_size));
    const int64_t head = row / shape.queries;
    const int64_t first_key = head / (shape.query_heads / shape.key_heads) * total;
    for (int64_t key = 0; key < total; ++key) {
      scores[key] =
          shape.scale * dot_product(queries.data() + row * shape.head_size,
                                    keys.data() + (first_key + key) * shape.head_size, shape.head_size);
    }
    reach(kProducts);
    for (const ScorePhase step : {kFirstStep, kSecondStep}) {
      if (step == masking) {
        mask.apply(head / shape.query_heads, head % shape.query_heads, row % shape.queries, scores);
      } else if (shape.softcap > 0) {
        for (double& score : scores) {
          if (score != kHidden) score = shape.softcap * std::tanh(score / shape.softcap);
        }
      }
      reach(step);
    }
    to_probabilities(scores);
    reach(kProbabilities);
    for (int64_t key = 0; key < total; ++key) {
      // The unused part of a cache may hold anything.
      if (scores[key] == 0) continue;
      add_multiple(scores[key], values.data() + (first_key + key) * shape.value_size, shape.value_size,
                   results.data() + row * shape.value_size);
    }
  }
  write_heads(call, results, {shape.batch, shape.query_heads, shape.queries, shape.value_size});
  write_reals(keys, call.output(1), scratch);
  write_reals(values, call.output(2), scratch);
  write_reals(report, call.output(3), scratch);
}

// Multiplies each query head's matrix by that of its key head.
ValueId build_grouped_product(GraphBuilder& builder, const AttentionShape& shape, ValueId a, ValueId b,
                              int64_t transpose_b) {
  const Attributes attributes{{"transpose_b", transpose_b}};
  if (shape.query_heads == shape.key_heads) return builder.op(Op::kMatMul, {a, b}, attributes);
  const ValueId batch = build_sizes(builder, a, 0, 1);
  const ValueId groups = builder.integers({shape.key_heads, shape.query_heads / shape.key_heads});
  const ValueId grouped = build_reshaped(builder, a, {batch, groups, build_sizes(builder, a, 2, 4)});
  const ValueId shared = builder.op(Op::kUnsqueeze, {b, builder.integers({2})});
  const ValueId product = builder.op(Op::kMatMul, {grouped, shared}, attributes);
  return build_reshaped(builder, product,
                        {batch, builder.integers({shape.query_heads}), build_sizes(builder, product, 3, 5)});
}

ValueId build_masked(GraphBuilder& builder, const Node& node, const AttentionShape& shape, ValueId scores,
                     ValueId hidden) {
  const DType dtype = builder.type(scores).dtype;
  if (ValueId bias = node.input(kAttentionMask); bias != kNone) {
    const TensorType type = builder.type(bias);
    if (type.dtype == DType::kBool) bias = builder.op(Op::kWhere, {bias, builder.scalar(dtype, 0), hidden});
    if (shape.total() == kUnknown || type.shape.back() != shape.total()) {
      const ValueId missing = builder.op(
          Op::kSub,
          {build_sizes(builder, scores, 3, 4), build_sizes(builder, bias, type.rank() - 1, type.rank())});
      const ValueId pads = builder.op(Op::kConcat, {builder.integers({0}), missing}, {{"axis", int64_t{0}}});
      bias = builder.op(Op::kPad, {bias, pads, hidden, builder.integers({type.rank() - 1})});
    }
    scores = builder.op(Op::kAdd, {scores, bias});
  }
  const auto positions = [&](int axis) { return build_range(builder, build_size(builder, scores, axis)); };
  if (shape.causal) {
    ValueId last = builder.op(Op::kUnsqueeze, {positions(2), builder.integers({1})});
    if (const ValueId past = node.input(kAttentionPastKey); past != kNone)
      last = builder.op(Op::kAdd, {last, build_size(builder, past, 2)});
    scores = builder.op(Op::kWhere, {builder.op(Op::kLessOrEqual, {positions(3), last}), scores, hidden});
  }
  if (const ValueId counts = node.input(kAttentionKeyCounts); counts != kNone) {
    const ValueId ends = builder.op(Op::kUnsqueeze, {counts, builder.integers({1, 2, 3})});
    scores = builder.op(Op::kWhere, {builder.op(Op::kLess, {positions(3), ends}), scores, hidden});
  }
  return scores;
}

// That of an Attention's queries, keys and values, which is the same, or 0 while none has a known one.
int rank_of_operands(const Graph& graph, const Node& node) {
  const auto rank = [&](size_t input) { return graph.type(node.inputs[input]).rank(); };
  return std::max({rank(kAttentionQuery), rank(kAttentionKey), rank(kAttentionValue)});
}

// The past keys or values, followed by the new ones.
ValueId build_cache(GraphBuilder& builder, const Node& node, size_t input, size_t past_input) {
  ValueId fresh = node.inputs[input];
  if (rank_of_operands(builder.graph(), node) == 3)
    fresh = build_heads(builder, fresh, node.integer("kv_num_heads"));
  const ValueId past = node.input(past_input);
  return past == kNone || is_joined(node) ? fresh
                                          : builder.op(Op::kConcat, {past, fresh}, {{"axis", int64_t{2}}});
}

// A JoinedAttention's window as a mask for an Attention.
std::vector<ValueId> decompose_window(GraphBuilder& builder, const Node& node) {
  std::vector<ValueId> inputs = node.inputs;
  inputs.resize(kAttentionKeyCounts + 1, kNone);
  inputs[kAttentionMask] = build_windowed_mask(builder, inputs,
                                               {.left = node.integer("left_window"),
                                                .right = node.integer("is_causal") != 0 ? 0 : -1,
                                                .holds_past = true});
  inputs[kAttentionPastKey] = inputs[kAttentionPastValue] = kNone;
  const bool is_packed = builder.type(inputs[kAttentionQuery]).rank() == 3;
  inputs[kAttentionQuery] = build_heads(builder, inputs[kAttentionQuery], node.integer("q_num_heads"));
  Attributes attributes = node.attributes;
  std::erase_if(attributes, [](const auto& entry) {
    return entry.first == "left_window" || entry.first == "ends_at_counts" || entry.first == "is_causal";
  });
  const ValueId result = builder.op(Op::kAttention, std::move(inputs), std::move(attributes));
  return {is_packed ? build_packed(builder, result) : result};
}

std::vector<ValueId> decompose_attention(GraphBuilder& builder, const Node& node) {
  if (has_window(node)) {
    return builder.type(node.inputs[kAttentionQuery]).ranked ? decompose_window(builder, node)
                                                             : std::vector<ValueId>();
  }
  if (!can_compute_in_parts(builder, node, {DType::kBool, DType::kInt64})) return {};
  const ValueId mask = node.input(kAttentionMask);
  if (mask != kNone && builder.type(mask).dtype == DType::kInt64) return {};
  const AttentionShape shape = attention_shape_of(builder.graph(), node);
  if (shape.query_heads <= 0 || shape.key_heads <= 0 || shape.head_size <= 0) return {};
  const DType dtype = builder.type(node.inputs[kAttentionQuery]).dtype;
  const ValueId keys = build_cache(builder, node, kAttentionKey, kAttentionPastKey);
  const ValueId values = build_cache(builder, node, kAttentionValue, kAttentionPastValue);
  const ValueId queries =
      builder.op(Op::kMul, {build_heads(builder, node.inputs[kAttentionQuery], shape.query_heads),
                            builder.scalar(dtype, shape.scale)});
  const ValueId hidden = builder.scalar(dtype, kHidden);
  ValueId stages[4];
  stages[kProducts] = build_grouped_product(builder, shape, queries, keys, 1);
  for (const ScorePhase step : {kFirstStep, kSecondStep}) {
    const ValueId scores = stages[step] = stages[step - 1];
    if ((step == kFirstStep) == masks_first(node)) {
      stages[step] = build_masked(builder, node, shape, scores, hidden);
    } else if (shape.softcap > 0) {
      const ValueId cap = builder.scalar(dtype, shape.softcap);
      const ValueId capped =
          builder.op(Op::kMul, {builder.op(Op::kTanh, {builder.op(Op::kDiv, {scores, cap})}), cap});
      stages[step] = step == kFirstStep
                         ? capped
                         : builder.op(Op::kWhere, {builder.op(Op::kEqual, {scores, hidden}), hidden, capped});
    }
  }
  stages[kProbabilities] = builder.op(Op::kSoftmax, {stages[kSecondStep]});
  if (mask != kNone || node.input(kAttentionKeyCounts) != kNone) {
    const ValueId largest = builder.op(Op::kReduceMax, {stages[kSecondStep], builder.integers({3})});
    stages[kProbabilities] = builder.op(Op::kWhere, {builder.op(Op::kEqual, {largest, hidden}),
                                                     builder.scalar(dtype, 0), stages[kProbabilities]});
  }
  const ValueId result = build_grouped_product(builder, shape, stages[kProbabilities], values, 0);
  std::vector<ValueId> outputs{shape.packed ? build_packed(builder, result) : result, keys, values,
                               stages[node.integer("qk_matmul_output_mode")]};
  outputs.resize(node.outputs.size());
  return outputs;
}

double attention_flops(const Graph& graph, const Node& node) {
  const AttentionShape shape = attention_shape_of(graph, node);
  return 2.0 * shape.batch * shape.query_heads * shape.queries * shape.total() *
         (shape.head_size + shape.value_size);
}

// The number of elements of each head that are rotated, or kUnknown.
int64_t rotated_size(const Node& node, int64_t head_size) {
  const int64_t given = node.integer("rotary_embedding_dim");
  require(given >= 0 && (head_size == kUnknown || given <= head_size),
          "rotary_embedding_dim is {}, but a head has {} elements", given, head_size);
  const int64_t size = given == 0 ? head_size : given;
  require(size == kUnknown || size % 2 == 0, "{} elements can't be rotated in pairs", size);
  return size;
}

void infer_rotary_embedding(const Inference& rule) {
  expect_reals(rule, {0});
  rule.require_same_dtype({0, 1, 2});
  expect_dtype(rule, 3, {DType::kInt64});
  if (!shapes_agree(rule.type(1), rule.type(2)))
    invalid("{} doesn't match {}", rule.mention(2), rule.mention(1));
  if (!rule.type(0).ranked) return;
  const Dims shape = heads_of(rule.node, "num_heads", rule.shape(0));
  const int64_t rotated = rotated_size(rule.node, shape[3]);
  const int64_t pairs = rotated == kUnknown ? kUnknown : rotated / 2;
  if (rule.has(3)) {
    expect_shape(rule, 1, {kUnknown, pairs});
    expect_rank(rule, 3, 2);
    expect_broadcasts_to(rule, 3, Dims{shape[0], shape[2]});
  } else {
    expect_shape(rule, 1, {kUnknown, kUnknown, pairs});
    expect_broadcasts_to(rule, 1, Dims{shape[0], shape[2], pairs});
  }
  rule.set_shape(0, rule.shape(0));
}

void evaluate_rotary_embedding(const Evaluation& call) {
  const Dims shape = heads_of(call.node, "num_heads", call.input(0).shape());
  const int64_t pairs = rotated_size(call.node, shape[3]) / 2;
  const bool interleaved = call.node.integer("interleaved") != 0;
  const Doubles values = read_heads(call, 0, "num_heads");
  const TensorRef positions = call.input(3);
  const Shape& cache_shape = call.input(1).shape();
  const Dims strides = broadcast_strides(std::span(positions ? positions.shape() : cache_shape).first(2), 2);
  // A cache covers the longest sequence, so only the rows in use are read.
  const Doubles cosines = call.scratch.take<double>(pairs);
  const Doubles sines = call.scratch.take<double>(pairs);
  for (int64_t token = 0; token < shape[0] * shape[2]; ++token) {
    const int64_t item = token / shape[2];
    const int64_t step = token % shape[2];
    int64_t row = item * strides[0] + step * strides[1];
    if (positions) {
      row = positions.as<int64_t>()[row];
      if (row < -cache_shape[0] || row >= cache_shape[0]) {
        fail(Fault::kInvalidInput, "position {} is outside the cache of {}", row, cache_shape[0]);
      }
      if (row < 0) row += cache_shape[0];
    }
    read_stored_part(call.input(1), row * pairs, cosines);
    read_stored_part(call.input(2), row * pairs, sines);
    for (int64_t head = 0; head < shape[1]; ++head) {
      rotate_pairs(&values[((item * shape[1] + head) * shape[2] + step) * shape[3]], cosines, sines,
                   interleaved);
    }
  }
  write_heads(call, values, shape);
}

std::vector<ValueId> decompose_rotary_embedding(GraphBuilder& builder, const Node& node) {
  if (!can_compute_in_parts(builder, node, {DType::kInt64})) return {};
  const TensorType type = builder.type(node.inputs[0]);
  const Dims shape = heads_of(node, "num_heads", type.shape);
  if (shape[3] <= 0) return {};
  const int64_t rotated = rotated_size(node, shape[3]);
  const bool packed = type.rank() == 3;
  const bool interleaved = node.integer("interleaved") != 0;
  const ValueId x =
      packed ? builder.op(Op::kReshape, {node.inputs[0], builder.integers({0, 0, shape[1], shape[3]})})
             : node.inputs[0];
  const auto table = [&](size_t input) {
    const ValueId rows = node.input(3) == kNone
                             ? node.inputs[input]
                             : builder.op(Op::kGather, {node.inputs[input], node.input(3)});
    return builder.op(Op::kUnsqueeze, {rows, builder.integers({packed ? 2 : 1})});
  };
  const auto slice = [&](int64_t start, int64_t end, int64_t step) {
    return builder.op(Op::kSlice, {x, builder.integers({start}), builder.integers({end}),
                                   builder.integers({3}), builder.integers({step})});
  };
  const ValueId cosines = table(1);
  const ValueId sines = table(2);
  const ValueId real = interleaved ? slice(0, rotated, 2) : slice(0, rotated / 2, 1);
  const ValueId imaginary = interleaved ? slice(1, rotated, 2) : slice(rotated / 2, rotated, 1);
  const auto times = [&](ValueId a, ValueId b) { return builder.op(Op::kMul, {a, b}); };
  std::vector<ValueId> parts{builder.op(Op::kSub, {times(real, cosines), times(imaginary, sines)}),
                             builder.op(Op::kAdd, {times(real, sines), times(imaginary, cosines)})};
  if (interleaved) {
    for (ValueId& part : parts) part = builder.op(Op::kUnsqueeze, {part, builder.integers({4})});
    const ValueId woven = builder.op(Op::kConcat, parts, {{"axis", int64_t{4}}});
    parts = {builder.op(Op::kReshape, {woven, builder.integers({0, 0, 0, rotated})})};
  }
  if (rotated < shape[3]) parts.push_back(slice(rotated, shape[3], 1));
  const ValueId result = builder.op(Op::kConcat, parts, {{"axis", int64_t{3}}});
  return {packed ? builder.op(Op::kReshape, {result, builder.integers({0, 0, type.shape[2]})}) : result};
}

// An Attention takes all but the last two.
constexpr std::string_view kAttributes =
    "is_causal:int kv_num_heads:int q_num_heads:int qk_matmul_output_mode:int scale:float softcap:float "
    "softmax_precision:int mask_before_softcap:int left_window:int=-1 ends_at_counts:int";

constexpr OpDef attention(Op op, Arity outputs, std::string_view summary) {
  return {.op = op,
          .summary = summary,
          .inputs = {3, 7},
          .outputs = outputs,
          .attributes =
              op == Op::kAttention ? kAttributes.substr(0, kAttributes.find(" left_window")) : kAttributes,
          .flags = kComputesInFloat,
          .infer = infer_attention,
          .evaluate = evaluate_attention,
          .decompose = decompose_attention,
          .flops = attention_flops};
}

constexpr OpDef kAttentionOps[] = {
    attention(Op::kAttention, {1, 4},
              "As in ONNX, without windows, and `nonpad_kv_seqlen` doesn't move the causal diagonal. "
              "`mask_before_softcap` swaps those two steps, and leaves hidden keys hidden."),
    attention(
        Op::kJoinedAttention, {1, 1},
        "Attention whose keys and values have 4 axes, and start with the past ones already. Of the past "
        "ones, only the shapes count. A query sees no key more than `left_window` before its own. With "
        "`ends_at_counts`, the queries are the last of each batch entry's `nonpad_kv_seqlen` keys."),
    {.op = Op::kRotaryEmbedding,
     .summary = "As in ONNX.",
     .inputs = {3, 4},
     .attributes = "interleaved:int num_heads:int rotary_embedding_dim:int",
     .flags = kWidensQuantized,
     .infer = infer_rotary_embedding,
     .evaluate = evaluate_rotary_embedding,
     .decompose = decompose_rotary_embedding},
};

}  // namespace

AttentionShape attention_shape_of(const Graph& graph, const Node& node) {
  const auto shape = [&](size_t input) {
    return node.input(input) == kNone ? std::span<const int64_t>() : graph.type(node.inputs[input]).shape;
  };
  return attention_shape_of(node, shape(kAttentionQuery), shape(kAttentionKey), shape(kAttentionValue),
                            shape(kAttentionPastKey));
}

AttentionShape attention_shape_of(const Node& node, std::span<const int64_t> query,
                                  std::span<const int64_t> key, std::span<const int64_t> value,
                                  std::span<const int64_t> past_key) {
  const Dims q = heads_of(node, "q_num_heads", query);
  const Dims k = heads_of(node, "kv_num_heads", key);
  const Dims v = heads_of(node, "kv_num_heads", value);
  require(std::equal(k.begin(), k.begin() + 3, v.begin(), sizes_agree),
          "the values (shape {}) don't match the keys (shape {})", value, key);
  require(sizes_agree(q[0], k[0]) && sizes_agree(q[3], k[3]),
          "the keys (shape {}) don't match the queries (shape {})", key, query);
  AttentionShape shape;
  shape.batch = std::max({q[0], k[0], v[0]});
  shape.query_heads = q[1];
  shape.key_heads = std::max(k[1], v[1]);
  require(shape.key_heads != 0 && (q[1] == kUnknown || q[1] % shape.key_heads == 0),
          "{} query heads can't share {} key heads", q[1], shape.key_heads);
  shape.queries = q[2];
  shape.keys = std::max(k[2], v[2]);
  shape.past = past_key.empty() ? 0 : past_key[2];
  if (is_joined(node) && shape.keys != kUnknown) {
    require(shape.past <= shape.keys, "there are {} past keys, but {} in all", shape.past, shape.keys);
    shape.keys = shape.past == kUnknown ? kUnknown : shape.keys - shape.past;
  }
  checked_add(shape.past, shape.keys);
  shape.head_size = std::max(q[3], k[3]);
  shape.value_size = v[3];
  shape.packed = query.size() == 3;
  shape.causal = node.integer("is_causal") != 0;
  if (is_joined(node)) {
    shape.ends_at_counts = node.integer("ends_at_counts") != 0;
    shape.left_window = std::min<int64_t>(node.integer("left_window"), INT32_MAX - 1);
  }
  shape.scale = node.real("scale", 1 / std::sqrt(static_cast<double>(std::max<int64_t>(shape.head_size, 1))));
  shape.softcap = std::max(node.real("softcap"), 0.0);
  return shape;
}

std::vector<ValueId> build_joined_attention(GraphBuilder& builder, const Node& node,
                                            const Attributes& window) {
  const bool has_cache = node.input(kAttentionPastKey) != kNone || node.outputs.size() > 1;
  const auto fits = [&](ValueId value) {
    const TensorType& type = builder.graph().type(value);
    return (type.dtype == DType::kFloat32 || type.dtype == DType::kFloat16) && !type.quantization;
  };
  // Only operands of 3 axes need the count of heads.
  if (rank_of_operands(builder.graph(), node) == 0 && node.integer("kv_num_heads") != 0) return {};
  const auto fits_past = [&](size_t input) { return node.input(input) == kNone || fits(node.inputs[input]); };
  if ((!has_cache && window.empty()) || node.outputs.size() > 3 || !fits(node.inputs[kAttentionKey]) ||
      !fits(node.inputs[kAttentionValue]) || !fits_past(kAttentionPastKey) ||
      !fits_past(kAttentionPastValue)) {
    return {};
  }
  std::vector<ValueId> inputs = node.inputs;
  const ValueId keys = inputs[kAttentionKey] = build_cache(builder, node, kAttentionKey, kAttentionPastKey);
  const ValueId values = inputs[kAttentionValue] =
      build_cache(builder, node, kAttentionValue, kAttentionPastValue);
  Attributes attributes = node.attributes;
  attributes.insert(attributes.end(), window.begin(), window.end());
  std::vector<ValueId> outputs{builder.op(Op::kJoinedAttention, std::move(inputs), std::move(attributes)),
                               keys, values};
  outputs.resize(node.outputs.size());
  return outputs;
}

std::span<const OpDef> attention_ops() { return kAttentionOps; }

}  // namespace marquet
