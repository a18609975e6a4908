#include <cmath>

#include "vector_trial.hpp"

namespace marquet::testing {
namespace {

constexpr const char* kKernel = "elementwise_f32";

std::vector<std::pair<std::string, Attributes>> unary_operators() {
  return {{"Abs", {}},
          {"Neg", {}},
          {"Sign", {}},
          {"Floor", {}},
          {"Ceil", {}},
          {"Round", {}},
          {"Sqrt", {}},
          {"Rsqrt", {}},
          {"Reciprocal", {}},
          {"Exp", {}},
          {"Log", {}},
          {"Sin", {}},
          {"Cos", {}},
          {"Tan", {}},
          {"Asin", {}},
          {"Acos", {}},
          {"Atan", {}},
          {"Sinh", {}},
          {"Cosh", {}},
          {"Asinh", {}},
          {"Acosh", {}},
          {"Atanh", {}},
          {"Expm1", {}},
          {"Log1p", {}},
          {"Celu", {{"alpha", 0.7}}},
          {"IsInf", {}},
          {"Erf", {}},
          {"Tanh", {}},
          {"Sigmoid", {}},
          {"Relu", {}},
          {"LeakyRelu", {{"alpha", 0.3}}},
          {"Elu", {{"alpha", 0.7}}},
          {"Selu", {}},
          {"Softplus", {}},
          {"Softsign", {}},
          {"Mish", {}},
          {"HardSigmoid", {}},
          {"HardSwish", {}},
          {"Swish", {}},
          {"Swish", {{"alpha", 1.7}}},
          {"Gelu", {}},
          {"Gelu", {{"approximate", "tanh"}}},
          {"ThresholdedRelu", {{"alpha", 0.25}}},
          {"IsNaN", {}}};
}

// A shape that broadcasts to this one.
Shape part_of(VectorTrial& trial, Shape shape) {
  if (trial.one_in(3)) return shape;
  for (int64_t& size : shape) size = trial.one_in(2) ? 1 : size;
  return {shape.begin() + trial.between(0, std::ssize(shape)), shape.end()};
}

Symbol operand_for(VectorTrial& trial, const Shape& shape) {
  return trial.one_in(3) ? trial.constant(part_of(trial, shape)) : trial.any_view(part_of(trial, shape));
}

TEST(CpuElementwise, FunctionsAreAccurateAtEveryScale) {
  for (const auto& [name, attributes] : unary_operators()) {
    SCOPED_TRACE(name);
    VectorTrial trial(1);
    for (const float size : {1e-39F, 1e-4F, 0.5F, 3.0F, 20.0F, 80.0F, 4000.0F, 1e7F}) {
      // Reciprocals overflow at the least size, and the others' results are too coarse there to compare.
      if (size < 1e-30F && name != "Log") continue;
      trial.output(
          trial.op(name, {trial.input(trial.random(DType::kFloat32, {211}, -size, size))}, attributes));
    }
    trial.expect(kKernel, {.tolerance = 2e-6});
  }
}

TEST(CpuElementwise, InfinitiesAndNaNsAgree) {
  VectorTrial trial(2);
  const Symbol a = trial.unusual_input({203}, 2);
  const Symbol b = trial.unusual_input({203}, 2);
  for (const auto& [name, attributes] : unary_operators()) trial.output(trial.op(name, {a}, attributes));
  for (const char* name : {"Add", "Sub", "Mul", "Div", "Min", "Max", "Pow", "PRelu", "Atan2", "Mod",
                           "FloorDiv", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}) {
    trial.output(trial.op(name, {a, b}));
  }
  trial.output(trial.op("Clip", {a, trial.scalar(-0.5F), trial.scalar(0.5F)}));
  trial.output(trial.op("Clip", {a, trial.input(Shape{}), trial.input(Shape{})}));
  for (const DType to : {DType::kBool, DType::kInt8, DType::kInt32})
    trial.output(trial.op("Cast", {a}, {{"to", static_cast<int64_t>(to)}}));
  trial.expect(kKernel);
}

TEST(CpuElementwise, PowersOfConstants) {
  VectorTrial trial(3);
  const Symbol x = trial.input(trial.random(DType::kFloat32, {75}, -3, 3));
  for (const float exponent : {-3.0F, -1.0F, -0.5F, 0.0F, 0.3F, 0.5F, 1.0F, 2.0F, 3.0F, 8.0F, 9.0F}) {
    trial.output(trial.op("Pow", {x, trial.scalar(exponent)}));
  }
  trial.output(trial.op("Pow", {x, trial.integers({2})}));
  trial.expect(kKernel);
}

TEST(CpuElementwise, BroadcastsStridedViews) {
  repeat_trials(150, [](VectorTrial& trial) {
    const Shape shape = trial.any_shape(trial.between(0, 5));
    std::vector<Symbol> operands{trial.any_view(trial.one_in(2) ? shape : part_of(trial, shape)),
                                 operand_for(trial, shape)};
    if (trial.one_in(2)) std::swap(operands[0], operands[1]);
    trial.any_output(
        trial.op(trial.pick({"Add", "Sub", "Mul", "Div", "Min", "Max", "Less", "GreaterOrEqual"}), operands));
    trial.expect(kKernel);
  });
}

TEST(CpuElementwise, ManyShortRows) {
  repeat_trials(40, [](VectorTrial& trial) {
    const Shape shape{3, trial.between(400, 900), trial.near_an_edge(trial.one_in(2) ? 8 : 130) + 1};
    const Symbol by_column = trial.any_view({trial.pick({1, 3}), 1, shape[2]});
    const Symbol by_row = trial.any_view({trial.pick({1, 3}), shape[1], 1});
    trial.output(trial.op("Sub", {trial.op("Mul", {trial.view(shape, {0, 1, 2}), by_column}), by_row}));
    trial.expect(kKernel);
  });
}

TEST(CpuElementwise, ManyTinyPlanes) {
  repeat_trials(20, [](VectorTrial& trial) {
    const Shape shape{2, trial.between(100, 900), trial.between(2, 6), trial.between(2, 5)};
    const Symbol x = trial.op("Sub", {trial.view({2, shape[1], 1, shape[3]}, {0, 1, 2, 3}),
                                      trial.input({shape[2], trial.pick<int64_t>({1, shape[3]})})});
    trial.output(
        trial.op("Where", {trial.op("Less", {x, operand_for(trial, shape)}), x, operand_for(trial, shape)}));
    trial.expect(kKernel);
  });
}

TEST(CpuElementwise, RandomGraphsFuseCorrectly) {
  repeat_trials(150, [](VectorTrial& trial) {
    const Shape shape = trial.any_shape(trial.between(1, 4));
    const Symbol start = trial.any_view(shape);
    std::vector<Symbol> values{trial.op("Neg", {start})};
    const auto recent = [&] {
      return values[trial.between(std::max<int64_t>(std::ssize(values) - 3, 0), std::ssize(values) - 1)];
    };
    for (int64_t left = trial.between(1, trial.one_in(8) ? 40 : 8); left > 0; --left) {
      const Symbol last = values.back();
      const Symbol other = trial.one_in(2) ? recent() : operand_for(trial, shape);
      if (trial.one_in(6)) {
        const Symbol test = trial.op("Less", {start, operand_for(trial, shape)});
        const Symbol mask = trial.any_view(part_of(trial, shape), DType::kBool);
        values.push_back(trial.op(
            "Where",
            {trial.op(trial.pick({"And", "Or", "Xor"}), {trial.op("Not", {test}), mask}), last, other}));
      } else if (trial.one_in(3)) {
        values.push_back(trial.op(trial.pick({"Tanh", "Sigmoid", "Abs", "Softsign"}),
                                  {trial.one_in(2) ? last : recent()}));
      } else {
        values.push_back(trial.op(trial.pick({"Add", "Add", "Mul", "Mul", "Sub", "Max"}), {other, last}));
      }
      if (trial.one_in(8)) trial.any_output(values.back());
    }
    trial.any_output(trial.op("Add", {values.back(), start}));
    trial.expect(kKernel);
  });
}

TEST(CpuElementwise, AChainWithSideBranchesIsOneStep) {
  VectorTrial trial(4);
  const Symbol a = trial.builder.input("a", DType::kFloat32, {50});
  const Symbol gated = trial.op("Mul", {trial.op("Sin", {a}), trial.op("Sigmoid", {trial.op("Abs", {a})})});
  trial.output(trial.op("Add", {gated, trial.op("Pow", {gated, trial.scalar(3)})}));
  const Tensor values = trial.random(DType::kFloat32, {50});
  EXPECT_EQ(Model::build(trial.builder, {}).profile({{"a", values}}).size(), 1);
}

TEST(CpuElementwise, Casts) {
  repeat_trials(60, [](VectorTrial& trial) {
    const auto cast = [&](Symbol x, DType to) {
      return trial.op("Cast", {x}, {{"to", static_cast<int64_t>(to)}});
    };
    const Shape shape = trial.any_shape(trial.between(1, 3));
    const DType from = trial.pick({DType::kBool, DType::kUint8, DType::kInt8, DType::kInt16, DType::kUint16,
                                   DType::kInt32, DType::kInt64});
    trial.any_output(
        trial.op("Mul", {cast(trial.any_view(shape, from), DType::kFloat32), operand_for(trial, shape)}));
    const Symbol large = trial.op("Mul", {trial.any_view(shape), trial.scalar(300)});
    const DType narrow =
        trial.pick({DType::kUint8, DType::kInt8, DType::kInt32, DType::kFloat16, DType::kBfloat16});
    trial.any_output(trial.op("Neg", {cast(cast(large, narrow), DType::kFloat32)}));
    trial.expect(kKernel);
  });
}

TEST(CpuElementwise, LargeIntegersCompareExactly) {
  constexpr int64_t kEdge = 1 << 24;
  const Ints values{-kEdge - 1, -kEdge, 1 - kEdge, -1, 0, kEdge - 1, kEdge, kEdge + 1, INT64_MAX};
  Tensor tensor(DType::kInt64, {std::ssize(values), 1});
  std::copy(values.begin(), values.end(), tensor.mutable_data<int64_t>().begin());
  VectorTrial trial(5);
  const Symbol x = trial.input(tensor);
  for (const Ints& bounds : {Ints{1 - kEdge, 0, kEdge - 1}, Ints{-kEdge, kEdge}}) {
    for (const char* name : {"Equal", "Less", "Greater"})
      trial.output(trial.op(name, {x, trial.integers(bounds)}));
  }
  trial.expect("elementwise_integer");
}

TEST(CpuElementwise, IntegerGraphsOnStridedViews) {
  repeat_trials(100, [](VectorTrial& trial) {
    const Shape shape = trial.one_in(4) ? Shape{trial.between(300, 900), trial.near_an_edge(40)}
                                        : trial.any_shape(trial.between(0, 4));
    const auto any_dtype = [&] {
      return trial.pick({DType::kUint8, DType::kInt8, DType::kInt16, DType::kInt32, DType::kInt64});
    };
    DType dtype = any_dtype();
    const auto cast = [&](Symbol x) { return trial.op("Cast", {x}, {{"to", static_cast<int64_t>(dtype)}}); };
    const auto other = [&] { return trial.any_view(part_of(trial, shape), dtype); };
    Symbol x = trial.op("BitwiseNot", {trial.any_view(shape, dtype)});
    for (int64_t left = trial.between(0, 6); left > 0; --left) {
      if (trial.one_in(5)) {
        dtype = any_dtype();
        x = cast(x);
      } else if (trial.one_in(4)) {
        const Symbol one = cast(trial.op("Reshape", {trial.integers({1}), trial.integers({})}));
        x = trial.op(trial.pick({"Div", "Mod", "FloorDiv"}), {x, trial.op("BitwiseOr", {other(), one})});
      } else if (trial.one_in(4)) {
        x = trial.op("Where", {trial.op(trial.pick({"Less", "GreaterOrEqual"}), {x, other()}), x, other()});
      } else {
        x = trial.op(trial.pick({"Add", "Sub", "Mul", "Min", "Max", "BitwiseXor"}), {other(), x});
      }
    }
    trial.any_output(x);
    trial.expect("elementwise_integer");
  });
}

TEST(CpuElementwise, DoublesAndHalvesBetweenCasts) {
  repeat_trials(30, [](VectorTrial& trial) {
    const auto cast = [&](Symbol x, DType to) {
      return trial.op("Cast", {x}, {{"to", static_cast<int64_t>(to)}});
    };
    const Shape shape = trial.any_shape(trial.between(1, 3));
    const Symbol halves = cast(trial.any_view(shape), DType::kFloat16);
    const Symbol x =
        trial.op("Add", {cast(halves, DType::kFloat64), cast(operand_for(trial, shape), DType::kFloat64)});
    const char* name = trial.pick({"Exp", "Log", "Sin", "Cos", "Tanh", "Sigmoid", "Erf", "Sqrt", "Floor"});
    trial.any_output(cast(trial.op(name, {x}), DType::kFloat32));
    trial.expect("elementwise_f64");
  });
}

TEST(CpuElementwise, QuantizesAlongAnyAxis) {
  repeat_trials(30, [](VectorTrial& trial) {
    const Shape shape = trial.any_shape(trial.between(1, 4));
    const int64_t axis = trial.between(0, std::ssize(shape) - 1);
    const DType dtype = trial.pick({DType::kUint8, DType::kInt8, DType::kInt16});
    const Symbol scales = trial.input(trial.random(DType::kFloat32, {shape[axis]}, 0.003F, 0.1F));
    const Symbol zero_points = trial.any_view({shape[axis]}, dtype);
    trial.any_output(
        trial.op("QuantizeLinear", {trial.any_view(shape), scales, zero_points}, {{"axis", axis}}));
    trial.any_output(
        trial.op("DequantizeLinear", {trial.any_view(shape, dtype), scales, zero_points}, {{"axis", axis}}));
    trial.expect(kKernel, {.tolerance = 0});
  });
}

}  // namespace
}  // namespace marquet::testing
