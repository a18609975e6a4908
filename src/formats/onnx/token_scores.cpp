#include "formats/onnx/token_scores.hpp"

#include <algorithm>
#include <limits>

namespace marquet::onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Park and Miller's generator, which ONNX Runtime draws from on Linux. Its n-th number is the seed times a
// factor to the n-th power, so it needs no state. The result is from 0 to 1.
ValueId minimal_standard(Composer& graph, ValueId seed, ValueId n) {
  constexpr int64_t kModulus = INT32_MAX;
  constexpr int64_t kRadix = 256;
  constexpr int kDigits = 4;
  const auto rest = [&](ValueId x, int64_t divisor) {
    return graph.op(Op::kMod, {x, graph.integer(divisor)});
  };
  ValueId number = graph.op(Op::kMax, {rest(seed, kModulus), graph.integer(1)});
  int64_t factor = 16807;
  for (int digit = 0; digit < kDigits; ++digit) {
    Ints powers{1};
    while (std::ssize(powers) < kRadix) powers.push_back(powers.back() * factor % kModulus);
    factor = powers.back() * factor % kModulus;
    number = rest(graph.mul(number, graph.gather(graph.integers(powers), rest(n, kRadix))), kModulus);
    n = graph.div(n, graph.integer(kRadix));
  }
  return graph.scaled(graph.cast(number, DType::kFloat64), 1.0 / kModulus);
}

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

ValueId keep_likeliest(Composer& graph, ValueId scores, double share, int64_t least, double filler) {
  const ValueId vocabulary = graph.size(scores, 1);
  const Values sorted = graph.op_with_outputs(2, Op::kTopK, {scores, vocabulary});
  const ValueId before = graph.op(Op::kCumSum, {graph.op(Op::kSoftmax, {sorted[0]}), graph.integer(1)},
                                  {{"exclusive", int64_t{1}}});
  const ValueId is_kept = graph.op(
      Op::kOr, {graph.op(Op::kLess, {before, graph.scalar_like(before, share)}),
                graph.op(Op::kLess, {graph.range(vocabulary), graph.integer(std::max<int64_t>(least, 1))})});
  return graph.op(Op::kScatterElements,
                  {scores, sorted[1], graph.where(is_kept, sorted[0], graph.scalar_like(scores, filler))},
                  {{"axis", int64_t{1}}});
}

ValueId draw_tokens(Composer& graph, ValueId scores, ValueId seed, ValueId turn) {
  const ValueId rows = graph.size(scores, 0);
  // ONNX Runtime makes a draw from two numbers, of which the second gives the leading digits.
  const ValueId places =
      graph.scaled(graph.shifted(graph.add(graph.range(rows), graph.mul(turn, rows)), 1), 2);
  const ValueId sums = graph.op(
      Op::kCumSum, {graph.cast(graph.op(Op::kSoftmax, {scores}), DType::kFloat64), graph.integer(1)});
  const ValueId total = graph.gather(sums, graph.integers({-1}), 1);
  const ValueId draws = graph.mul(graph.unsqueeze(minimal_standard(graph, seed, places), {1}), total);
  const ValueId tokens =
      graph.reduce(Op::kReduceSum, graph.cast(graph.op(Op::kLessOrEqual, {sums, draws}), DType::kInt64),
                   graph.integers({1}));
  return ban(graph, scores,
             graph.op(Op::kNot, {graph.op(Op::kEqual, {graph.range(graph.size(scores, 1)), tokens})}));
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
