// The tree ensembles of ai.onnx.ml.

#include <algorithm>
#include <cmath>

#include "formats/onnx/forest_reader.hpp"

namespace marquet::onnx {
namespace {

// The numbers are TreeEnsemble's.
enum class Aggregation : uint8_t { kAverage, kSum, kMin, kMax };

ValueId tree_input(Call& call) {
  const ValueId rows = input_rows(call);
  return call.dtype(rows) == DType::kFloat64 ? rows : call.cast(rows, DType::kFloat32);
}

ValueId aggregated(Call& call, const Trees& trees, Aggregation aggregation) {
  constexpr std::string_view kNames[] = {"sum", "sum", "min", "max"};
  const ValueId scores = tree_scores(call, tree_input(call), trees, kNames[static_cast<int>(aggregation)]);
  if (aggregation != Aggregation::kAverage) return scores;
  return call.div(scores, call.scalar_like(scores, static_cast<double>(trees.roots.size())));
}

ValueId plus_base(Call& call, ValueId scores, std::span<const double> base) {
  if (std::ranges::all_of(base, [](double value) { return value == 0; })) return scores;
  return call.add(scores, real_constant(call, call.dtype(scores), base));
}

Values tree_ensemble(Call& call) {
  const int64_t aggregation = call.int_attribute("aggregate_function", 1);
  require(aggregation >= 0 && aggregation <= 3, "there is no aggregate_function {}", aggregation);
  const int64_t transform = call.int_attribute("post_transform", 0);
  require(transform >= 0 && transform <= 4, "there is no post_transform {}", transform);
  const DType dtype = call.dtype(call.input(0));
  require(is_float(dtype), "the input must hold floats, not {}", dtype);
  const ValueId scores = aggregated(call, read_trees(call), static_cast<Aggregation>(aggregation));
  return {call.cast(transformed(call, scores, static_cast<PostTransform>(transform)), dtype)};
}

Values tree_regressor(Call& call) {
  const Trees trees = read_old_trees(call, "target", call.int_attribute("n_targets"));
  const Reals base = list_or_tensor(call, "base_values");
  if (!base.empty()) expect_length("base_values", base.size(), trees.targets);
  const int aggregation =
      choice_attribute(call, "aggregate_function", {"AVERAGE", "SUM", "MIN", "MAX"}, "SUM");
  const ValueId scores =
      plus_base(call, aggregated(call, trees, static_cast<Aggregation>(aggregation)), base);
  return {transformed(call, call.cast(scores, DType::kFloat32), post_transform_of(call))};
}

bool has_vote_for(const Trees& trees, int32_t target) {
  return std::ranges::find(trees.vote_targets, target) != trees.vote_targets.end();
}

// Exporters give a binary classifier one score, as class 0's, which is really class 1's. It is a probability
// if no weight is negative, and otherwise a margin.
Values binary_classifier(Call& call, Trees trees, ValueId labels, const Reals& base,
                         PostTransform transform) {
  require(base.size() <= 2, "there are {} base_values for 2 classes", base.size());
  const bool has_first = has_vote_for(trees, 0);
  const bool has_second = has_vote_for(trees, 1);
  const bool is_probability =
      has_first != has_second &&
      std::ranges::none_of(trees.vote_weights, [](double weight) { return weight < 0; });
  const auto labels_by = [&](ValueId score) {
    return binary_labels(call, labels, exceeds(call, score, is_probability ? 0.5 : 0));
  };
  const auto result = [&](ValueId score, ValueId both) -> Values {
    return {labels_by(score), transformed(call, call.cast(both, DType::kFloat32), transform)};
  };
  if (!has_second) trees.targets = 1;
  const ValueId sums = aggregated(call, trees, Aggregation::kSum);
  if (!has_second) {
    const ValueId score = plus_base(call, sums, std::span(base).first(std::min<size_t>(base.size(), 1)));
    if (base.size() == 2) return result(score, call.op(Op::kPad, {score, call.integers({0, 0, 0, 1})}));
    return {labels_by(score),
            scores_of_both(call, call.cast(score, DType::kFloat32), transform, is_probability)};
  }
  if (has_first && base.size() == 2) {
    const ValueId score = call.shifted(columns_of(call, sums, 0, 1), base[1]);
    return result(score, call.concat({call.op(Op::kNeg, {score}), score}, 1));
  }
  Reals terms = has_first || base.size() == 2 ? base : Reals();
  terms.resize(2);
  const ValueId both = plus_base(call, sums, terms);
  return result(columns_of(call, both, 1, 2), both);
}

// Whether a row's best score might be the 0 of a class that got no vote. That takes a weight below 0, or a
// leaf whose votes are all 0, and a class that no tree always votes for.
bool may_favour_class_without_vote(const Trees& trees) {
  const auto leaves = static_cast<int32_t>(trees.vote_starts.size()) - 1;
  const auto votes_of = [&](int32_t leaf) { return trees.vote_starts[leaf + 1] - trees.vote_starts[leaf]; };
  if (std::ranges::all_of(trees.vote_weights, [](double weight) { return weight > 0; })) return false;
  // The one class that all of a subtree's leaves vote for, or else one of these.
  constexpr int32_t kAll = -1;
  constexpr int32_t kVaries = -2;
  std::vector<int32_t> of_leaves(leaves);
  for (int32_t leaf = 0; leaf < leaves; ++leaf) {
    of_leaves[leaf] = votes_of(leaf) == trees.targets ? kAll
                      : votes_of(leaf) == 1           ? trees.vote_targets[trees.vote_starts[leaf]]
                                                      : kVaries;
  }
  std::vector<int32_t> of_branches;
  const auto class_of = [&](int32_t at) { return is_leaf(at) ? of_leaves[~at] : of_branches[at]; };
  for (const Branch& branch : trees.branches)
    of_branches.push_back(class_of(branch.if_true) == class_of(branch.if_false) ? class_of(branch.if_true)
                                                                                : kVaries);
  std::vector<bool> is_certain(trees.targets);
  for (const int32_t root : trees.roots) {
    if (class_of(root) == kAll) return false;
    if (class_of(root) != kVaries) is_certain[class_of(root)] = true;
  }
  return std::find(is_certain.begin(), is_certain.end(), false) != is_certain.end();
}

Values tree_classifier(Call& call) {
  const ValueId labels = strings_or_ints(call, "classlabels_strings", "classlabels_int64s");
  Trees trees = read_old_trees(call, "class", call.known_size(labels, 0));
  Reals base = list_or_tensor(call, "base_values");
  const PostTransform transform = post_transform_of(call);
  if (trees.targets == 2) return binary_classifier(call, std::move(trees), labels, base, transform);
  if (!base.empty()) expect_length("base_values", base.size(), trees.targets);
  const ValueId scores = plus_base(call, aggregated(call, trees, Aggregation::kSum), base);
  ValueId ranks = scores;
  if (base.empty() && may_favour_class_without_vote(trees)) {
    std::ranges::fill(trees.vote_weights, 1);
    ranks = call.where(exceeds(call, aggregated(call, trees, Aggregation::kSum), 0), scores,
                       call.scalar_like(scores, -INFINITY));
  }
  return {best_labels(call, labels, ranks), transformed(call, call.cast(scores, DType::kFloat32), transform)};
}

constexpr Converter kTreesConverters[] = {
    {"ai.onnx.ml.TreeEnsemble", tree_ensemble},
    {"ai.onnx.ml.TreeEnsembleClassifier", tree_classifier},
    {"ai.onnx.ml.TreeEnsembleRegressor", tree_regressor},
};

}  // namespace

std::span<const Converter> trees_converters() { return kTreesConverters; }

}  // namespace marquet::onnx
