#include "formats/onnx/token_scores.hpp"

#include <limits>

namespace marquet::onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

}  // namespace

ValueId ban(Composer& graph, ValueId scores, ValueId banned) {
  return graph.where(banned, graph.scalar_like(scores, -kInfinity), scores);
}

ValueId ban_repeated_ngrams(Composer& graph, ValueId scores, ValueId ids, int64_t size) {
  require(size > 0 && size <= INT32_MAX, "the size of an n-gram is {}", size);
  const ValueId context = graph.integers({size - 1});
  const ValueId followers = graph.slice(ids, 1, context, graph.integers({INT64_MAX}));
  const ValueId count = graph.size(followers, 1);
  const ValueId places = graph.add(graph.unsqueeze(graph.range(count), {1}), graph.range(context));
  // A sequence that is too short has no followers, and then no tokens are read.
  const ValueId latest = graph.op(Op::kExpand, {graph.add(graph.range(context), count), graph.shape(places)});
  const ValueId same = graph.op(Op::kEqual, {graph.gather(ids, places, 1), graph.gather(ids, latest, 1)});
  const ValueId matches =
      graph.reduce(Op::kReduceSum, graph.cast(same, DType::kInt64), graph.integers({2}), false);
  const ValueId ceilings =
      ban(graph, graph.scalar_like(scores, kInfinity), graph.op(Op::kEqual, {matches, context}));
  return graph.op(Op::kScatterElements, {scores, followers, ceilings},
                  {{"axis", int64_t{1}}, {"reduction", "min"}});
}

ValueId penalize_repeats(Composer& graph, ValueId scores, ValueId ids, ValueId penalty) {
  const Attributes along_rows{{"axis", int64_t{1}}};
  const ValueId given = graph.op(Op::kGatherElements, {scores, ids}, along_rows);
  const ValueId lowered = graph.where(graph.op(Op::kLess, {given, graph.scalar_like(given, 0)}),
                                      graph.mul(given, penalty), graph.div(given, penalty));
  return graph.op(Op::kScatterElements, {scores, ids, lowered}, along_rows);
}

ValueId follow_timestamps(Composer& graph, ValueId scores, ValueId ids, const WhisperTokens& tokens) {
  // One second.
  constexpr int64_t kLatestStart = 50;
  const ValueId rows = graph.integers({1});
  const ValueId all = graph.range(graph.size(scores, 1));
  const ValueId first = graph.integer(tokens.first_timestamp);
  const auto both = [&](ValueId a, ValueId b) { return graph.op(Op::kAnd, {a, b}); };
  const auto negated = [&](ValueId a) { return graph.op(Op::kNot, {a}); };
  const auto below = [&](ValueId a, ValueId b) { return graph.op(Op::kLess, {a, b}); };
  const auto is_timestamp = [&](ValueId id) { return graph.op(Op::kGreaterOrEqual, {id, first}); };
  // The largest id in a range of places, which may be empty.
  const auto largest = [&](int64_t start, int64_t end) {
    return graph.reduce(Op::kReduceMax, graph.slice(ids, 1, graph.integers({start}), graph.integers({end})),
                        rows);
  };
  const ValueId has_begun = is_timestamp(largest(0, -1));
  const ValueId ends_in_one = is_timestamp(largest(-1, INT64_MAX));
  const ValueId is_open = both(both(ends_in_one, has_begun), negated(is_timestamp(largest(-2, -1))));
  const ValueId earliest = graph.add(largest(0, INT64_MAX), graph.cast(negated(is_open), DType::kInt64));

  Values bans{both(both(ends_in_one, negated(is_open)), is_timestamp(all)),
              both(is_open, below(all, graph.integer(tokens.end))),
              both(is_timestamp(all), below(all, earliest)),
              both(negated(has_begun), below(graph.shifted(first, kLatestStart), all))};
  for (const int64_t id : tokens.never) bans.push_back(graph.op(Op::kEqual, {all, graph.integer(id)}));
  for (const int64_t id : tokens.only_at_first)
    bans.push_back(both(has_begun, graph.op(Op::kEqual, {all, graph.integer(id)})));
  for (const ValueId banned : bans) scores = ban(graph, scores, banned);

  const ValueId split = graph.integers({tokens.first_timestamp});
  const ValueId timestamps =
      graph.reduce(Op::kReduceLogSumExp, graph.slice(scores, 1, split, graph.integers({INT64_MAX})), rows);
  const ValueId text = graph.reduce(Op::kReduceMax, graph.slice(scores, 1, graph.integers({0}), split), rows);
  return ban(graph, scores, both(below(text, timestamps), below(all, first)));
}

}  // namespace marquet::onnx
