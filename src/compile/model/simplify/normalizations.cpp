// Recognises layer and RMS normalisation that exporters write out as arithmetic.

#include <algorithm>
#include <bit>
#include <utility>

#include "compile/model/simplify/rules.hpp"
#include "graph/convert.hpp"
#include "ops/geometry/reduce.hpp"

namespace marquet {
namespace {

// The mean of x over its last axes, in a shape that broadcasts back.
struct Mean {
  ValueId x = kNone;
  int axes = 0;

  bool operator==(const Mean&) const = default;
};

// scale / sqrt(mean(x * x) + epsilon), where the scale may be left out.
struct InverseSpread {
  Mean of;
  double epsilon = 0;
  ValueId scale = kNone;
  bool centres = false;  // The square of mean(x) is taken from mean(x * x).
};

class NormalizationMatcher {
 public:
  explicit NormalizationMatcher(const Rewriter& rewriter) : rewriter_(rewriter) {}

  const Node* made_by(ValueId value, Op op) const {
    const Node* node = rewriter_.producer(value, op);
    return node && is_float(rewriter_.type(value).dtype) && is_float(rewriter_.type(node->inputs[0]).dtype)
               ? node
               : nullptr;
  }

  // A scalar that adds no axes to a statistic of x.
  std::optional<double> number(ValueId value, ValueId x) const {
    return rewriter_.type(value).rank() <= std::max(rewriter_.type(x).rank(), 1) ? rewriter_.scalar(value)
                                                                                 : std::nullopt;
  }

  // `reshaped` is what later arithmetic and a Reshape make of a mean that drops its axes.
  std::optional<Mean> mean(ValueId value, ValueId reshaped = kNone) const {
    if (const Node* reshape = reshaped == kNone ? made_by(value, Op::kReshape) : nullptr) {
      reshaped = std::exchange(value, reshape->inputs[0]);
    }
    const Node* node = made_by(value, Op::kReduceMean);
    const Constant* listed = node ? rewriter_.graph.constant(node->input(1)) : nullptr;
    if (!listed) return std::nullopt;
    const TensorType& x = rewriter_.type(node->inputs[0]);
    int axes = 1;
    if (x.ranked) {
      const AxisMask mask = reduced_axes(rewriter_.graph, *node);
      axes = std::popcount(mask);
      if (axes == 0 || mask >> (x.rank() - axes) != (AxisMask{1} << axes) - 1) return std::nullopt;
    } else if (integers_of(*listed) != Ints{-1}) {
      return std::nullopt;
    }
    if (reshaped != kNone) {
      if (!x.is_static()) return std::nullopt;
      Shape kept = x.shape;
      std::fill(kept.end() - axes, kept.end(), 1);
      if (rewriter_.type(reshaped).shape != kept) return std::nullopt;
    } else if (node->integer("keepdims", 1) == 0) {
      return std::nullopt;
    }
    return Mean{node->inputs[0], axes};
  }

  // The x of which `of.x` is x - mean(x) over the same axes, or kNone.
  ValueId uncentered(const Mean& of) const {
    const Node* difference = made_by(of.x, Op::kSub);
    return difference && mean(difference->inputs[1]) == Mean{difference->inputs[0], of.axes}
               ? difference->inputs[0]
               : kNone;
  }

  // Of a variance, or a mean of squares, plus epsilon.
  std::optional<InverseSpread> variance(ValueId value) const {
    const Node* sum = made_by(value, Op::kAdd);
    for (size_t side = 0; sum && side < 2; ++side) {
      const std::optional<Mean> centred = difference_of_moments(sum->inputs[side]);
      const std::optional<Mean> of = centred ? centred : mean_of_squares(sum->inputs[side]);
      const std::optional<double> epsilon = of ? number(sum->inputs[1 - side], of->x) : std::nullopt;
      if (epsilon >= 0) return InverseSpread{.of = *of, .epsilon = *epsilon, .centres = centred.has_value()};
    }
    return std::nullopt;
  }

  // The x whose variance it is, or kNone if it is a plain mean of squares.
  ValueId varying(const InverseSpread& spread) const {
    return spread.centres ? spread.of.x : uncentered(spread.of);
  }

  // Of the number that a value is divided by.
  std::optional<InverseSpread> divisor(ValueId value) const {
    if (const Node* root = made_by(value, Op::kSqrt)) return variance(root->inputs[0]);
    return power_of_variance(value, 0.5);
  }

  // Of the number that a value is multiplied by.
  std::optional<InverseSpread> factor(ValueId value) const {
    const Node* product = made_by(value, Op::kMul);
    if (!product) return unscaled_factor(value);
    for (const size_t side : {0, 1}) {
      std::optional<InverseSpread> spread = unscaled_factor(product->inputs[side]);
      if (!spread || !is_parameter(product->inputs[1 - side], spread->of)) continue;
      spread->scale = product->inputs[1 - side];
      return spread;
    }
    return std::nullopt;
  }

  // Whether it is a constant with one element for each of those that are normalised together, as far as their
  // number is known.
  bool is_parameter(ValueId value, const Mean& of) const {
    const TensorType& type = rewriter_.type(value);
    const TensorType& x = rewriter_.type(of.x);
    if (!rewriter_.graph.constant(value) || type.dtype != x.dtype || type.count() <= 1) return false;
    if (type.rank() < of.axes || type.rank() > std::max(x.rank(), of.axes)) return false;
    for (int back = 1; back <= type.rank(); ++back) {
      const int64_t wanted = back > of.axes ? 1 : x.ranked ? x.shape[x.rank() - back] : kUnknown;
      if (wanted != kUnknown && type.shape[type.rank() - back] != wanted) return false;
    }
    return true;
  }

  // The other operand of a Mul that has this one, or kNone.
  ValueId cofactor(ValueId product, ValueId known) const {
    const Node* node = made_by(product, Op::kMul);
    if (!node) return kNone;
    return node->inputs[0] == known ? node->inputs[1] : node->inputs[1] == known ? node->inputs[0] : kNone;
  }

 private:
  // The x of x * x, or kNone.
  ValueId base_of_square(ValueId value) const {
    if (const Node* power = made_by(value, Op::kPow)) {
      return number(power->inputs[1], power->inputs[0]) == 2 ? power->inputs[0] : kNone;
    }
    const Node* product = made_by(value, Op::kMul);
    return product && product->inputs[0] == product->inputs[1] ? product->inputs[0] : kNone;
  }

  std::optional<Mean> mean_of_squares(ValueId value, ValueId reshaped = kNone) const {
    const std::optional<Mean> squares = mean(value, reshaped);
    const ValueId x = squares ? base_of_square(squares->x) : kNone;
    return x == kNone ? std::nullopt : std::optional(Mean{x, squares->axes});
  }

  // The x of max(x, 0), or the value itself.
  ValueId unclamped(ValueId value) const {
    if (const Node* relu = made_by(value, Op::kRelu)) return relu->inputs[0];
    const Node* larger = made_by(value, Op::kMax);
    for (size_t side = 0; larger && side < 2; ++side) {
      if (number(larger->inputs[1 - side], larger->inputs[side]) == 0) return larger->inputs[side];
    }
    return value;
  }

  // mean(x * x) - mean(x) * mean(x), as Flax and Keras write a variance.
  std::optional<Mean> difference_of_moments(ValueId value) const {
    const Node* reshape = made_by(value, Op::kReshape);
    const ValueId reshaped = reshape ? value : kNone;
    const Node* difference = made_by(unclamped(reshape ? reshape->inputs[0] : value), Op::kSub);
    const ValueId centre = difference ? base_of_square(difference->inputs[1]) : kNone;
    // Moments of different shapes would broadcast.
    if (centre == kNone || rewriter_.type(centre).shape != rewriter_.type(difference->inputs[0]).shape) {
      return std::nullopt;
    }
    const std::optional<Mean> of = mean_of_squares(difference->inputs[0], reshaped);
    return of == mean(centre, reshaped) ? of : std::nullopt;
  }

  std::optional<InverseSpread> power_of_variance(ValueId value, double exponent) const {
    const Node* power = made_by(value, Op::kPow);
    return power && number(power->inputs[1], power->inputs[0]) == exponent ? variance(power->inputs[0])
                                                                           : std::nullopt;
  }

  std::optional<InverseSpread> unscaled_factor(ValueId value) const {
    if (const Node* root = made_by(value, Op::kRsqrt)) return variance(root->inputs[0]);
    if (const Node* inverse = made_by(value, Op::kReciprocal)) return divisor(inverse->inputs[0]);
    const Node* quotient = made_by(value, Op::kDiv);
    if (quotient && number(quotient->inputs[0], quotient->inputs[1]) == 1)
      return divisor(quotient->inputs[1]);
    return power_of_variance(value, -0.5);
  }

  const Rewriter& rewriter_;
};

// An open size may turn out to be 1. Mul and Add then broadcast it against a parameter, which the normalising
// operators refuse.
bool has_fixed_rows(const Rewriter& rewriter, const Mean& of) {
  const TensorType& x = rewriter.type(of.x);
  return x.rank() >= of.axes && std::find(x.shape.end() - of.axes, x.shape.end(), kUnknown) == x.shape.end();
}

bool replace_with(Rewriter& rewriter, Node& node, Op op, const InverseSpread& spread, ValueId x,
                  ValueId bias = kNone) {
  GraphBuilder& build = rewriter.build;
  Attributes attributes{{"axis", int64_t{-spread.of.axes}}, {"epsilon", spread.epsilon}};
  if (has_fixed_rows(rewriter, {x, spread.of.axes}))
    return rewriter.replace(node, build.op(op, {x, spread.scale, bias}, std::move(attributes)));
  ValueId result = build.op(op, {x}, std::move(attributes));
  if (spread.scale != kNone) result = build.op(Op::kMul, {result, spread.scale});
  if (bias != kNone) result = build.op(Op::kAdd, {result, bias});
  return rewriter.replace(node, result);
}

// x / spread(x), where x may be centred: PyTorch's form.
bool recognize_quotient(Rewriter& rewriter, Node& node) {
  const NormalizationMatcher match(rewriter);
  for (size_t side = 0; side < (node.op == Op::kMul ? 2 : 1); ++side) {
    const ValueId other = node.inputs[1 - side];
    const std::optional<InverseSpread> spread =
        node.op == Op::kMul ? match.factor(other) : match.divisor(other);
    if (!spread) continue;
    const ValueId x = match.varying(*spread);
    const ValueId dividend = node.inputs[side];
    if (spread->centres ? match.uncentered({dividend, spread->of.axes}) != x : spread->of.x != dividend)
      continue;
    if (x == kNone) return replace_with(rewriter, node, Op::kRMSNormalization, *spread, spread->of.x);
    return replace_with(rewriter, node, Op::kLayerNormalization, *spread, x);
  }
  return false;
}

struct Shift {
  ValueId mean = kNone;
  ValueId bias = kNone;
};

// Of bias - mean * factor, or of -mean * factor + bias. The bias may be left out.
Shift split_shift(const NormalizationMatcher& match, ValueId shift, ValueId factor) {
  if (const Node* difference = match.made_by(shift, Op::kSub)) {
    return {match.cofactor(difference->inputs[1], factor), difference->inputs[0]};
  }
  if (const Node* negation = match.made_by(shift, Op::kNeg))
    return {match.cofactor(negation->inputs[0], factor)};
  const auto negated_cofactor = [&](ValueId product) {
    const ValueId other = match.cofactor(product, factor);
    const Node* negation = other == kNone ? nullptr : match.made_by(other, Op::kNeg);
    return negation ? negation->inputs[0] : kNone;
  };
  const Node* sum = match.made_by(shift, Op::kAdd);
  for (size_t side = 0; sum && side < 2; ++side) {
    if (const ValueId mean = negated_cofactor(sum->inputs[side]); mean != kNone)
      return {mean, sum->inputs[1 - side]};
  }
  return {negated_cofactor(shift)};
}

// x * factor + (bias - mean * factor): TensorFlow's and Keras's form.
bool recognize_shifted_product(Rewriter& rewriter, Node& node) {
  const NormalizationMatcher match(rewriter);
  for (const size_t side : {0, 1}) {
    const Node* product = match.made_by(node.inputs[side], Op::kMul);
    if (!product) continue;
    for (const size_t place : {0, 1}) {
      const ValueId x = product->inputs[place];
      const ValueId factor = product->inputs[1 - place];
      const std::optional<InverseSpread> spread = match.factor(factor);
      if (!spread || match.varying(*spread) != x) continue;
      auto [mean, bias] = split_shift(match, node.inputs[1 - side], factor);
      if (bias != kNone && match.number(bias, x) == 0) bias = kNone;
      if (mean == kNone || match.mean(mean) != Mean{x, spread->of.axes} ||
          (bias != kNone && !match.is_parameter(bias, spread->of)))
        continue;
      return replace_with(rewriter, node, Op::kLayerNormalization, *spread, x, bias);
    }
  }
  return false;
}

// A Mul or Add after a normalisation that has no scale or bias yet.
bool absorb_parameter(Rewriter& rewriter, Node& node) {
  const size_t slot = node.op == Op::kMul ? 1 : 2;
  for (const size_t side : {0, 1}) {
    const Node* norm = rewriter.producer(node.inputs[side]);
    if (!norm || (norm->op != Op::kLayerNormalization && (slot == 2 || norm->op != Op::kRMSNormalization)))
      continue;
    if (norm->outputs.size() > 1 || norm->inputs.size() > slot || !rewriter.has_one_reader(node.inputs[side]))
      continue;
    const int64_t axis = norm->integer("axis", -1);
    const int axes = axis < 0 ? -axis : rewriter.type(norm->inputs[0]).rank() - axis;
    const Mean rows{norm->inputs[0], axes};
    if (axes <= 0 || !has_fixed_rows(rewriter, rows) ||
        !NormalizationMatcher(rewriter).is_parameter(node.inputs[1 - side], rows))
      continue;
    std::vector<ValueId> inputs = norm->inputs;
    inputs.resize(slot, kNone);
    inputs.push_back(node.inputs[1 - side]);
    return rewriter.replace(node, rewriter.rebuild(*norm, std::move(inputs)));
  }
  return false;
}

}  // namespace

bool recognize_normalization(Rewriter& rewriter, Node& node) {
  const Op op = node.op;
  if ((op != Op::kMul && op != Op::kDiv && op != Op::kAdd) || !is_plain_float(rewriter.graph, node))
    return false;
  // The operators compute their statistics in float32.
  if (rewriter.type(node.outputs[0]).dtype == DType::kFloat64) return false;
  if (op == Op::kAdd ? recognize_shifted_product(rewriter, node) : recognize_quotient(rewriter, node))
    return true;
  return op != Op::kDiv && absorb_parameter(rewriter, node);
}

}  // namespace marquet
