// The cpu backend's float convolutions and matrix products, against the reference backend.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "backends/cpu/common/isa.hpp"
#include "backends/cpu/matmul/sparse_gemm.hpp"
#include "base/os/float_mode.hpp"
#include "graph/convert.hpp"
#include "product_trials.hpp"

namespace marquet::testing {
namespace {

Kernels direct_kernels() { return {"conv_f32", "conv_narrow_f32"}; }

Convolution pointwise(Trial& trial) {
  Convolution conv = any_convolution(trial, 70, 130);
  for (int axis = 0; axis < 2; ++axis) conv.add_axis(trial, 13, 1, trial.pick({1, 1, 1, 2}), 1);
  return conv;
}

TEST(CpuConv, Pointwise) {
  EXPECT_EQ(run_trials(40, [](Trial& trial) { pointwise(trial).test(trial); }), direct_kernels());
}

TEST(CpuConv, AnyWindow) {
  const auto build = [](Trial& trial) {
    Convolution conv = any_convolution(trial, 7, 70);
    conv.add_any_axes(trial, 19);
    conv.test(trial);
  };
  EXPECT_EQ(run_trials(80, build), direct_kernels());
}

TEST(CpuConv, SeveralBlocksAndPasses) {
  const auto build = [](Trial& trial) {
    const bool deep = trial.one_in(2);
    Convolution conv = any_convolution(trial, 3, deep ? 40 : 9);
    if (deep) conv.channels = trial.between(120, 300);
    conv.add_axis(trial, deep ? 9 : 3, 2, 1, 1);
    conv.add_axis(trial, 9, 3, trial.between(1, 2), 1);
    if (!deep) conv.size[trial.between(0, 1)] = trial.between(500, 1200);
    conv.test(trial);
  };
  EXPECT_TRUE(run_trials(16, build).contains("conv_f32"));
}

// A share of the result is zeros, as after a Relu.
Symbol rectified(Trial& trial, const Shape& shape) {
  const Tensor values = trial.random(DType::kFloat32, shape, trial.pick({-1.0F, -3.0F, -30.0F}), 1);
  return trial.builder.op("Relu", {trial.input(values)});
}

TEST(CpuConv, SkipsZeros) {
  const auto build = [](Trial& trial) {
    Convolution conv = any_convolution(trial, 150, 220);
    conv.channels += 16;
    conv.filters += 48;
    const int64_t taps = conv.channels < 50 ? trial.between(1, 2) : 1;
    for (int axis = 0; axis < 2; ++axis) {
      conv.add_axis(trial, 3, taps, taps, trial.between(1, 2));
      conv.size[axis] += 4 * taps;
    }
    finish(trial, conv.apply(trial, rectified(trial, conv.input_shape())), conv.channel_axis());
  };
  EXPECT_TRUE(run_trials(16, build).contains("conv_f32"));
}

TEST(CpuMatMul, SkipsZerosOnlyWhereThereAreMany) {
  constexpr int64_t kSize = 128;
  const std::vector<float> ones(kSize * kSize, 1);
  for (const cpu::Isa isa : cpu::machine_isas()) {
    for (const int64_t spacing : {1, 4}) {
      std::vector<float> row(kSize);
      for (int64_t k = 0; k < kSize; k += spacing) row[k] = 1;
      const std::vector<const float*> rows(kSize, row.data());
      std::vector<float> c(kSize * kSize);
      const bool skips = spacing > 1 && isa >= cpu::Isa::kAvx2 && isa < cpu::Isa::kNeon;
      EXPECT_EQ(cpu::multiply_if_sparse(cpu::gemm_kernels(isa),
                                        {.a_rows = rows.data(),
                                         .a_offsets = nullptr,
                                         .a_depth_stride = 1,
                                         .rows = kSize,
                                         .b = {.data = ones.data(), .depth = kSize, .columns = kSize},
                                         .c = {c.data(), kSize},
                                         .epilogue = {}}),
                skips);
      EXPECT_EQ(std::ranges::count(c, skips ? kSize / spacing : 0), std::ssize(c)) << cpu::isa_name(isa);
    }
  }
}

TEST(CpuMatMul, SkipsZerosOverSeveralPasses) {
  const auto build = [](Trial& trial) {
    const int64_t depth = trial.between(1100, 1300);
    const Symbol a = rectified(trial, {trial.between(120, 130), depth});
    finish(trial,
           trial.builder.op("MatMul", {a, weights(trial, {depth, trial.between(97, 130)}, depth, false)}), 1);
  };
  EXPECT_FALSE(run_trials(2, build).empty());
}

// Zero times infinity is NaN, and a NaN is not a zero.
TEST(CpuMatMul, SkipsNoZeroThatMakesANan) {
  run_trials(8, [](Trial& trial) {
    const int64_t rows = 40;
    const int64_t depth = trial.between(64, 200);
    const int64_t columns = trial.between(128, 200);
    const Tensor a = trial.random(DType::kFloat32, {rows, depth}, -10, 1);
    const Tensor b = trial.random(DType::kFloat32, {depth, columns});
    static_cast<float*>(a.address())[trial.between(0, a.count() - 1)] =
        std::numeric_limits<float>::quiet_NaN();
    static_cast<float*>(b.address())[trial.between(0, b.count() - 1)] =
        trial.pick({std::numeric_limits<float>::infinity(), std::numeric_limits<float>::quiet_NaN()});
    Builder& builder = trial.builder;
    trial.output(builder.op("MatMul", {builder.op("Relu", {trial.input(a)}), builder.constant(b)}));
  });
}

TEST(CpuConv, Grouped) {
  const auto build = [](Trial& trial) {
    Convolution conv = any_convolution(trial, 8, 20);
    conv.groups = trial.between(2, 5);
    conv.channels = (conv.channels + 1) * conv.groups;
    conv.filters *= conv.groups;
    conv.add_any_axes(trial, 13);
    conv.test(trial);
  };
  EXPECT_TRUE(run_trials(30, build).contains("conv_f32"));
}

TEST(CpuConv, SmallGroups) {
  const auto build = [](Trial& trial) {
    Convolution conv = any_convolution(trial, 1, 1);
    conv.groups = trial.between(2, 9);
    conv.channels = conv.filters = conv.groups * trial.pick({2, 4, 4, 8, 16});
    if (!trial.one_in(4))
      conv.add_axis(trial, 9, trial.between(1, 3), trial.between(1, 2), trial.between(1, 2));
    conv.add_axis(trial, 26, 3, trial.between(1, 2), 1);
    conv.test(trial);
  };
  EXPECT_TRUE(run_trials(24, build).contains("conv_small_groups_f32"));
}

TEST(CpuConv, MostlyPadding) {
  const auto build = [](Trial& trial) {
    Convolution conv = any_convolution(trial, 20, 70);
    conv.channels += 60;
    conv.filters += 15;
    for (int axis = 0; axis < 2; ++axis) {
      conv.add_axis(trial, 9, 3, trial.pick({1, 1, 2}), trial.between(2, 7));
      conv.pads[axis] = conv.pads.back() = conv.dilations[axis] + trial.between(0, 2);
      conv.size[axis] = trial.one_in(8) ? 20 : trial.between(1, 7);
    }
    conv.test(trial);
  };
  EXPECT_TRUE(run_trials(14, build).contains("conv_by_taps_f32"));
}

TEST(CpuConv, FewFilters) {
  const auto build = [](Trial& trial) {
    Convolution conv = any_convolution(trial, 40, 4);
    conv.add_axis(trial, 9, trial.pick({1, 2, 5}), trial.between(1, 2), trial.between(1, 2));
    conv.add_axis(trial, 30, trial.pick({1, 3, 11}), trial.between(1, 2), 1);
    conv.test(trial);
  };
  EXPECT_EQ(run_trials(30, build), direct_kernels());
}

TEST(CpuConv, Winograd) {
  const auto build = [](Trial& trial) {
    Convolution conv = any_convolution(trial, 60, 40);
    conv.channels += 15;
    conv.filters += 15;
    for (int axis = 0; axis < 2; ++axis) conv.add_axis(trial, 9, 3, 1, 1);
    for (int64_t& size : conv.size) size += 6;
    if (trial.one_in(5)) conv = {"Conv", 1, 17, 16, 1, {35, 33}, conv.kernel, {1, 1}, {1, 1}, conv.pads};
    conv.test(trial);
  };
  EXPECT_TRUE(run_trials(24, build).contains("winograd_f32"));
}

TEST(CpuConv, WinogradAlongRows) {
  const auto build = [](Trial& trial) {
    Convolution conv = any_convolution(trial, 17, 50);
    conv.channels += 15;
    conv.filters += 31;
    const bool flat = trial.one_in(2);
    if (!flat) conv.add_axis(trial, 5, trial.between(1, 2), trial.between(1, 2), trial.between(1, 2));
    conv.add_axis(trial, 40, trial.pick({3, 4, 5, 7, 9, 11}), 1, trial.pick({1, 1, 2, 5}));
    conv.size.back() += flat ? trial.pick({100, 400}) : 40;
    conv.test(trial);
  };
  EXPECT_TRUE(run_trials(20, build).contains("winograd_rows_f32"));
}

void test_depthwise(Trial& trial, int64_t multiplier) {
  Convolution conv = any_convolution(trial, 50, 1);
  conv.groups = ++conv.channels;
  conv.filters = conv.channels * multiplier;
  if (trial.one_in(3)) {
    conv.add_any_axes(trial, 26);
  } else {
    const int64_t taps = trial.pick({3, 5, 7});
    for (const int64_t size : {9, 42}) conv.add_axis(trial, size, taps, trial.between(1, 2), 1);
  }
  conv.test(trial);
}

TEST(CpuConv, Depthwise) {
  EXPECT_EQ(run_trials(60, [](Trial& trial) { test_depthwise(trial, 1); }), Kernels{"depthwise_f32"});
}

// Repeating the channels may cost more than a product for each of them.
TEST(CpuConv, DepthwiseWithAMultiplier) {
  Kernels kernels = run_trials(30, [](Trial& trial) { test_depthwise(trial, trial.between(2, 3)); });
  kernels.erase("conv_f32");
  EXPECT_EQ(kernels, Kernels{"depthwise_f32"});
}

TEST(CpuConv, ThreeDimensions) {
  const auto build = [](Trial& trial) {
    Convolution conv = any_convolution(trial, 5, 18);
    conv.groups = trial.pick({1, 1, 3});
    conv.channels *= conv.groups;
    conv.filters *= conv.groups;
    for (int axis = 0; axis < 3; ++axis) {
      conv.add_axis(trial, 7, trial.between(1, 3), trial.between(1, 2), trial.between(1, 2));
    }
    if (trial.one_in(5))
      conv = {"Conv", 2, 2, 3, 1, {4, 40, 30}, {2, 1, 1}, Ints(3, 1), Ints(3, 1), Ints(6, 0)};
    conv.test(trial);
  };
  EXPECT_FALSE(run_trials(24, build).contains("reference"));
}

TEST(CpuConv, DepthwiseInThreeDimensions) {
  const auto build = [](Trial& trial) {
    Convolution conv = any_convolution(trial, 20, 1);
    conv.groups = conv.filters = ++conv.channels;
    for (int axis = 0; axis < 3; ++axis)
      conv.add_axis(trial, 7, trial.between(1, 3), trial.between(1, 2), trial.between(1, 2));
    conv.test(trial);
  };
  EXPECT_EQ(run_trials(16, build), Kernels{"depthwise_f32"});
}

void test_transposed(Trial& trial, Convolution conv) {
  conv.op = "ConvTranspose";
  conv.channels *= conv.groups;
  conv.filters *= conv.groups;
  Ints extra;
  for (size_t axis = 0; axis < conv.size.size(); ++axis) {
    conv.size[axis] += (conv.pads[axis] + conv.pads[axis + conv.size.size()]) / conv.strides[axis] + 1;
    extra.push_back(trial.between(0, conv.strides[axis] - 1));
  }
  conv.test(trial, {{"output_padding", extra}});
}

TEST(CpuConv, Transposed) {
  const auto build = [](Trial& trial) {
    Convolution conv = any_convolution(trial, 9, 20);
    conv.groups = trial.pick({1, 1, 2, 9});
    if (conv.groups == 9) conv.channels = conv.filters = 1;
    conv.add_any_axes(trial, 9);
    test_transposed(trial, conv);
  };
  EXPECT_EQ(run_trials(60, build), (Kernels{"conv_overlap_add_f32", "conv_transpose_f32"}));
}

TEST(CpuConv, TransposedVolumesAndWideStrides) {
  const auto build = [](Trial& trial) {
    Convolution conv = any_convolution(trial, 6, 10);
    conv.groups = trial.pick({1, 1, 2});
    if (trial.one_in(4)) {
      conv.batch = conv.groups = 1;
      conv.filters = trial.between(1, 2);
      conv.add_axis(trial, 1, trial.pick({200, 601}), trial.pick({257, 300}), 1);
      conv.size[0] = trial.between(1, 12);
    } else {
      for (int axis = 0; axis < 3; ++axis)
        conv.add_axis(trial, 4, trial.between(1, 3), trial.between(1, 3), trial.pick({1, 1, 2}));
    }
    test_transposed(trial, conv);
  };
  EXPECT_EQ(run_trials(24, build), Kernels{"conv_overlap_add_f32"});
}

// Of the convolution's output.
Shape windows_of(const Convolution& conv) {
  Shape sizes;
  for (size_t axis = 0; axis < conv.size.size(); ++axis) {
    const int64_t padded = conv.size[axis] + conv.pads[axis] + conv.pads[axis + conv.size.size()];
    sizes.push_back((padded - (conv.kernel[axis] - 1) * conv.dilations[axis] - 1) / conv.strides[axis] + 1);
  }
  return sizes;
}

int64_t product_of(const Ints& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

TEST(CpuConv, Col2Im) {
  const auto build = [](Trial& trial) {
    Convolution conv = any_convolution(trial, 3, 1);
    if (trial.one_in(4)) {
      conv.add_axis(trial, 1, trial.between(30, 70), trial.between(15, 35), 1);
      conv.size[0] += trial.between(0, 900);
    } else {
      conv.add_any_axes(trial, 20);
      if (trial.one_in(3)) conv.add_axis(trial, 9, trial.between(1, 3), trial.between(1, 2), 1);
    }
    Builder& b = trial.builder;
    const int64_t taps = conv.channels * product_of(conv.kernel);
    const int64_t blocks = product_of(windows_of(conv));
    const Symbol columns = trial.one_in(3) ? b.op("Transpose", {operand(trial, {conv.batch, blocks, taps})},
                                                  {{"perm", Ints{0, 2, 1}}})
                                           : operand(trial, {conv.batch, taps, blocks});
    trial.output(b.op("Col2Im", {columns, trial.integers(conv.size), trial.integers(conv.kernel)},
                      {{"strides", conv.strides}, {"dilations", conv.dilations}, {"pads", conv.pads}}));
  };
  EXPECT_EQ(run_trials(40, build), Kernels{"col2im_f32"});
}

TEST(CpuConv, Deformable) {
  const auto build = [](Trial& trial) {
    Convolution conv = any_convolution(trial, 9, 20);
    const int64_t groups = trial.pick({1, 1, 2});
    const int64_t offset_groups = trial.pick({1, 2, 3});
    const int64_t channels = conv.channels * groups * offset_groups;
    for (int axis = 0; axis < 2; ++axis)
      conv.add_axis(trial, 13, trial.between(1, 3), trial.between(1, 2), trial.between(1, 2));
    const Shape windows = windows_of(conv);
    const int64_t taps = offset_groups * product_of(conv.kernel);
    Tensor offsets = trial.random(DType::kFloat32, {conv.batch, 2 * taps, windows[0], windows[1]}, -3, 3);
    for (float& offset : offsets.mutable_data<float>()) {
      if (trial.one_in(8)) offset = trial.pick<float>({0, -1, 2, 1e10F, -3e30F, INFINITY, NAN});
    }
    const Shape filters{conv.filters * groups, channels / groups, conv.kernel[0], conv.kernel[1]};
    trial.output(trial.builder.op(
        "DeformConv",
        {operand(trial, {conv.batch, channels, conv.size[0], conv.size[1]}),
         weights(trial, filters, channels * taps, false), trial.input(offsets),
         trial.one_in(3) ? Symbol{} : parameter(trial, {filters[0]}),
         trial.one_in(2) ? Symbol{} : operand(trial, {conv.batch, taps, windows[0], windows[1]})},
        {{"group", groups},
         {"offset_group", offset_groups},
         {"strides", conv.strides},
         {"dilations", conv.dilations},
         {"pads", conv.pads}}));
  };
  EXPECT_EQ(run_trials(24, build), Kernels{"deform_conv_f32"});
}

TEST(CpuConv, ScalesShiftsAndClampsItsInput) {
  const auto build = [](Trial& trial) {
    Builder& b = trial.builder;
    const Convolution conv = pointwise(trial);
    const Shape shape = conv.input_shape();
    Shape gate(shape.size(), 1);
    gate[0] = conv.batch;
    gate[conv.channel_axis()] = conv.channels;
    Symbol x = operand(trial, shape);
    if (trial.one_in(2)) {
      x = b.op("Mul", {x, trial.input(gate)});
    } else {
      x = b.op("Mul", {trial.constant(by_channel(shape, conv.channel_axis())), x});
      x = b.op("Relu", {b.op("Add", {x, trial.constant(by_channel(shape, conv.channel_axis()))})});
    }
    finish(trial, conv.apply(trial, x), conv.channel_axis());
  };
  EXPECT_EQ(run_trials(30, build), direct_kernels());
}

// The result may overwrite its residual, but not while the convolution still reads those bytes.
TEST(CpuConv, ResidualInPlace) {
  run_trials(18, [](Trial& trial) {
    Builder& b = trial.builder;
    const int64_t channels = trial.pick({24, 70});
    const int64_t taps = trial.pick({1, 3});
    const Convolution conv{"Conv",       1,      channels, channels,         1, {9, 8},
                           {taps, taps}, {1, 1}, {1, 1},   Ints(4, taps / 2)};
    const Symbol x = conv.apply(trial, trial.input(conv.input_shape()));
    Symbol read = trial.one_in(2) ? x : conv.apply(trial, x);
    if (trial.one_in(3))
      read = b.op("Transpose", {b.op("Reshape", {x, trial.integers({1, 8, 9, channels})})},
                  {{"perm", Ints{0, 2, 1, 3}}});
    trial.output(conv.apply(trial, b.op("Add", {x, conv.apply(trial, read)})));
  });
}

TEST(CpuConv, KeepsAValueThatIsAlsoAnOutput) {
  run_trials(10, [](Trial& trial) {
    const Convolution conv = pointwise(trial);
    const Symbol y = conv.apply(trial, trial.input(conv.input_shape()));
    trial.output(y);
    trial.output(activate(trial, y, conv.channel_axis()));
  });
}

TEST(CpuConv, NanReachesOnlyItsOwnPixel) {
  run_trials(6, [](Trial& trial) {
    const Convolution conv = pointwise(trial);
    const Tensor values = trial.random(DType::kFloat32, conv.input_shape());
    values.mutable_data<float>()[0] = std::numeric_limits<float>::quiet_NaN();
    trial.output(trial.builder.op("Relu", {conv.apply(trial, trial.input(values))}));
  });
}

struct Multiplication {
  Shape batch{};
  int64_t rows = 1;
  int64_t depth = 1;
  int64_t columns = 1;
  bool constant_b = true;
  bool float16 = false;

  // Some of the batch's last axes, some of them repeated.
  Shape broadcast(Trial& trial, int64_t height, int64_t width) const {
    Shape shape(batch.begin() + (trial.one_in(3) ? trial.between(0, std::ssize(batch)) : 0), batch.end());
    for (int64_t& size : shape) size = trial.one_in(5) ? 1 : size;
    shape.insert(shape.end(), {height, width});
    return shape;
  }

  void test(Trial& trial) const {
    Builder& builder = trial.builder;
    const bool transpose_a = trial.one_in(4);
    const bool transpose_b = trial.one_in(2);
    const Shape a_shape = transpose_a ? broadcast(trial, depth, rows) : broadcast(trial, rows, depth);
    Shape b_shape = transpose_b ? broadcast(trial, columns, depth) : broadcast(trial, depth, columns);
    if (constant_b) b_shape.erase(b_shape.begin(), b_shape.end() - 2);
    const Symbol a = !constant_b && trial.one_in(6) ? trial.constant(a_shape)
                     : trial.one_in(4)
                         ? trial.uneven_input(a_shape, std::ssize(a_shape) - (transpose_a ? 2 : 1))
                         : operand(trial, a_shape);
    const Symbol b = constant_b ? weights(trial, b_shape, depth, float16) : operand(trial, b_shape);
    const Shape bias =
        trial.pick<Shape>({{columns}, {columns}, {}, {rows, 1}, {rows, columns}, {1, columns}});
    const Symbol y =
        builder.op("MatMul", {a, b, trial.one_in(4) ? Symbol{} : parameter(trial, bias, 3)},
                   {{"transpose_a", int64_t{transpose_a}}, {"transpose_b", int64_t{transpose_b}}});
    const int64_t rank = std::ssize(builder.info(y).shape);
    if (rank == 4 && trial.one_in(3))
      return trial.output(builder.op("Transpose", {y}, {{"perm", Ints{0, 2, 1, 3}}}));
    finish(trial, y, columns == 1 && rows > 1 ? rank - 2 : rank - 1);
  }
};

Multiplication any_multiplication(Trial& trial, bool constant_b) {
  return {trial.pick<Shape>({{}, {}, {3}, {2, 3}}), trial.one_in(4) ? 1 : trial.near_an_edge(40),
          trial.near_an_edge(70), trial.near_an_edge(140), constant_b};
}

TEST(CpuMatMul, ConstantWeights) {
  EXPECT_TRUE(run_trials(60, [](Trial& trial) {
                any_multiplication(trial, true).test(trial);
              }).contains("matmul_f32"));
}

TEST(CpuMatMul, TwoActivations) {
  const Kernels kernels = run_trials(90, [](Trial& trial) { any_multiplication(trial, false).test(trial); });
  EXPECT_TRUE(kernels.contains("matmul_unpacked_f32"));
  EXPECT_TRUE(kernels.contains("matvec_f32"));
  EXPECT_FALSE(kernels.contains("reference"));
}

TEST(CpuMatMul, BatchesOfTinyMatrices) {
  const auto build = [](Trial& trial) {
    Multiplication product{trial.pick<Shape>({{37}, {17, 2}, {3, 19}}), trial.between(1, 5),
                           trial.between(1, 6), trial.pick({1, 2, 3, 4, 4, 7, 13}), false};
    if (trial.one_in(5)) product = {product.batch, 1, trial.near_an_edge(100), 1, false};
    product.test(trial);
  };
  EXPECT_TRUE(run_trials(40, build).contains("matmul_small_f32"));
}

TEST(CpuMatMul, WrapsIntegersAround) {
  const auto build = [](Trial& trial) {
    const Multiplication sizes = any_multiplication(trial, trial.one_in(2));
    const auto factor = [&](int64_t height, int64_t width) {
      const Tensor values = trial.random(DType::kInt32, sizes.broadcast(trial, height, width));
      return trial.one_in(3) ? trial.builder.constant(values) : trial.input(values);
    };
    const Symbol a = trial.strided_input(sizes.broadcast(trial, sizes.rows, sizes.depth), DType::kInt32);
    trial.output(trial.builder.op("MatMul", {a, factor(sizes.depth, sizes.columns)}));
  };
  EXPECT_EQ(run_trials(30, build), (Kernels{"matmul_i32", "matmul_small_i32", "matmul_unpacked_i32"}));
}

TEST(CpuMatMul, SeveralBlocksAndPasses) {
  run_trials(16, [](Trial& trial) {
    Multiplication product = trial.pick<Multiplication>(
        {{{}, 1, 4200, 70}, {{2}, 7, 1100, 200}, {{}, 1100, 9, 33}, {{}, 50, 530, 40}, {{3}, 1, 300, 500}});
    product.constant_b = trial.one_in(2);
    product.test(trial);
  });
}

TEST(CpuMatMul, Vectors) {
  const auto build = [](Trial& trial) {
    const int64_t depth = trial.near_an_edge(70);
    const int64_t size = trial.near_an_edge(40);
    const auto [a, b] = trial.pick<std::pair<Shape, Shape>>({{{depth}, {depth}},
                                                             {{size, depth}, {depth}},
                                                             {{2, size, depth}, {depth}},
                                                             {{depth}, {depth, size}},
                                                             {{depth}, {3, depth, size}}});
    trial.output(trial.builder.op("MatMul", {operand(trial, a), parameter(trial, b, 2)}));
  };
  EXPECT_FALSE(run_trials(24, build, {.tolerance = 1e-4}).contains("reference"));
}

TEST(CpuFloat16Weights, InMatrixProducts) {
  const auto build = [](Trial& trial) {
    Multiplication product = trial.one_in(4) ? Multiplication{{}, trial.pick({1, 7, 60}), 900, 300}
                                             : any_multiplication(trial, true);
    product.float16 = true;
    product.test(trial);
  };
  EXPECT_TRUE(run_trials(24, build).contains("matmul_f16_weights"));
}

TEST(CpuShortWeights, AreFoundAmongFloats) {
  const auto build = [](Trial& trial) {
    const Shape shape{trial.between(520, 600), trial.between(127, 140)};
    const Tensor values = trial.random(DType::kFloat32, shape);
    const Tensor shorts(trial.pick({DType::kFloat16, DType::kBfloat16}), shape);
    convert(DType::kFloat32, values.address(), shorts.dtype(), shorts.address(), values.count());
    convert(shorts.dtype(), shorts.address(), DType::kFloat32, values.address(), values.count());
    const Symbol a = trial.input(Shape{trial.pick({1, 7, 50}), shape[0]});
    trial.output(trial.builder.op("MatMul", {a, trial.builder.constant(values)}));
  };
  EXPECT_EQ(run_trials(12, build), (Kernels{"matmul_bf16_weights", "matmul_f16_weights"}));
}

TEST(CpuFloat16Weights, InConvolutions) {
  const auto build = [](Trial& trial) {
    Convolution conv = any_convolution(trial, 30, 70);
    conv.float16 = true;
    conv.channels += 31;
    conv.filters += trial.one_in(6) ? 0 : 64;  // Fewer become float32.
    const int64_t dilation = trial.pick({1, 1, 4});
    for (int axis = 0; axis < 2; ++axis) {
      conv.add_axis(trial, 9, 3, 1, dilation);
      conv.pads[axis] = conv.pads.back() = dilation;
      conv.size[axis] = dilation > 1 ? 5 : trial.between(6, 12);
    }
    if (trial.one_in(4)) conv.op = "ConvTranspose";
    conv.test(trial);
  };
  const Kernels kernels = run_trials(24, build);
  for (const char* kernel : {"conv_f32", "winograd_f32", "conv_by_taps_f32", "conv_transpose_f32"})
    EXPECT_TRUE(kernels.contains(kernel)) << kernel;
}

// That they count as zeros is what keeps them from being slow.
TEST(CpuSubnormals, AreZerosInProductsAlone) {
  constexpr float kSubnormal = 1e-39F;
  constexpr float kLarge = 1e30F;
  const auto filled = [](const Shape& shape, float value) {
    return Trial(0).random(DType::kFloat32, shape, value, value);
  };
  const std::vector<std::tuple<const char*, Shape, Shape, Attributes>> products{
      {"MatMul", {300, 64}, {64, 70}, {}},
      {"Conv", {1, 32, 20, 20}, {33, 32, 3, 3}, {}},
      {"Conv", {1, 32, 20, 20}, {1, 32, 1, 1}, {}},
      {"Conv", {1, 32, 20, 20}, {32, 1, 3, 3}, {{"group", 32}}},
      {"ConvTranspose", {1, 32, 20, 20}, {32, 9, 2, 2}, {}}};
  const uint64_t mode = float_mode() & ~kStatusBits;
  for (const auto& [op, input_shape, weight_shape, attributes] : products) {
    for (const auto& [input, weight] : {std::pair(kSubnormal, kLarge), std::pair(kLarge, kSubnormal)}) {
      Builder builder;
      const Symbol x = builder.input("x", DType::kFloat32, input_shape);
      builder.output("product",
                     builder.op(op, {x, builder.constant(filled(weight_shape, weight))}, attributes));
      builder.output("sum", builder.op("Add", {x, x}));
      const Tensor values = filled(input_shape, input);
      const Outputs outputs = Model::build(builder, {.threads = 2}).run({{"x", values}});
      const auto count = [&](size_t output, float value) {
        return std::ranges::count(outputs[output].data<float>(), value);
      };
      EXPECT_EQ(count(0, 0), outputs[0].count()) << op;
      EXPECT_EQ(count(1, 2 * input), outputs[1].count()) << op;
      EXPECT_EQ(float_mode() & ~kStatusBits, mode) << op;
    }
  }
}

// bfloat16 keeps 8 bits of each factor. Machines without it compute in float32.
TEST(CpuPrecision, Bfloat16) {
  const auto build = [](Trial& trial) {
    const int64_t depth = 32 + trial.between(0, 20) * 2 + trial.one_in(5);
    const int64_t columns = 31 + trial.near_an_edge(70);
    if (trial.one_in(3)) {
      return Multiplication{{2}, trial.near_an_edge(20), depth * trial.pick({1, 25}), columns}.test(trial);
    }
    Convolution conv{"Conv", trial.between(1, 2), depth, columns};
    for (int axis = 0; axis < 2; ++axis) conv.add_axis(trial, 7, trial.between(1, 2), trial.between(1, 2), 1);
    const Shape shape = conv.input_shape();
    Symbol x = operand(trial, shape);
    if (trial.one_in(2))
      x = trial.builder.op("Relu", {trial.builder.op("Mul", {x, trial.constant({depth})})});
    finish(trial, conv.apply(trial, x), conv.channel_axis());
  };
  const bool has_it = std::ranges::count(cpu::machine_isas(), cpu::Isa::kAvx512Bf16) != 0;
  const Kernels kernels =
      run_trials(has_it ? 30 : 3, build, {.tolerance = has_it ? 1e-2 : 1e-4, .precision = Precision::kBf16});
  EXPECT_EQ(kernels.contains("conv_bf16"), has_it);
  EXPECT_EQ(kernels.contains("matmul_bf16"), has_it);
}

}  // namespace
}  // namespace marquet::testing
