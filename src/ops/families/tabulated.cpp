// TFLite's functions of int16 tensors. They interpolate in tables, and so miss the true values by several
// steps. These operators miss them in the same way.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/os/locks.hpp"
#include "ops/geometry/requantize.hpp"
#include "ops/geometry/tabulate.hpp"
#include "ops/op.hpp"

namespace marquet {
namespace {

void infer_int16(const Inference& rule) {
  require(rule.type(0).dtype == DType::kInt16 && !rule.type(0).quantization, "{} must hold plain int16",
          rule.mention(0));
  rule.outputs[0] = rule.type(0);
}

void infer_scaled(const Inference& rule) {
  const double scale = rule.node.real("scale");
  require(scale > 0 && scale < 1e30, "the scale is {}", scale);
  infer_int16(rule);
}

void infer_table(const Inference& rule) {
  require(rule.type(1).dtype == DType::kInt16 && rule.type(1).count() == kKnots,
          "{} must hold {} int16 numbers", rule.mention(1), kKnots);
  infer_int16(rule);
}

int16_t to_int16(int64_t value) {
  return static_cast<int16_t>(std::clamp<int64_t>(value, INT16_MIN, INT16_MAX));
}

int16_t look_up(const int16_t* knots, int16_t x) {
  const int16_t* below = knots + 256 + (x >> 7);
  return to_int16(below[0] + (((below[1] - below[0]) * (x & 127) + 64) >> 7));
}

void evaluate_table(const Evaluation& call) {
  const int16_t* x = call.input(0).as<int16_t>();
  const int16_t* knots = call.input(1).as<int16_t>();
  std::transform(x, x + call.input(0).count(), call.output(0).as<int16_t>(),
                 [knots](int16_t value) { return look_up(knots, value); });
}

// tanh(x) is 2 sigmoid(2x) - 1, so one table serves both.
template <bool kTanh>
void evaluate_squashing(const Evaluation& call) {
  constexpr int kBits = kTanh ? 8 : 9;  // Of a position between two knots.
  const std::array<int32_t, 256>& knots = sigmoid_knots();
  const KnotScale scale(call.node.real("scale"));
  const int16_t* x = call.input(0).as<int16_t>();
  std::transform(x, x + call.input(0).count(), call.output(0).as<int16_t>(), [&](int16_t value) {
    const int64_t position = (value * scale.multiplier + (int64_t{1} << scale.shift >> 1)) >> scale.shift;
    const int64_t knot = std::abs(position) >> kBits;
    const int64_t rest = std::abs(position) & ((1 << kBits) - 1);
    const int64_t upper = knot >= 255 ? int64_t{kTanh ? 0xFFFF : 0xFFFE} << kBits
                                      : (knots[knot] << kBits) + rest * (knots[knot + 1] - knots[knot]);
    const int64_t sigmoid = position >= 0 ? upper : (int64_t{65536} << kBits) - upper - 1;
    return to_int16(kTanh ? (sigmoid - (1 << 23) + 128) >> 8 : (sigmoid + 512) >> 10);
  });
}

void evaluate_tabulated_softmax(const Evaluation& call) {
  constexpr float kSpan = 10;  // Exponents are held to this far below 0.
  static constexpr Int16Quantization kFractions{2.0F / 65535, 0};
  const Knots& exponential = made_once(
      [] { return tabulate([](double x) { return std::exp(x); }, {kSpan / 65535, INT16_MAX}, kFractions); });
  const Knots& reciprocals = made_once(
      [] { return tabulate([](double x) { return 1 / (1 + x); }, {1.0F / 65535, INT16_MIN}, kFractions); });
  const FixedPoint factor = fixed_point_of(call.node.real("scale") / (kSpan / 65535.0));
  const int64_t length = call.input(0).rank() == 0 ? 1 : call.input(0).shape().back();
  for (int64_t start = 0; start < call.input(0).count(); start += length) {
    const int16_t* x = call.input(0).as<int16_t>() + start;
    const std::span<int16_t> row(call.output(0).as<int16_t>() + start, length);
    const int32_t most = *std::max_element(x, x + length);
    int64_t sum = 0;
    for (int64_t i = 0; i < length; ++i) {
      sum += row[i] =
          look_up(exponential.data(), to_int16(int64_t{multiply_fixed(x[i] - most, factor)} + INT16_MAX));
    }
    // The sum is 2^bits (1 + fraction).
    const auto bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(sum))) - 1;
    const int64_t mantissa = (((sum << 17) >> bits) + 1) >> 1;
    const int64_t reciprocal = look_up(reciprocals.data(), to_int16(mantissa - 65536 + INT16_MIN));
    for (int16_t& value : row) value = to_int16((value * reciprocal + (int64_t{1} << (bits - 1))) >> bits);
  }
}

constexpr OpDef kTabulatedOps[] = {
    {.op = Op::kTabulatedFunction,
     .summary =
         "Of int16 numbers and 513 int16 knots, one for every 128 inputs: interpolates between the knots.",
     .inputs = {2, 2},
     .infer = infer_table,
     .evaluate = evaluate_table},
    {.op = Op::kTabulatedSigmoid,
     .summary = "TFLite's LOGISTIC of int16 numbers in units of `scale`, with 15 fraction bits.",
     .attributes = "scale:float",
     .flags = kElementwise,
     .infer = infer_scaled,
     .evaluate = evaluate_squashing<false>},
    {.op = Op::kTabulatedTanh,
     .summary = "TFLite's TANH of int16 numbers in units of `scale`, with 15 fraction bits.",
     .attributes = "scale:float",
     .flags = kElementwise,
     .infer = infer_scaled,
     .evaluate = evaluate_squashing<true>},
    {.op = Op::kTabulatedSoftmax,
     .summary =
         "TFLite's SOFTMAX along the last axis of int16 numbers in units of `scale`, with 15 fraction bits.",
     .attributes = "scale:float",
     .infer = infer_scaled,
     .evaluate = evaluate_tabulated_softmax},
};

}  // namespace

std::span<const OpDef> tabulated_ops() { return kTabulatedOps; }

}  // namespace marquet
