#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "graph/dtype.hpp"
#include "quantized_trial.hpp"

namespace marquet::testing {
namespace {

using Ints = std::vector<int64_t>;
using Rounding = Quantization::Rounding;
using Spread = QuantizedTrial::Spread;

// A product's node, less its operands' types.
struct Problem {
  std::string op;
  Shape input;
  Shape weights;
  Attributes attributes;
  int64_t filter_axis = 0;
  int64_t filters = 1;
  int64_t depth = 1;
  int64_t channel_axis = 1;  // Of the result.
};

struct ConvSizes {
  int64_t groups = 1;
  int64_t channels = 1;  // Of each group.
  int64_t filters = 1;
  Ints image;
  Ints kernel;
  Ints strides;
  Ints dilations;
};

Problem convolution(QuantizedTrial& trial, const ConvSizes& sizes, bool may_be_channels_last = true) {
  Problem problem{
      "Conv", {trial.pick<int64_t>({1, 1, 2, 3})}, {sizes.groups * sizes.filters, sizes.channels}, {}};
  problem.filters = problem.weights[0];
  problem.depth = sizes.channels;
  const size_t rank = sizes.image.size();
  Ints pads(2 * rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t reach = (sizes.kernel[axis] - 1) * sizes.dilations[axis] + 1;
    for (const size_t side : {axis, axis + rank})
      pads[side] = trial.one_in(8) ? trial.between(0, reach) : trial.pick<int64_t>({0, reach / 2});
    problem.input.push_back(std::max(sizes.image[axis], reach - pads[axis] - pads[axis + rank]));
    problem.weights.push_back(sizes.kernel[axis]);
    problem.depth *= sizes.kernel[axis];
  }
  problem.attributes = {
      {"group", sizes.groups}, {"strides", sizes.strides}, {"dilations", sizes.dilations}, {"pads", pads}};
  if (may_be_channels_last && trial.one_in(2)) {
    problem.attributes.push_back({"channels_last", int64_t{1}});
    problem.channel_axis = std::ssize(problem.input);
  }
  problem.input.insert(problem.input.begin() + problem.channel_axis, sizes.groups * sizes.channels);
  return problem;
}

ConvSizes any_window(QuantizedTrial& trial, int64_t widest) {
  ConvSizes sizes;
  const bool pointwise = trial.one_in(3);
  for (int axis = trial.one_in(5) ? 1 : 0; axis < 2; ++axis) {
    sizes.image.push_back(trial.near_an_edge(axis == 0 ? 9 : widest));
    sizes.kernel.push_back(pointwise ? 1 : trial.pick<int64_t>({1, 2, 3, 3, 3, 5}));
    sizes.strides.push_back(trial.pick<int64_t>({1, 1, 1, 2, 2, 3}));
    sizes.dilations.push_back(trial.pick<int64_t>({1, 1, 1, 2, 3}));
  }
  return sizes;
}

Problem any_convolution(QuantizedTrial& trial, bool may_be_channels_last = true) {
  ConvSizes sizes = any_window(trial, 20);
  if (trial.one_in(3)) {
    sizes.groups = trial.near_an_edge(70);
  } else {
    sizes.groups = trial.pick<int64_t>({1, 1, 1, 2, 3});
    sizes.channels = trial.near_an_edge(34);
    sizes.filters = trial.near_an_edge(72 / sizes.groups);
  }
  return convolution(trial, sizes, may_be_channels_last);
}

Problem any_matmul(QuantizedTrial& trial, bool may_transpose, bool may_batch_weights) {
  const int64_t m = trial.near_an_edge(50);
  const int64_t k = trial.near_an_edge(130);
  const int64_t n = trial.near_an_edge(m < 8 ? 300 : 70);
  Problem problem{"MatMul", {m, k}, {k, n}, {}, 1, n, k};
  if (may_transpose && trial.one_in(4)) {
    problem.input = {k, m};
    problem.attributes.push_back({"transpose_a", int64_t{1}});
  } else if (trial.one_in(8)) {
    problem.input = {k};
  }
  if (may_transpose && trial.one_in(2)) {
    problem.weights = {n, k};
    problem.filter_axis = 0;
    problem.attributes.push_back({"transpose_b", int64_t{1}});
  }
  if (problem.input.size() > 1 && trial.one_in(2))
    problem.input.insert(problem.input.begin(), {2, trial.pick<int64_t>({1, 3})});
  if (may_batch_weights && trial.one_in(2)) {
    problem.weights.insert(problem.weights.begin(), 3);
    ++problem.filter_axis;
  }
  problem.channel_axis = -1;
  return problem;
}

// Real weights lie within about 1 of zero.
Symbol quantized_weights(QuantizedTrial& trial, const Problem& problem, DType dtype, Spread spread) {
  Quantization quantization = trial.scaled({}, {}, problem.filter_axis);
  const bool centred = spread == Spread::kBell || trial.one_in(2);
  for (int64_t left = trial.one_in(2) ? problem.filters : 1; left > 0; --left) {
    const Quantization one = trial.quantized_as(dtype, 2).quantization;
    quantization.scales.push_back(one.scales[0]);
    const int64_t middle = (lowest_of(dtype) + highest_of(dtype) + 1) / 2;
    quantization.zero_points.push_back(centred ? static_cast<int32_t>(middle) : one.zero_points[0]);
  }
  return trial.builder.constant(trial.stored(dtype, problem.weights, spread), quantization);
}

Symbol any_bias(QuantizedTrial& trial, const Problem& problem, Symbol input, Symbol weights) {
  if (trial.one_in(4)) return {};
  if (trial.one_in(4)) return trial.constant({problem.filters});
  Quantization quantization = trial.builder.info(weights).quantization;
  const TensorInfo data = trial.builder.info(input);
  quantization.axis = 0;
  for (float& scale : quantization.scales) scale *= data.quantization.scales[0];
  std::fill(quantization.zero_points.begin(), quantization.zero_points.end(), 0);
  std::vector<int32_t> sums(problem.filters);
  for (int32_t& sum : sums) sum = static_cast<int32_t>(trial.between(-9000, 9000));
  return trial.builder.constant(TensorView(sums, {problem.filters}), quantization);
}

// The product, and some of what its step takes in. TFLite's multipliers may round to the other neighbour.
Agreement add_quantized(QuantizedTrial& trial, const Problem& problem, DType dtype, Symbol weights) {
  Builder& builder = trial.builder;
  const Symbol input = trial.activation(problem.input, trial.quantized_as(dtype, 2));
  const float width = 4 * std::sqrt(static_cast<float>(problem.depth));
  const bool floats = trial.one_in(8);
  const NodeOptions type =
      floats ? NodeOptions{} : trial.quantized_as(dtype_size(dtype) == 1 ? trial.byte_type() : dtype, width);
  Symbol result = builder.op(problem.op, {input, weights, any_bias(trial, problem, input, weights)},
                             problem.attributes, type);
  if (trial.one_in(2))
    result = builder.op("Clip", {result, trial.scalar(-width / 8), trial.scalar(width / 5)}, {}, type);
  Agreement agreement{.steps = trial.rounding == Rounding::kTflite || dtype_size(dtype) > 1 ? 1 : 0};
  if (!floats && agreement.steps == 0 && trial.one_in(2)) {
    if (trial.one_in(2)) {
      const Symbol residual =
          trial.activation(builder.info(result).shape, trial.quantized_as(type.dtype, width));
      const NodeOptions sum = trial.quantized_as(trial.byte_type(), 2 * width);
      result = builder.op("Relu", {builder.op("Add", {residual, result}, {}, sum)}, {}, sum);
      agreement.steps = 1;
    } else {
      const Symbol gate = builder.op("Sigmoid", {result}, {}, trial.quantized_as(trial.byte_type(), 2));
      result = builder.op("Mul", {result, gate}, {}, trial.quantized_as(trial.byte_type(), width));
    }
  }
  trial.result(result);
  return agreement;
}

Agreement add_bytes(QuantizedTrial& trial, const Problem& problem) {
  const Symbol weights = quantized_weights(trial, problem, trial.byte_type(), trial.any_spread());
  return add_quantized(trial, problem, trial.byte_type(), weights);
}

// What a step with a float32 result takes in.
void add_float_epilogue(QuantizedTrial& trial, const Problem& problem, Symbol result) {
  Builder& builder = trial.builder;
  const Shape shape = builder.info(result).shape;
  Shape by_channel(shape.size(), 1);
  (problem.channel_axis < 0 ? by_channel.back() : by_channel[problem.channel_axis]) = problem.filters;
  if (trial.one_in(2)) result = builder.op("Add", {trial.constant(by_channel), result});
  if (trial.one_in(2)) result = builder.op("Add", {result, trial.strided_input(shape)});
  if (trial.one_in(2)) result = builder.op("LeakyRelu", {result});
  if (trial.one_in(4)) result = builder.op("Add", {result, trial.input(shape)});
  trial.result(result);
}

TEST(CpuQuantizedProducts, Convolutions) {
  try_quantized(150, {"conv_i8", "depthwise_i8"},
                [](QuantizedTrial& trial) { return add_bytes(trial, any_convolution(trial)); });
}

TEST(CpuQuantizedProducts, ConvolutionsOfManyBlocks) {
  try_quantized(24, {"conv_i8", "depthwise_i8"}, [](QuantizedTrial& trial) {
    ConvSizes sizes = any_window(trial, 20);
    sizes.image.back() = trial.between(100, 900);
    (trial.one_in(2) ? sizes.groups : sizes.filters) = trial.between(8, 40);
    if (sizes.groups == 1) sizes.channels = trial.pick<int64_t>({1, 3, 4});
    return add_bytes(trial, convolution(trial, sizes));
  });
}

// Channels at and around each form's blocks, and enough of them for several slices.
ConvSizes any_depthwise(QuantizedTrial& trial, int64_t side, int64_t stride, int64_t dilation) {
  return {
      .groups = trial.pick<int64_t>({8, 16, 24, 32, 48, 64, 96, 144}) + trial.pick<int64_t>({0, 0, -1, 1}),
      .image = {trial.between(1, 5), trial.near_an_edge(14)},
      .kernel = {side, side},
      .strides = {stride, stride},
      .dilations = {dilation, dilation}};
}

TEST(CpuQuantizedProducts, DepthwiseWindows) {
  try_quantized(80, {"depthwise_i8"}, [](QuantizedTrial& trial) {
    ConvSizes sizes = any_depthwise(trial, trial.pick<int64_t>({3, 3, 3, 3, 5, 5, 4, 7}), trial.between(1, 2),
                                    trial.pick<int64_t>({1, 1, 1, 2, 4}));
    if (trial.one_in(6)) sizes.kernel[trial.between(0, 1)] = trial.pick<int64_t>({1, 9});
    if (trial.one_in(8)) {
      sizes.filters = trial.between(2, 3);
      sizes.groups /= 2;
    }
    return add_bytes(trial, convolution(trial, sizes));
  });
}

TEST(CpuQuantizedProducts, DepthwiseStripsAndSlices) {
  try_quantized(8, {"depthwise_i8"}, [](QuantizedTrial& trial) {
    ConvSizes sizes = any_depthwise(trial, trial.pick<int64_t>({3, 3, 5}), trial.between(1, 2), 1);
    const bool is_long = trial.one_in(2);
    sizes.groups = is_long ? trial.between(16, 24) : trial.between(300, 400);
    sizes.image = {2, is_long ? trial.between(260, 300) : trial.between(36, 44)};
    return add_bytes(trial, convolution(trial, sizes));
  });
}

// Signals that run down an image one pixel wide, and the single outputs of streaming models.
TEST(CpuQuantizedProducts, DepthwiseColumns) {
  try_quantized(30, {"depthwise_i8", "depthwise_i16"}, [](QuantizedTrial& trial) {
    ConvSizes sizes = any_depthwise(trial, 1, trial.between(1, 2), trial.between(1, 2));
    sizes.kernel = {trial.between(2, 13), trial.pick<int64_t>({1, 1, 2, 5})};
    sizes.image = {trial.pick<int64_t>({1, 30}), 1};
    const Problem problem = convolution(trial, sizes);
    if (!trial.one_in(4)) return add_bytes(trial, problem);
    return add_quantized(trial, problem, DType::kInt16,
                         quantized_weights(trial, problem, DType::kInt8, Spread::kBell));
  });
}

// Results far beyond 16 bits of steps, and biases beyond 32 bits of sums.
TEST(CpuQuantizedProducts, DepthwiseWithUnboundedSums) {
  try_quantized(16, {"depthwise_i8"}, [](QuantizedTrial& trial) {
    const Problem problem =
        convolution(trial, any_depthwise(trial, trial.pick<int64_t>({3, 3, 3, 5}), trial.between(1, 2), 1));
    std::vector<float> scales(problem.filters);
    // TFLite's biases have 32 bits, and its multipliers make 0 of so small a scale.
    const float least = trial.rounding == Rounding::kTflite ? 1e-5F : 1e-12F;
    for (float& scale : scales) scale = trial.near(trial.pick({least, 0.003F, 0.003F, 50.0F}));
    const Symbol weights = trial.builder.constant(trial.stored(DType::kInt8, problem.weights, Spread::kEven),
                                                  trial.scaled(scales, std::vector<int32_t>(scales.size())));
    trial.result(trial.builder.op("Conv",
                                  {trial.activation(problem.input, trial.quantized_as(trial.byte_type(), 2)),
                                   weights, trial.constant({problem.filters})},
                                  problem.attributes, trial.quantized_as(trial.byte_type(), 4)));
    return Agreement{.steps = 1};
  });
}

// As in TFLite's uint8 models, where few weights less their zero point are too large for a byte, and the
// results of a Relu span their type.
TEST(CpuQuantizedProducts, DepthwiseWithOutlyingWeights) {
  try_quantized(24, {"depthwise_i8"}, [](QuantizedTrial& trial) {
    const Problem problem = convolution(trial, any_depthwise(trial, trial.pick<int64_t>({3, 3, 5}),
                                                             trial.between(1, 2), trial.between(1, 2)));
    Tensor values(DType::kUint8, problem.weights);
    for (uint8_t& value : values.mutable_data<uint8_t>())
      value = static_cast<uint8_t>(
          trial.one_in(static_cast<int>(40 * problem.depth)) ? 255 : trial.between(0, 220));
    const Symbol weights = trial.builder.constant(values, trial.scaled({0.01F}, {110}));
    const DType dtype = trial.byte_type();
    const Symbol input = trial.activation(problem.input, trial.quantized_as(dtype, 2));
    trial.result(trial.builder.op(
        "Conv", {input, weights, any_bias(trial, problem, input, weights)}, problem.attributes,
        {.dtype = dtype,
         .quantization = trial.scaled({trial.near(0.02F)}, {static_cast<int32_t>(lowest_of(dtype))})}));
    return Agreement{.steps = trial.rounding == Rounding::kTflite ? 1 : 0};
  });
}

TEST(CpuQuantizedProducts, WinogradIsExact) {
  try_quantized(20, {"winograd_i8"}, [](QuantizedTrial& trial) {
    const Ints image = trial.one_in(4) ? Ints{4, trial.between(250, 270)}
                                       : Ints{trial.between(10, 21), trial.between(10, 21)};
    return add_bytes(
        trial,
        convolution(trial,
                    {1, 2 * trial.between(12, 25), trial.between(30, 70), image, {3, 3}, {1, 1}, {1, 1}}));
  });
}

TEST(CpuQuantizedProducts, TransposedConvolutions) {
  try_quantized(40, {"conv_transpose_i8"}, [](QuantizedTrial& trial) {
    const int64_t channels = trial.near_an_edge(20);
    const int64_t filters = trial.near_an_edge(20);
    Problem problem{"ConvTranspose", {trial.between(1, 2), channels}, {channels, filters}, {}, 1, filters,
                    channels};
    Ints strides, pads(4), extra;
    for (const int axis : {0, 1}) {
      problem.input.push_back(trial.between(2, 9));
      problem.weights.push_back(trial.between(1, 5));
      strides.push_back(trial.between(1, 3));
      extra.push_back(trial.between(0, strides.back() - 1));
      for (const int side : {axis, axis + 2}) pads[side] = trial.between(0, problem.weights.back() / 2);
    }
    problem.attributes = {{"strides", strides}, {"pads", pads}, {"output_padding", extra}};
    return add_bytes(trial, problem);
  });
}

TEST(CpuQuantizedProducts, MatMulByConstants) {
  try_quantized(80, {"matmul_i8"},
                [](QuantizedTrial& trial) { return add_bytes(trial, any_matmul(trial, true, false)); });
}

TEST(CpuQuantizedProducts, MatMulOfTwoActivations) {
  try_quantized(50, {"matmul_i8", "matmul_dequantized"}, [](QuantizedTrial& trial) {
    const Problem problem = any_matmul(trial, true, true);
    const DType dtype = trial.one_in(4) ? DType::kInt16 : trial.byte_type();
    return add_quantized(trial, problem, dtype,
                         trial.activation(problem.weights, trial.quantized_as(dtype, 2)));
  });
}

TEST(CpuQuantizedProducts, SixteenBitActivations) {
  try_quantized(50, {"conv_i16", "depthwise_i16", "matmul_i16"}, [](QuantizedTrial& trial) {
    const Problem problem = trial.one_in(3) ? any_matmul(trial, true, true) : any_convolution(trial);
    const Symbol weights = quantized_weights(trial, problem, DType::kInt8, Spread::kBell);
    return add_quantized(trial, problem, trial.one_in(4) ? DType::kUint16 : DType::kInt16, weights);
  });
}

TEST(CpuQuantizedProducts, SumsBeyondThirtyTwoBits) {
  try_quantized(8, {"conv_dequantized", "matmul_weight_only"}, [](QuantizedTrial& trial) {
    const Problem problem = trial.one_in(2)
                                ? Problem{"MatMul", {5, 1500}, {1500, 9}, {}, 1, 9, 1500 * 1500}
                                : Problem{"Conv", {1, 200, 4, 4}, {9, 200, 3, 3}, {}, 0, 9, 1800 * 1800};
    return add_quantized(trial, problem, DType::kInt16,
                         quantized_weights(trial, problem, DType::kInt8, Spread::kExtreme));
  });
}

TEST(CpuQuantizedProducts, PlainIntegersAreExact) {
  try_quantized(60, {"conv_i8", "depthwise_i8", "matmul_i8"}, [](QuantizedTrial& trial) {
    const bool is_matmul = trial.one_in(2);
    const Problem problem = is_matmul ? any_matmul(trial, false, true) : any_convolution(trial, false);
    const auto operand = [&](DType dtype, const Shape& shape, bool constant) {
      const Tensor values = trial.stored(dtype, shape, trial.any_spread());
      return constant ? trial.builder.constant(values) : trial.input(values);
    };
    const DType a = trial.byte_type();
    const DType b = trial.byte_type();
    const bool by_filter = problem.weights.size() != 3 && trial.one_in(2);
    const bool constant = !is_matmul || by_filter || trial.one_in(2);
    trial.result(trial.builder.op(
        problem.op + "Integer",
        {trial.activation(problem.input, {.dtype = a}), operand(b, problem.weights, constant),
         operand(a, {}, trial.one_in(2)), operand(b, by_filter ? Shape{problem.filters} : Shape{}, constant)},
        problem.attributes));
    return Agreement{};
  });
}

TEST(CpuQuantizedProducts, PairsOfProductsDoNotSaturate) {
  QuantizedTrial trial(0);
  const std::vector<uint8_t> a(64, 255);
  const std::vector<int8_t> b(64 * 16, 127);
  Builder& builder = trial.builder;
  trial.output(builder.op("MatMulInteger", {trial.input(Tensor::copy_of(TensorView(a, {1, 64}))),
                                            builder.constant(TensorView(b, {64, 16}))}));
  EXPECT_TRUE(trial.check().contains("matmul_i8"));
  const Outputs outputs = Model::build(builder).run({{"input0", TensorView(a, {1, 64})}});
  for (const int32_t sum : outputs[0].data<int32_t>()) EXPECT_EQ(sum, 2072640);
}

TEST(CpuQuantizedProducts, DynamicQuantization) {
  try_quantized(40, {"dynamic_quantize", "conv_i8", "matmul_i8"}, [](QuantizedTrial& trial) {
    Builder& builder = trial.builder;
    const bool is_matmul = trial.one_in(2);
    const Problem problem = is_matmul ? any_matmul(trial, false, false) : any_convolution(trial, false);
    const std::vector<Symbol> input =
        builder.op_with_outputs(3, "DynamicQuantizeLinear", {trial.strided_input(problem.input)});
    const Symbol weights = builder.constant(trial.stored(DType::kInt8, problem.weights, trial.any_spread()));
    const Symbol sums = builder.op(problem.op + "Integer", {input[0], weights, input[2]}, problem.attributes);
    const Shape scales = is_matmul && trial.one_in(2) ? Shape{problem.filters} : Shape{};
    const Symbol scale = builder.op("Mul", {input[1], trial.constant(scales, 0.005F, 0.01F)});
    add_float_epilogue(trial, problem,
                       builder.op("Mul", {builder.op("Cast", {sums}, {{"to", int64_t{1}}}), scale}));
    return Agreement{};
  });
}

TEST(CpuQuantizedProducts, DynamicRange) {
  try_quantized(40, {"conv_i8", "depthwise_i8", "matmul_i8"}, [](QuantizedTrial& trial) {
    Problem problem = trial.one_in(2) ? any_matmul(trial, true, false) : any_convolution(trial);
    problem.attributes.push_back({"quantize_input", std::string(trial.pick({"symmetric", "asymmetric"}))});
    const Symbol weights = quantized_weights(trial, problem, DType::kInt8, trial.any_spread());
    // Whole numbers keep the inputs clear of the ties between steps, which either side may round its own way.
    Tensor values(DType::kFloat32, problem.input);
    for (float& value : values.mutable_data<float>()) value = trial.pick({-3.0F, 0.0F, 11.0F, 17.0F, 29.0F});
    add_float_epilogue(
        trial, problem,
        trial.builder.op(problem.op, {trial.input(values), weights, trial.constant({problem.filters})},
                         problem.attributes));
    return Agreement{};
  });
}

TEST(CpuQuantizedProducts, WeightsAlone) {
  try_quantized(80, {"matmul_weight_only", "matmul_f32", "conv_f32"}, [](QuantizedTrial& trial) {
    const Problem problem =
        trial.one_in(5) ? any_convolution(trial) : any_matmul(trial, true, trial.one_in(4));
    const DType dtype = trial.pick({DType::kInt8, DType::kUint8, DType::kInt4, DType::kUint4});
    Symbol weights = quantized_weights(trial, problem, dtype, Spread::kEven);
    if (trial.one_in(2)) {
      Quantization blocks{{}, {}, trial.between(0, 1), trial.pick<int64_t>({3, 16, 32})};
      const Tensor values = trial.stored(dtype, problem.weights, Spread::kEven);
      const int64_t size = problem.weights[blocks.axis];
      for (int64_t left = values.count() / size * ((size - 1) / blocks.block_size + 1); left > 0; --left) {
        const Quantization one = trial.quantized_as(dtype, 2).quantization;
        blocks.scales.push_back(one.scales[0]);
        blocks.zero_points.push_back(one.zero_points[0]);
      }
      weights = trial.builder.constant(values, blocks);
    }
    const Symbol bias = trial.one_in(2) ? trial.constant({problem.filters}) : Symbol{};
    add_float_epilogue(trial, problem,
                       trial.builder.op(problem.op, {trial.strided_input(problem.input), weights, bias},
                                        problem.attributes));
    return Agreement{};
  });
}

}  // namespace
}  // namespace marquet::testing
