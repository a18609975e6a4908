// The cpu backend with precision="f16", against the reference backend. A machine without float16 arithmetic
// runs a few of the same graphs, and must give them in float32.

#include <algorithm>
#include <cstdlib>

#include "api/backends.hpp"
#include "api/model.hpp"
#include "backends/cpu/common/isa.hpp"
#include "mock_backend.hpp"
#include "product_trials.hpp"

namespace marquet::testing {
namespace {

// A rounding to float16 is off by at most this share, and by 0.4 of it in the mean square.
constexpr double kUnit = 0x1p-11;
// A step without sums rounds its operands and its result, and perhaps a few values between.
constexpr double kRoundings = 4 * kUnit;
// The roundings of a sum of 128 terms add up to 0.4 * sqrt(128 / 2) = 3.2 units of the root of their squares,
// and Winograd's transforms make that 5.4. The worst of many results is five times as far off, and the
// largest result, which caps a trial's bound, is about three times that root.
constexpr double kSums = 10 * kUnit;

bool has_halves() { return std::ranges::count(cpu::machine_isas(), cpu::Isa::kNeonFp16) != 0; }

// Expects the trials to run these kernels, and of float32 only those that are listed.
void expect_trials(int count, double tolerance, const Kernels& wanted,
                   const std::function<void(Trial&)>& build) {
  Kernels ran;
  for (int seed = 0; seed < (has_halves() ? count : 2) && !::testing::Test::HasFailure(); ++seed) {
    Trial trial(seed);
    build(trial);
    ran.merge(trial.check({.tolerance = has_halves() ? tolerance : 1e-4, .precision = Precision::kF16}));
  }
  // Otherwise trials run on the lesser sets too.
  const bool only_halves = has_halves() && std::getenv("MARQUET_EMULATED") != nullptr;
  for (const std::string& kernel : ran) {
    EXPECT_NE(kernel, "reference");
    EXPECT_FALSE(kernel.ends_with("_f16") && !has_halves()) << kernel;
    EXPECT_FALSE(kernel.ends_with("_f32") && only_halves && !wanted.contains(kernel)) << kernel;
  }
  for (const std::string& kernel : wanted) EXPECT_TRUE(!has_halves() || ran.contains(kernel)) << kernel;
}

// A convolution that only reverses the channels. It is where a float16 region can start or end.
Symbol edge(Trial& trial, Symbol x, bool channels_last = true) {
  const Shape shape = trial.builder.info(x).shape;
  const int64_t channels = channels_last ? shape.back() : shape[1];
  Shape sizes(shape.size(), 1);
  sizes[0] = sizes[1] = channels;
  const Tensor filters = trial.random(DType::kFloat32, sizes, 0, 0);
  for (int64_t c = 0; c < channels; ++c) filters.mutable_data<float>()[c * channels + channels - 1 - c] = 1;
  return trial.builder.op("Conv", {x, trial.builder.constant(filters)},
                          {{"channels_last", int64_t{channels_last}}});
}

// A tensor of float16, which may be a view with gaps.
Symbol halves(Trial& trial, const Shape& shape, bool channels_last = true) {
  Shape whole = shape;
  Shape origin(shape.size());
  for (size_t axis = 1; axis < shape.size(); ++axis) {
    if (trial.one_in(3)) whole[axis] += origin[axis] = 1;
  }
  // The Min keeps this convolution from being merged with the next, or from taking in its residual.
  const Symbol x = edge(trial, trial.input(whole), channels_last);
  return trial.builder.split(trial.builder.op("Min", {x, edge(trial, trial.input(whole), channels_last)}),
                             {{origin, shape}})[0];
}

// Ends the region, after a Concat so that the writer gets a view that it can't overrun unseen.
void output_halves(Trial& trial, Symbol y, bool channels_last = true) {
  Shape margin = trial.builder.info(y).shape;
  const int64_t axis = trial.between(1, std::ssize(margin) - 1);
  margin[axis] = 1;
  y = trial.builder.op("Concat", {y, halves(trial, margin, channels_last)}, {{"axis", axis}});
  trial.output(edge(trial, y, channels_last));
}

Symbol constant_weights(Trial& trial, const Shape& shape, int64_t depth) {
  const float bound = 2 / std::sqrt(static_cast<float>(depth));
  return trial.one_in(3) ? weights(trial, shape, 2 * depth, true) : trial.constant(shape, -bound, bound);
}

// With some of an epilogue. At least one side is float16, and unless `mixes` both are.
void test_convolution(Trial& trial, Convolution conv, bool mixes,
                      const std::function<Symbol(Symbol)>& prologue = {}) {
  Builder& b = trial.builder;
  const int64_t float_side = mixes ? trial.between(0, 3) : -1;
  const auto image = [&](const Shape& shape, bool is_float) {
    return is_float ? operand(trial, shape) : halves(trial, shape, conv.channels_last);
  };
  Symbol y = image(conv.input_shape(), float_side == 0);
  conv.make_weights = constant_weights;
  y = conv.apply(trial, prologue ? prologue(y) : y);
  const Shape shape = b.info(y).shape;
  if (float_side == 1) return finish(trial, y, conv.channel_axis());
  if (trial.one_in(3)) y = b.op("Add", {image(shape, false), y});
  y = trial.one_in(8) ? b.op(trial.pick({"Sigmoid", "Tanh", "HardSigmoid"}), {y})
                      : activate(trial, y, conv.channel_axis());
  if (trial.one_in(4)) y = b.op("Add", {y, image(shape, false)});
  output_halves(trial, y, conv.channels_last);
}

Shape any_image(Trial& trial, int64_t most_channels = 40) {
  return {trial.between(1, 2), trial.between(2, 6), trial.between(2, 7),
          1 + trial.near_an_edge(most_channels)};
}

TEST(CpuFloat16, DenseConvolutions) {
  expect_trials(60, kSums, {"conv_f16"}, [](Trial& trial) {
    const bool is_pointwise = trial.one_in(2);
    Convolution conv = any_convolution(trial, is_pointwise ? 40 : 9, 70);
    conv.batch = trial.pick({1, 1, 2});
    for (int axis = 0; is_pointwise && axis < 2; ++axis) conv.add_axis(trial, 6, 1, trial.pick({1, 1, 2}), 1);
    if (!is_pointwise) conv.add_any_axes(trial, 7);
    test_convolution(trial, conv, true);
  });
}

TEST(CpuFloat16, SeveralBlocksAndSums) {
  expect_trials(12, kSums, {"conv_f16"}, [](Trial& trial) {
    const bool deep = trial.one_in(2);
    Convolution conv{.channels = deep ? trial.between(40, 70) : 2,
                     .filters = trial.near_an_edge(deep ? 40 : 9)};
    conv.add_axis(trial, 3, 2, 1, 1);
    conv.add_axis(trial, 4, deep ? 5 : 2, trial.between(1, 2), 1);
    if (!deep) conv.size[trial.between(0, 1)] = trial.between(520, 600);
    test_convolution(trial, conv, true);
  });
}

TEST(CpuFloat16, Winograd) {
  expect_trials(24, kSums, {"winograd_f16"}, [](Trial& trial) {
    const bool wide = trial.one_in(8);
    Convolution conv{.batch = trial.pick({1, 1, 1, 2}),
                     .channels = 15 + trial.near_an_edge(wide ? 2 : 18),
                     .filters = 15 + trial.near_an_edge(wide ? 2 : 26)};
    for (int axis = 0; axis < 2; ++axis) conv.add_axis(trial, 1, 3, 1, 1);
    conv.size = {wide ? 4 : trial.between(6, 8), wide ? 127 : trial.between(6, 9)};
    test_convolution(trial, conv, true);
  });
}

TEST(CpuFloat16, Prologues) {
  expect_trials(20, kSums, {"conv_f16"}, [](Trial& trial) {
    Convolution conv = any_convolution(trial, 45, 20);
    conv.channels_last = true;
    for (int axis = 0; axis < 2; ++axis) conv.add_axis(trial, 5, 1, trial.pick({1, 1, 2}), 1);
    test_convolution(trial, conv, true, [&](Symbol x) {
      Builder& b = trial.builder;
      if (trial.one_in(2)) return b.op("Mul", {x, trial.input({conv.batch, 1, 1, conv.channels})});
      x = b.op("Mul", {x, trial.constant({conv.channels})});
      return b.op("Relu", {trial.one_in(3) ? x : b.op("Add", {x, trial.constant({conv.channels})})});
    });
  });
}

TEST(CpuFloat16, GroupedAndTransposedConvolutions) {
  expect_trials(24, kSums, {"conv_f16", "conv_transpose_f16"}, [](Trial& trial) {
    Convolution conv = any_convolution(trial, 9, 10);
    conv.batch = 1;
    conv.op = trial.pick({"Conv", "ConvTranspose"});
    if (trial.one_in(2)) {
      conv.groups = trial.between(2, 3);
      conv.channels *= conv.groups;
      conv.filters = (conv.filters + 7) * conv.groups;
    }
    for (int axis = 0; axis < 2; ++axis) conv.add_axis(trial, 4, trial.between(1, 3), trial.between(1, 2), 1);
    if (conv.op == std::string("ConvTranspose")) conv.pads = {0, conv.kernel[1] / 3, 0, 0};
    test_convolution(trial, conv, true);
  });
}

TEST(CpuFloat16, DepthwiseConvolutions) {
  expect_trials(36, kSums, {"depthwise_f16", "conv_small_groups_f16"}, [](Trial& trial) {
    const int64_t group = trial.pick({1, 1, 1, 1, 2, 4});
    Convolution conv{.batch = trial.pick({1, 1, 2}), .groups = 1 + trial.near_an_edge(20 / group)};
    conv.channels = conv.groups * group;
    conv.filters = conv.channels * (group == 1 && trial.one_in(5) ? 2 : 1);
    conv.add_axis(trial, 4, trial.between(1, 5), trial.between(1, 2), 1);
    conv.add_axis(trial, 19, group > 1 ? 3 : trial.pick({2, 3, 3, 5, 7}), trial.between(1, 2),
                  group == 1 && trial.one_in(6) ? 2 : 1);
    test_convolution(trial, conv, false);
  });
}

TEST(CpuFloat16, MatrixProducts) {
  expect_trials(20, 2 * kSums, {"matmul_f16"}, [](Trial& trial) {
    Builder& b = trial.builder;
    const auto layer = [&](Symbol x, int64_t columns) {
      const int64_t depth = b.info(x).shape.back();
      const Symbol y = b.op("MatMul", {x, constant_weights(trial, {depth, columns}, depth)});
      return trial.one_in(3) ? y : b.op("Add", {y, trial.constant({columns})});
    };
    const Symbol x = operand(trial, {trial.between(1, 2), trial.near_an_edge(13), trial.pick({5, 33, 300})});
    const Symbol hidden = b.op(trial.pick({"Relu", "Gelu"}), {layer(x, 7 + trial.near_an_edge(70))});
    finish(trial, layer(hidden, 7 + trial.near_an_edge(40)), 2);
  });
}

TEST(CpuFloat16, PoolsAndMeans) {
  expect_trials(30, kSums, {"max_pool_f16", "average_pool_f16", "reduce_f16"}, [](Trial& trial) {
    Builder& b = trial.builder;
    Shape shape = any_image(trial);
    if (trial.one_in(3)) {
      shape[1] *= 4;
      const Ints axes = trial.pick<Ints>({{1, 2}, {1, 2}, {3}, {1, 2, 3}});
      return trial.output(b.op("ReduceMean", {halves(trial, shape), trial.integers(axes)}));
    }
    const int64_t side = trial.between(2, 6);
    output_halves(trial, b.op(trial.pick({"MaxPool", "AveragePool"}), {halves(trial, shape)},
                              {{"kernel_shape", Ints{side, side}},
                               {"pads", Ints(4, side / 2)},
                               {"strides", Ints(2, trial.between(1, 2))},
                               {"channels_last", int64_t{1}}}));
  });
}

TEST(CpuFloat16, ElementwiseSteps) {
  expect_trials(30, kRoundings, {"elementwise_f16"}, [](Trial& trial) {
    Builder& b = trial.builder;
    const Shape shape = trial.one_in(5) ? Shape{1, 23, 25, 9} : any_image(trial);
    Symbol y = halves(trial, shape);
    for (int64_t count = trial.between(1, 3); count > 0; --count) {
      const int64_t kind = trial.between(0, 4);
      const Symbol other = kind == 0   ? trial.scalar(0.3F)
                           : kind == 1 ? trial.constant({shape[3]})
                           : kind == 2 ? trial.input({shape[0], shape[1], shape[2], 1})
                                       : halves(trial, shape);
      y = b.op(trial.pick({"Add", "Sub", "Mul", "Min", "Max", "PRelu"}), {y, other});
    }
    output_halves(trial, activate(trial, y, 3));
  });
}

TEST(CpuFloat16, Moves) {
  expect_trials(
      20, kRoundings, {"pad", "resize_nearest", "resize_f16", "concat_shuffle", "depth_to_space", "gather"},
      [](Trial& trial) {
        Builder& b = trial.builder;
        Shape shape = any_image(trial, 20);
        const int64_t kind = trial.between(0, 5);
        if (kind == 0) shape[3] = 4 * trial.between(2, 5);
        Symbol y = halves(trial, shape);
        if (kind == 0) {
          y = b.op("DepthToSpace", {y}, {{"blocksize", int64_t{2}}, {"channels_last", int64_t{1}}});
        } else if (kind == 1) {
          y = b.op("Pad", {y, trial.integers({0, 1, 0, 0, 0, 0, 1, 3})});
        } else if (kind == 5) {
          y = b.op("Gather", {y, trial.integers({1, 0, 1})}, {{"axis", trial.between(1, 3)}});
        } else if (kind == 2) {
          y = b.op("Concat", {y, halves(trial, shape)}, {{"axis", int64_t{3}}});
          y = b.op("Reshape", {y, trial.integers({shape[0], shape[1], shape[2], 2, shape[3]})});
          y = b.op("Transpose", {y}, {{"perm", Ints{0, 1, 2, 4, 3}}});
          y = b.op("Reshape", {y, trial.integers({shape[0], shape[1], shape[2], 2 * shape[3]})});
        } else {
          y = b.op("Resize", {y, {}, {}, trial.integers({shape[0], 2 * shape[1], shape[2] + 3, shape[3]})},
                   {{"mode", std::string(kind == 3 ? "nearest" : "linear")}});
        }
        output_halves(trial, y);
      });
}

// Its tensors are float32, and its name says so.
TEST(CpuFloat16, Attention) {
  expect_trials(20, kSums, {"attention_f32"}, [](Trial& trial) {
    const int64_t keys = trial.one_in(4) ? trial.between(129, 140) : trial.between(24, 42);
    const int64_t depth = trial.near_an_edge(12);
    // Scores and sums that are beyond float16 must be found in float32.
    const int64_t kind = trial.between(0, 3);
    const Tensor key = trial.random(DType::kFloat32, {1, 1, keys, depth});
    const Tensor query =
        trial.random(DType::kFloat32, {1, trial.between(1, 2), trial.between(24, 30), depth});
    for (int64_t i = 0; kind == 0 && i < keys; ++i) key.mutable_data<float>()[i * depth] += 3000;
    const float size = kind == 1 ? 1e6F : 1;
    const Tensor value = trial.random(DType::kFloat32, {1, 1, keys, trial.near_an_edge(40)}, -size, size);
    std::vector<Symbol> operands{trial.input(query), trial.input(key), trial.input(value)};
    // The first keys are skipped.
    const Tensor mask = trial.random(DType::kFloat32, {query.shape()[2], keys});
    for (int64_t i = 0; i < mask.count(); ++i)
      mask.mutable_data<float>()[i] -= i % keys < keys - 7 ? INFINITY : 0;
    if (kind == 2) operands.push_back(trial.input(mask));
    trial.output(
        trial.builder.op("Attention", operands, {{"is_causal", kind == 2 ? 0 : trial.between(0, 1)}}));
  });
}

// Each of these would overflow float16, or lose its differences.
TEST(CpuFloat16, WhatIsUnsafeStaysFloat32) {
  expect_trials(8, kRoundings, {"conv_f32", "elementwise_f32"}, [](Trial& trial) {
    Builder& b = trial.builder;
    Symbol y = edge(trial, trial.input(trial.random(DType::kFloat32, {1, 2, 3, 16}, 300, 400)));
    switch (trial.between(0, 2)) {
      case 0:
        y = b.op("Sqrt", {b.op("Mul", {y, y})});
        break;
      case 1:
        y = b.op("Sub", {b.op("Max", {b.op("Add", {y, trial.scalar(1e5F)}), y}), trial.scalar(1e5F)});
        break;
      default:
        // After the last product, as boxes are decoded.
        return trial.output(b.op("Mul", {b.op("Max", {y, trial.scalar(350)}), trial.scalar(640)}));
    }
    trial.output(edge(trial, y));
  });
}

// In one sum of halves, 2048 + 1 is 2048.
TEST(CpuFloat16, LongSumsKeepCounting) {
  expect_trials(4, kUnit, {"matmul_f16"}, [](Trial& trial) {
    constexpr int64_t kDepth = 4096;
    Builder& b = trial.builder;
    const Symbol x = trial.input(trial.random(DType::kFloat32, {2, kDepth}, 1, 1));
    Symbol y = b.op("MatMul", {x, trial.constant({kDepth, 32}, 1, 1)});
    if (trial.one_in(2)) y = b.op("MatMul", {b.op("Relu", {y}), trial.constant({32, 8}, 0.25F, 0.25F)});
    trial.output(y);
  });
}

// With `middle` between its last two convolutions, for images of any size.
Builder small_network(const char* middle) {
  Trial trial(0);
  Builder& b = trial.builder;
  Symbol y = b.input("x", DType::kFloat32, {1, 3, -1, -1});
  y = b.op("Relu", {b.op("Conv", {y, trial.constant({16, 3, 3, 3}, -0.3F, 0.3F)}, {{"pads", Ints(4, 1)}})});
  y = b.op("Relu", {b.op("Conv", {y, trial.constant({16, 16, 3, 3}, -0.2F, 0.2F)}, {{"pads", Ints(4, 1)}})});
  y = b.op("Conv", {y, trial.constant({16, 1, 3, 3})}, {{"pads", Ints(4, 1)}, {"group", int64_t{16}}});
  y = b.op(middle, {y, b.op("MaxPool", {y}, {{"kernel_shape", Ints{3, 3}}, {"pads", Ints(4, 1)}})});
  b.output("y", b.op("Conv", {y, trial.constant({8, 16, 1, 1})}));
  return std::move(b);
}

// Also expects the same bits from a model that has seen no other size.
void expect_any_size(const Builder& network, const std::function<Model()>& make) {
  const Model exact = Model::build(network, {.backends = {"reference"}});
  const Model model = make();
  Trial dice(1);
  for (const auto& [height, width] : {std::pair(7, 8), {9, 6}, {2, 2}, {1, 5}, {7, 8}}) {
    const Tensor x = dice.random(DType::kFloat32, {1, 3, height, width});
    const Outputs got = model.run({{"x", x}});
    const Outputs fresh = make().run({{"x", x}});
    const Outputs expected = exact.run({{"x", x}});
    ASSERT_EQ(got[0].dtype(), DType::kFloat32);
    EXPECT_TRUE(std::ranges::equal(got[0].data<float>(), fresh[0].data<float>()));
    const float largest =
        std::abs(std::ranges::max(expected[0].data<float>(), {}, [](float y) { return std::abs(y); }));
    for (int64_t i = 0; i < got[0].count(); ++i)
      ASSERT_NEAR(got[0].data<float>()[i], expected[0].data<float>()[i], kSums * largest)
          << height << "x" << width;
    const auto is_half = [](const StepTime& step) { return step.kernel.find("_f16_") != std::string::npos; };
    EXPECT_EQ(std::ranges::any_of(model.profile({{"x", x}}), is_half), has_halves());
  }
}

TEST(CpuFloat16, ShapesMayChange) {
  const Builder network = small_network("Max");
  expect_any_size(network, [&] { return Model::build(network, {.precision = Precision::kF16}); });
}

TEST(CpuFloat16, OtherBackendsGetFloat32) {
  const Builder network = small_network("Sub");
  expect_any_size(network, [&] {
    const Options options{.threads = 1, .precision = Precision::kF16};
    std::vector<ChosenBackend> backends = choose_backends(options);
    backends.insert(backends.begin(),
                    mock_backend({.name = "mock", .refused_ops = {"Relu"}}, std::make_shared<Meter>()));
    return make_model(Builder::Impl::model_of(network), {backends, options});
  });
}

}  // namespace
}  // namespace marquet::testing
