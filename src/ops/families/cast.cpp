// Operators that change the element type.

#include <algorithm>
#include <cstring>

#include "ops/reference/elements.hpp"

namespace marquet {
namespace {

using namespace elements;

enum class RoundMode : uint8_t { kUp, kDown, kNearest };

RoundMode round_mode_of(const Node& node) {
  return static_cast<RoundMode>(choice_of(node, "round_mode", {"up", "down", "nearest"}));
}

void infer_cast(const Inference& rule) {
  round_mode_of(rule.node);
  rule.set_dtype(0, required_dtype(rule.node, "to"));
  if (rule.ranked()) rule.set_shape(0, rule.shape(0));
}

// Ties go up.
double rounded_to_power(double value, RoundMode mode) {
  if (value == 0 || !std::isfinite(value)) return value;
  int exponent = 0;
  const double fraction = std::frexp(std::fabs(value), &exponent);
  return std::ldexp(mode == RoundMode::kNearest && fraction >= 0.75 ? 1.0 : 0.5, exponent);
}

void evaluate_cast(const Evaluation& call) {
  const TensorRef input = call.input(0);
  const TensorRef output = call.output(0);
  const bool saturate = call.node.integer("saturate") != 0;
  const int64_t count = output.count();
  const RoundMode mode = output.dtype() == DType::kFloat8E8M0 ? round_mode_of(call.node) : RoundMode::kUp;
  if (mode == RoundMode::kUp)
    return convert(input.dtype(), input.data, output.dtype(), output.data, count, saturate);
  double chunk[kChunk];
  for (int64_t done = 0; done < count; done += kChunk) {
    const int64_t run = std::min(kChunk, count - done);
    load(input, done, run, chunk);
    for (int64_t i = 0; i < run; ++i) chunk[i] = rounded_to_power(chunk[i], mode);
    convert(DType::kFloat64, chunk, output.dtype(), output.as<std::byte>() + done, run, saturate);
  }
}

void infer_bit_cast(const Inference& rule) {
  const DType from = rule.type(0).dtype;
  const DType to = required_dtype(rule.node, "to");
  require(dtype_bits(from) == dtype_bits(to), "{} and {} differ in width", from, to);
  rule.set_dtype(0, to);
  if (rule.ranked()) rule.set_shape(0, rule.shape(0));
}

void evaluate_bit_cast(const Evaluation& call) {
  const TensorRef output = call.output(0);
  const DType to = output.dtype();
  if (dtype_bits(to) >= 8 && to != DType::kBool) {
    std::memmove(output.data, call.input(0).data, output.bytes());
  } else {
    // What is narrower than its byte gets the upper bits that its type asks for.
    convert(DType::kUint8, call.input(0).data, is_float(to) ? DType::kUint4 : to, output.data,
            output.count());
  }
}

constexpr OpDef kCastOps[] = {
    {.op = Op::kCast,
     .summary = "As in ONNX. A float outside an integer type's range saturates; NaN gives 0.",
     .attributes = "to:int saturate:int=1 round_mode:string",
     .flags = kElementwise | kWidensQuantized,
     .infer = infer_cast,
     .evaluate = evaluate_cast},
    {.op = Op::kBitCast,
     .summary = "As in ONNX.",
     .attributes = "to:int",
     .infer = infer_bit_cast,
     .evaluate = evaluate_bit_cast},
};

}  // namespace

std::span<const OpDef> cast_ops() { return kCastOps; }

}  // namespace marquet
