// GroupQueryAttention: a decoder's attention together with its rotary embedding and its cache.

#include <cmath>
#include <limits>

#include "base/interruption.hpp"
#include "ops/geometry/group_query.hpp"
#include "ops/reference/checks.hpp"
#include "ops/reference/doubles.hpp"
#include "ops/reference/rotation.hpp"

namespace marquet {
namespace {

// Batch x sequence x the size of one head.
Shape head_shape(const Inference& rule, size_t input, int64_t heads) {
  Shape shape = shape_of_rank(rule, input, 3);
  if (shape[2] == kUnknown) return shape;
  if (shape[2] == 0 || shape[2] % heads != 0)
    invalid("{} can't be divided into {} heads", rule.mention(input), heads);
  shape[2] /= heads;
  return shape;
}

void check_types(const Inference& rule) {
  expect_reals(rule, {kGroupQuery, kGroupPastKey});
  rule.require_same_dtype(
      {kGroupQuery, kGroupKey, kGroupValue, kGroupCosines, kGroupSines, kGroupBias, kGroupSinks});
  rule.require_same_dtype({kGroupPastKey, kGroupPastValue});
  for (const size_t input : {kGroupLengths, kGroupTotal, kGroupPositions, kGroupQueryCounts})
    expect_dtype(rule, input, {DType::kInt64});
  require(rule.has(kGroupPastKey) == rule.has(kGroupPastValue),
          "past_key and past_value must be given together");
  require(rule.has(kGroupCosines) == rule.has(kGroupSines), "the cosines and sines must be given together");
}

void check_rotation(const Inference& rule, const Shape& query) {
  if (!rule.has(kGroupCosines)) return;
  const Shape table = shape_of_rank(rule, kGroupCosines, 2);
  expect_shape(rule, kGroupSines, {table[0], table[1]});
  if (query[2] != kUnknown && table[1] > query[2] / 2)
    invalid("{} turns more than a head's {} elements", rule.mention(kGroupCosines), query[2]);
  expect_shape(rule, kGroupPositions, {query[0], query[1]});
}

int64_t present_rows(const Inference& rule, const GroupQueryOptions& options, int64_t queries) {
  const int64_t total = size_input(rule, kGroupTotal, 1);
  const int64_t past = rule.has(kGroupPastKey) ? shape_of_rank(rule, kGroupPastKey, 4)[kCacheAxis] : 0;
  if (options.slides) {
    require(options.window > 0 && (past == kUnknown || past >= options.window),
            "a sliding cache of {} rows can't hold a window of {}", past, options.window);
    return past;
  }
  require(total == kUnknown || queries <= total, "there are {} queries, but {} tokens in all", queries,
          total);
  return past == kUnknown || total == kUnknown ? kUnknown : std::max(past, total);
}

void infer_group_query(const Inference& rule) {
  const GroupQueryOptions options(rule.node);
  require(options.key_heads > 0 && options.query_heads > 0 && options.query_heads % options.key_heads == 0,
          "{} query heads can't share {} key heads", options.query_heads, options.key_heads);
  check_types(rule);
  Shape query = head_shape(rule, kGroupQuery, options.query_heads);
  const Shape key = head_shape(rule, kGroupKey, options.key_heads);
  if (!sizes_agree(query[0], key[0]) || !sizes_agree(query[2], key[2]) ||
      (key[1] != 0 && !sizes_agree(query[1], key[1]))) {
    invalid("{} doesn't match {}", rule.mention(kGroupKey), rule.mention(kGroupQuery));
  }
  expect_shape(rule, kGroupValue, {key[0], key[1], size_product(key[2], options.key_heads)});
  query[2] = std::max(query[2], key[2]);
  if (rule.has(kGroupPastKey)) {
    const Shape past = shape_of_rank(rule, kGroupPastKey, 4);
    for (const size_t input : {kGroupPastKey, kGroupPastValue})
      expect_shape(rule, input, {query[0], options.key_heads, past[kCacheAxis], query[2]});
    for (const size_t output : {1, 2}) rule.set_dtype(output, rule.dtype(kGroupPastKey));
  }
  for (const size_t input : {kGroupLengths, kGroupQueryCounts}) expect_shape(rule, input, {query[0]});
  expect_shape(rule, kGroupSinks, {options.query_heads});
  check_rotation(rule, query);
  if (rule.has(kGroupBias)) {
    const int64_t columns = shape_of_rank(rule, kGroupBias, 4)[3];
    expect_broadcasts_to(rule, kGroupBias, Dims{query[0], options.query_heads, query[1], columns});
  }
  require(rule.node.outputs.size() == 3 || (rule.node.outputs.size() == 1 && sizes_agree(key[1], 0)),
          "new keys need both present outputs");
  rule.set_shape(0, {query[0], query[1], size_product(query[2], options.query_heads)});
  const Shape present{query[0], options.key_heads, present_rows(rule, options, query[1]), query[2]};
  for (const size_t output : {1, 2}) rule.set_shape(output, present);
}

class Evaluator {
 public:
  explicit Evaluator(const Evaluation& call)
      : call_(call),
        options_(call.node),
        size_(call.input(kGroupQuery).shape()[2] / options_.query_heads),
        lengths_(lengths_of(call)),
        queries_(read(kGroupQuery)),
        bias_(read(kGroupBias)),
        sinks_(read(kGroupSinks)),
        keys_(cache_of(kGroupKey, kGroupPastKey, 1)),
        values_(cache_of(kGroupValue, kGroupPastValue, 2)),
        scores_(call.scratch.take<double>(lengths_.past_rows + lengths_.new_keys + 1)),
        turns_(call.scratch.take<double>(call.input(kGroupCosines) ? 2 * call.input(kGroupCosines).shape()[1]
                                                                   : 0)),
        results_(filled_doubles(call.output(0).count(), 0, call.scratch)) {}

  void run() const {
    const int64_t* counts = call_.input(kGroupQueryCounts).as<int64_t>();
    const int64_t group = options_.query_heads / options_.key_heads;
    for (int64_t item = 0; item < call_.input(kGroupQuery).shape()[0]; ++item) {
      const CacheStep step(options_, lengths_, call_.input(kGroupLengths).as<int64_t>()[item],
                           counts == nullptr ? nullptr : counts + item);
      for (int64_t query = 0; query < step.queries && !turns_.empty(); ++query) rotate(item, step, query);
      for (int64_t head = 0; head < options_.query_heads; ++head) {
        for (const Cache* cache : {&keys_, &values_}) {
          if (head % group == 0) update(*cache, item, head / group, step);
        }
        for (int64_t query = 0; query < step.queries; ++query) attend(item, head, step, query);
      }
    }
    write_reals(results_, call_.output(0), call_.scratch);
    write_reals(keys_.present, call_.output(1), call_.scratch);
    write_reals(values_.present, call_.output(2), call_.scratch);
  }

 private:
  struct Cache {
    Doubles fresh;
    Doubles past;
    Doubles present;
    Doubles held;  // One head's rows that are in play.
    DType dtype;
  };

  static GroupQueryLengths lengths_of(const Evaluation& call) {
    GroupQueryLengths lengths{.queries = call.input(kGroupQuery).shape()[1],
                              .new_keys = call.input(kGroupKey).shape()[1]};
    if (call.input(kGroupPastKey)) lengths.past_rows = call.input(kGroupPastKey).shape()[kCacheAxis];
    lengths.present_rows = call.output(1) ? call.output(1).shape()[kCacheAxis] : lengths.past_rows;
    if (call.input(kGroupBias)) lengths.bias_columns = call.input(kGroupBias).shape()[3];
    return lengths;
  }

  Doubles read(size_t input) const { return read_reals(call_.input(input), call_.scratch); }

  Cache cache_of(size_t fresh, size_t past, size_t output) const {
    const TensorRef present = call_.output(output);
    return {.fresh = read(fresh),
            .past = read(past),
            .present = filled_doubles(present ? present.count() : 0, 0, call_.scratch),
            .held = call_.scratch.take<double>((lengths_.past_rows + lengths_.new_keys) * size_),
            .dtype = present ? present.dtype() : DType::kFloat64};
  }

  void rotate(int64_t item, const CacheStep& step, int64_t query) const {
    const int64_t token = item * lengths_.queries + query;
    const TensorRef positions = call_.input(kGroupPositions);
    const int64_t position = positions ? positions.as<int64_t>()[token] : step.start + query;
    check_position(position, call_.input(kGroupCosines).shape()[0]);
    const int64_t pairs = std::ssize(turns_) / 2;
    read_stored_part(call_.input(kGroupCosines), position * pairs, turns_.first(pairs));
    read_stored_part(call_.input(kGroupSines), position * pairs, turns_.last(pairs));
    const auto turn = [&](Doubles tokens, int64_t heads) {
      for (int64_t head = 0; head < heads; ++head) {
        rotate_pairs(&tokens[(token * heads + head) * size_], turns_.first(pairs), turns_.last(pairs),
                     options_.interleaved);
      }
    };
    turn(queries_, options_.query_heads);
    if (query < step.written) turn(keys_.fresh, options_.key_heads);
  }

  void update(const Cache& cache, int64_t item, int64_t head, const CacheStep& step) const {
    const int64_t matrix = item * options_.key_heads + head;
    const double* past = cache.past.data() + matrix * lengths_.past_rows * size_;
    std::copy_n(past, step.kept * size_, cache.held.data());
    for (int64_t row = 0; row < step.written; ++row) {
      const double* fresh =
          &cache.fresh[((item * lengths_.new_keys + row) * options_.key_heads + head) * size_];
      // A query sees its own key as later ones will: rounded to the cache's type.
      for (int64_t i = 0; i < size_; ++i) {
        double stored = 0;
        convert(DType::kFloat64, fresh + i, cache.dtype, &stored, 1);
        convert(cache.dtype, &stored, DType::kFloat64, &cache.held[(step.kept + row) * size_ + i], 1);
      }
    }
    if (cache.present.empty()) return;
    double* present = &cache.present[matrix * lengths_.present_rows * size_];
    std::copy_n(past, lengths_.past_rows * size_, present);
    std::copy_n(cache.held.data() + step.evicted * size_, (step.held() - step.evicted) * size_, present);
  }

  void attend(int64_t item, int64_t head, const CacheStep& step, int64_t query) const {
    const int64_t own = step.start + query - step.origin;
    const int64_t end = options_.causal ? std::clamp<int64_t>(own + 1, 0, step.held()) : step.held();
    const int64_t first = options_.window < 0 || options_.window > own ? 0 : own + 1 - options_.window;
    const int64_t row = ((item * lengths_.queries + query) * options_.query_heads + head) * size_;
    const double scale = group_query_scale(call_.node, size_);
    const Dims strides = bias_.empty() ? Dims() : broadcast_strides(call_.input(kGroupBias).shape(), 4);
    count_work(2 * end * size_);
    size_t count = 0;
    for (int64_t key = first; key < end; ++key) {
      double score = scale * dot_product(&queries_[row], &keys_.held[key * size_], size_);
      if (options_.softcap > 0) score = options_.softcap * std::tanh(score / options_.softcap);
      if (!bias_.empty())
        score += bias_[item * strides[0] + head * strides[1] + query * strides[2] + step.origin + key];
      scores_[count++] = score;
    }
    if (!sinks_.empty()) scores_[count++] = sinks_[head];
    const Doubles scores = scores_.first(count);
    if (std::ranges::all_of(scores, [](double x) { return x == -std::numeric_limits<double>::infinity(); }))
      return;
    softmax(scores);
    for (int64_t key = first; key < end; ++key)
      add_multiple(scores[key - first], &values_.held[key * size_], size_, &results_[row]);
  }

  const Evaluation& call_;
  GroupQueryOptions options_;
  int64_t size_;  // Of a head.
  GroupQueryLengths lengths_;
  Doubles queries_;
  Doubles bias_;
  Doubles sinks_;
  Cache keys_;
  Cache values_;
  Doubles scores_;
  Doubles turns_;  // One position's cosines, then its sines.
  Doubles results_;
};

double group_query_flops(const Graph& graph, const Node& node) {
  const GroupQueryOptions options(node);
  const ValueId cache = node.outputs.size() > 1 ? node.outputs[1] : node.input(kGroupPastKey);
  const int64_t rows = cache == kNone ? 0 : graph.type(cache).shape[kCacheAxis];
  const int64_t keys = options.window < 0 ? rows : std::min(rows, options.window);
  return 4.0 * static_cast<double>(graph.type(node.outputs[0]).count()) * static_cast<double>(keys);
}

constexpr OpDef kGroupQueryAttentionOps[] = {
    {.op = Op::kGroupQueryAttention,
     .summary = "Inputs: queries, keys and values as batch x sequence x (heads * size); each batch entry's "
                "length after this step; the longest of those; the past keys and values; rotary cosines, "
                "sines and positions; a bias; a sink for each head; and each entry's count of queries. "
                "Outputs: the result and the present keys and values, which have the past's type. "
                "Otherwise as in ONNX Runtime.",
     .inputs = {5, kGroupInputs},
     .outputs = {1, 3},
     .attributes = "num_heads:int kv_num_heads:int scale:float softcap:float window:int=-1 causal:int=1 "
                   "sliding_cache:int interleaved:int",
     .flags = kWidensQuantized,
     .shape_inputs = 1 << kGroupTotal,
     .infer = infer_group_query,
     .evaluate = [](const Evaluation& call) { Evaluator(call).run(); },
     .decompose = decompose_group_query,
     .flops = group_query_flops},
};

}  // namespace

std::span<const OpDef> group_query_attention_ops() { return kGroupQueryAttentionOps; }

}  // namespace marquet
