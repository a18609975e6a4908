// Attention as a group of nodes, and as Attention, JoinedAttention or GroupQueryAttention.

#include <algorithm>
#include <climits>
#include <cmath>

#include "groups.hpp"
#include "heads.hpp"

namespace opencl {
namespace {

// Wider than any tensor, and narrow enough to add to an index.
constexpr int64_t kWidestWindow = INT_MAX / 2;

// Without the last two axes.
Sizes batch_of(Value value) { return {value->shape, value->shape + value->rank - 2}; }

// For keys and values that a group has followed back to a cache.
void take_caches(Node main, AttentionProblem& problem, const marquet_attention& given) {
  problem.key_batch = batch_of(problem.values[kB] = given.key);
  problem.value_batch = batch_of(problem.values[kC] = given.value);
  problem.axes[kB] = Axes::broadcast(given.key, given.key->rank, main.is("MatMul") && !given.transpose_key);
  problem.axes[kC] = Axes::broadcast(given.value, given.value->rank, given.transpose_value != 0);
  const int64_t heads = count_of(problem.key_batch);
  const int64_t sharers = problem.parameters.sharers *= static_cast<int>(given.repeats);
  need(count_of(problem.value_batch) == heads && heads * sharers == count_of(problem.batch) &&
           problem.batch.back() % sharers == 0,
       "the caches are broadcast");
}

AttentionProblem read_products(Group group) {
  const marquet_attention& given = *group->attention;
  const auto from_end = [](Value value, int place) {
    return static_cast<int>(value->shape[value->rank - 1 - place]);
  };
  AttentionProblem problem{.batch = batch_of(group->output)};
  if (problem.batch.empty()) problem.batch = {1};
  const size_t rank = problem.batch.size() + 2;
  need(rank <= NEST_AXES, "more than 8 axes are not supported");
  Attention& sizes = problem.parameters;
  sizes.queries = from_end(group->output, 1);
  sizes.width = from_end(group->output, 0);
  sizes.depth = from_end(given.query, given.transpose_query != 0 ? 1 : 0);
  sizes.keys = from_end(given.key, given.transpose_key != 0 ? 1 : 0);
  sizes.sharers = 1;
  sizes.window = -1;
  sizes.zeroes_nan = given.zeroes_nan;
  sizes.zeroes_hidden_rows = given.zeroes_nan != 0 || sizes.keys == 0;
  problem.axes[kA] = Axes::broadcast(problem.values[kA] = given.query, rank, given.transpose_query != 0);
  problem.axes[kY] = Axes::broadcast(group->output, rank);
  if (given.repeats > 0) {
    take_caches(group->nodes[0], problem, given);
  } else {
    problem.axes[kB] = Axes::broadcast(problem.values[kB] = given.key, rank, given.transpose_key == 0);
    problem.axes[kC] = Axes::broadcast(problem.values[kC] = given.value, rank, given.transpose_value != 0);
    const auto is_shared = [&](Value value) { return value->rank < 3 || from_end(value, 2) == 1; };
    if (is_shared(given.key) && is_shared(given.value))
      sizes.sharers = std::max(static_cast<int>(problem.batch.back()), 1);
    problem.key_batch = problem.batch;
    problem.key_batch.back() /= sizes.sharers;
    problem.value_batch = problem.key_batch;
  }
  // In the order of the MARQUET_SCORE kinds.
  constexpr int kKinds[] = {kScaleScores, kAddMask, kTanhScores, kKeepWhere, kFillWhere};
  for (const marquet_score_op* op : std::span(given.score_ops, given.score_op_count)) {
    need(op->kind < std::ssize(kKinds), "something unknown is done to the scores");
    problem.add_op(kKinds[op->kind], op->number, op->mask);
  }
  return problem;
}

// Takes operands that Axes::by_head() can see. A query that sees no key attends to nothing.
AttentionProblem read_heads(Node node, Value query, Value key, Value value, int64_t query_heads,
                            int64_t key_heads) {
  const Sizes queries = shape_by_head(query, query_heads);
  const Sizes values = shape_by_head(value, key_heads);
  const Sizes caches{values[0], values[1]};
  AttentionProblem problem{.batch = {queries[0], queries[1]}, .key_batch = caches, .value_batch = caches};
  problem.axes[kA] = Axes::by_head(problem.values[kA] = query, query_heads);
  problem.axes[kB] = Axes::by_head(problem.values[kB] = key, key_heads);
  problem.axes[kC] = Axes::by_head(problem.values[kC] = value, key_heads);
  problem.axes[kY] = Axes::by_head(node->outputs[0], query_heads);
  Attention& sizes = problem.parameters;
  sizes.sharers = std::max(static_cast<int>(queries[1] / values[1]), 1);
  sizes.queries = static_cast<int>(queries[2]);
  sizes.keys = static_cast<int>(values[2]);
  sizes.depth = static_cast<int>(queries[3]);
  sizes.width = static_cast<int>(values[3]);
  sizes.zeroes_hidden_rows = 1;
  return problem;
}

void take_counts(AttentionProblem& problem, Value counts, int meaning) {
  if (counts == nullptr) return;
  problem.values[kF] = counts;
  problem.axes[kF] = Axes({{.from = 0}, {}, {}, {}});
  problem.parameters.counts = meaning;
}

double usual_scale(const Attention& sizes) { return 1 / std::sqrt(static_cast<double>(sizes.depth)); }

// `cached` is null, or has what stands for the node's keys and values.
AttentionProblem read_node(Node node, const marquet_attention* cached) {
  const bool is_joined = node.is("JoinedAttention");
  need(is_joined || (node.input(kAttentionPastKey) == nullptr && node->output_count == 1),
       "its cache has an unknown rank");
  AttentionProblem problem =
      read_heads(node, node.input(kAttentionQuery), node.input(kAttentionKey), node.input(kAttentionValue),
                 node.integer("q_num_heads"), node.integer("kv_num_heads"));
  if (cached != nullptr) take_caches(node, problem, *cached);
  Attention& sizes = problem.parameters;
  if (const Value past = node.input(kAttentionPastKey)) sizes.past = static_cast<int>(past->shape[2]);
  sizes.causal = node.integer("is_causal") != 0;
  const int64_t left = is_joined ? node.integer("left_window") : -1;
  sizes.window = left < 0 ? -1 : static_cast<int>(std::min(left, kWidestWindow) + 1);
  take_counts(problem, node.input(kAttentionKeyCounts),
              is_joined && node.integer("ends_at_counts") != 0 ? kCountsEndQueries : kCountsHide);

  problem.add_op(kScaleScores, static_cast<float>(host->real(node, "scale", usual_scale(sizes))));
  const float cap = static_cast<float>(node.real("softcap"));
  const bool masks_first = node.integer("mask_before_softcap") != 0;
  if (cap > 0 && !masks_first) problem.add_op(kCapScores, cap);
  if (const Value mask = node.input(kAttentionMask)) {
    // One that is too short hides the rest.
    sizes.keys = static_cast<int>(std::min<int64_t>(sizes.keys, mask->shape[mask->rank - 1]));
    problem.add_op(mask->dtype == kBool ? kKeepWhere : kAddMask, -INFINITY, mask);
  }
  if (cap > 0 && masks_first) problem.add_op(kCapScores, cap);
  return problem;
}

AttentionProblem read_group(Group group) {
  AttentionProblem problem = Node(group->nodes[0]).is("MatMul")
                                 ? read_products(group)
                                 : read_node(group->nodes[0], group->attention);
  need_head_size(problem.parameters.depth);
  need_head_size(problem.parameters.width);
  return problem;
}

void check_heads(Value value, int64_t heads) {
  need_floats(value);
  if (value->rank >= 0) need_head_size(shape_by_head(value, std::max<int64_t>(heads, 1))[3]);
}

// The host turns a past into two Concat nodes and a JoinedAttention.
void check_attention(Node given) {
  const Node node = given;
  need(node->output_count <= 3, "the scores are not supported as an output");
  check_heads(node.input(kAttentionQuery), node.integer("q_num_heads"));
  check_heads(node.input(kAttentionValue), node.integer("kv_num_heads"));
  for (const Value value : {node.input(kAttentionKey), node.output()}) need_floats(value);
  if (const Value mask = node.input(kAttentionMask); mask != nullptr && mask->dtype != kBool)
    need_floats(mask);
}

void check_group_query(Node given) {
  const Node node = given;
  need(node.integer("sliding_cache") == 0, "a sliding cache is not supported");
  need(node.input(kGroupQueryCounts) == nullptr, "counts of queries are not supported");
  need(node.input(kGroupPastKey) != nullptr || node->output_count == 3, "there are no keys");
  check_heads(node.input(kGroupQuery), node.integer("num_heads"));
  for (const int input : {kGroupKey, kGroupValue, kGroupPastKey, kGroupPastValue, kGroupCosines, kGroupSines,
                          kGroupBias, kGroupSinks})
    need_floats(node.input(input));
  for (const Value output : node.outputs()) need_floats(output);
}

void lower_group_query(Step& step) {
  const Node node = step.nodes[0];
  const Value past = node.input(kGroupPastKey);
  const Value bias = node.input(kGroupBias);
  const int64_t rows = (node->output_count > 1 ? node.output(1) : past)->shape[2];
  const int64_t most_length =
      std::min({rows, (past == nullptr ? 0 : past->shape[2]) + node.input(kGroupKey)->shape[1],
                bias == nullptr ? rows : bias->shape[3]});
  const Value queries = add_group_query_tokens(step, kGroupQuery, most_length);
  const Value keys = add_group_query_tokens(step, kGroupKey, most_length);
  const Value values = add_group_query_tokens(step, kGroupValue, most_length);
  AttentionProblem problem =
      read_heads(node, queries, keys, values, node.integer("num_heads"), node.integer("kv_num_heads"));
  Attention& sizes = problem.parameters;
  sizes.keys = static_cast<int>(most_length);
  sizes.causal = node.integer("causal") != 0;
  sizes.window = static_cast<int>(std::clamp<int64_t>(node.integer("window"), -1, kWidestWindow));
  take_counts(problem, node.input(kGroupLengths), kCountsAreLengths);
  problem.complaint = message(
      "GroupQueryAttention \"{}\": a sequence doesn't fit its cache and bias, which allow from 1 to {} "
      "tokens",
      node->name, most_length);
  const double scale = node.real("scale");
  problem.add_op(kScaleScores, static_cast<float>(scale != 0 ? scale : usual_scale(sizes)));
  if (const float cap = static_cast<float>(node.real("softcap")); cap > 0) problem.add_op(kCapScores, cap);
  if (bias != nullptr) problem.add_op(kAddMask, 0, bias);
  if (const Value sinks = problem.values[kE] = node.input(kGroupSinks); sinks != nullptr) {
    problem.axes[kE] = Axes({{}, {.from = 0}, {}, {}});
    sizes.has_sinks = 1;
  }
  add_attention(step, std::move(problem));
}

}  // namespace

bool accepts_attention(Group group) {
  read_group(group);
  return true;
}

void lower_attention_group(Step& step) { add_attention(step, read_group(step.group)); }

constexpr Family kAttention{[](Node node) { return node.is("Attention") || node.is("JoinedAttention"); },
                            check_attention,
                            [](Step& step) { add_attention(step, read_node(step.nodes[0], nullptr)); }};
constexpr Family kGroupQueryAttention{[](Node node) { return node.is("GroupQueryAttention"); },
                                      check_group_query, lower_group_query};

}  // namespace opencl
