// Operators that move between real numbers and stored integers.

#include <algorithm>
#include <cmath>

#include "graph/convert.hpp"
#include "ops/geometry/requantize.hpp"
#include "ops/reference/checks.hpp"
#include "ops/reference/doubles.hpp"

namespace marquet {
namespace {

// Elements that are widened at a time.
constexpr int64_t kChunk = 256;

// Replaces the input's stored values, a chunk at a time, by what transform(first index, values) makes of
// them.
template <class Transform>
void transform_stored(const Evaluation& call, bool saturate, const Transform& transform) {
  const TensorRef input = call.input(0);
  const TensorRef output = call.output(0);
  const int64_t total = input.count();
  double values[kChunk];
  for (int64_t first = 0; first < total; first += kChunk) {
    const int64_t count = std::min(kChunk, total - first);
    read_stored_part(input, first, Doubles(values, count));
    transform(first, Doubles(values, count));
    convert(DType::kFloat64, values, output.dtype(),
            output.as<std::byte>() + first * dtype_size(output.dtype()), count, saturate);
  }
}

void infer_requantize(const Inference& rule) {
  expect_reals(rule, {0});
  rule.set_dtype(0, DType::kFloat32);
  if (rule.ranked()) rule.set_shape(0, rule.shape(0));
}

void evaluate_requantize(const Evaluation& call) {
  const TensorRef input = call.input(0);
  const TensorRef output = call.output(0);
  const Quantization* from = input.quantization();
  const Quantization* to = output.quantization();
  if (from != nullptr && to != nullptr && from->scales.size() == 1 && to->scales.size() == 1 &&
      to->rounding == Quantization::Rounding::kTflite && dtype_size(input.dtype()) <= 4) {
    const FixedPoint factor = fixed_point_of(double{from->scales[0]} / to->scales[0]);
    transform_stored(call, true, [&](int64_t /*first*/, Doubles values) {
      for (double& value : values) {
        const int32_t centered = saturate_int32(static_cast<int64_t>(value) - from->zero_points[0]);
        value = static_cast<double>(multiply_fixed(centered, factor)) + to->zero_points[0];
      }
    });
    return;
  }
  float* reals = to == nullptr ? output.as<float>() : call.scratch.take<float>(input.count()).data();
  to_real(input, reals);
  if (to != nullptr) from_real(reals, output);
}

// Checks the scale and the zero point of a QuantizeLinear or DequantizeLinear.
void infer_linear(const Inference& rule) {
  const int64_t block = rule.node.integer("block_size");
  require(block >= 0, "block_size is {}", block);
  if (rule.type(0).ranked) rule.set_shape(0, rule.shape(0));
  for (size_t input = 0; input < rule.node.inputs.size(); ++input) {
    if (rule.has(input) && rule.type(input).quantization)
      invalid("{} is already quantised", rule.mention(input));
  }
  if (!rule.ranked()) return;
  if (rule.type(1).count() == 1) {
    expect_one_element(rule, 2);
    return;
  }
  if (rule.type(1).count() == kUnknown) return;
  if (rule.has(2) && !shapes_agree(rule.type(1), rule.type(2))) {
    invalid("{} doesn't match {}", rule.mention(2), rule.mention(1));
  }
  const int axis = normalize_axis(rule.node.integer("axis"), rule.rank(0));
  const int64_t size = rule.shape(0)[axis];
  if (block == 0) {
    expect_shape(rule, 1, {size});
    return;
  }
  TensorType blocks = rule.type(0);
  if (size > 0) blocks.shape[axis] = (size - 1) / block + 1;
  if (!shapes_agree(rule.type(1), blocks)) {
    invalid("{} should have shape {} for blocks of {}", rule.mention(1), blocks.shape, block);
  }
}

// The scale and the zero point of each element.
class LinearQuantization {
 public:
  explicit LinearQuantization(const Evaluation& call)
      : scales(read_stored(call.input(1), call.scratch)),
        zero_points(call.input(2) ? read_stored(call.input(2), call.scratch)
                                  : filled_doubles(std::ssize(scales), 0, call.scratch)),
        block_(call.node.integer("block_size")) {
    if (scales.size() == 1) return;
    const int axis = normalize_axis(call.node.integer("axis"), call.input(0).rank());
    size_ = call.input(0).shape()[axis];
    inner_ = row_major_strides(call.input(0).shape())[axis];
    if (block_ != 0) blocks_ = call.input(1).shape()[axis];
  }

  int64_t entry(int64_t element) const {
    if (scales.size() == 1) return 0;
    const int64_t row = element / inner_;
    if (block_ == 0) return row % size_;
    return (row / size_ * blocks_ + row % size_ / block_) * inner_ + element % inner_;
  }

  Doubles scales;
  Doubles zero_points;

 private:
  int64_t block_;
  int64_t blocks_ = 1;
  int64_t size_ = 1;
  int64_t inner_ = 1;
};

bool is_arithmetic_float(DType dtype) { return is_float(dtype) && dtype_size(dtype) >= 2; }

// The float type that an attribute names; by default the scale's.
DType float_type_of(const Node& node, std::string_view key, DType scale) {
  const DType dtype = dtype_attribute(node, key, is_arithmetic_float(scale) ? scale : DType::kFloat32);
  require(is_arithmetic_float(dtype), "{} is {}", key, dtype);
  return dtype;
}

bool can_store_steps(DType dtype) {
  return is_integer(dtype) ? dtype_size(dtype) <= 4 : is_float(dtype) && dtype_size(dtype) == 1;
}

void infer_quantize_linear(const Inference& rule) {
  const DType dtype = dtype_attribute(rule.node, "output_dtype", rule.has(2) ? rule.dtype(2) : DType::kUint8);
  require(can_store_steps(dtype), "the output can't be {}", dtype);
  rule.set_dtype(0, dtype);
  expect_dtype(rule, 2, {dtype});
  for (const size_t input : {0, 1}) {
    if (rule.dtype(input) != DType::kInt32) expect_reals(rule, {input});
  }
  float_type_of(rule.node, "precision", rule.dtype(1));
  infer_linear(rule);
}

void round_to(DType dtype, Doubles values) {
  double narrow[kChunk];
  for (size_t first = 0; first < values.size(); first += kChunk) {
    const auto count = std::min(kChunk, static_cast<int64_t>(values.size() - first));
    convert(DType::kFloat64, &values[first], dtype, narrow, count);
    convert(dtype, narrow, DType::kFloat64, &values[first], count);
  }
}

void evaluate_quantize_linear(const Evaluation& call) {
  const LinearQuantization params(call);
  const DType precision = float_type_of(call.node, "precision", call.input(1).dtype());
  const DType stored = call.output(0).dtype();
  const bool integers = is_integer(stored);
  round_to(precision, params.scales);
  transform_stored(call, call.node.integer("saturate") != 0, [&](int64_t first, Doubles values) {
    round_to(precision, values);
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] /= params.scales[params.entry(first + i)];
    round_to(precision, values);
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      if (integers) values[i] = std::isnan(values[i]) ? 0 : std::nearbyint(values[i]);
      const double zero_point = params.zero_points[params.entry(first + i)];
      if (zero_point != 0) values[i] += zero_point;  // Adding 0 would lose the sign of -0.
      // Converting would wrap around in types narrower than a byte.
      if (integers) values[i] = std::clamp<double>(values[i], lowest_of(stored), highest_of(stored));
    }
  });
}

void infer_dequantize_linear(const Inference& rule) {
  rule.set_dtype(0, float_type_of(rule.node, "output_dtype", rule.dtype(1)));
  if (!can_store_steps(rule.type(0).dtype)) invalid("{} holds {}", rule.mention(0), rule.dtype(0));
  expect_reals(rule, {1});
  rule.require_same_dtype({0, 2});
  infer_linear(rule);
}

void evaluate_dequantize_linear(const Evaluation& call) {
  const LinearQuantization params(call);
  transform_stored(call, true, [&](int64_t first, Doubles values) {
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const int64_t entry = params.entry(first + i);
      values[i] = (values[i] - params.zero_points[entry]) * params.scales[entry];
    }
  });
}

void infer_dynamic_quantize_linear(const Inference& rule) {
  expect_dtype(rule, 0, {DType::kFloat32});
  for (const size_t output : {0, 2}) rule.set_dtype(output, DType::kUint8);
  for (const size_t output : {1, 2}) rule.set_shape(output, {});
  if (rule.ranked()) rule.set_shape(0, rule.shape(0));
}

uint8_t to_byte(float steps) {
  return std::isnan(steps) ? 0 : static_cast<uint8_t>(std::clamp(steps, 0.F, 255.F));
}

void evaluate_dynamic_quantize_linear(const Evaluation& call) {
  const std::span<const float> values(call.input(0).as<float>(), call.input(0).count());
  float least = 0;
  float most = 0;
  for (const float value : values) {
    least = std::min(least, value);
    most = std::max(most, value);
  }
  const float scale = most == least ? 1 : (most - least) / 255;
  const uint8_t zero_point = to_byte(std::nearbyint(-least / scale));
  std::transform(values.begin(), values.end(), call.output(0).as<uint8_t>(), [&](float value) {
    return to_byte(std::nearbyint(value / scale) + static_cast<float>(zero_point));
  });
  if (call.output(1)) *call.output(1).as<float>() = scale;
  if (call.output(2)) *call.output(2).as<uint8_t>() = zero_point;
}

constexpr OpDef kQuantizationOps[] = {
    {.op = Op::kRequantize,
     .summary = "The same real numbers, with the output's quantisation or as float32.",
     .infer = infer_requantize,
     .evaluate = evaluate_requantize},
    {.op = Op::kQuantizeLinear,
     .summary = "As in ONNX.",
     .inputs = {2, 3},
     .attributes = "axis:int=1 block_size:int output_dtype:int precision:int saturate:int=1",
     .infer = infer_quantize_linear,
     .evaluate = evaluate_quantize_linear},
    {.op = Op::kDequantizeLinear,
     .summary = "As in ONNX.",
     .inputs = {2, 3},
     .attributes = "axis:int=1 block_size:int output_dtype:int",
     .infer = infer_dequantize_linear,
     .evaluate = evaluate_dequantize_linear},
    {.op = Op::kDynamicQuantizeLinear,
     .summary = "As in ONNX.",
     .outputs = {1, 3},
     .flags = kWidensQuantized,
     .infer = infer_dynamic_quantize_linear,
     .evaluate = evaluate_dynamic_quantize_linear},
};

}  // namespace

std::span<const OpDef> quantization_ops() { return kQuantizationOps; }

}  // namespace marquet
