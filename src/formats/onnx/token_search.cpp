#include "formats/onnx/token_search.hpp"

#include <limits>

#include "formats/onnx/token_scores.hpp"

namespace marquet::onnx {
namespace {

constexpr double kNever = -std::numeric_limits<double>::infinity();

Values largest(Composer& graph, ValueId scores, ValueId count) {
  return graph.op_with_outputs(2, Op::kTopK, {scores, count});
}

// For each item, its own entries along the second axis.
ValueId pick(Composer& graph, ValueId x, ValueId indices) {
  return graph.op(Op::kGather, {x, indices}, {{"axis", int64_t{1}}, {"batch_dims", int64_t{1}}});
}

ValueId leading(Composer& graph, ValueId x, ValueId count) {
  return graph.slice(x, 1, graph.integers({0}), count);
}

}  // namespace

ValueId TokenSearch::rows_of_items(ValueId batch) const {
  return graph.div(graph.range(graph.mul(batch, beams)), beams);
}

Values TokenSearch::start(ValueId prompts) const {
  const ValueId batch = graph.size(prompts, 0);
  const ValueId done =
      graph.filled(graph.concat({batch, graph.integers({1})}), graph.scalar(DType::kBool, 0));
  if (beams == kNone) return {prompts, done};
  const ValueId each = graph.concat({batch, beams});
  // The beams are all alike at first, so only one of them may be extended.
  constexpr double kFarBehind = -1e9;
  const ValueId scores =
      graph.where(graph.op(Op::kEqual, {graph.range(beams), graph.integer(0)}),
                  graph.scalar(DType::kFloat32, 0), graph.scalar(DType::kFloat32, kFarBehind));
  return {graph.gather(prompts, rows_of_items(batch)), done, graph.op(Op::kExpand, {scores, each}),
          graph.filled(graph.concat({each, max_length}), graph.integer(pad_id)),
          graph.filled(each, graph.scalar(DType::kFloat32, kNever))};
}

ValueId TokenSearch::padded(ValueId ids) const {
  const ValueId pads = graph.concat({graph.integers({0}), graph.sub(max_length, graph.size(ids, -1))});
  return graph.op(Op::kPad, {ids, pads, graph.integer(pad_id), graph.integers({-1})});
}

ValueId TokenSearch::per_token(ValueId scores, ValueId ids) const {
  const ValueId length = graph.cast(graph.size(ids, -1), DType::kFloat32);
  return graph.div(scores, length_penalty == kNone ? length : graph.op(Op::kPow, {length, length_penalty}));
}

// Of the sequences that have ended so far and these, which are batch x beams x length.
void TokenSearch::keep_best(Values& state, ValueId ids, ValueId scores) const {
  scores = ban(graph, per_token(scores, ids), state[kSearchDone]);
  const Values best = largest(graph, graph.concat({state[kSearchBestScores], scores}, 1), beams);
  state[kSearchBestScores] = best[0];
  state[kSearchBestIds] = pick(graph, graph.concat({state[kSearchBestIds], padded(ids)}, 1), best[1]);
}

ValueId TokenSearch::extend(Values& state, ValueId scores) const {
  const ValueId ids = state[kSearchIds];
  const auto is_end = [&](ValueId token) { return graph.op(Op::kEqual, {token, graph.integer(end_id)}); };
  if (beams == kNone) {
    const ValueId tokens = graph.op(Op::kArgMax, {scores}, {{"axis", int64_t{1}}});
    state[kSearchDone] = graph.op(Op::kOr, {state[kSearchDone], is_end(tokens)});
    state[kSearchIds] =
        graph.concat({ids, graph.where(state[kSearchDone], graph.integer(pad_id), tokens)}, 1);
    return kNone;
  }
  const ValueId batch = graph.size(state[kSearchDone], 0);
  const ValueId vocabulary = graph.size(scores, 1);
  const ValueId totals = graph.add(scores, graph.reshape(state[kSearchScores], {-1, 1}));
  // At most half of these can end a sequence.
  const Values candidates =
      largest(graph, graph.op(Op::kReshape, {totals, graph.concat({batch, graph.integers({-1})})}),
              graph.scaled(beams, 2));
  const ValueId tokens = graph.op(Op::kMod, {candidates[1], vocabulary});
  const ValueId sources = graph.add(graph.div(candidates[1], vocabulary),
                                    graph.unsqueeze(graph.mul(graph.range(batch), beams), {1}));
  const ValueId ends = is_end(tokens);
  keep_best(state, graph.gather(ids, leading(graph, sources, beams)),
            leading(graph, ban(graph, candidates[0], graph.op(Op::kNot, {ends})), beams));

  const ValueId worst = graph.reduce(Op::kReduceMin, state[kSearchBestScores], graph.integers({1}));
  ValueId is_settled = graph.op(Op::kGreater, {worst, graph.scalar_like(worst, kNever)});
  if (!stops_early) {
    const ValueId hope = per_token(leading(graph, candidates[0], graph.integers({1})), ids);
    is_settled = graph.op(Op::kAnd, {is_settled, graph.op(Op::kGreaterOrEqual, {worst, hope})});
  }
  state[kSearchDone] = graph.op(Op::kOr, {state[kSearchDone], is_settled});

  const Values kept = largest(graph, ban(graph, candidates[0], ends), beams);
  const ValueId rows = graph.flattened(pick(graph, sources, kept[1]));
  state[kSearchScores] = kept[0];
  state[kSearchIds] =
      graph.concat({graph.gather(ids, rows), graph.reshape(pick(graph, tokens, kept[1]), {-1, 1})}, 1);
  return rows;
}

ValueId TokenSearch::goes_on(const Values& state) const {
  const ValueId open = graph.cast(graph.op(Op::kNot, {state[kSearchDone]}), DType::kInt64);
  const ValueId is_open = graph.op(Op::kGreater, {graph.op(Op::kReduceSum, {open}), graph.integer(0)});
  return graph.as_scalar(
      graph.op(Op::kAnd, {is_open, graph.op(Op::kLess, {graph.size(state[kSearchIds], 1), max_length})}));
}

Values TokenSearch::results(Values state, ValueId count) const {
  const ValueId ids = state[kSearchIds];
  if (beams == kNone) return {graph.cast(padded(ids), DType::kInt32)};
  const ValueId sizes = graph.concat({graph.shape(state[kSearchScores]), graph.size(ids, 1)});
  keep_best(state, graph.op(Op::kReshape, {ids, sizes}), state[kSearchScores]);
  // Gather refuses a count beyond the beams, where Slice would not.
  const ValueId wanted = graph.range(count);
  return {graph.cast(graph.gather(state[kSearchBestIds], wanted, 1), DType::kInt32),
          graph.gather(state[kSearchBestScores], wanted, 1)};
}

}  // namespace marquet::onnx
