// The fixed cases. Sizes are odd, and some lie just past the usual tile sizes.

#include "conformance/cases.hpp"

#include "text.hpp"

namespace marquet::cli::conformance {
namespace {

using Cases = std::vector<Case>;
using Rounding = Quantization::Rounding;

Sample floats(Shape shape) { return {std::move(shape)}; }
Sample positive(Shape shape) { return {std::move(shape), DType::kFloat32, 0.25, 3}; }
Sample whole(Shape shape, DType dtype, double low = -9, double high = 9) {
  return {std::move(shape), dtype, low, high};
}
Sample bytes(Shape shape, DType dtype, float scale, int32_t zero, Rounding rounding) {
  const int low = dtype == DType::kInt8 ? -128 : 0;
  return {std::move(shape), dtype, low + 0.0, low + 256.0, {{scale}, {zero + low + 128}, 0, 0, rounding}};
}

// One node. Its constant operands, which `rest` makes, follow the inputs.
void add(Cases& cases, const std::string& op, const std::string& detail, const std::vector<Sample>& inputs,
         const Attributes& attributes = {}, const std::function<std::vector<Symbol>(Trial&)>& rest = {},
         const Sample& like = {}) {
  cases.push_back({detail.empty() ? op : formatted("{}, {}", op, detail), [=](Trial& trial) {
                     std::vector<Symbol> operands;
                     operands.reserve(inputs.size());
                     for (const Sample& input : inputs) operands.push_back(trial.input(input));
                     for (const Symbol more : rest ? rest(trial) : std::vector<Symbol>())
                       operands.push_back(more);
                     return trial.op(op, operands, attributes, like);
                   }});
}

auto with_weights(const std::vector<Sample>& samples) {
  return [=](Trial& trial) {
    std::vector<Symbol> symbols;
    symbols.reserve(samples.size());
    for (const Sample& sample : samples) symbols.push_back(trial.weights(sample));
    return symbols;
  };
}

auto with_integers(const std::vector<Ints>& lists) {
  return [=](Trial& trial) {
    std::vector<Symbol> symbols;
    symbols.reserve(lists.size());
    for (const Ints& list : lists) symbols.push_back(trial.integers(list));
    return symbols;
  };
}

void add_elementwise(Cases& cases) {
  for (const char* op :
       {"Abs",         "Neg",       "Sign", "Ceil",    "Floor", "Round",     "Exp", "Sin",
        "Cos",         "Tanh",      "Erf",  "Sigmoid", "Relu",  "LeakyRelu", "Elu", "Softplus",
        "HardSigmoid", "HardSwish", "Mish", "Swish",   "Gelu",  "IsNaN"}) {
    add(cases, op, "", {{{2, 3, 67}, DType::kFloat32, -6, 6}});
  }
  for (const char* op : {"Sqrt", "Rsqrt", "Reciprocal", "Log"}) add(cases, op, "", {positive({5, 13})});
  for (const char* op : {"Sigmoid", "Tanh", "Softplus", "Swish", "Gelu", "Mish"})
    add(cases, op, "large values", {{{70}, DType::kFloat32, -200, 200}});
  add(cases, "Gelu", "by tanh", {floats({5, 13})}, {{"approximate", "tanh"}});
  add(cases, "LeakyRelu", "with alpha", {floats({5, 13})}, {{"alpha", 0.3}});
  add(cases, "Swish", "with alpha", {floats({5, 13})}, {{"alpha", 1.702}});
  add(cases, "Clip", "", {floats({5, 13})}, {},
      [](Trial& t) { return std::vector{t.scalar(-0.5F), t.scalar(1)}; });
  add(cases, "Clip", "above only", {floats({5, 13})}, {},
      [](Trial& t) { return std::vector{Symbol(), t.scalar(1)}; });

  for (const char* op : {"Add", "Sub", "Mul", "Div", "Min", "Max", "PRelu", "Less", "GreaterOrEqual"}) {
    add(cases, op, "", {floats({2, 5, 3, 7}), positive({2, 5, 3, 7})});
    add(cases, op, "per channel", {floats({2, 5, 3, 7}), positive({5, 1, 1})});
  }
  add(cases, "Pow", "", {positive({5, 13}), floats({13})});
  add(cases, "Add", "both broadcast", {floats({3, 1, 5}), floats({2, 1, 4, 1})});
  add(cases, "Add", "a scalar", {floats({}), floats({3, 5})});
  add(cases, "Add", "two scalars", {floats({}), floats({})});
  add(cases, "Add", "eight axes", {floats({2, 1, 2, 1, 2, 1, 2, 3}), floats({2, 1, 2, 1, 2, 1, 3})});
  add(cases, "Add", "large", {floats({257, 131}), floats({257, 131})});
  for (const DType dtype : {DType::kInt32, DType::kInt64, DType::kFloat16, DType::kFloat64})
    add(cases, "Add", dtype_name(dtype), {whole({3, 7}, dtype), whole({7}, dtype)});
  add(cases, "Equal", "int64", {whole({9, 7}, DType::kInt64, 0, 3), whole({7}, DType::kInt64, 0, 3)});
  add(cases, "And", "", {whole({9, 7}, DType::kBool, 0, 2), whole({7}, DType::kBool, 0, 2)});
  add(cases, "Not", "", {whole({9, 7}, DType::kBool, 0, 2)});
  add(cases, "Where", "", {whole({3, 1, 7}, DType::kBool, 0, 2), floats({5, 7}), floats({})});
  const auto to = [](DType dtype) { return Attributes{{"to", static_cast<int64_t>(dtype)}}; };
  add(cases, "Cast", "int64 to float32", {whole({3, 7}, DType::kInt64)}, to(DType::kFloat32));
  add(cases, "Cast", "int64 to bool", {whole({9, 7}, DType::kInt64, -1, 2)}, to(DType::kBool));
  add(cases, "Cast", "float32 to int32", {floats({3, 7})}, to(DType::kInt32));
  add(cases, "Cast", "uint8 to float32", {whole({3, 7}, DType::kUint8, 0, 256)}, to(DType::kFloat32));
}

void add_spatial(Cases& cases) {
  const auto conv = [&](const char* detail, Shape input, Shape weights, const Attributes& attributes) {
    const int64_t filters = weights[0];
    add(cases, "Conv", detail, {floats(std::move(input))}, attributes,
        with_weights({floats(std::move(weights)), floats({filters})}));
  };
  const Ints two{2, 2};
  const Ints ones{1, 1, 1, 1};
  conv("3x3", {2, 5, 9, 8}, {7, 5, 3, 3}, {{"pads", ones}});
  conv("1x1", {1, 35, 9, 8}, {67, 35, 1, 1}, {});
  conv("1x1 with stride", {1, 8, 9, 8}, {12, 8, 1, 1}, {{"strides", two}});
  conv("7x7 stem", {1, 3, 17, 19}, {16, 3, 7, 7}, {{"strides", two}, {"pads", Ints{3, 3, 3, 3}}});
  conv("dilated and uneven", {1, 4, 11, 9}, {5, 4, 3, 2},
       {{"dilations", Ints{2, 3}}, {"pads", Ints{0, 2, 1, 0}}});
  conv("grouped", {2, 6, 7, 7}, {9, 2, 3, 3}, {{"group", 3}});
  conv("depthwise", {2, 19, 9, 8}, {19, 1, 3, 3}, {{"group", 19}, {"pads", ones}, {"strides", two}});
  conv("depthwise with a multiplier", {1, 3, 7, 7}, {6, 1, 5, 5}, {{"group", 3}, {"auto_pad", "SAME_LOWER"}});
  conv("channels last", {1, 8, 9, 5}, {6, 5, 3, 3},
       {{"channels_last", 1}, {"auto_pad", "SAME_UPPER"}, {"strides", two}});
  conv("one axis", {2, 5, 21}, {6, 5, 4}, {{"strides", Ints{3}}, {"pads", Ints{2, 1}}});
  conv("three axes", {1, 3, 5, 6, 4}, {4, 3, 2, 3, 2}, {{"pads", Ints{1, 0, 1, 0, 1, 1}}});
  add(cases, "Conv", "no bias", {floats({1, 4, 6, 6})}, {}, with_weights({floats({3, 4, 3, 3})}));
  add(cases, "ConvTranspose", "", {floats({2, 5, 4, 6})},
      {{"strides", two}, {"pads", ones}, {"output_padding", Ints{1, 0}}},
      with_weights({floats({5, 3, 3, 3}), floats({3})}));
  add(cases, "ConvTranspose", "grouped and dilated", {floats({1, 4, 4, 5})},
      {{"strides", Ints{3, 2}}, {"dilations", two}, {"group", 2}}, with_weights({floats({4, 3, 2, 3})}));

  const std::pair<std::string, Attribute> window{"kernel_shape", Ints{3, 3}};
  for (const char* op : {"MaxPool", "AveragePool"}) {
    add(cases, op, "padded", {floats({2, 5, 9, 8})}, {window, {"strides", two}, {"pads", ones}});
    add(cases, op, "ceil_mode", {floats({1, 3, 8, 6})}, {window, {"strides", two}, {"ceil_mode", 1}});
    add(cases, op, "dilated", {floats({1, 3, 9, 8})}, {window, {"dilations", two}});
    add(cases, op, "channels last", {floats({1, 7, 8, 5})},
        {window, {"channels_last", 1}, {"auto_pad", "SAME_UPPER"}});
  }
  add(cases, "AveragePool", "counting the padding", {floats({1, 3, 8, 6})},
      {window, {"strides", two}, {"pads", ones}, {"count_include_pad", 1}, {"ceil_mode", 1}});
  for (const char* mode : {"nearest", "linear", "cubic"}) {
    add(cases, "Resize", mode, {floats({1, 3, 5, 7})}, {{"mode", mode}},
        [](Trial& t) { return std::vector{Symbol(), t.reals({1, 1, 2, 0.6F})}; });
  }
  add(cases, "Resize", "aligned corners", {floats({1, 4, 5, 3})},
      {{"mode", "linear"}, {"coordinate_transformation_mode", "align_corners"}},
      [](Trial& t) { return std::vector{Symbol(), Symbol(), t.integers({1, 9, 8, 3})}; });
}

void add_rows(Cases& cases) {
  add(cases, "MatMul", "weights and bias", {floats({2, 35, 37})}, {},
      with_weights({floats({37, 67}), floats({67})}));
  add(cases, "MatMul", "one row", {floats({1, 130})}, {{"transpose_b", 1}},
      with_weights({floats({21, 130})}));
  add(cases, "MatMul", "broadcast batches", {floats({2, 1, 5, 7}), floats({3, 7, 4})});
  add(cases, "MatMul", "both transposed", {floats({2, 7, 5}), floats({2, 9, 7})},
      {{"transpose_a", 1}, {"transpose_b", 1}});
  add(cases, "MatMul", "vector by matrix", {floats({7}), floats({2, 7, 5})});
  add(cases, "MatMul", "matrix by vector", {floats({2, 5, 7}), floats({7})});
  for (const char* op : {"Softmax", "LogSoftmax"}) {
    add(cases, op, "large values", {{{3, 301}, DType::kFloat32, 80, 100}});
    add(cases, op, "an inner axis", {floats({2, 5, 3, 4})}, {{"axis", 1}});
  }
  add(cases, "LayerNormalization", "", {floats({2, 3, 131})}, {},
      with_weights({floats({131}), floats({131})}));
  add(cases, "LayerNormalization", "two axes, far from zero", {{{2, 3, 11}, DType::kFloat32, 50, 52}},
      {{"axis", 1}, {"epsilon", 0.01}});
  add(cases, "RMSNormalization", "", {floats({5, 33})}, {}, with_weights({floats({33})}));
  add(cases, "InstanceNormalization", "", {floats({2, 3, 5, 7})}, {},
      with_weights({floats({3}), floats({3})}));
  add(cases, "GroupNormalization", "", {floats({2, 6, 5, 3})}, {{"num_groups", 2}},
      with_weights({floats({6}), floats({6})}));
  add(cases, "LpNormalization", "", {floats({5, 33})});
  for (const char* op :
       {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceSumSquare"}) {
    add(cases, op, "spatial axes", {floats({2, 5, 9, 8})}, {}, with_integers({{2, 3}}));
    add(cases, op, "axes apart", {floats({3, 4, 5})}, {{"keepdims", 0}}, with_integers({{0, -1}}));
  }
  add(cases, "ReduceSum", "all axes", {positive({7, 131})});
  add(cases, "ArgMax", "", {floats({4, 9, 3})}, {{"axis", 1}});
}

void add_movement(Cases& cases) {
  add(cases, "Transpose", "", {floats({2, 3, 5, 7})}, {{"perm", Ints{2, 0, 3, 1}}});
  add(cases, "Transpose", "uint8", {whole({5, 7}, DType::kUint8, 0, 256)});
  add(cases, "Reshape", "", {floats({2, 3, 4})}, {}, with_integers({{4, -1}}));
  add(cases, "Concat", "", {floats({2, 3, 4}), floats({2, 5, 4})}, {{"axis", 1}});
  add(cases, "Slice", "backwards", {floats({6, 9})}, {}, with_integers({{4, 1}, {0, 9}, {0, 1}, {-1, 3}}));
  add(cases, "Expand", "", {floats({3, 1})}, {}, with_integers({{2, 3, 5}}));
  add(cases, "Gather", "", {floats({9, 13}), whole({2, 5}, DType::kInt64)});
  add(cases, "Gather", "an inner axis", {floats({3, 9, 2}), whole({4}, DType::kInt32)}, {{"axis", 1}});
  for (const char* mode : {"constant", "edge", "reflect", "wrap"})
    add(cases, "Pad", mode, {floats({2, 4, 5})}, {{"mode", mode}}, with_integers({{0, 2, 1, 1, 0, 3}}));
  add(cases, "Pad", "a value and a crop", {floats({4, 5})}, {},
      [](Trial& t) { return std::vector{t.integers({1, -1, 2, 1}), t.scalar(7)}; });
}

void add_quantized(Cases& cases, DType dtype, Rounding rounding) {
  const std::string form =
      formatted("{}{}", dtype, rounding == Rounding::kOnnx ? " as in ONNX" : " as in TFLite");
  const auto data = [&](Shape shape, float scale = 0.02F, int32_t zero = 5) {
    return bytes(std::move(shape), dtype, scale, zero, rounding);
  };
  const auto weights = [&](const Shape& shape, int64_t axis) {
    Sample stored{shape, DType::kInt8, -127, 128, {{}, std::vector<int32_t>(shape[axis]), axis, 0, rounding}};
    Sample bias{{shape[axis]}, DType::kInt32, -5000, 5000, stored.quantization};
    bias.quantization.axis = 0;
    for (int64_t i = 0; i < shape[axis]; ++i) {
      stored.quantization.scales.push_back(0.004F + 0.001F * static_cast<float>(i % 5));
      bias.quantization.scales.push_back(0.02F * stored.quantization.scales.back());
    }
    return with_weights({stored, bias});
  };
  const Sample result = data({}, 0.07F, -9);
  const std::pair<std::string, Attribute> pads{"pads", Ints{1, 1, 1, 1}};
  add(cases, "Conv", form, {data({1, 5, 7, 6})}, {pads}, weights({9, 5, 3, 3}, 0), result);
  add(cases, "Conv", formatted("depthwise {}", form), {data({1, 9, 7, 6})}, {pads, {"group", 9}},
      weights({9, 1, 3, 3}, 0), result);
  add(cases, "MatMul", form, {data({3, 37})}, {{"transpose_b", 1}}, weights({11, 37}, 0), result);
  add(cases, "Add", form, {data({3, 37}), data({37}, 0.03F, -20)}, {}, {}, result);
  for (const char* op : {"MaxPool", "AveragePool"})
    add(cases, op, form, {data({1, 5, 7, 6})}, {pads, {"kernel_shape", Ints{3, 3}}}, {}, data({}));
  add(cases, "ReduceMean", form, {data({1, 5, 7, 6})}, {}, with_integers({{2, 3}}), data({}, 0.01F));
  add(cases, "Requantize", formatted("to {}", form), {floats({3, 37})}, {}, {}, data({}, 0.01F));
  add(cases, "Requantize", formatted("within {}", form), {data({3, 37})}, {}, {}, data({}, 0.0237F, -11));
  add(cases, "Requantize", formatted("from {}", form), {data({3, 37})});
}

// What goes wrong between nodes: fusion, work in place and views.
void add_graphs(Cases& cases) {
  for (const std::string op : {"Add", "Mul"}) {
    cases.push_back({formatted("a chain of {} that reads an early result again", op), [op](Trial& t) {
                       const Symbol first = t.op(op, {t.input(floats({3, 5, 7})), t.input(floats({5, 1}))});
                       const Symbol second = t.op(op, {t.input(floats({7})), first});
                       const Symbol third = t.op(op, {second, second});
                       return t.op(op, {t.op(op, {t.input(floats({3, 1, 1})), third}), first});
                     }});
  }
  cases.push_back({"Add of overlapping windows", [](Trial& t) {
                     const Symbol sum = t.op("Add", {t.input(floats({4, 6})), t.input(floats({6}))});
                     const std::vector<Symbol> parts = t.split(sum, {{{0, 0}, {3, 4}}, {{1, 1}, {3, 4}}});
                     return t.op("Add", parts);
                   }});
  const auto conv = [](Trial& t, Symbol input) {
    return t.op("Conv", {input, t.weights(floats({6, 6, 3, 3})), t.weights(floats({6}))},
                {{"pads", Ints{1, 1, 1, 1}}});
  };
  cases.push_back({"a residual block", [conv](Trial& t) {
                     const Symbol input = t.op("Relu", {conv(t, t.input(floats({1, 6, 5, 7})))});
                     const Symbol inner = t.op("Clip", {conv(t, input), t.scalar(0), t.scalar(6)});
                     return t.op("Relu", {t.op("Add", {conv(t, inner), input})});
                   }});
  cases.push_back({"Conv and Relu, both wanted", [conv](Trial& t) {
                     const Symbol sums = conv(t, t.input(floats({1, 6, 5, 7})));
                     t.output(sums);
                     return t.op("Relu", {sums});
                   }});
  cases.push_back({"Conv into a concat", [conv](Trial& t) {
                     const Symbol first = conv(t, t.input(floats({2, 6, 5, 7})));
                     const Symbol both =
                         t.op("Concat", {first, t.op("HardSwish", {conv(t, first)})}, {{"axis", 1}});
                     return t.op("MaxPool", {both}, {{"kernel_shape", Ints{2, 2}}});
                   }});
  cases.push_back({"a feed-forward block", [](Trial& t) {
                     const Symbol input = t.input(floats({2, 5, 12}));
                     const Symbol wide =
                         t.op("MatMul", {input, t.weights(floats({12, 20})), t.weights(floats({20}))});
                     const Symbol narrow =
                         t.op("MatMul", {t.op("Gelu", {wide}), t.weights(floats({20, 12}))});
                     return t.op("LayerNormalization", {t.op("Add", {input, narrow})});
                   }});
  cases.push_back({"an empty operand", [](Trial& t) {
                     const Symbol rows = t.input(floats({3, 4}));
                     const Symbol none = t.input(floats({0, 4}));
                     t.output(t.op("ReduceSum", {none, t.integers({0})}));
                     t.output(t.op("MatMul", {none, none}, {{"transpose_a", 1}}));
                     return t.op("Add", {t.op("Concat", {rows, none}, {{"axis", 0}}), rows});
                   }});
}

}  // namespace

std::vector<Case> fixed_cases() {
  Cases cases;
  add_elementwise(cases);
  add_spatial(cases);
  add_rows(cases);
  add_movement(cases);
  add_quantized(cases, DType::kInt8, Rounding::kTflite);
  add_quantized(cases, DType::kUint8, Rounding::kOnnx);
  add_graphs(cases);
  add_transformer_cases(cases);
  return cases;
}

}  // namespace marquet::cli::conformance
