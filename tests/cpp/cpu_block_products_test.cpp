// Products with weights in blocks, in float32 and in int8, and the steps that fuse products with their
// neighbours.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "backends/cpu/microkernels/block_gemm.hpp"
#include "cpu_trial.hpp"

namespace marquet::testing {
namespace {

using Names = std::set<std::string>;

// Sets without products of bytes keep float32.
std::string integer_kernel() {
  return cpu::block_gemm_kernels(cpu::machine_isas().back()) != nullptr ? "matmul_blocks_i8"
                                                                        : "matmul_weight_only";
}

template <class Build>
void try_graphs(int count, const Names& expected, Build build) {
  Names seen;
  for (int seed = 0; seed < count && !::testing::Test::HasFailure(); ++seed) {
    Trial trial(seed);
    build(trial);
    seen.merge(trial.check());
  }
  for (const std::string& name : expected) EXPECT_TRUE(seen.contains(name)) << name << " never ran";
}

// Numbers that int8 holds exactly, however a row is cut into multiples of 16: each 16 have one of the largest
// magnitude. That differs from row to row, and from block to block.
Symbol input_of_whole_steps(Trial& trial, const Shape& shape, int64_t block_size) {
  Tensor values(DType::kFloat32, shape);
  const bool is_extreme = trial.one_in(5);
  float step = 1;
  int64_t index = 0;
  for (float& value : values.mutable_data<float>()) {
    const int64_t k = index++ % shape.back();
    if (k % block_size == 0) step = trial.pick({0.0F, 0x1p-9F, 0x1p-7F, 0x1p-6F, 0x1p-5F});
    const int64_t steps = is_extreme ? 127 : k % 16 == 0 ? trial.pick({-127, 127}) : trial.between(-127, 127);
    value = step * static_cast<float>(steps);
  }
  return trial.input(values);
}

struct BlockFormat {
  DType dtype;
  int64_t block_size;
  bool transposed;
  bool has_zero_points;
  int scale_bits;  // That their mantissas need.
};

BlockFormat any_format(Trial& trial, int64_t block_size) {
  return {.dtype = trial.pick({DType::kUint4, DType::kInt4, DType::kUint8, DType::kInt8}),
          .block_size = block_size,
          .transposed = !trial.one_in(4),
          .has_zero_points = trial.one_in(2),
          .scale_bits = trial.pick({8, 11, 24})};
}

Symbol codes(Trial& trial, DType dtype, const Shape& shape, bool is_extreme) {
  const int64_t range = dtype == DType::kUint4 || dtype == DType::kInt4 ? 16 : 256;
  const int64_t least = dtype == DType::kInt4 || dtype == DType::kInt8 ? -range / 2 : 0;
  const int64_t extreme = trial.pick({least, least + range - 1});
  Tensor values(dtype, shape);
  std::generate_n(static_cast<uint8_t*>(values.address()), values.count(), [&] {
    return static_cast<uint8_t>(is_extreme ? extreme : trial.between(least, least + range - 1));
  });
  return trial.builder.constant(values);
}

Symbol block_product(Trial& trial, Symbol x, int64_t depth, int64_t columns, const BlockFormat& format,
                     bool in_integers) {
  const auto shape_of = [&](int64_t along) {
    return format.transposed ? Shape{columns, along} : Shape{along, columns};
  };
  const Shape entries = shape_of((depth - 1) / format.block_size + 1);
  Tensor scales = trial.random(DType::kFloat32, entries, -0x1p-6F, 0x1p-6F);
  for (float& scale : scales.mutable_data<float>()) {
    int exponent = 0;
    const float mantissa = std::round(std::ldexp(std::frexp(scale, &exponent), format.scale_bits));
    scale = std::ldexp(mantissa, exponent - format.scale_bits);
    if (format.scale_bits == 11) scale = std::round(scale * 0x1p24F) * 0x1p-24F;
  }
  std::vector<Symbol> parts{codes(trial, format.dtype, shape_of(depth), trial.one_in(5)),
                            trial.builder.constant(scales)};
  if (format.has_zero_points) parts.push_back(codes(trial, format.dtype, entries, false));
  const Symbol weights = trial.builder.op(
      "DequantizeLinear", parts, {{"axis", int64_t{format.transposed}}, {"block_size", format.block_size}});
  return trial.builder.op(
      "MatMul", {x, weights, trial.one_in(2) ? trial.constant({columns}) : Symbol{}},
      {{"transpose_b", int64_t{format.transposed}}, {"may_quantize_input", int64_t{in_integers}}});
}

void add_block_product(Trial& trial, int64_t block_size, bool in_integers) {
  const bool is_deep = trial.one_in(6);
  const int64_t depth = is_deep           ? trial.between(1300, 3000)
                        : trial.one_in(2) ? block_size * trial.between(1, 3)
                                          : trial.near_an_edge(300);
  const int64_t columns = 1 + trial.near_an_edge(is_deep ? 40 : 200);
  const int64_t batch = trial.pick({1, 1, 2});
  const int64_t rows = trial.one_in(3) ? trial.between(1, 2) : trial.near_an_edge(is_deep ? 14 : 60);
  const Shape shape{batch, rows, depth};
  const Symbol x =
      in_integers ? input_of_whole_steps(trial, shape, block_size) : trial.uneven_input(shape, 2);
  Symbol y = block_product(trial, x, depth, columns, any_format(trial, block_size), in_integers);
  if (trial.one_in(2)) y = trial.builder.op("Add", {y, trial.strided_input({batch, rows, columns})});
  if (trial.one_in(3)) y = trial.builder.op("Relu", {y});
  trial.strided_output(y, 2);
}

TEST(CpuBlockProducts, InFloats) {
  try_graphs(60, {"matmul_weight_only"},
             [](Trial& trial) { add_block_product(trial, trial.pick({3, 8, 12, 16, 32, 128, 256}), false); });
}

TEST(CpuBlockProducts, InIntegers) {
  try_graphs(120, {integer_kernel()}, [](Trial& trial) {
    add_block_product(trial, trial.pick({16, 32, 32, 48, 64, 96, 128, 256, 512}), true);
  });
}

TEST(CpuBlockProducts, InIntegersWithOneScaleForEachColumn) {
  try_graphs(12, {integer_kernel()}, [](Trial& trial) {
    const int64_t depth = trial.near_an_edge(700);
    const int64_t columns = 1 + trial.near_an_edge(70);
    const Symbol x = input_of_whole_steps(trial, {trial.near_an_edge(14), depth}, depth);
    trial.output(block_product(trial, x, depth, columns, any_format(trial, depth), true));
  });
}

// Makes products of one input, all with float weights or all with weights in blocks.
class Layer {
 public:
  explicit Layer(Trial& trial) : trial_(trial), depth_(32 * trial.between(1, 6) - trial.pick({0, 0, 5})) {
    const Shape shape{trial.pick({1, 1, 2}), trial.one_in(2) ? 1 : trial.near_an_edge(70), depth_};
    const bool normalizes = trial.one_in(2);
    is_quantized_ = !trial.one_in(3);
    in_integers_ = is_quantized_ && !normalizes;
    x_ = in_integers_ ? input_of_whole_steps(trial, shape, kBlockSize) : trial.strided_input(shape);
    if (!normalizes) return;
    x_ = trial.one_in(2) ? trial.builder.op("RMSNormalization", {x_, trial.constant({depth_})})
                         : trial.builder.op("LayerNormalization",
                                            {x_, trial.constant({depth_}), trial.constant({depth_})});
  }

  Symbol product(int64_t columns) {
    if (is_quantized_)
      return block_product(trial_, x_, depth_, columns, any_format(trial_, kBlockSize), in_integers_);
    const Symbol y = trial_.builder.op("MatMul", {x_, trial_.constant({depth_, columns})});
    return trial_.one_in(2) ? y : trial_.builder.op("Add", {y, trial_.constant({columns})});
  }

  Symbol activated(Symbol y) {
    Builder& builder = trial_.builder;
    if (trial_.one_in(2)) return builder.op("Mul", {y, builder.op("Sigmoid", {y})});
    return builder.op("Gelu", {y}, {{"approximate", std::string(trial_.pick({"none", "tanh"}))}});
  }

  Symbol gated(Symbol first, Symbol second) {
    if (trial_.one_in(2)) std::swap(first, second);
    const Symbol gate = activated(first);
    return trial_.one_in(2) ? trial_.builder.op("Mul", {gate, second})
                            : trial_.builder.op("Mul", {second, gate});
  }

 private:
  static constexpr int64_t kBlockSize = 32;

  Trial& trial_;
  int64_t depth_;
  bool is_quantized_ = false;
  bool in_integers_ = false;
  Symbol x_;
};

Names with_prefix(const std::string& prefix) {
  return {prefix + "matmul_f32", prefix + "matmul_weight_only", prefix + integer_kernel()};
}

TEST(CpuProjections, ShareAnInput) {
  try_graphs(40, with_prefix("fused_"), [](Trial& trial) {
    Layer layer(trial);
    for (int64_t left = trial.between(1, 3); left > 0; --left) {
      const Symbol y = layer.product(1 + trial.near_an_edge(200));
      trial.strided_output(trial.one_in(4) ? layer.activated(y) : y, 2);
    }
  });
}

TEST(CpuProjections, GateEachOther) {
  try_graphs(40, with_prefix("gated_"), [](Trial& trial) {
    Layer layer(trial);
    const int64_t columns = 1 + trial.near_an_edge(400);
    const Symbol first = layer.product(columns);
    if (trial.one_in(5)) trial.output(layer.product(24));
    const Symbol second = layer.product(columns);
    trial.strided_output(layer.gated(first, second), 2);
    // Then the gate can't be fused.
    if (trial.one_in(6)) trial.output(trial.one_in(2) ? first : second);
  });
}

TEST(CpuProjections, GateTheHalvesOfOneProduct) {
  try_graphs(40, with_prefix("gated_"), [](Trial& trial) {
    Layer layer(trial);
    const int64_t columns = trial.pick({64, 64, 192, 320, 20});
    const std::vector<Symbol> halves = trial.builder.op_with_outputs(
        2, "Split", {layer.product(2 * columns), trial.integers({columns, columns})},
        {{"axis", int64_t{-1}}});
    trial.strided_output(layer.gated(halves[0], halves[1]), 2);
    if (trial.one_in(8)) trial.output(halves[trial.between(0, 1)]);
  });
}

}  // namespace
}  // namespace marquet::testing
