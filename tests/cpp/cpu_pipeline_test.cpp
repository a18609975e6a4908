// Layers that the cpu backend runs row by row, against the reference backend.

#include <gtest/gtest.h>

#include <algorithm>

#include "backends/cpu/common/isa.hpp"
#include "product_trials.hpp"
#include "quantized_trial.hpp"

namespace marquet::testing {
namespace {

struct Chain {
  Symbol result;
  Convolution last;
};

// The images between the layers are about as large as the second-level cache.
Chain any_chain(Trial& trial, int64_t element_bytes) {
  Convolution conv{"Conv", trial.pick({1, 2, 3}), trial.pick({3, 9})};
  conv.filters = trial.between(13, 18);
  conv.channels_last = trial.one_in(2);
  const int64_t taps = conv.channels == 3 ? trial.between(1, 2) : 1;
  for (int axis = 0; axis < 2; ++axis) conv.add_axis(trial, 9, taps, 1, 1);
  conv.size = {cpu::cache_sizes().l2 / (625 * element_bytes) / conv.batch + conv.size[0], 50 + conv.size[1]};
  Symbol x = conv.apply(trial, operand(trial, conv.input_shape()));
  for (int64_t layers = trial.between(1, 3); layers > 0; --layers) {
    x = activate(trial, x, conv.channel_axis());
    if (trial.one_in(3)) {
      const int64_t window = trial.between(2, 3);
      x = trial.builder.op("MaxPool", {x},
                           {{"kernel_shape", Ints{window, trial.between(2, 3)}},
                            {"strides", Ints{trial.between(1, 2), trial.between(1, 2)}},
                            {"pads", Ints{trial.between(0, window - 1), 1, trial.between(0, 1), 0}},
                            {"ceil_mode", trial.between(0, 1)},
                            {"channels_last", int64_t{conv.channels_last}}});
      continue;
    }
    const bool depthwise = conv.groups == 1 && !trial.one_in(4);
    conv = {.channels = conv.filters,
            .filters = depthwise ? conv.filters : trial.pick({2, 17}),
            .groups = depthwise ? conv.filters : 1,
            .channels_last = conv.channels_last};
    for (int axis = 0; axis < 2; ++axis)
      conv.add_axis(trial, 1, depthwise ? 3 : 1, trial.pick({1, 1, 2}), axis == 0 ? trial.between(1, 2) : 1);
    x = conv.apply(trial, x);
  }
  return {x, conv};
}

// Outputs the image and, with or without its axes, the mean of its pixels.
void output_with_mean(Trial& trial, Symbol x, const Convolution& conv) {
  x = activate(trial, x, conv.channel_axis());
  trial.output(trial.builder.op("ReduceMean",
                                {x, trial.integers(conv.channels_last ? Ints{1, 2} : Ints{2, 3})},
                                {{"keepdims", trial.between(0, 1)}}));
  trial.one_in(2) ? trial.output(x) : trial.strided_output(x, trial.between(0, 3));
}

TEST(CpuPipeline, OfFloats) {
  const auto build = [](Trial& trial) {
    const auto [x, last] = any_chain(trial, 4);
    trial.one_in(4) ? output_with_mean(trial, x, last) : finish(trial, x, last.channel_axis());
  };
  EXPECT_TRUE(run_trials(24, build).contains("conv_pipeline_f32"));
}

// Each of up to four layers may be off by ten roundings to float16.
TEST(CpuPipeline, OfHalves) {
  const bool has_halves = std::ranges::count(cpu::machine_isas(), cpu::Isa::kNeonFp16) != 0;
  const auto build = [](Trial& trial) {
    const auto [x, last] = any_chain(trial, 2);
    const Convolution closing{.channels = last.filters,
                              .filters = 8,
                              .kernel = {1, 1},
                              .strides = {1, 1},
                              .dilations = {1, 1},
                              .pads = {0, 0, 0, 0},
                              .channels_last = last.channels_last};
    trial.output(closing.apply(trial, x));
  };
  const Kernels kernels =
      run_trials(has_halves ? 6 : 1, build,
                 {.tolerance = has_halves ? 40 * 0x1p-11 : 1e-5, .precision = Precision::kF16});
  EXPECT_EQ(kernels.contains("conv_pipeline_f16"), has_halves);
}

TEST(CpuPipeline, AveragesADepthwiseLayer) {
  const auto build = [](Trial& trial) {
    Convolution conv = any_convolution(trial, 70, 1);
    conv.filters = conv.groups = ++conv.channels;
    for (int axis = 0; axis < 2; ++axis) conv.add_axis(trial, 20, trial.pick({3, 5}), trial.between(1, 2), 1);
    output_with_mean(trial, conv.apply(trial, operand(trial, conv.input_shape())), conv);
  };
  EXPECT_TRUE(run_trials(24, build).contains("depthwise_mean_f32"));
}

// Inverted-residual blocks and first layers. With ONNX's rounding, each convolution is exact.
TEST(CpuPipeline, OfBytes) {
  try_quantized(6, {"conv_pipeline_i8"}, [](QuantizedTrial& trial) {
    trial.rounding = Quantization::Rounding::kOnnx;
    Builder& b = trial.builder;
    const DType dtype = trial.byte_type();
    const int64_t channels = trial.between(3, 5);
    const int64_t expanded = trial.between(30, 35);
    const int64_t batch = trial.between(1, 2);
    const int64_t width = trial.between(50, 60);
    const int64_t height = cpu::cache_sizes().l2 * 9 / 8 / (batch * width * expanded);
    const auto layer = [&](Symbol x, int64_t filters, int64_t groups, int64_t taps, int64_t stride) {
      const Shape shape{filters, b.info(x).shape[3] / groups, taps, taps};
      const Symbol weights =
          b.constant(trial.stored(DType::kInt8, shape, QuantizedTrial::Spread::kEven),
                     trial.scaled({trial.near(0.01F / static_cast<float>(taps * shape[1]))}, {0}));
      const NodeOptions type = trial.quantized_as(dtype, 3);
      const Symbol y = b.op("Conv", {x, weights},
                            {{"group", groups},
                             {"strides", Ints(2, stride)},
                             {"pads", Ints(4, taps / 2)},
                             {"channels_last", int64_t{1}}},
                            type);
      return trial.one_in(2) ? y : b.op("Clip", {y, trial.scalar(-1), trial.scalar(1)}, {}, type);
    };
    const Symbol input = trial.activation({batch, height, width, channels}, trial.quantized_as(dtype, 3));
    const int64_t stride = trial.between(1, 2);
    Symbol x = layer(input, expanded, 1, trial.one_in(4) ? 3 : 1, 1);
    x = layer(x, expanded, expanded, stride == 2 ? trial.pick({3, 5}) : 3, stride);
    x = layer(x, channels, 1, 1, 1);
    trial.result(stride == 1 ? b.op("Add", {input, x}, {}, trial.quantized_as(dtype, 6)) : x);
    return Agreement{.steps = stride == 1 ? 1 : 0};
  });
}

}  // namespace
}  // namespace marquet::testing
