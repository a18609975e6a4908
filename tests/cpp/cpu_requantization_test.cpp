// From the sums of integer products to bytes. With ONNX's rounding, all of it equals the reference.

#include <gtest/gtest.h>

#include "graph/dtype.hpp"
#include "quantized_trial.hpp"

namespace marquet::testing {
namespace {

// A product of bytes by these weights, whose sums are multiplied by `scale` and perhaps clamped.
Agreement add_product(QuantizedTrial& trial, int64_t rows, int64_t depth, const std::vector<int8_t>& weights,
                      float scale) {
  trial.rounding = Quantization::Rounding::kOnnx;
  const auto any_type = [&](float step) {
    NodeOptions type = trial.quantized_as(trial.byte_type(), 1);
    type.quantization.scales = {step};
    return type;
  };
  Builder& builder = trial.builder;
  const Symbol a = trial.activation({rows, depth}, any_type(1));
  const Symbol b =
      builder.constant(TensorView(weights, {depth, std::ssize(weights) / depth}), trial.scaled({scale}, {0}));
  const NodeOptions type = any_type(1);
  Symbol result = builder.op("MatMul", {a, b}, {}, type);
  if (trial.one_in(3)) result = builder.op("Clip", {result, trial.scalar(-20), trial.scalar(45)}, {}, type);
  trial.result(result);
  return {};
}

std::vector<int8_t> weights_within(QuantizedTrial& trial, int64_t count, int low, int high) {
  std::vector<int8_t> weights(count);
  for (int8_t& weight : weights) weight = static_cast<int8_t>(trial.between(low, high));
  return weights;
}

TEST(CpuRequantization, TiesGoToTheEvenStepWhateverTheZeroPoint) {
  try_quantized(30, {"matmul_i8"}, [](QuantizedTrial& trial) {
    return add_product(trial, 7, 3, weights_within(trial, 3 * 24, -1, 1), trial.pick({0.5F, 0.25F}));
  });
}

TEST(CpuRequantization, StepsOnEitherSideOfSixteenBitsSaturate) {
  try_quantized(40, {"matmul_i8"}, [](QuantizedTrial& trial) {
    // One input at the end of its range takes a sum as far as it can go.
    const float furthest = trial.pick({20e3F, 31.9e3F, 32.7e3F, 40e3F, 70e3F, 1e7F, 1e11F});
    return add_product(trial, 30, 1, weights_within(trial, 40, INT8_MIN, INT8_MAX), furthest / (255 * 128));
  });
}

// Quantisers give a channel that training has emptied a tiny scale, and so a bias of nearly 2^31.
TEST(CpuRequantization, BiasesAtTheEndsOfThirtyTwoBitsDoNotWrap) {
  try_quantized(30, {"matmul_i8"}, [](QuantizedTrial& trial) {
    constexpr int64_t kColumns = 16;
    constexpr float kScale = 0x1p-26F;
    trial.rounding = Quantization::Rounding::kOnnx;
    const NodeOptions type{.dtype = DType::kUint8,
                           .quantization = trial.scaled({1}, {trial.pick({0, 100, 255})})};
    const std::vector<int8_t> weights = weights_within(trial, 2 * kColumns, INT8_MIN, INT8_MAX);
    std::vector<int32_t> biases(kColumns);
    for (int32_t& bias : biases)
      bias = trial.pick({-1, 1}) * static_cast<int32_t>(INT32_MAX - trial.between(0, 70'000));
    Builder& builder = trial.builder;
    const Quantization steps = trial.scaled({kScale}, {0});
    trial.result(builder.op(
        "MatMul",
        {trial.activation({40, 2}, type), builder.constant(TensorView(weights, {2, kColumns}), steps),
         builder.constant(TensorView(biases, {kColumns}), steps)},
        {}, {.dtype = DType::kInt8, .quantization = trial.scaled({1}, {0})}));
    return Agreement{};
  });
}

TEST(CpuRequantization, TilesOfEveryHeightAndWidth) {
  int64_t next = 0;
  try_quantized(13 * 6, {"matmul_i8"}, [&](QuantizedTrial& trial) {
    const int64_t rows = next % 13 == 12 ? 131 : next % 13 + 1;
    const int64_t columns = trial.pick<int64_t>({4, 8, 16}) * (next++ / 13 + 1) - trial.pick({0, 0, 1, 3});
    const int64_t depth = trial.between(1, 41);
    return add_product(trial, rows, depth, weights_within(trial, depth * columns, INT8_MIN, INT8_MAX),
                       0.002F);
  });
}

TEST(CpuRequantization, TheLowestWeightsTimesTheLowestInputsDoNotWrap) {
  try_quantized(20, {"matmul_i8"}, [](QuantizedTrial& trial) {
    return add_product(trial, 20, 8, weights_within(trial, 8 * 16, INT8_MIN, INT8_MIN + 1), 0.0004F);
  });
}

}  // namespace
}  // namespace marquet::testing
