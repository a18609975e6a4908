#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/common/quantization.hpp"
#include "backends/cpu/microkernels/fixed_point.hpp"
#include "graph/dtype.hpp"
#include "ops/geometry/requantize.hpp"
#include "ops/reference/fixed_activations.hpp"
#include "quantized_trial.hpp"

namespace marquet::testing {
namespace {

using Ints = std::vector<int64_t>;

Shape any_shape(QuantizedTrial& trial, int64_t least_rank = 0) {
  Shape shape(trial.between(least_rank, 4));
  for (int64_t& size : shape) size = trial.between(1, 5);
  if (!shape.empty())
    shape[trial.between(0, std::ssize(shape) - 1)] = trial.one_in(8) ? 1100 : trial.near_an_edge(140);
  return shape;
}

DType any_integer(QuantizedTrial& trial) {
  return trial.one_in(4) ? trial.pick({DType::kInt16, DType::kUint16}) : trial.byte_type();
}

// Of as many bits as `like`.
DType any_like(QuantizedTrial& trial, DType like) { return dtype_size(like) == 1 ? trial.byte_type() : like; }

TEST(CpuQuantizedOps, QuantizingIsExact) {
  try_quantized(40, {"requantize"}, [](QuantizedTrial& trial) {
    NodeOptions type = trial.quantized_as(any_integer(trial), 2);
    type.quantization.scales = {trial.pick({0.25F, 0.3F})};
    Tensor values(DType::kFloat32, any_shape(trial));
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    for (float& value : values.mutable_data<float>()) {
      value = trial.one_in(20)
                  ? trial.pick({kInfinity, -kInfinity, std::numeric_limits<float>::quiet_NaN(), 3e9F, -3e9F})
                  : static_cast<float>(trial.between(-600, 600)) / 8;
    }
    trial.result(trial.builder.op("Requantize", {trial.input(values)}, {}, type));
    trial.result(trial.builder.op("Requantize", {trial.activation(any_shape(trial), type)}));
    return Agreement{.tolerance = 0};
  });
}

TEST(CpuQuantizedOps, TablesAreExact) {
  try_quantized(40, {"table_i8"}, [](QuantizedTrial& trial) {
    Builder& builder = trial.builder;
    const Symbol input = trial.activation(any_shape(trial), trial.quantized_as(trial.byte_type(), 8));
    Symbol result = input;
    for (int64_t left = trial.between(0, 2); left > 0; --left) {
      const NodeOptions type = trial.one_in(3) ? NodeOptions{} : trial.quantized_as(trial.byte_type(), 4);
      result = builder.op(trial.pick({"Sigmoid", "Tanh", "HardSwish", "Elu", "Abs"}), {result}, {}, type);
      if (type.dtype != DType::kUndefined && trial.one_in(3)) trial.output(result);
    }
    trial.result(
        builder.op("Mul", {result, trial.scalar(-0.7F)}, {}, trial.quantized_as(trial.byte_type(), 4)));
    return Agreement{};
  });
}

TEST(CpuQuantizedOps, ChangingOnlyTheSignIsExact) {
  try_quantized(6, {"table_i8"}, [](QuantizedTrial& trial) {
    const auto zero_point = static_cast<int32_t>(trial.between(0, 255));
    NodeOptions from{.dtype = DType::kUint8, .quantization = trial.scaled({0.1F}, {zero_point})};
    NodeOptions to{.dtype = DType::kInt8, .quantization = trial.scaled({0.1F}, {zero_point - 128})};
    if (trial.one_in(2)) std::swap(from, to);
    trial.result(trial.builder.op("Requantize", {trial.activation(any_shape(trial), from)}, {}, to));
    return Agreement{};
  });
}

TEST(CpuQuantizedOps, SixteenBitActivations) {
  try_quantized(30, {"elementwise_quantized", "requantize"}, [](QuantizedTrial& trial) {
    const Symbol input = trial.activation(any_shape(trial), trial.quantized_as(DType::kInt16, 8));
    const NodeOptions type = trial.quantized_as(any_integer(trial), 4);
    trial.result(trial.builder.op(trial.pick({"Sigmoid", "Tanh", "Relu", "Requantize"}), {input}, {}, type));
    return Agreement{.steps = 1};
  });
}

TEST(CpuQuantizedOps, SixteenBitTablesAreExact) {
  try_quantized(6, {"table_i16"}, [](QuantizedTrial& trial) {
    Builder& builder = trial.builder;
    Tensor every(DType::kInt16, {65536 + trial.between(0, 20)});
    int next = 0;
    for (int16_t& value : every.mutable_data<int16_t>()) value = static_cast<int16_t>(next++);
    const Symbol input = trial.input(every);
    const double scale = trial.near(trial.pick({1e-5F, 2e-4F, 0.01F}));
    trial.output(builder.op("TabulatedSigmoid", {input}, {{"scale", scale}}));
    trial.output(builder.op("TabulatedTanh", {input}, {{"scale", scale}}));
    trial.output(
        builder.op("TabulatedFunction", {input, builder.constant(trial.random(DType::kInt16, {513}))}));
    return Agreement{};
  });
}

// The builder can't give an LSTM its three quantised outputs, so this calls the kernel itself.
TEST(CpuQuantizedOps, TheIntegerLstmCellIsExact) {
  constexpr int64_t kSize = 4096;
  Trial trial(1);
  const auto clamped = [](int64_t value) {
    return static_cast<int16_t>(std::clamp<int64_t>(value, -32768, 32767));
  };
  for (const cpu::Isa isa : cpu::machine_isas()) {
    std::vector<int32_t> sums(8 * kSize);
    for (int32_t& sum : sums) sum = trial.between(-1'000'000, 1'000'000) >> trial.between(0, 8);
    std::vector<int32_t> before(kSize);
    for (int32_t& value : before) value = trial.between(-32768, 32767);
    std::vector<int32_t> cell = before;
    std::vector<int32_t> hidden(kSize);
    const FixedPoint factor = fixed_point_of(0.07);
    const FixedPoint inner = fixed_point_of(0x1.3p-23);
    const cpu::Fraction by{factor.multiplier, -factor.shift};
    const int bits = trial.between(9, 15);
    cpu::fixed_point_kernels(isa).lstm({sums.data(),
                                        &sums[4 * kSize],
                                        kSize,
                                        {by, by, by, by},
                                        {by, by, by, by},
                                        false,
                                        bits,
                                        -32768,
                                        32767,
                                        {inner.multiplier, -inner.shift},
                                        3,
                                        cell.data(),
                                        hidden.data()});
    for (int64_t i = 0; i < kSize; ++i) {
      const auto gate = [&](int which) {
        return clamped(clamped(multiply_fixed(sums[which * kSize + i], factor)) +
                       multiply_fixed(sums[(4 + which) * kSize + i], factor));
      };
      const int32_t admitted = fixed_sigmoid(gate(0)) * fixed_tanh(gate(2), 12);
      const int32_t kept = fixed_sigmoid(gate(1)) * before[i];
      const int16_t state = clamped(rounding_shift(kept, 15) + rounding_shift(admitted, 30 - bits));
      ASSERT_EQ(cell[i], state) << cpu::isa_name(isa);
      const int32_t output = multiply_fixed(fixed_sigmoid(gate(3)) * fixed_tanh(state, bits), inner);
      ASSERT_EQ(hidden[i], std::clamp(output + 3, -128, 127)) << cpu::isa_name(isa);
    }
  }
}

TEST(CpuQuantizedOps, ArithmeticWithBroadcasting) {
  try_quantized(120, {"arithmetic_i8", "elementwise_quantized"}, [](QuantizedTrial& trial) {
    const Shape shape = any_shape(trial);
    const DType dtype = any_integer(trial);
    const auto operand = [&](bool may_be_float) {
      Shape own = shape;
      if (trial.one_in(3)) {
        own.erase(own.begin(), own.begin() + trial.between(0, std::ssize(own)));
        for (int64_t& size : own) size = trial.one_in(2) ? 1 : size;
      }
      if (may_be_float && trial.one_in(10)) return trial.input(own);
      return trial.activation(own, trial.quantized_as(trial.one_in(6) ? any_integer(trial) : dtype, 2));
    };
    const NodeOptions type = trial.quantized_as(any_like(trial, dtype), 4);
    Symbol result = trial.builder.op(trial.pick({"Add", "Add", "Sub", "Mul", "Mul", "Div", "Min", "Max"}),
                                     {operand(false), operand(true)}, {}, type);
    if (trial.one_in(2)) result = trial.builder.op("Relu", {result}, {}, type);
    trial.result(result);
    return Agreement{.steps = 1};
  });
}

// A whole step is too coarse to show a poor multiplier, so this compares every pair of bytes with the real
// sum.
TEST(CpuQuantizedOps, SumsOfBytesGoToTheNearestStep) {
  constexpr int kPairs = 256 * 256;
  constexpr double kSlack = 0.003;
  QuantizedTrial trial(1);
  std::vector<uint8_t> a(kPairs), b(kPairs), sums(kPairs);
  for (int i = 0; i < kPairs; ++i) {
    a[i] = static_cast<uint8_t>(i);
    b[i] = static_cast<uint8_t>(i >> 8);
  }
  const auto any_params = [&](DType dtype, float scale) {
    cpu::QuantParams params = *cpu::plain_params(dtype);
    params.scale = scale;
    params.zero_point = static_cast<int32_t>(trial.between(params.low, params.high));
    return params;
  };
  const auto real = [](uint8_t byte, const cpu::QuantParams& params) {
    return double{params.scale} *
           ((params.low < 0 ? int{static_cast<int8_t>(byte)} : byte) - params.zero_point);
  };
  for (const float scale : {0.001F, 0.2F, 0.5F, 0.7F, 1.0F, 2.0F, 3.0F, 3.4F, 5.0F, 40.0F}) {
    const DType dtype = trial.byte_type();
    const cpu::QuantParams left = any_params(dtype, trial.near(scale));
    const cpu::QuantParams right = any_params(dtype, scale);
    const cpu::QuantParams output = any_params(trial.byte_type(), 1);
    const Op op = trial.pick({Op::kAdd, Op::kSub});
    for (const cpu::Isa isa : cpu::machine_isas()) {
      cpu::quantize_kernels(isa).combine_bytes({a.data(), 0}, {b.data(), 0}, {1, kPairs},
                                               *cpu::byte_arithmetic(op, left, right, output),
                                               {sums.data(), 0});
      double worst = 0;
      for (int i = 0; i < kPairs; ++i) {
        const double sum = real(a[i], left) + (op == Op::kAdd ? 1 : -1) * real(b[i], right);
        const double held =
            std::clamp<double>(sum, output.low - output.zero_point, output.high - output.zero_point);
        worst = std::max(worst, std::abs(real(sums[i], output) - held));
      }
      EXPECT_LE(worst, 0.5 + kSlack) << scale << " " << cpu::isa_name(isa);
    }
  }
}

TEST(CpuQuantizedOps, MeansOfMoreBytesThanSixteenBitsHold) {
  try_quantized(6, {"average_quantized"}, [](QuantizedTrial& trial) {
    const NodeOptions type = trial.quantized_as(trial.byte_type(), 2);
    const Tensor values =
        trial.stored(type.dtype, {trial.between(520, 700), 70}, QuantizedTrial::Spread::kExtreme);
    trial.result(trial.builder.op("ReduceMean", {trial.input(values, type.quantization), trial.integers({0})},
                                  {}, type));
    return Agreement{.steps = 1};
  });
}

TEST(CpuQuantizedOps, Pools) {
  try_quantized(80, {"maximum_quantized", "average_quantized"}, [](QuantizedTrial& trial) {
    const int64_t rank = trial.between(1, 2);
    Shape shape{trial.between(1, 2)};
    Ints kernel, strides, pads(2 * rank);
    for (int64_t axis = 0; axis < rank; ++axis) {
      kernel.push_back(trial.between(1, 4));
      strides.push_back(trial.between(1, 3));
      shape.push_back(kernel.back() + trial.between(0, 12));
      for (const int64_t side : {axis, axis + rank}) pads[side] = trial.between(0, kernel.back() - 1);
    }
    const int64_t channels_last = trial.between(0, 1);
    shape.insert(channels_last != 0 ? shape.end() : shape.begin() + 1, trial.near_an_edge(140));
    Attributes attributes{{"kernel_shape", kernel},
                          {"strides", strides},
                          {"pads", pads},
                          {"channels_last", channels_last},
                          {"ceil_mode", trial.between(0, 1)}};
    const NodeOptions type = trial.quantized_as(any_integer(trial), 2);
    const Symbol input = trial.activation(shape, type);
    if (trial.one_in(2)) {
      trial.result(trial.builder.op("MaxPool", {input}, attributes, type));
      return Agreement{};
    }
    const bool as_tflite = trial.rounding == Quantization::Rounding::kTflite;
    if (!as_tflite) attributes.push_back({"count_include_pad", trial.between(0, 1)});
    trial.result(trial.builder.op("AveragePool", {input}, attributes,
                                  as_tflite ? type : trial.quantized_as(any_like(trial, type.dtype), 2)));
    return Agreement{.steps = as_tflite ? 0 : 1};
  });
}

TEST(CpuQuantizedOps, Reductions) {
  try_quantized(50, {"maximum_quantized", "average_quantized"}, [](QuantizedTrial& trial) {
    const Shape shape = any_shape(trial, 1);
    Ints axes{trial.between(0, std::ssize(shape) - 1)};
    for (int64_t axis = axes[0] + 1; axis < std::ssize(shape); ++axis) {
      if (trial.one_in(2)) axes.push_back(axis);
    }
    const NodeOptions type = trial.quantized_as(any_integer(trial), 2);
    const std::string op = trial.pick({"ReduceMean", "ReduceSum", "ReduceMax"});
    trial.result(trial.builder.op(
        op, {trial.activation(shape, type), trial.integers(axes)}, {{"keepdims", trial.between(0, 1)}},
        op == "ReduceMax" ? type
                          : trial.quantized_as(any_like(trial, type.dtype), op == "ReduceSum" ? 30 : 2)));
    return Agreement{.steps = op == "ReduceMax" ? 0 : 1};
  });
}

TEST(CpuQuantizedOps, Softmax) {
  try_quantized(30, {"softmax_quantized"}, [](QuantizedTrial& trial) {
    const Shape shape = any_shape(trial, 1);
    const NodeOptions type = trial.quantized_as(any_integer(trial), trial.pick({8.0F, 300.0F}));
    trial.result(trial.builder.op("Softmax", {trial.activation(shape, type)},
                                  {{"axis", trial.between(0, std::ssize(shape) - 1)}},
                                  trial.quantized_as(any_like(trial, type.dtype), 1)));
    return Agreement{.steps = 1};
  });
}

TEST(CpuQuantizedOps, ArgMaxTakesTheFirstOfEquals) {
  try_quantized(40, {"argmax_i8"}, [](QuantizedTrial& trial) {
    const Shape shape = any_shape(trial, 1);
    trial.result(trial.builder.op(
        "ArgMax", {trial.activation(shape, trial.quantized_as(trial.byte_type(), 2))},
        {{"axis", trial.between(0, std::ssize(shape) - 1)}, {"keepdims", trial.between(0, 1)}}));
    return Agreement{};
  });
}

TEST(CpuQuantizedOps, LinearResize) {
  try_quantized(40, {"resize_quantized"}, [](QuantizedTrial& trial) {
    const Shape shape{trial.between(1, 2), trial.between(1, 9), trial.between(1, 9), trial.near_an_edge(40)};
    Shape sizes = shape;
    sizes[trial.between(1, 2)] = trial.between(1, 20);
    sizes[trial.between(1, 3)] += trial.between(20, 25);
    const NodeOptions type = trial.quantized_as(any_integer(trial), 2);
    const Attributes attributes{{"mode", std::string("linear")},
                                {"coordinate_transformation_mode",
                                 std::string(trial.pick({"half_pixel", "align_corners", "asymmetric"}))}};
    trial.result(
        trial.builder.op("Resize", {trial.activation(shape, type), {}, {}, trial.integers(sizes)}, attributes,
                         trial.one_in(2) ? type : trial.quantized_as(any_like(trial, type.dtype), 2)));
    return Agreement{.steps = 1};
  });
}

}  // namespace
}  // namespace marquet::testing
