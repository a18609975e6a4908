// Recognises activations that exporters write out as arithmetic.
//
// Each is x times a gate, such as Erf, whose argument is a polynomial in x. Exporters order and group the
// products in many ways, so the arithmetic is multiplied out and only its coefficients are compared.

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "compile/model/simplify/rules.hpp"

namespace marquet {
namespace {

// The longest known form, that of the tanh GELU's argument, has five operators in a row.
constexpr int kDepth = 6;
constexpr size_t kPowers = 4;

// The coefficient of x^p * gate^g is at p + kPowers * g, where g is 0 or 1.
using Polynomial = std::array<double, 2 * kPowers>;

std::optional<Polynomial> product(const Polynomial& a, const Polynomial& b) {
  Polynomial result{};
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i % kPowers + j % kPowers >= kPowers || i + j >= result.size()) return std::nullopt;
      result[i + j] += a[i] * b[j];
    }
  }
  return result;
}

bool is_arithmetic(Op op) {
  return op == Op::kMul || op == Op::kAdd || op == Op::kDiv || op == Op::kSub || op == Op::kPow ||
         op == Op::kNeg;
}

class ActivationMatcher {
 public:
  ActivationMatcher(const Rewriter& rewriter, const Node& root)
      : rewriter_(rewriter),
        root_(root),
        // Exporters round the constants, some to six digits.
        tolerance_(rewriter.type(root.outputs[0]).dtype == DType::kFloat32 ? 1e-5 : 2e-3) {}

  // Searches the arithmetic that only leads to this node for a gate that completes an activation.
  bool find_gate(const Node& node, int depth) {
    return std::any_of(node.inputs.begin(), node.inputs.end(), [&](ValueId input) {
      const Node* maker = rewriter_.producer(input);
      if (!maker || !rewriter_.has_one_reader(input)) return false;
      if (is_arithmetic(maker->op)) return depth > 0 && find_gate(*maker, depth - 1);
      const Op op = maker->op;
      if (op != Op::kErf && op != Op::kTanh && op != Op::kSigmoid && op != Op::kHardSigmoid &&
          op != Op::kClip)
        return false;
      gate_ = maker;
      return is_plain_float(rewriter_.graph, *maker) && find_x(maker->inputs[0], kDepth);
    });
  }

  ValueId x = kNone;
  Op activation = Op::kCustom;
  Attributes attributes;

 private:
  bool find_x(ValueId candidate, int depth) {
    if (rewriter_.graph.constant(candidate)) return false;
    // The gate and the product both read x.
    if (!rewriter_.has_one_reader(candidate)) {
      x = candidate;
      return matches();
    }
    const Node* maker = rewriter_.producer(candidate);
    if (!maker || depth == 0 || (!is_arithmetic(maker->op) && maker->op != Op::kSoftplus)) return false;
    return std::any_of(maker->inputs.begin(), maker->inputs.end(),
                       [&](ValueId input) { return find_x(input, depth - 1); });
  }

  std::optional<Polynomial> expand(ValueId value, int depth) const {
    if (value == x) return Polynomial{0, 1};
    if (value == gate_->outputs[0]) return Polynomial{0, 0, 0, 0, 1};
    if (const std::optional<double> number = rewriter_.scalar(value)) {
      if (rewriter_.type(value).rank() > rewriter_.type(x).rank()) return std::nullopt;
      return Polynomial{*number};
    }
    const Node* maker = rewriter_.producer(value);
    if (!maker || depth == 0 || !is_arithmetic(maker->op) || !is_float(rewriter_.type(value).dtype))
      return std::nullopt;
    return expand(*maker, depth - 1);
  }

  std::optional<Polynomial> expand(const Node& node, int depth) const {
    std::optional<Polynomial> a = expand(node.inputs[0], depth);
    if (!a) return a;
    if (node.op == Op::kNeg) return product(*a, {-1});
    const std::optional<Polynomial> b = expand(node.inputs[1], depth);
    if (!b) return b;
    if (node.op == Op::kMul) return product(*a, *b);
    if (node.op == Op::kAdd || node.op == Op::kSub) {
      for (size_t i = 0; i < a->size(); ++i) (*a)[i] += node.op == Op::kAdd ? (*b)[i] : -(*b)[i];
      return a;
    }
    const double number = b->front();
    if (*b != Polynomial{number}) return std::nullopt;
    if (node.op == Op::kDiv) return number == 0 ? std::nullopt : product(*a, {1 / number});
    const std::optional<Polynomial> square = product(*a, *a);
    if (number == 3 && square) return product(*square, *a);
    return number == 2 ? square : std::nullopt;
  }

  bool near(const Polynomial& found, const Polynomial& wanted) const {
    return std::equal(found.begin(), found.end(), wanted.begin(),
                      [&](double a, double b) { return std::fabs(a - b) <= tolerance_ * std::fabs(b); });
  }

  bool found(Op op, Attributes given = {}) {
    activation = op;
    attributes = std::move(given);
    return true;
  }

  bool matches() {
    if (!is_float(rewriter_.type(x).dtype)) return false;
    const std::optional<Polynomial> whole = expand(root_, kDepth);
    if (!whole) return false;
    // Whether the whole is x * (offset + factor * gate).
    const auto is_gated = [&](double offset, double factor) {
      return near(*whole, {0, offset, 0, 0, 0, factor});
    };
    const Op op = gate_->op;
    if (const Node* softplus = rewriter_.producer(gate_->inputs[0], Op::kSoftplus);
        softplus && softplus->inputs[0] == x) {
      return op == Op::kTanh && is_gated(0, 1) && found(Op::kMish);
    }
    const std::optional<Polynomial> argument = expand(gate_->inputs[0], kDepth);
    if (!argument) return false;
    const double slope = (*argument)[1];
    const double sign = slope < 0 ? -1 : 1;
    if (op == Op::kErf) {
      return near(*argument, {0, sign / std::numbers::sqrt2}) && is_gated(0.5, sign / 2) && found(Op::kGelu);
    }
    if (op == Op::kTanh) {
      const double rise = sign * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
      return near(*argument, {0, rise, 0, rise * 0.044715}) && is_gated(0.5, sign / 2) &&
             found(Op::kGelu, {{"approximate", std::string("tanh")}});
    }
    if (op == Op::kSigmoid)
      return near(*argument, {0, slope}) && is_gated(0, 1) && found(Op::kSwish, {{"alpha", slope}});
    if (op == Op::kHardSigmoid) {
      const double alpha = gate_->real("alpha", 0.2);
      return near(*argument, {(*argument)[0], slope}) &&
             near({alpha * (*argument)[0] + gate_->real("beta", 0.5), alpha * slope}, {0.5, 1.0 / 6}) &&
             is_gated(0, 1) && found(Op::kHardSwish);
    }
    const double top = rewriter_.scalar(gate_->input(2)).value_or(0);
    return rewriter_.scalar(gate_->input(1)) == 0 && top > 0 && std::isfinite(top) &&
           near(*argument, {top / 2, top / 6}) && is_gated(0, 1 / top) && found(Op::kHardSwish);
  }

  const Rewriter& rewriter_;
  const Node& root_;
  double tolerance_;
  const Node* gate_ = nullptr;
};

}  // namespace

bool recognize_activation(Rewriter& rewriter, Node& node) {
  const DType dtype = rewriter.type(node.outputs[0]).dtype;
  if ((dtype != DType::kFloat32 && dtype != DType::kFloat16) || !is_arithmetic(node.op)) return false;
  ActivationMatcher matcher(rewriter, node);
  return matcher.find_gate(node, 3) &&
         rewriter.replace(node, rewriter.build.op(matcher.activation, {matcher.x}, matcher.attributes));
}

}  // namespace marquet
