// The linear models and support vector machines of ai.onnx.ml, as products.

#include <algorithm>

#include "formats/onnx/classical.hpp"

namespace marquet::onnx {
namespace {

ValueId float_rows(Call& call) { return call.cast(input_rows(call), DType::kFloat32); }

// A list attribute as a matrix that has a column for each feature of x.
ValueId feature_matrix(Call& call, std::string_view key, int64_t rows, ValueId x) {
  const std::span<const double> values = real_list(call, key);
  require(rows > 0 && !values.empty() && std::ssize(values) % rows == 0,
          "attribute {} has {} entries, which don't make {} rows", Quoted{key}, values.size(), rows);
  const int64_t features = std::ssize(values) / rows;
  const int64_t given = call.known_size(x, 1);
  require(given == kUnknown || given == features, "attribute {} is for {} features, but the input has {}",
          Quoted{key}, features, given);
  return real_constant(call, DType::kFloat32, values, {rows, features});
}

ValueId dot_products(Call& call, ValueId x, ValueId rows) {
  return call.op(Op::kMatMul, {x, call.transpose(rows, {1, 0})});
}

ValueId float_list(Call& call, std::string_view key, int64_t length) {
  const std::span<const double> values = real_list(call, key);
  expect_length(key, values.size(), length);
  return real_constant(call, DType::kFloat32, values);
}

ValueId linear_scores(Call& call, int64_t targets) {
  const ValueId x = float_rows(call);
  const ValueId products = dot_products(call, x, feature_matrix(call, "coefficients", targets, x));
  return real_list(call, "intercepts").empty() ? products
                                               : call.add(products, float_list(call, "intercepts", targets));
}

Values linear_regressor(Call& call) {
  return {transformed(call, linear_scores(call, call.int_attribute("targets", 1)), post_transform_of(call))};
}

Values linear_classifier(Call& call) {
  call.disregard("multi_class");
  const ValueId labels = strings_or_ints(call, "classlabels_strings", "classlabels_ints");
  const int64_t classes = call.known_size(labels, 0);
  const PostTransform transform = post_transform_of(call);
  const bool has_one_score = classes == 2 && real_list(call, "intercepts").size() == 1;
  const ValueId scores = linear_scores(call, has_one_score ? 1 : classes);
  if (!has_one_score) return {best_labels(call, labels, scores), transformed(call, scores, transform)};
  return {binary_labels(call, labels, exceeds(call, scores, 0)),
          scores_of_both(call, scores, transform, true)};
}

// The kernel function of each row and each support vector.
ValueId kernel_matrix(Call& call, ValueId x, int64_t vectors) {
  enum Kernel : uint8_t { kLinear, kPolynomial, kRadial, kSigmoid };
  const int kernel = choice_attribute(call, "kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"}, "LINEAR");
  constexpr double kZeros[3] = {};
  const std::span<const double> given = real_list(call, "kernel_params");
  const std::span<const double> parameters = given.empty() ? kZeros : given;
  expect_length("kernel_params", parameters.size(), 3);
  const double gamma = parameters[0];
  const double degree = parameters[2];
  const ValueId supports = feature_matrix(call, "support_vectors", vectors, x);
  if (kernel == kRadial) return call.op(Op::kExp, {call.scaled(call.op(Op::kCDist, {x, supports}), -gamma)});
  const ValueId products = dot_products(call, x, supports);
  if (kernel == kLinear) return products;
  const ValueId base = call.shifted(call.scaled(products, gamma), parameters[1]);
  if (kernel == kSigmoid) return call.op(Op::kTanh, {base});
  if (degree != 2 && degree != 3) return call.op(Op::kPow, {base, call.scalar_like(base, degree)});
  return call.mul(call.mul(base, base), degree == 3 ? base : kNone);
}

// A machine without support vectors, which adds its first `rho` to every score.
ValueId linear_machine(Call& call, ValueId x, int64_t targets) {
  call.disregard("kernel_type kernel_params support_vectors prob_a prob_b");
  const std::span<const double> rho = real_list(call, "rho");
  require(!rho.empty(), "attribute \"rho\" is missing");
  return call.shifted(dot_products(call, x, feature_matrix(call, "coefficients", targets, x)), rho[0]);
}

Values svm_regressor(Call& call) {
  // It has no effect in ONNX Runtime.
  post_transform_of(call);
  const int64_t vectors = call.int_attribute("n_supports", 0);
  ValueId y = float_rows(call);
  if (vectors == 0) {
    y = linear_machine(call, y, 1);
  } else {
    y = kernel_matrix(call, y, vectors);
    y = call.op(Op::kMatMul, {y, call.reshape(float_list(call, "coefficients", vectors), {vectors, 1})});
    y = call.add(y, float_list(call, "rho", 1));
  }
  if (!call.flag("one_class")) return {y};
  return {call.where(exceeds(call, y, 0), call.scalar_like(y, 1), call.scalar_like(y, -1))};
}

// Pairs of classes go (0, 1), (0, 2), ... (1, 2), ...
template <class Body>
void for_each_pair(int64_t classes, Body body) {
  for (int64_t first = 0; first < classes; ++first) {
    for (int64_t second = first + 1; second < classes; ++second) body(first, second);
  }
}

// For each pair of classes, a margin that is positive if the first wins. Each class's vectors have a
// coefficient for each other class.
ValueId pair_margins(Call& call, ValueId x, std::span<const int64_t> counts) {
  const int64_t classes = std::ssize(counts);
  const int64_t others = classes - 1;
  const ValueId rho = float_list(call, "rho", checked_mul(classes, others) / 2);
  int64_t vectors = 0;
  for (const int64_t count : counts) {
    require(count >= 0, "a class has {} support vectors", count);
    vectors = checked_add(vectors, count);
  }
  const ValueId kernels = kernel_matrix(call, x, vectors);
  const ValueId coefficients =
      call.reshape(float_list(call, "coefficients", checked_mul(others, vectors)), {others, vectors});
  if (classes == 2) return call.add(dot_products(call, kernels, coefficients), rho);
  Values parts;
  int64_t start = 0;
  for (const int64_t count : counts) {
    parts.push_back(dot_products(call, columns_of(call, kernels, start, start + count),
                                 columns_of(call, coefficients, start, start + count)));
    start += count;
  }
  const ValueId sums = call.concat(std::move(parts), 1);
  Ints of_firsts;
  Ints of_seconds;
  for_each_pair(classes, [&](int64_t first, int64_t second) {
    of_firsts.push_back(first * others + second - 1);
    of_seconds.push_back(second * others + first);
  });
  return call.add(call.add(call.gather(sums, call.integers(of_firsts), 1),
                           call.gather(sums, call.integers(of_seconds), 1)),
                  rho);
}

// How many of its pairs each class wins.
ValueId pair_votes(Call& call, ValueId margins, int64_t classes) {
  const Shape shape{call.known_size(margins, 1), classes};
  call.surroundings().tensors().admit(DType::kFloat32, shape);
  Tensor changes(DType::kFloat32, shape);
  const std::span<float> rows = changes.mutable_data<float>();
  std::ranges::fill(rows, 0.0F);
  Reals as_second(classes);
  int64_t pair = 0;
  for_each_pair(classes, [&](int64_t first, int64_t second) {
    rows[pair * classes + first] = 1;
    rows[pair++ * classes + second] = -1;
    ++as_second[second];
  });
  const ValueId wins = call.cast(exceeds(call, margins, 0), DType::kFloat32);
  return call.add(call.op(Op::kMatMul, {wins, call.draft().builder.constant(std::move(changes))}),
                  call.floats(as_second));
}

// Platt's scaling of each pair's margin, and then their coupling.
ValueId class_probabilities(Call& call, ValueId margins, int64_t classes) {
  constexpr double kLeast = 1e-7;
  const int64_t pairs = call.known_size(margins, 1);
  const ValueId logits =
      call.add(call.mul(margins, float_list(call, "prob_a", pairs)), float_list(call, "prob_b", pairs));
  const ValueId wins = call.op(Op::kSigmoid, {call.op(Op::kNeg, {logits})});
  const ValueId bounded =
      call.op(Op::kClip, {wins, call.scalar_like(wins, kLeast), call.scalar_like(wins, 1 - kLeast)});
  return call.op(Op::kPairwiseCoupling, {bounded}, {{"classes", classes}});
}

// With two classes, a best score that passes the threshold chooses the second, whichever class has it.
ValueId linear_machine_labels(Call& call, ValueId labels, ValueId scores) {
  if (call.known_size(labels, 0) != 2 || !real_list(call, "prob_a").empty())
    return best_labels(call, labels, scores);
  const ValueId first = columns_of(call, scores, 0, 1);
  const bool is_margin = std::ranges::any_of(real_list(call, "coefficients"), [](double x) { return x < 0; });
  const ValueId passes = is_margin ? exceeds(call, first, 0)
                                   : call.op(Op::kGreaterOrEqual, {first, call.scalar_like(first, 0.5)});
  const ValueId is_better = call.op(Op::kGreater, {columns_of(call, scores, 1, 2), first});
  return binary_labels(call, labels, call.op(Op::kOr, {passes, is_better}));
}

Values svm_classifier(Call& call) {
  const ValueId labels = strings_or_ints(call, "classlabels_strings", "classlabels_ints");
  const int64_t classes = call.known_size(labels, 0);
  const PostTransform transform = post_transform_of(call);
  const ValueId x = float_rows(call);
  const std::span<const int64_t> counts = int_list(call, "vectors_per_class");
  if (std::ranges::all_of(counts, [](int64_t count) { return count == 0; })) {
    const ValueId scores = linear_machine(call, x, classes);
    return {linear_machine_labels(call, labels, scores), transformed(call, scores, transform)};
  }
  require(classes >= 2, "support vectors need at least 2 classes");
  expect_length("vectors_per_class", counts.size(), classes);
  const ValueId margins = pair_margins(call, x, counts);
  const ValueId best = classes == 2
                           ? binary_labels(call, labels, call.op(Op::kNot, {exceeds(call, margins, 0)}))
                           : best_labels(call, labels, pair_votes(call, margins, classes));
  if (real_list(call, "prob_a").size() + real_list(call, "prob_b").size() > 0)
    return {best, transformed(call, class_probabilities(call, margins, classes), transform)};
  if (classes > 2) return {best, transformed(call, margins, transform)};
  return {best, scores_of_both(call, margins, transform, transform != PostTransform::kNone)};
}

constexpr Converter kPredictorsConverters[] = {
    {"ai.onnx.ml.LinearClassifier", linear_classifier}, {"ai.onnx.ml.LinearRegressor", linear_regressor},
    {"ai.onnx.ml.SVMClassifier", svm_classifier},       {"ai.onnx.ml.SVMRegressor", svm_regressor},
    {"com.microsoft.CDist", nullptr, "metric"},
};

}  // namespace

std::span<const Converter> predictors_converters() { return kPredictorsConverters; }

}  // namespace marquet::onnx
