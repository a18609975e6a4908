// Functions of two or three elements, with NumPy's broadcasting.

#include <algorithm>
#include <cstring>

#include "ops/reference/elements.hpp"

namespace marquet {
namespace {

using namespace elements;

void set_broadcast_shape(const Inference& rule) {
  if (!rule.ranked()) return;
  Shape shape = broadcast_shapes(rule.shape(0), rule.shape(1));
  rule.set_shape(0, rule.has(2) ? broadcast_shapes(shape, rule.shape(2)) : std::move(shape));
}

template <Kinds kKinds>
void infer_binary(const Inference& rule) {
  require_kind(rule, 0, kKinds);
  rule.require_same_dtype({0, 1});
  set_broadcast_shape(rule);
}

void infer_comparison(const Inference& rule) {
  infer_binary<kOrdered>(rule);
  rule.set_dtype(0, DType::kBool);
}

void run_combiner(const Evaluation& call, DType wide, Combiner combiner) {
  const TensorRef output = call.output(0);
  BroadcastReader left(call.input(0), output.shape());
  BroadcastReader right(call.input(1), output.shape());
  alignas(double) std::byte a[kChunk * sizeof(double)];
  alignas(double) std::byte b[kChunk * sizeof(double)];
  const int64_t element_bytes = dtype_size(output.dtype());
  for (int64_t done = 0, count = output.count(); done < count; done += kChunk) {
    const int64_t run = std::min(kChunk, count - done);
    left.read(wide, a, run);
    right.read(wide, b, run);
    combiner(a, b, run);
    convert(wide, a, output.dtype(), output.as<std::byte>() + done * element_bytes, run);
  }
}

template <class Function>
void evaluate_binary(const Evaluation& call) {
  const DType dtype = call.input(0).dtype();
  run_combiner(call, wide_dtype(dtype), combiner_for<Function>(dtype));
}

template <class Function, class T>
void evaluate_in(const Evaluation& call) {
  run_combiner(call, dtype_of<T>(), combine<Function, T>);
}

template <class T>
bool is_negative(T x) {
  if constexpr (std::is_signed_v<T>) return x < 0;
  return false;
}

// Whether an integer divisor is -1, by which the lowest integer can't be divided. Throws if it is 0.
template <class T>
bool only_negates(T divisor) {
  if (divisor == 0) fail(Fault::kInvalidInput, "an integer is divided by zero");
  return is_negative(divisor) && divisor == static_cast<T>(-1);
}

struct Minus {
  template <class T>
  T operator()(T a, T b) const {
    return static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b);
  }
};

struct Quotient {
  double operator()(double a, double b) const { return a / b; }
  template <class T>
  T operator()(T a, T b) const {
    return only_negates(b) ? negated(a) : a / b;
  }
};

struct Remainder {
  double operator()(double a, double b) const { return std::fmod(a, b); }
  template <class T>
  T operator()(T a, T b) const {
    return only_negates(b) ? 0 : a % b;
  }
};

struct FloorRemainder {
  template <class T>
  T operator()(T a, T b) const {
    const T rest = Remainder{}(a, b);
    if constexpr (std::is_floating_point_v<T>) {
      if (rest == 0) return std::copysign(rest, b);
    }
    return rest != 0 && is_negative(rest) != is_negative(b) ? rest + b : rest;
  }
};

struct FloorQuotient {
  double operator()(double a, double b) const { return std::floor(a / b); }
  template <class T>
  T operator()(T a, T b) const {
    return Quotient{}(a, b) - (Remainder{}(a, b) != 0 && is_negative(a) != is_negative(b) ? 1 : 0);
  }
};

// Rounds the quotient before taking its floor, as dividing in float32 does: 1 over 0.1 is then 10, not 9.
struct Float32FloorQuotient {
  double operator()(double a, double b) const { return std::floor(static_cast<float>(a / b)); }
};

struct Power {
  double operator()(double base, double exponent) const {
    return exponent == 2 ? base * base : std::pow(base, exponent);
  }
  int64_t operator()(int64_t base, int64_t exponent) const {
    if (exponent < 0 && !only_negates(base) && base != 1) return 0;
    uint64_t result = 1;
    uint64_t factor = base;
    for (uint64_t bits = magnitude(exponent); bits != 0; bits >>= 1, factor *= factor) {
      if ((bits & 1) != 0) result *= factor;
    }
    return static_cast<int64_t>(result);
  }
};

struct ShiftLeft {
  template <class T>
  T operator()(T a, T by) const {
    return static_cast<uint64_t>(by) >= 64 ? 0 : static_cast<uint64_t>(a) << by;
  }
};

struct ShiftRight {
  template <class T>
  T operator()(T a, T by) const {
    return static_cast<uint64_t>(by) >= 64 ? a >> 63 >> 1 : a >> by;
  }
};

void infer_pow(const Inference& rule) {
  require_kind(rule, 0, kNumbers);
  require_kind(rule, 1, kNumbers);
  set_broadcast_shape(rule);
}

void evaluate_pow(const Evaluation& call) {
  const bool exact = is_integer(call.input(0).dtype()) && is_integer(call.input(1).dtype());
  exact ? evaluate_in<Power, int64_t>(call) : evaluate_in<Power, double>(call);
}

void evaluate_mod(const Evaluation& call) {
  call.node.integer("fmod") != 0 ? evaluate_binary<Remainder>(call) : evaluate_binary<FloorRemainder>(call);
}

void evaluate_floor_div(const Evaluation& call) {
  const DType dtype = call.input(0).dtype();
  if (is_float(dtype) && dtype != DType::kFloat64) return evaluate_in<Float32FloorQuotient, double>(call);
  evaluate_binary<FloorQuotient>(call);
}

bool shifts_left(const Node& node) {
  require(node.attribute("direction") != nullptr, "the attribute \"direction\" is missing");
  return choice_of(node, "direction", {"LEFT", "RIGHT"}) == 0;
}

void infer_bit_shift(const Inference& rule) {
  shifts_left(rule.node);
  infer_binary<kIntegers>(rule);
}

void evaluate_bit_shift(const Evaluation& call) {
  const bool left = shifts_left(call.node);
  if (is_signed(call.input(0).dtype())) {
    left ? evaluate_in<ShiftLeft, int64_t>(call) : evaluate_in<ShiftRight, int64_t>(call);
  } else {
    left ? evaluate_in<ShiftLeft, uint64_t>(call) : evaluate_in<ShiftRight, uint64_t>(call);
  }
}

void infer_where(const Inference& rule) {
  require_kind(rule, 0, kBools);
  rule.require_same_dtype({1, 2});
  rule.set_dtype(0, rule.dtype(1));
  set_broadcast_shape(rule);
}

template <size_t kBytes>
void choose(const std::byte* flags, const std::byte* yes, const std::byte* no, std::byte* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    std::memmove(to + i * kBytes, (flags[i] != std::byte{0} ? yes : no) + i * kBytes, kBytes);
  }
}

void evaluate_where(const Evaluation& call) {
  const TensorRef output = call.output(0);
  BroadcastReader flags(call.input(0), output.shape());
  BroadcastReader yes(call.input(1), output.shape());
  BroadcastReader no(call.input(2), output.shape());
  const int64_t size = dtype_size(output.dtype());
  const auto chooser = size == 1 ? choose<1> : size == 2 ? choose<2> : size == 4 ? choose<4> : choose<8>;
  for (int64_t done = 0, count = output.count(); done < count; done += kChunk) {
    const int64_t run = std::min(kChunk, count - done);
    chooser(flags.next(run), yes.next(run), no.next(run), output.as<std::byte>() + done * size, run);
  }
}

void infer_clip(const Inference& rule) {
  require_kind(rule, 0, kNumbers);
  rule.require_same_dtype({0, 1, 2});
  require_single(rule, 1);
  require_single(rule, 2);
  if (rule.type(0).ranked) rule.set_shape(0, rule.shape(0));
}

void evaluate_clip(const Evaluation& call) {
  with_wide_type(call.input(0).dtype(), [&]<class T>(T) {
    const T low = call.input(1) ? first_of<T>(call.input(1)) : 0;
    const T high = call.input(2) ? first_of<T>(call.input(2)) : 0;
    T chunk[kChunk];
    for (int64_t done = 0, count = call.output(0).count(); done < count; done += kChunk) {
      const int64_t run = std::min(kChunk, count - done);
      load(call.input(0), done, run, chunk);
      if (call.input(1)) std::transform(chunk, chunk + run, chunk, [=](T x) { return std::max(x, low); });
      if (call.input(2)) std::transform(chunk, chunk + run, chunk, [=](T x) { return std::min(x, high); });
      store(chunk, call.output(0), done, run);
    }
  });
}

constexpr uint32_t kBinaryFlags = kElementwise | kWidensQuantized;
constexpr std::string_view kAsOnnx = "As in ONNX.";
constexpr std::string_view kTwoInputs = "As in ONNX, with exactly two inputs.";

constexpr OpDef binary(Op op, decltype(OpDef::infer) infer, decltype(OpDef::evaluate) evaluate,
                       std::string_view summary = kAsOnnx, std::string_view attributes = {}) {
  return {.op = op,
          .summary = summary,
          .inputs = {2, 2},
          .attributes = attributes,
          .flags = kBinaryFlags,
          .infer = infer,
          .evaluate = evaluate};
}

template <class Function>
constexpr OpDef comparison(Op op, Function) {
  return binary(op, infer_comparison, evaluate_binary<Function>);
}

constexpr auto kAnd = [](int64_t a, int64_t b) { return a & b; };
constexpr auto kOr = [](int64_t a, int64_t b) { return a | b; };
constexpr auto kXor = [](int64_t a, int64_t b) { return a ^ b; };
constexpr auto kAngle = [](double y, double x) { return std::atan2(y, x); };
constexpr auto kSloped = [](auto x, auto slope) { return is_negative(x) ? Times{}(x, slope) : x; };

constexpr OpDef kBinaryOps[] = {
    binary(Op::kAdd, infer_binary<kNumbers>, evaluate_binary<Plus>),
    binary(Op::kSub, infer_binary<kNumbers>, evaluate_binary<Minus>),
    binary(Op::kMul, infer_binary<kNumbers>, evaluate_binary<Times>),
    binary(Op::kDiv, infer_binary<kNumbers>, evaluate_binary<Quotient>,
           "As in ONNX. Dividing an integer by zero is an error."),
    binary(Op::kFloorDiv, infer_binary<kNumbers>, evaluate_floor_div, "The floor of a / b."),
    binary(Op::kMod, infer_binary<kNumbers>, evaluate_mod, kAsOnnx, "fmod:int"),
    binary(Op::kPow, infer_pow, evaluate_pow),
    binary(Op::kMin, infer_binary<kOrdered>, evaluate_binary<Smaller>, kTwoInputs),
    binary(Op::kMax, infer_binary<kOrdered>, evaluate_binary<Larger>, kTwoInputs),
    binary(Op::kAtan2, infer_binary<kFloats>, evaluate_in<decltype(kAngle), double>,
           "Of y and x: the angle of the point (x, y)."),
    binary(Op::kPRelu, infer_binary<kNumbers>, evaluate_binary<decltype(kSloped)>),
    binary(Op::kAnd, infer_binary<kBools>, evaluate_in<decltype(kAnd), int64_t>),
    binary(Op::kOr, infer_binary<kBools>, evaluate_in<decltype(kOr), int64_t>),
    binary(Op::kXor, infer_binary<kBools>, evaluate_in<decltype(kXor), int64_t>),
    binary(Op::kBitwiseAnd, infer_binary<kIntegers>, evaluate_in<decltype(kAnd), int64_t>),
    binary(Op::kBitwiseOr, infer_binary<kIntegers>, evaluate_in<decltype(kOr), int64_t>),
    binary(Op::kBitwiseXor, infer_binary<kIntegers>, evaluate_in<decltype(kXor), int64_t>),
    binary(Op::kBitShift, infer_bit_shift, evaluate_bit_shift, kAsOnnx, "direction:string"),
    comparison(Op::kEqual, [](auto a, auto b) { return a == b; }),
    comparison(Op::kLess, [](auto a, auto b) { return a < b; }),
    comparison(Op::kLessOrEqual, [](auto a, auto b) { return a <= b; }),
    comparison(Op::kGreater, [](auto a, auto b) { return a > b; }),
    comparison(Op::kGreaterOrEqual, [](auto a, auto b) { return a >= b; }),
    {.op = Op::kWhere,
     .summary = kAsOnnx,
     .inputs = {3, 3},
     .flags = kBinaryFlags,
     .infer = infer_where,
     .evaluate = evaluate_where},
    {.op = Op::kClip,
     .summary = kAsOnnx,
     .inputs = {1, 3},
     .flags = kBinaryFlags,
     .infer = infer_clip,
     .evaluate = evaluate_clip},
};

}  // namespace

std::span<const OpDef> binary_ops() { return kBinaryOps; }

}  // namespace marquet
