// Functions of one element.

#include <algorithm>
#include <numbers>

#include "ops/reference/elements.hpp"
#include "ops/reference/formula.hpp"
#include "ops/reference/fours.hpp"

namespace marquet {
namespace {

using namespace elements;

constexpr double kGeluCubic = 0.044715;
constexpr double kGeluSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kRootHalf = std::numbers::sqrt2 / 2;

template <Kinds kKinds>
void infer_alike(const Inference& rule) {
  require_kind(rule, 0, kKinds);
  if (rule.ranked()) rule.set_shape(0, rule.shape(0));
}

void infer_test(const Inference& rule) {
  infer_alike<kFloats>(rule);
  rule.set_dtype(0, DType::kBool);
}

template <class T = double, class Function>
void map(const Evaluation& call, Function function) {
  T chunk[kChunk];
  for (int64_t done = 0, count = call.output(0).count(); done < count; done += kChunk) {
    const int64_t run = std::min(kChunk, count - done);
    load(call.input(0), done, run, chunk);
    for (int64_t i = 0; i < run; ++i) chunk[i] = static_cast<T>(function(chunk[i]));
    store(chunk, call.output(0), done, run);
  }
}

template <class Function>
constexpr OpDef on_floats(Op op, Function, decltype(OpDef::decompose) decompose = nullptr,
                          std::string_view summary = "As in ONNX.") {
  return {.op = op,
          .summary = summary,
          .flags = kElementwise | kWidensQuantized,
          .infer = infer_alike<kFloats>,
          .evaluate = [](const Evaluation& call) { map(call, Function{}); },
          .decompose = decompose};
}

template <class Function>
constexpr OpDef on_numbers(Op op, Function) {
  return {.op = op,
          .summary = "As in ONNX.",
          .flags = kElementwise | kWidensQuantized,
          .infer = infer_alike<kNumbers>,
          .evaluate = [](const Evaluation& call) {
            with_wide_type(call.input(0).dtype(), [&]<class T>(T) { map<T>(call, Function{}); });
          }};
}

constexpr OpDef unary(Op op, std::string_view attributes, decltype(OpDef::infer) infer,
                      decltype(OpDef::evaluate) evaluate, decltype(OpDef::decompose) decompose = nullptr) {
  return {.op = op,
          .summary = "As in ONNX.",
          .attributes = attributes,
          .flags = kElementwise | kWidensQuantized,
          .infer = infer,
          .evaluate = evaluate,
          .decompose = decompose};
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::fabs(x))); }
bool uses_tanh(const Node& node) { return choice_of(node, "approximate", {"none", "tanh"}) == 1; }

void evaluate_leaky_relu(const Evaluation& call) {
  map(call, [alpha = call.node.real("alpha")](double x) { return x < 0 ? alpha * x : x; });
}

// Elu, Selu and Celu are gamma * (x, or below zero alpha * (exp(x / width) - 1)).
struct ExponentialUnit {
  explicit ExponentialUnit(const Node& node)
      : alpha(node.real("alpha")),
        gamma(node.op == Op::kSelu ? node.real("gamma") : 1),
        width(node.op == Op::kCelu ? alpha : 1) {}
  double operator()(double x) const { return gamma * (x < 0 ? alpha * std::expm1(x / width) : x); }

  double alpha;
  double gamma;
  double width;
};

void evaluate_exponential_unit(const Evaluation& call) { map(call, ExponentialUnit(call.node)); }

void evaluate_thresholded_relu(const Evaluation& call) {
  map(call, [alpha = call.node.real("alpha")](double x) { return x > alpha ? x : 0; });
}

void evaluate_hard_sigmoid(const Evaluation& call) {
  map(call, [alpha = call.node.real("alpha"), beta = call.node.real("beta")](double x) {
    return std::clamp(alpha * x + beta, 0.0, 1.0);
  });
}

void evaluate_swish(const Evaluation& call) {
  map(call, [alpha = call.node.real("alpha")](double x) { return x * sigmoid(alpha * x); });
}

void infer_gelu(const Inference& rule) {
  uses_tanh(rule.node);
  infer_alike<kFloats>(rule);
}

void evaluate_gelu(const Evaluation& call) {
  if (uses_tanh(call.node)) {
    map(call, [](double x) { return x * sigmoid(2 * kGeluSlope * (x + kGeluCubic * x * x * x)); });
  } else {
    map(call, [](double x) { return 0.5 * x * std::erfc(-x * kRootHalf); });
  }
}

void evaluate_is_inf(const Evaluation& call) {
  const bool negative = call.node.integer("detect_negative") != 0;
  const bool positive = call.node.integer("detect_positive") != 0;
  map(call, [=](double x) { return std::isinf(x) && (x < 0 ? negative : positive); });
}

void infer_complex_part(const Inference& rule) {
  require(rule.dtype(0) == DType::kComplex64, "the input must hold complex64, not {}", rule.dtype(0));
  rule.set_dtype(0, DType::kFloat32);
  if (rule.ranked()) rule.set_shape(0, rule.shape(0));
}

template <class Function>
constexpr OpDef on_complex(Op op, std::string_view summary, Function) {
  return {.op = op,
          .summary = summary,
          .flags = kElementwise,
          .infer = infer_complex_part,
          .evaluate = [](const Evaluation& call) {
            const float* parts = call.input(0).as<float>();
            float* result = call.output(0).as<float>();
            const auto at = [parts](int64_t i) { return Function{}(parts[2 * i], parts[2 * i + 1]); };
            const int64_t count = call.output(0).count();
            int64_t i = 0;
            for (; i + 4 <= count; i += 4)
              fours::store(result + i, fours::Four{at(i), at(i + 1), at(i + 2), at(i + 3)});
            for (; i < count; ++i) result[i] = at(i);
          }};
}

template <ValueId (*kWrite)(const Formula&)>
std::vector<ValueId> decomposed(GraphBuilder& builder, const Node& node) {
  const Formula formula(builder, node);
  if (!formula.applies()) return {};
  return {kWrite(formula)};
}

ValueId write_rsqrt(const Formula& f) { return f(Op::kDiv, 1.0, f(Op::kSqrt, f.x)); }
ValueId write_reciprocal(const Formula& f) { return f(Op::kDiv, 1.0, f.x); }
ValueId write_softsign(const Formula& f) { return f(Op::kDiv, f.x, f(Op::kAdd, f(Op::kAbs, f.x), 1.0)); }
ValueId write_mish(const Formula& f) { return f(Op::kMul, f.x, f(Op::kTanh, f(Op::kSoftplus, f.x))); }

ValueId write_softplus(const Formula& f) {
  const ValueId bend = f(Op::kLog, f(Op::kAdd, f(Op::kExp, f(Op::kNeg, f(Op::kAbs, f.x))), 1.0));
  return f(Op::kAdd, f(Op::kRelu, f.x), bend);
}

ValueId write_ramp(const Formula& f, double alpha, double beta) {
  return f(Op::kClip, f(Op::kAdd, f(Op::kMul, f.x, alpha), beta), 0.0, 1.0);
}
ValueId write_hard_sigmoid(const Formula& f) {
  return write_ramp(f, f.node.real("alpha"), f.node.real("beta"));
}
ValueId write_hard_swish(const Formula& f) { return f(Op::kMul, f.x, write_ramp(f, 1.0 / 6, 0.5)); }

ValueId write_swish(const Formula& f) {
  const double alpha = f.node.real("alpha");
  return f(Op::kMul, f.x, f(Op::kSigmoid, alpha == 1 ? f.x : f(Op::kMul, f.x, alpha)));
}

ValueId write_leaky_relu(const Formula& f) {
  const ValueId below = f(Op::kMul, f(Op::kMin, f.x, 0.0), f.node.real("alpha"));
  return f(Op::kAdd, f(Op::kRelu, f.x), below);
}

ValueId write_exponential_unit(const Formula& f) {
  const ExponentialUnit unit(f.node);
  const ValueId negative = f(Op::kMin, f.x, 0.0);
  const ValueId decay = f(Op::kExp, unit.width == 1 ? negative : f(Op::kDiv, negative, unit.width));
  const ValueId below = f(Op::kMul, f(Op::kSub, decay, 1.0), unit.alpha);
  const ValueId sum = f(Op::kAdd, f(Op::kRelu, f.x), below);
  return unit.gamma == 1 ? sum : f(Op::kMul, sum, unit.gamma);
}

ValueId write_thresholded_relu(const Formula& f) {
  return f(Op::kWhere, f(Op::kGreater, f.x, f.node.real("alpha")), f.x, 0.0);
}

ValueId write_gelu(const Formula& f) {
  ValueId gate = kNone;
  if (uses_tanh(f.node)) {
    const ValueId factor =
        f(Op::kAdd, f(Op::kMul, f(Op::kMul, f.x, f.x), kGeluSlope * kGeluCubic), kGeluSlope);
    gate = f(Op::kTanh, f(Op::kMul, f.x, factor));
  } else {
    gate = f(Op::kErf, f(Op::kMul, f.x, kRootHalf));
  }
  return f(Op::kMul, f.x, f(Op::kAdd, f(Op::kMul, gate, 0.5), 0.5));
}

constexpr OpDef kUnaryOps[] = {
    on_numbers(Op::kAbs, [](auto x) { return magnitude(x); }),
    on_numbers(Op::kNeg, [](auto x) { return negated(x); }),
    on_numbers(Op::kSign, []<class T>(T x) -> T { return x > 0                     ? 1
                                                         : x == 0 || std::isnan(x) ? x
                                                                                   : -1; }),
    on_numbers(Op::kRelu, []<class T>(T x) { return Larger{}(x, T{0}); }),
    on_floats(Op::kCeil, [](double x) { return std::ceil(x); }),
    on_floats(Op::kFloor, [](double x) { return std::floor(x); }),
    on_floats(Op::kRound, [](double x) { return std::rint(x); }),
    on_floats(Op::kSqrt, [](double x) { return std::sqrt(x); }),
    on_floats(
        Op::kRsqrt, [](double x) { return 1 / std::sqrt(x); }, decomposed<write_rsqrt>, "1 / Sqrt(x)."),
    on_floats(
        Op::kReciprocal, [](double x) { return 1 / x; }, decomposed<write_reciprocal>),
    on_floats(Op::kExp, [](double x) { return std::exp(x); }),
    on_floats(Op::kLog, [](double x) { return std::log(x); }),
    on_floats(Op::kExpm1, [](double x) { return std::expm1(x); }),
    on_floats(Op::kLog1p, [](double x) { return std::log1p(x); }),
    on_floats(Op::kSin, [](double x) { return std::sin(x); }),
    on_floats(Op::kCos, [](double x) { return std::cos(x); }),
    on_floats(Op::kTan, [](double x) { return std::tan(x); }),
    on_floats(Op::kAsin, [](double x) { return std::asin(x); }),
    on_floats(Op::kAcos, [](double x) { return std::acos(x); }),
    on_floats(Op::kAtan, [](double x) { return std::atan(x); }),
    on_floats(Op::kSinh, [](double x) { return std::sinh(x); }),
    on_floats(Op::kCosh, [](double x) { return std::cosh(x); }),
    on_floats(Op::kTanh, [](double x) { return std::tanh(x); }),
    on_floats(Op::kAsinh, [](double x) { return std::asinh(x); }),
    on_floats(Op::kAcosh, [](double x) { return std::acosh(x); }),
    on_floats(Op::kAtanh, [](double x) { return std::atanh(x); }),
    on_floats(Op::kSigmoid, [](double x) { return sigmoid(x); }),
    on_floats(
        Op::kSoftplus, [](double x) { return softplus(x); }, decomposed<write_softplus>),
    on_floats(
        Op::kSoftsign, [](double x) { return x / (1 + std::fabs(x)); }, decomposed<write_softsign>),
    on_floats(
        Op::kMish, [](double x) { return x * std::tanh(softplus(x)); }, decomposed<write_mish>),
    on_floats(
        Op::kHardSwish, [](double x) { return x * std::clamp(x / 6 + 0.5, 0.0, 1.0); },
        decomposed<write_hard_swish>),
    unary(Op::kErf, "", infer_alike<kNumbers>,
          [](const Evaluation& call) { map(call, [](double x) { return std::erf(x); }); }),
    unary(Op::kLeakyRelu, "alpha:float=0.01", infer_alike<kFloats>, evaluate_leaky_relu,
          decomposed<write_leaky_relu>),
    unary(Op::kElu, "alpha:float=1", infer_alike<kFloats>, evaluate_exponential_unit,
          decomposed<write_exponential_unit>),
    unary(Op::kSelu, "alpha:float=1.67326319217681884765625 gamma:float=1.05070102214813232421875",
          infer_alike<kFloats>, evaluate_exponential_unit, decomposed<write_exponential_unit>),
    unary(Op::kCelu, "alpha:float=1", infer_alike<kFloats>, evaluate_exponential_unit,
          decomposed<write_exponential_unit>),
    unary(Op::kThresholdedRelu, "alpha:float=1", infer_alike<kFloats>, evaluate_thresholded_relu,
          decomposed<write_thresholded_relu>),
    unary(Op::kHardSigmoid, "alpha:float=0.2 beta:float=0.5", infer_alike<kFloats>, evaluate_hard_sigmoid,
          decomposed<write_hard_sigmoid>),
    unary(Op::kSwish, "alpha:float=1", infer_alike<kFloats>, evaluate_swish, decomposed<write_swish>),
    unary(Op::kGelu, "approximate:string", infer_gelu, evaluate_gelu, decomposed<write_gelu>),
    unary(Op::kNot, "", infer_alike<kBools>,
          [](const Evaluation& call) { map<int64_t>(call, [](int64_t x) { return x == 0; }); }),
    unary(Op::kBitwiseNot, "", infer_alike<kIntegers>,
          [](const Evaluation& call) { map<int64_t>(call, [](int64_t x) { return ~x; }); }),
    unary(Op::kIsNaN, "", infer_test,
          [](const Evaluation& call) { map(call, [](double x) { return std::isnan(x); }); }),
    unary(Op::kIsInf, "detect_negative:int=1 detect_positive:int=1", infer_test, evaluate_is_inf),
    on_complex(Op::kReal, "The real parts of complex64, as float32.", [](float real, float) { return real; }),
    on_complex(Op::kImag, "The imaginary parts of complex64, as float32.",
               [](float, float imag) { return imag; }),
    on_complex(Op::kComplexAbs, "The magnitudes of complex64, as float32.",
               [](float real, float imag) { return std::hypot(real, imag); }),
};

}  // namespace

std::span<const OpDef> unary_ops() { return kUnaryOps; }

}  // namespace marquet
