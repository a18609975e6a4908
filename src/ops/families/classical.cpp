// What classical machine learning needs besides products and elementwise arithmetic.

#include <algorithm>
#include <cmath>

#include "base/interruption.hpp"
#include "ops/geometry/coupling.hpp"
#include "ops/geometry/forest.hpp"
#include "ops/reference/checks.hpp"
#include "ops/reference/doubles.hpp"

namespace marquet {
namespace {

void expect_plain_floats(const Inference& rule, size_t input) {
  expect_dtype(rule, input, {DType::kFloat32, DType::kFloat64});
}

void infer_trees(const Inference& rule) {
  expect_plain_floats(rule, Forest::kX);
  for (size_t input = Forest::kRoots; input < Forest::kInputCount; ++input) {
    const bool is_real = input == Forest::kSplits || input == Forest::kVoteWeights;
    expect_dtype(rule, input, {is_real ? DType::kFloat64 : DType::kInt32});
    expect_rank(rule, input, input == Forest::kBranches ? 2 : 1);
  }
  expect_shape(rule, Forest::kBranches, {kUnknown, Branch::kFields});
  const int64_t branches = shape_of_rank(rule, Forest::kBranches, 2)[0];
  if (branches != kUnknown) expect_shape(rule, Forest::kSplitStarts, {branches + 1});
  expect_shape(rule, Forest::kVoteTargets, {rule.type(Forest::kVoteWeights).count()});
  aggregate_of(rule.node);
  const int64_t targets = rule.node.integer("targets");
  require(targets > 0 && targets < INT32_MAX, "it can't have {} targets", targets);
  const Shape x = shape_of_rank(rule, Forest::kX, 2);
  const int64_t features = rule.node.integer("features");
  if (x[1] != kUnknown && x[1] < features)
    invalid("the trees read {} features, but {} has only {}", features, rule.mention(Forest::kX), x[1]);
  rule.set_shape(0, {x[0], targets});
}

bool passes(const Branch& branch, std::span<const double> splits, double x) {
  if (branch.missing_is_true != 0 && std::isnan(x)) return true;
  switch (branch.test) {
    case Branch::kAtMost:
      return x <= splits[0];
    case Branch::kBelow:
      return x < splits[0];
    case Branch::kAtLeast:
      return x >= splits[0];
    case Branch::kAbove:
      return x > splits[0];
    case Branch::kNotEqual:
      return x != splits[0];
    default:
      return std::find(splits.begin(), splits.end(), x) != splits.end();
  }
}

template <class T>
void score_row(const Forest& forest, const T* x, std::span<T> scores) {
  const bool sums = forest.aggregate == Aggregate::kSum;
  std::fill(scores.begin(), scores.end(), sums ? 0 : NAN);
  for (int32_t at : forest.roots) {
    int64_t work = 0;
    while (!is_leaf(at)) {
      const Branch& branch = forest.branches[at];
      const std::span<const double> splits = forest.splits_of(at);
      work += 8 + std::ssize(splits);
      at = passes(branch, splits, x[branch.feature]) ? branch.if_true : branch.if_false;
    }
    for (int32_t vote = forest.vote_starts[~at]; vote < forest.vote_starts[~at + 1]; ++vote, ++work) {
      T& score = scores[forest.vote_targets[vote]];
      score = with_vote(forest.aggregate, score, static_cast<T>(forest.vote_weights[vote]));
    }
    count_work(work + 1);
  }
  for (T& score : scores) score = !sums && std::isnan(score) ? 0 : score;
}

void evaluate_trees(const Evaluation& call) {
  // Constants may be misaligned.
  TensorRef inputs[Forest::kInputCount];
  for (size_t i = Forest::kRoots; i < Forest::kInputCount; ++i) {
    inputs[i] = call.inputs[i];
    if (reinterpret_cast<uintptr_t>(inputs[i].data) % dtype_size(inputs[i].dtype()) == 0) continue;
    inputs[i].data = inputs[i].dtype() == DType::kInt32
                         ? static_cast<void*>(read_as<int32_t>(inputs[i], call.scratch).data())
                         : read_as<double>(inputs[i], call.scratch).data();
  }
  const Forest forest(call.node, inputs);
  const TensorRef x = call.input(Forest::kX);
  const auto score_rows = [&]<class T>(T*) {
    for (int64_t row = 0; row < x.shape()[0]; ++row) {
      score_row<T>(forest, x.as<T>() + row * x.shape()[1],
                   {call.output(0).as<T>() + row * forest.targets, static_cast<size_t>(forest.targets)});
    }
  };
  x.dtype() == DType::kFloat32 ? score_rows(x.as<float>()) : score_rows(x.as<double>());
}

// As if the trees were balanced.
double flops_of_trees(const Graph& graph, const Node& node) {
  const auto count = [&](size_t input) {
    return static_cast<double>(graph.type(node.inputs[input]).count());
  };
  const double trees = count(Forest::kRoots);
  const double depth = std::log2(2 + count(Forest::kSplits) / std::max(trees, 1.0));
  return static_cast<double>(graph.type(node.outputs[0]).shape[0]) * trees * (depth + 1);
}

void infer_distances(const Inference& rule) {
  expect_plain_floats(rule, 0);
  rule.require_same_dtype({0, 1});
  choice_of(rule.node, "metric", {"sqeuclidean", "euclidean"});
  const Shape a = shape_of_rank(rule, 0, 2);
  const Shape b = shape_of_rank(rule, 1, 2);
  if (!sizes_agree(a[1], b[1])) invalid("{} has {} features, but must have {}", rule.mention(0), a[1], b[1]);
  rule.set_shape(0, {a[0], b[0]});
}

void evaluate_distances(const Evaluation& call) {
  const Doubles a = read_reals(call.input(0), call.scratch);
  const Doubles b = read_reals(call.input(1), call.scratch);
  const TensorRef y = call.output(0);
  const int64_t features = call.input(0).shape()[1];
  const int64_t points = y.shape()[1];
  const bool takes_root = call.node.text("metric") == "euclidean";
  const Doubles distances = call.scratch.take<double>(y.count());
  for (int64_t row = 0; row < y.shape()[0]; ++row) {
    count_work(3 * std::ssize(b));
    for (int64_t point = 0; point < points; ++point) {
      double sum = 0;
      for (int64_t i = 0; i < features; ++i) {
        const double difference = a[row * features + i] - b[point * features + i];
        sum += difference * difference;
      }
      distances[row * points + point] = takes_root ? std::sqrt(sum) : sum;
    }
  }
  write_reals(distances, y, call.scratch);
}

double flops_of_distances(const Graph& graph, const Node& node) {
  return 3 * static_cast<double>(graph.type(node.outputs[0]).count()) *
         static_cast<double>(graph.type(node.inputs[0]).shape[1]);
}

void infer_coupling(const Inference& rule) {
  expect_dtype(rule, 0, {DType::kFloat32});
  const int64_t classes = rule.node.integer("classes");
  require(classes >= 2 && classes <= INT16_MAX, "it can't have {} classes", classes);
  expect_shape(rule, 0, {kUnknown, classes * (classes - 1) / 2});
  rule.set_shape(0, {shape_of_rank(rule, 0, 2)[0], classes});
}

void evaluate_coupling(const Evaluation& call) {
  const TensorRef x = call.input(0);
  const int64_t classes = call.node.integer("classes");
  float* room = call.scratch.take<float>(coupling_room(classes)).data();
  for (int64_t row = 0; row < x.shape()[0]; ++row) {
    count_work(32 * classes * classes);
    couple_pairs(x.as<float>() + row * x.shape()[1], classes, call.output(0).as<float>() + row * classes,
                 room);
  }
}

constexpr OpDef kClassicalOps[] = {
    {.op = Op::kTreeEnsemble,
     .summary =
         "Of rows of features and the seven arrays that [classical-ml.md](classical-ml.md#in-the-graph) "
         "describes: the `sum`, `min` or `max` of the votes of each row's leaves, for each target.",
     .inputs = {Forest::kInputCount, Forest::kInputCount},
     .attributes = "aggregate:string=sum features:int targets:int=1",
     .flags = kWidensQuantized,
     .infer = infer_trees,
     .evaluate = evaluate_trees,
     .flops = flops_of_trees},
    {.op = Op::kCDist,
     .summary =
         "Of two matrices: the `sqeuclidean` or `euclidean` distance from each row of the first to each "
         "row of the second.",
     .inputs = {2, 2},
     .attributes = "metric:string=sqeuclidean",
     .flags = kWidensQuantized,
     .infer = infer_distances,
     .evaluate = evaluate_distances,
     .flops = flops_of_distances},
    {.op = Op::kPairwiseCoupling,
     .summary =
         "Each row has, for the pairs of classes (0, 1), (0, 2), ... (1, 2), ..., the probability that "
         "the first wins. Gives each class's probability, as libsvm does.",
     .attributes = "classes:int",
     .flags = kWidensQuantized,
     .infer = infer_coupling,
     .evaluate = evaluate_coupling},
};

}  // namespace

std::span<const OpDef> classical_ops() { return kClassicalOps; }

}  // namespace marquet
