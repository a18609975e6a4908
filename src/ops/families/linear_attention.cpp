// LinearAttention: a recurrence on one matrix for each head.

#include "ops/geometry/linear_attention.hpp"

#include <algorithm>
#include <cmath>

#include "ops/reference/checks.hpp"

namespace marquet {
namespace {

using namespace linear_attention;

int64_t head_size(const Inference& rule, Input input, int64_t heads) {
  const int64_t width = shape_of_rank(rule, input, 3)[2];
  if (width == kUnknown) return kUnknown;
  if (width == 0 || width % heads != 0)
    invalid("{} can't be divided into {} heads", rule.mention(input), heads);
  return width / heads;
}

void expect_width(const Inference& rule, Input input, int64_t one, int64_t other) {
  if (!rule.has(input)) return;
  const int64_t width = shape_of_rank(rule, input, 3)[2];
  if (!sizes_agree(width, one) && !sizes_agree(width, other)) {
    invalid("{} must end in an axis of size {} or {}", rule.mention(input), one, other);
  }
}

void infer_linear_attention(const Inference& rule) {
  const Heads heads(rule.node);
  const int update = choice_of(rule.node, "update_rule", {"gated_delta", "gated", "delta", "linear"});
  require(rule.has(kDecay) == (update < 2), "the gated rules, and no others, take a decay");
  require(rule.has(kBeta) == (update % 2 == 0), "the delta rules, and no others, take a beta");
  for (const Input input : {kQuery, kPast}) {
    expect_dtype(rule, input, {DType::kFloat32, DType::kFloat16, DType::kBfloat16});
  }
  rule.require_same_dtype({kQuery, kKey, kValue, kDecay, kBeta});
  const Shape query = shape_of_rank(rule, kQuery, 3);
  const int64_t batch = query[0];
  const int64_t tokens = query[1];
  for (const Input input : {kKey, kValue, kDecay, kBeta})
    expect_shape(rule, input, {batch, tokens, kUnknown});
  const int64_t rows = head_size(rule, kKey, heads.keys);
  const int64_t columns = head_size(rule, kValue, heads.states);
  expect_shape(rule, kQuery, {batch, tokens, size_product(heads.queries, rows)});
  expect_shape(rule, kPast, {batch, heads.states, rows, columns});
  expect_width(rule, kDecay, heads.states, size_product(heads.states, rows));
  expect_width(rule, kBeta, heads.states, 1);
  for (const size_t output : {1, 2}) rule.set_dtype(output, rule.dtype(rule.has(kPast) ? kPast : kQuery));
  rule.set_shape(0, {batch, tokens, size_product(heads.outputs(), columns)});
  rule.set_shape(1, {batch, heads.states, rows, columns});
  rule.set_shape(2, {batch, tokens, heads.states, rows, columns});
}

// sums = kept * sums + factor * terms, in runs of a fixed length, which compilers vectorise.
void blend(float kept, float* __restrict sums, float factor, const float* __restrict terms, int64_t count) {
  constexpr int64_t kRun = 8;
  int64_t i = 0;
  for (; i + kRun <= count; i += kRun) {
#pragma GCC unroll 8
    for (int64_t j = 0; j < kRun; ++j) sums[i + j] = kept * sums[i + j] + factor * terms[i + j];
  }
  for (; i < count; ++i) sums[i] = kept * sums[i] + factor * terms[i];
}

// Takes one head's state through all the tokens, so that it stays in the cache.
class Recurrence {
 public:
  explicit Recurrence(const Evaluation& call)
      : call_(call),
        heads_(call.node),
        tokens_(call.input(kQuery).shape()[1]),
        rows_(call.input(kKey).shape()[2] / heads_.keys),
        columns_(call.input(kValue).shape()[2] / heads_.states),
        scale_(scale_of(call.node, rows_)),
        kept_(call.scratch.take<float>(rows_)),
        update_(call.scratch.take<float>(columns_)) {}

  void run() const {
    const int64_t size = rows_ * columns_;
    float* state = call_.output(1).as<float>();
    const float* past = call_.input(kPast).as<float>();
    for (int64_t lane = 0, lanes = call_.output(1).count() / size; lane < lanes; ++lane, state += size) {
      past ? std::copy_n(past + lane * size, size, state) : std::fill_n(state, size, 0.0F);
      const int64_t head = lane % heads_.states;
      const int64_t first = lane / heads_.states * tokens_;
      for (int64_t token = first; token < first + tokens_; ++token) {
        step(state, token, head);
        if (const TensorRef trajectory = call_.output(2)) {
          std::copy_n(state, size, trajectory.as<float>() + (token * heads_.states + head) * size);
        }
      }
    }
  }

 private:
  // Tokens are counted through the whole batch.
  const float* part(Input input, int64_t token, int64_t offset) const {
    return call_.input(input).as<float>() + token * call_.input(input).shape()[2] + offset;
  }

  void find_decay(int64_t token, int64_t head) const {
    const TensorRef decay = call_.input(kDecay);
    if (!decay || decay.shape()[2] == heads_.states) {
      std::fill(kept_.begin(), kept_.end(), decay ? std::exp(*part(kDecay, token, head)) : 1);
      return;
    }
    const float* logs = part(kDecay, token, head * rows_);
    std::transform(logs, logs + rows_, kept_.begin(), [](float x) { return std::exp(x); });
  }

  void step(float* state, int64_t token, int64_t head) const {
    find_decay(token, head);
    const int64_t key_head = head / (heads_.states / heads_.keys);
    const float* key = part(kKey, token, key_head * rows_);
    float* update = update_.data();
    std::copy_n(part(kValue, token, head * columns_), columns_, update);
    float rate = 1;
    if (const TensorRef beta = call_.input(kBeta)) {
      rate = *part(kBeta, token, beta.shape()[2] == 1 ? 0 : head);
      for (int64_t row = 0; row < rows_; ++row) {
        blend(1, update, -kept_[row] * key[row], state + row * columns_, columns_);
      }
    }
    const int64_t readers = heads_.queries / heads_.keys;
    const float* queries = part(kQuery, token, key_head * readers * rows_);
    float* results = call_.output(0).as<float>() + (token * heads_.states + head) * readers * columns_;
    std::fill_n(results, readers * columns_, 0.0F);
    for (int64_t row = 0; row < rows_; ++row, state += columns_) {
      blend(kept_[row], state, rate * key[row], update, columns_);
      for (int64_t reader = 0; reader < readers; ++reader) {
        blend(1, results + reader * columns_, scale_ * queries[reader * rows_ + row], state, columns_);
      }
    }
  }

  const Evaluation& call_;
  Heads heads_;
  int64_t tokens_;
  int64_t rows_;  // Of a state: the size of a key. Its columns are a value's.
  int64_t columns_;
  float scale_;
  std::span<float> kept_;  // The share of each row that outlasts this token's decay.
  std::span<float> update_;
};

double linear_attention_flops(const Graph& graph, const Node& node) {
  const Heads heads(node);
  const int64_t readers = heads.queries / heads.keys;
  return (5.0 + 2.0 * readers) * graph.type(node.outputs[1]).count() * graph.type(node.outputs[0]).shape[1];
}

constexpr OpDef kLinearAttentionOps[] = {
    {.op = Op::kLinearAttention,
     .summary = "As in ONNX.",
     .inputs = {3, 6},
     .outputs = {2, 3},
     .attributes = "kv_num_heads:int q_num_heads:int scale:float update_rule:string v_num_heads:int",
     .flags = kComputesInFloat,
     .infer = infer_linear_attention,
     .evaluate = [](const Evaluation& call) { Recurrence(call).run(); },
     .flops = linear_attention_flops},
};

}  // namespace

std::span<const OpDef> linear_attention_ops() { return kLinearAttentionOps; }

}  // namespace marquet
