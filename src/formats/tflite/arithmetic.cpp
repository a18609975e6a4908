// Elementwise arithmetic, conversions, normalisations, reductions and random numbers.

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "formats/tflite/call.hpp"
#include "ops/geometry/tabulate.hpp"

namespace marquet::tflite {
namespace {

void direct(Call& call) { call.emit(call.target, call.inputs()); }

// Whether TFLite computes the operator from tables. Its int16 tensors have no zero points.
bool is_tabulated(const Call& call) {
  const auto fits = [](const TensorType& type) {
    return type.dtype == DType::kInt16 && type.quantization &&
           type.quantization->zero_points == std::vector{0};
  };
  return fits(call.type(call.input(0))) && fits(call.declared());
}

template <class Function>
void tabulated(Call& call, Function function, Attributes attributes = {}) {
  if (!is_tabulated(call)) {
    call.emit(call.target, {call.input(0)}, std::move(attributes));
    return;
  }
  const Knots knots = tabulate(function, {call.type(call.input(0)).quantization->scales[0], 0},
                               {call.declared().quantization->scales[0], 0});
  call.set(call.op(Op::kTabulatedFunction,
                   {call.stored(call.input(0)), call.builder.constant(Tensor::copy_of({knots, {kKnots}}))}));
}

// Where the function has no value, a table holds the end of the output's range that the function tends to.
double range_end(const Call& call, int stored) {
  return stored * double{call.declared().quantization->scales[0]};
}

void exponential(Call& call) {
  tabulated(call, [](double x) { return std::exp(x); });
}

void logarithm(Call& call) {
  tabulated(call, [&](double x) { return x > 0 ? std::log(x) : range_end(call, INT16_MIN); });
}

void inverse_root(Call& call) {
  tabulated(call, [&](double x) { return x > 0 ? 1 / std::sqrt(x) : range_end(call, INT16_MAX); });
}

// The tables for these give 15 fraction bits.
bool squash_by_table(Call& call, Op op, double factor = 1) {
  if (!is_tabulated(call) || !(factor > 0) ||
      std::abs(call.declared().quantization->scales[0] * 32768 - 1) > 1e-3)
    return false;
  call.set(call.op(definition_named(formatted("Tabulated{}", name_of(op))).op, {call.stored(call.input(0))},
                   {{"scale", call.type(call.input(0)).quantization->scales[0] * factor}}));
  return true;
}

void squashing(Call& call) {
  if (!squash_by_table(call, call.target)) direct(call);
}

void activated(Call& call) {
  constexpr Scalar<int8_t> kActivation{0};
  call.emit_activated(call.options[kActivation], call.target, call.inputs());
}

// TFLite compares the stored integers, whatever their scales.
void extreme(Call& call) {
  const TensorType& result = call.declared();
  call.emit(call.target, {call.relabel(call.input(0), result), call.relabel(call.input(1), result)});
}

template <int kLow, int kHigh>
void bounded(Call& call) {
  call.set(call.clip(call.input(0), kLow, kHigh, call.declared()));
}

void not_equal(Call& call) { call.emit(Op::kNot, {call.op(Op::kEqual, call.inputs())}); }

void square(Call& call) { call.emit(Op::kMul, {call.input(0), call.input(0)}); }

void squared_difference(Call& call) {
  const ValueId difference = call.op(Op::kSub, call.inputs());
  call.emit(Op::kMul, {difference, difference});
}

void add_n(Call& call) {
  ValueId sum = call.input(0);
  for (size_t i = 1; i < call.input_count(); ++i) sum = call.op(Op::kAdd, {sum, call.input(i)});
  call.set(sum);
}

void leaky_relu(Call& call) {
  constexpr Scalar<float> kAlpha{0};
  call.emit(Op::kLeakyRelu, {call.input(0)}, {{"alpha", double{call.options[kAlpha]}}});
}

void gelu(Call& call) {
  constexpr Scalar<bool> kApproximate{0};
  const bool approximate = call.options[kApproximate];
  const auto function = [approximate](double x) {
    const double cubic = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
    return x / 2 * (1 + (approximate ? std::tanh(cubic) : std::erf(x / std::numbers::sqrt2)));
  };
  tabulated(call, function, {{"approximate", approximate ? "tanh" : "none"}});
}

// The count is held to the type's width. A negative number is shifted as its complement, which keeps its
// sign.
void right_shift(Call& call) {
  const ValueId input = call.stored(call.input(0));
  const ValueId count = call.stored(call.input(1));
  const DType dtype = call.type(input).dtype;
  const DType bits = dtype_size(dtype) > 4 ? DType::kUint64 : DType::kUint32;
  const ValueId held =
      call.op(Op::kClip, {count, call.number(count, 0), call.number(count, dtype_bits(dtype) - 1)});
  const ValueId is_negative = call.op(Op::kLess, {input, call.number(input, 0)});
  const auto flipped = [&](ValueId value) {
    return call.op(Op::kWhere, {is_negative, call.op(Op::kBitwiseNot, {value}), value});
  };
  const ValueId shifted = call.op(Op::kBitShift, {call.cast(flipped(input), bits), call.cast(held, bits)},
                                  {{"direction", "RIGHT"}});
  call.set(flipped(call.cast(shifted, dtype)));
}

void left_shift(Call& call) {
  const auto bits = [&](size_t input) { return call.cast(call.stored(call.input(input)), DType::kUint64); };
  call.set(
      call.cast(call.op(Op::kBitShift, {bits(0), bits(1)}, {{"direction", "LEFT"}}), call.declared().dtype));
}

void bitwise_and(Call& call) {
  call.emit(call.declared().dtype == DType::kBool ? Op::kAnd : Op::kBitwiseAnd, call.inputs());
}

// SELECT's condition may be a vector along the first axis. Both forms pick stored integers.
void select(Call& call) {
  ValueId condition = call.input(0);
  const int rank = call.type(call.input(1)).rank();
  if (call.variant == "rows" && call.type(condition).rank() == 1 && rank > 1) {
    Ints shape(rank, 1);
    shape[0] = -1;
    condition = call.reshape(condition, call.ints(shape));
  } else if (call.variant == "rows" && !(call.type(condition).ranked && call.type(call.input(1)).ranked)) {
    const auto rank_of = [&](ValueId value) { return call.op(Op::kShape, {call.sizes(value)}); };
    const ValueId missing = call.op(Op::kSub, {rank_of(call.input(1)), rank_of(condition)});
    const ValueId ones =
        call.op(Op::kConstantOfShape, {call.op(Op::kMax, {missing, call.ints({0})}), call.ints({1})});
    condition = call.reshape(condition, call.join({call.sizes(condition), ones}));
  }
  call.set(call.op(Op::kWhere, {condition, call.stored(call.input(1)), call.stored(call.input(2))}));
}

void cast(Call& call) { call.set(call.cast(call.stored(call.input(0)), call.declared().dtype)); }

void bitcast(Call& call) {
  call.set(call.op(Op::kRegroupBytes, {call.stored(call.input(0))},
                   {{"to", static_cast<int64_t>(call.declared().dtype)}}));
}

void dequantize(Call& call) {
  const ValueId input = call.input(0);
  require(call.type(input).quantization || is_float(call.type(input).dtype), "the input has no scale");
  call.set(call.cast(call.real(input), call.declared().dtype));
}

void quantize(Call& call) {
  TensorType result = call.declared();
  result.quantization = call.output_tensor().scaling;
  require(result.quantization != nullptr, "the output has no scale");
  ValueId input = call.input(0);
  if (!call.type(input).quantization && call.input_tensor(0).scaling) {
    input =
        call.relabel(input, {call.type(input).dtype, call.type(input).shape, call.input_tensor(0).scaling});
  }
  call.set(call.builder.op_as(result, Op::kRequantize, {input}));
}

// Rounds to a grid of 2^bits levels over a range that is moved so that 0 is on the grid.
void fake_quant(Call& call) {
  constexpr Scalar<float> kLow{0}, kHigh{1};
  constexpr Scalar<int32_t> kBits{2};
  constexpr Scalar<bool> kNarrow{3};
  const int bits = call.options[kBits];
  require(bits >= 2 && bits <= 16, "the number of bits is {}", bits);
  require(call.options[kLow] < call.options[kHigh], "the range is empty");
  const float first = call.options[kNarrow] ? 1 : 0;
  const auto last = static_cast<float>((1 << bits) - 1);
  const float scale = (call.options[kHigh] - call.options[kLow]) / (last - first);
  const float zero = std::round(std::clamp(first - call.options[kLow] / scale, first, last));
  const float low = (first - zero) * scale;
  ValueId value = call.clip(call.input(0), low, (last - zero) * scale, call.declared());
  const auto apply = [&](Op op, float operand) { value = call.op(op, {value, call.number(value, operand)}); };
  apply(Op::kSub, low);
  apply(Op::kMul, 1 / scale);
  apply(Op::kAdd, 0.5F);
  value = call.op(Op::kFloor, {value});
  apply(Op::kMul, scale);
  apply(Op::kAdd, low);
  call.set(value);
}

void softmax(Call& call) {
  constexpr Scalar<float> kBeta{0};
  if (squash_by_table(call, Op::kSoftmax, call.options[kBeta])) return;
  ValueId input = call.input(0);
  if (const float beta = call.options[kBeta]; beta != 1)
    input = call.op(Op::kMul, {input, call.number(input, beta)});
  call.emit(Op::kSoftmax, {input}, {{"axis", -1}});
}

void log_softmax(Call& call) { call.emit(Op::kLogSoftmax, {call.input(0)}, {{"axis", -1}}); }

void l2_normalization(Call& call) {
  constexpr Scalar<int8_t> kActivation{0};
  call.emit_activated(call.options[kActivation], Op::kLpNormalization, {call.input(0)},
                      {{"axis", -1}, {"epsilon", 1e-6}});
}

// TFLite's alpha scales the sum of squares, and the graph's their mean.
void local_response_normalization(Call& call) {
  constexpr Scalar<int32_t> kRadius{0};
  constexpr Scalar<float> kBias{1}, kAlpha{2}, kBeta{3};
  const int64_t size = 2 * int64_t{call.options[kRadius]} + 1;
  call.emit(Op::kLRN, {call.input(0)},
            {{"channels_last", 1},
             {"size", size},
             {"bias", double{call.options[kBias]}},
             {"alpha", call.options[kAlpha] * static_cast<double>(size)},
             {"beta", double{call.options[kBeta]}}});
}

// Axes may repeat, and an empty list of them reduces nothing.
void reduce(Call& call) {
  constexpr Scalar<bool> kKeepRank{0};
  const ValueId input = call.input(0);
  ValueId axes = call.list(1);
  if (std::optional<Ints> listed = call.known(axes); listed && call.type(input).ranked) {
    if (call.rank(input) == 0) listed->clear();
    for (int64_t& axis : *listed) axis = normalize_axis(axis, call.rank(input));
    std::sort(listed->begin(), listed->end());
    listed->erase(std::unique(listed->begin(), listed->end()), listed->end());
    axes = call.ints(*listed);
  }
  call.emit(call.target, {input, axes},
            {{"keepdims", int64_t{call.options[kKeepRank]}}, {"noop_with_empty_axes", 1}});
}

// An axis that is known only at run time becomes the middle one of three.
ValueId arg_extreme_along(const Call& call, ValueId input, ValueId given) {
  const int rank = call.rank(input);
  require(rank > 0, "a scalar has no axis");
  Ints counting(rank);
  std::iota(counting.begin(), counting.end(), 0);
  const ValueId axes = call.ints(counting), shape = call.sizes(input);
  const ValueId axis = call.op(Op::kGather, {axes, call.reshape(given, call.ints({1}))});
  std::vector<ValueId> around;
  for (const Op side : {Op::kLess, Op::kEqual, Op::kGreater}) {
    around.push_back(call.op(Op::kReduceProd,
                             {call.op(Op::kWhere, {call.op(side, {axes, axis}), shape, call.ints({1})})}));
  }
  const ValueId places =
      call.op(call.target, {call.reshape(input, call.join(around))}, {{"axis", 1}, {"keepdims", 0}});
  const ValueId is_before = call.op(Op::kLess, {call.slice(axes, 0, 0, -1), axis});
  return call.reshape(
      places, call.op(Op::kWhere, {is_before, call.slice(shape, 0, 0, -1), call.slice(shape, 0, 1, rank)}));
}

void arg_extreme(Call& call) {
  const ValueId input = call.stored(call.input(0));
  const std::optional<int64_t> axis = call.known_scalar(1, "the axis");
  const ValueId places = axis ? call.op(call.target, {input}, {{"axis", *axis}, {"keepdims", 0}})
                              : arg_extreme_along(call, input, call.indices(1));
  call.set(call.cast(places, call.declared().dtype));
}

void cumsum(Call& call) {
  constexpr Scalar<bool> kExclusive{0}, kReverse{1};
  call.emit(Op::kCumSum, {call.input(0), call.reshape(call.indices(1), call.ints({}))},
            {{"exclusive", int64_t{call.options[kExclusive]}}, {"reverse", int64_t{call.options[kReverse]}}});
}

// An element's bucket is the number of boundaries that it has reached, which a binary search finds.
void bucketize(Call& call) {
  constexpr List<float> kBoundaries{0};
  std::vector<float> boundaries = call.options[kBoundaries];
  require(std::is_sorted(boundaries.begin(), boundaries.end()), "the boundaries are not sorted");
  const auto count = std::ssize(boundaries);
  const auto padded = static_cast<int64_t>(std::bit_ceil(boundaries.size() + 1));
  boundaries.resize(padded, std::numeric_limits<float>::infinity());
  const DType dtype = call.type(call.input(0)).dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
  const ValueId limits = call.cast(call.builder.constant(Tensor::copy_of({boundaries, {padded}})), dtype);
  const ValueId input = call.cast(call.input(0), dtype);
  const auto number = [&](int64_t value) {
    return call.builder.scalar(DType::kInt32, static_cast<double>(value));
  };
  ValueId reached = number(0);
  for (int64_t step = std::max<int64_t>(padded / 2, 1); step > 0; step /= 2) {
    const ValueId next = call.op(Op::kGather, {call.slice(limits, 0, step - 1, padded), reached});
    reached = call.op(
        Op::kWhere, {call.op(Op::kLess, {input, next}), reached, call.op(Op::kAdd, {reached, number(step)})});
  }
  call.emit(Op::kMin, {reached, number(count)});
}

ValueId random_numbers(const Call& call, ValueId shape, std::string_view distribution) {
  constexpr Scalar<int64_t> kSeed{0}, kSecondSeed{1};
  Attributes attributes{{"distribution", std::string(distribution)},
                        {"a", 0.0},
                        {"b", 1.0},
                        {"dtype", static_cast<int64_t>(DType::kFloat32)}};
  const uint64_t first = call.options[kSeed];
  const uint64_t second = call.options[kSecondSeed];
  // A WHILE's condition, or a subgraph with two callers, becomes several nodes. They must not repeat each
  // other.
  const uint64_t copy = call.scope.import.random_copies[&call.source]++;
  if (first != 0 || second != 0)
    attributes.emplace_back("seed", static_cast<int64_t>(((first * 65599 + second) & 0xFFFFFF) | copy << 24));
  return call.op(Op::kRandom, {shape}, std::move(attributes));
}

void random(Call& call) { call.set(random_numbers(call, call.list(0), call.variant)); }

// Each sample is the number of classes whose cumulative probability a uniform number has reached.
void multinomial(Call& call) {
  const ValueId logits = call.input(0);
  require(call.rank(logits) == 2, "the logits have shape {}, not two axes", call.type(logits).shape);
  const ValueId sums =
      call.op(Op::kCumSum, {call.op(Op::kSoftmax, {logits}), call.builder.scalar(DType::kInt64, 1)});
  const ValueId limits = call.op(Op::kDiv, {call.slice(sums, 1, 0, -1), call.slice(sums, 1, -1, INT32_MAX)});
  const ValueId draws = random_numbers(call, call.join({call.sizes(logits, 0, 1), call.list(1)}), "uniform");
  call.set(call.cast(call.op(Op::kSearchSorted, {limits, draws}), call.declared().dtype));
}

// A real transform along the last axis, and then a complex one along the axis before.
void rfft_2d(Call& call) {
  const auto length = [&](int64_t axis) {
    return call.op(Op::kGather, {call.list(1), call.builder.scalar(DType::kInt64, axis)});
  };
  const auto axis = [&](int64_t from_end) { return call.builder.scalar(DType::kInt64, from_end); };
  const ValueId signal = call.op(Op::kUnsqueeze, {call.input(0), call.ints({-1})});
  const ValueId rows = call.op(Op::kDFT, {signal, length(1), axis(-2)}, {{"onesided", 1}});
  // Converters write a transform along one axis as that of a single row.
  const std::optional<Ints> lengths = call.known(call.list(1));
  const bool is_one_row = lengths && lengths->size() == 2 && lengths->front() == 1;
  const ValueId pairs =
      is_one_row ? call.slice(rows, -3, 0, 1) : call.op(Op::kDFT, {rows, length(0), axis(-3)});
  call.set(call.op(Op::kRegroupBytes, {pairs}, {{"to", static_cast<int64_t>(DType::kComplex64)}}));
}

constexpr Operator kArithmeticOperators[] = {
    {0, "ADD", activated, 11, Op::kAdd},
    {6, "DEQUANTIZE", dequantize},
    {8, "FLOOR", direct, 0, Op::kFloor},
    {11, "L2_NORMALIZATION", l2_normalization, 12},
    {13, "LOCAL_RESPONSE_NORMALIZATION", local_response_normalization, 13},
    {14, "LOGISTIC", squashing, 0, Op::kSigmoid},
    {18, "MUL", activated, 21, Op::kMul},
    {19, "RELU", direct, 0, Op::kRelu},
    {20, "RELU_N1_TO_1", bounded<-1, 1>},
    {21, "RELU6", bounded<0, 6>},
    {25, "SOFTMAX", softmax, 9},
    {28, "TANH", squashing, 0, Op::kTanh},
    {40, "MEAN", reduce, 27, Op::kReduceMean},
    {41, "SUB", activated, 28, Op::kSub},
    {42, "DIV", activated, 29, Op::kDiv},
    {47, "EXP", exponential, 0, Op::kExp},
    {50, "LOG_SOFTMAX", log_softmax},
    {53, "CAST", cast},
    {54, "PRELU", direct, 0, Op::kPRelu},
    {55, "MAXIMUM", extreme, 0, Op::kMax},
    {56, "ARG_MAX", arg_extreme, 0, Op::kArgMax},
    {57, "MINIMUM", extreme, 0, Op::kMin},
    {58, "LESS", direct, 0, Op::kLess},
    {59, "NEG", direct, 0, Op::kNeg},
    {61, "GREATER", direct, 0, Op::kGreater},
    {62, "GREATER_EQUAL", direct, 0, Op::kGreaterOrEqual},
    {63, "LESS_EQUAL", direct, 0, Op::kLessOrEqual},
    {64, "SELECT", select, 0, Op::kCustom, "rows"},
    {66, "SIN", direct, 0, Op::kSin},
    {71, "EQUAL", direct, 0, Op::kEqual},
    {72, "NOT_EQUAL", not_equal},
    {73, "LOG", logarithm, 0, Op::kLog},
    {74, "SUM", reduce, 27, Op::kReduceSum},
    {75, "SQRT", direct, 0, Op::kSqrt},
    {76, "RSQRT", inverse_root, 0, Op::kRsqrt},
    {78, "POW", direct, 0, Op::kPow},
    {79, "ARG_MIN", arg_extreme, 0, Op::kArgMin},
    {80, "FAKE_QUANT", fake_quant, 58},
    {81, "REDUCE_PROD", reduce, 27, Op::kReduceProd},
    {82, "REDUCE_MAX", reduce, 27, Op::kReduceMax},
    {84, "LOGICAL_OR", direct, 0, Op::kOr},
    {86, "LOGICAL_AND", direct, 0, Op::kAnd},
    {87, "LOGICAL_NOT", direct, 0, Op::kNot},
    {89, "REDUCE_MIN", reduce, 27, Op::kReduceMin},
    {90, "FLOOR_DIV", direct, 0, Op::kFloorDiv},
    {91, "REDUCE_ANY", reduce, 27, Op::kReduceMax},
    {92, "SQUARE", square},
    {95, "FLOOR_MOD", direct, 0, Op::kMod},
    {98, "LEAKY_RELU", leaky_relu, 75},
    {99, "SQUARED_DIFFERENCE", squared_difference},
    {101, "ABS", direct, 0, Op::kAbs},
    {104, "CEIL", direct, 0, Op::kCeil},
    {106, "ADD_N", add_n},
    {108, "COS", direct, 0, Op::kCos},
    {111, "ELU", direct, 0, Op::kElu},
    {114, "QUANTIZE", quantize},
    {116, "ROUND", direct, 0, Op::kRound},
    {117, "HARD_SWISH", direct, 0, Op::kHardSwish},
    {123, "SELECT_V2", select},
    {128, "CUMSUM", cumsum, 102},
    {131, "RFFT2D", rfft_2d},
    {133, "IMAG", direct, 0, Op::kImag},
    {134, "REAL", direct, 0, Op::kReal},
    {135, "COMPLEX_ABS", direct, 0, Op::kComplexAbs},
    {140, "REDUCE_ALL", reduce, 27, Op::kReduceMin},
    {146, "RANDOM_STANDARD_NORMAL", random, 114, Op::kCustom, "normal"},
    {147, "BUCKETIZE", bucketize, 115},
    {148, "RANDOM_UNIFORM", random, 114, Op::kCustom, "uniform"},
    {149, "MULTINOMIAL", multinomial, 114},
    {150, "GELU", gelu, 116, Op::kGelu},
    {152, "RELU_0_TO_1", bounded<0, 1>},
    {156, "ATAN2", direct, 0, Op::kAtan2},
    {158, "SIGN", direct, 0, Op::kSign},
    {159, "BITCAST", bitcast},
    {160, "BITWISE_XOR", direct, 0, Op::kBitwiseXor},
    {161, "RIGHT_SHIFT", right_shift},
    {163, "STABLEHLO_ADD", direct, 0, Op::kAdd},
    {165, "STABLEHLO_MULTIPLY", direct, 0, Op::kMul},
    {166, "STABLEHLO_MAXIMUM", extreme, 0, Op::kMax},
    {176, "STABLEHLO_AND", bitwise_and},
    {181, "STABLEHLO_MINIMUM", extreme, 0, Op::kMin},
    {207, "STABLEHLO_SHIFT_LEFT", left_shift},
};

}  // namespace

std::span<const Operator> arithmetic_operators() { return kArithmeticOperators; }

}  // namespace marquet::tflite
