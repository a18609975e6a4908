// Operators that make tensors: constants, windows and random numbers.

#include <numbers>

#include "formats/onnx/converters.hpp"
#include "graph/convert.hpp"

namespace marquet::onnx {
namespace {

using Kind = AttributeProto::Kind;

Values constant(Call& call) {
  TensorReader& tensors = call.surroundings().tensors();
  if (call.has("value")) return {call.constant(tensors.dense(call.need("value", Kind::kTensor).bytes))};
  if (call.has("value_int")) return {call.integer(call.int_attribute("value_int"))};
  if (call.has("value_ints")) return {call.integers(call.ints_attribute("value_ints"))};
  if (call.has("value_float")) return {call.scalar(DType::kFloat32, call.float_attribute("value_float"))};
  if (call.has("value_floats")) return {call.floats(call.need("value_floats", Kind::kFloats).reals)};
  if (call.has("value_string")) return {call.string(call.text_attribute("value_string"))};
  if (call.has("value_strings")) return {call.strings(call.strings_attribute("value_strings"))};
  require(call.has("sparse_value"), "attribute \"value\" is missing");
  return {call.constant(tensors.sparse(call.need("sparse_value", Kind::kSparseTensor).bytes))};
}

Values constant_of_shape(Call& call) {
  const AttributeProto* value = call.find("value", Kind::kTensor);
  const ValueId element = value == nullptr ? call.scalar(DType::kFloat32, 0)
                                           : call.constant(call.surroundings().tensors().dense(value->bytes));
  require(call.type(element).count() == 1, "the value has shape {}, but must be one element",
          call.type(element).shape);
  return {call.filled(call.input(0), call.as_scalar(element))};
}

// a0 - a1 cos(t) + a2 cos(2t), for t over one turn.
Values cosine_window(Call& call, double a0, double a1, double a2) {
  const ValueId size = call.cast(call.input(0), DType::kFloat64);
  const ValueId period = call.shifted(call.as_scalar(size), call.int_attribute("periodic", 1) != 0 ? 0 : -1);
  const ValueId angles = call.div(call.scaled(call.range(size), 2 * std::numbers::pi), period);
  const auto term = [&](double weight, double frequency) {
    return call.scaled(call.op(Op::kCos, {call.scaled(angles, frequency)}), weight);
  };
  const ValueId window = call.shifted(call.sub(term(a2, 2), term(a1, 1)), a0);
  return {call.cast(window, call.dtype_attribute("output_datatype", DType::kFloat32))};
}

Values hamming_window(Call& call) {
  if (call.opset() < 29) return cosine_window(call, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(call, call.float_attribute("alpha", 0.54F), call.float_attribute("beta", 0.46F), 0);
}

Values range(Call& call) {
  const DType dtype = call.dtype(call.input(0));
  const DType stash = call.dtype_attribute("stash_type", DType::kFloat32);
  Values operands = call.inputs();
  if (is_small_float(dtype)) {
    require(is_float(stash), "stash_type is {}", stash);
    for (ValueId& operand : operands) operand = call.cast(operand, stash);
  }
  return {call.cast(call.op(Op::kRange, operands), dtype)};
}

// `a` and `b` are the bounds of a uniform distribution, or the mean and deviation of a normal one.
ValueId random(Call& call, ValueId shape, DType dtype, const char* distribution, double a, double b) {
  Attributes attributes{
      {"distribution", distribution}, {"a", a}, {"b", b}, {"dtype", static_cast<int64_t>(dtype)}};
  if (const AttributeProto* seed = call.find("seed")) {
    attributes.emplace_back("seed",
                            seed->kind == Kind::kInt ? static_cast<double>(seed->integer) : seed->real);
  }
  return call.op(Op::kRandom, {shape}, std::move(attributes));
}

ValueId random_fractions(Call& call, ValueId shape) {
  return random(call, shape, DType::kFloat32, "uniform", 0, 1);
}

Values random_tensor(Call& call) {
  const bool is_like = call.name().ends_with("Like");
  const ValueId shape =
      is_like ? call.shape(call.input(0)) : call.integers(call.need("shape", Kind::kInts).integers);
  const DType dtype = call.dtype_attribute("dtype", is_like ? call.dtype(call.input(0)) : DType::kFloat32);
  if (call.name().starts_with("RandomNormal")) {
    return {random(call, shape, dtype, "normal", call.float_attribute("mean", 0),
                   call.float_attribute("scale", 1))};
  }
  return {
      random(call, shape, dtype, "uniform", call.float_attribute("low", 0), call.float_attribute("high", 1))};
}

Values bernoulli(Call& call) {
  const ValueId x = call.input(0);
  const ValueId hits =
      call.op(Op::kLess, {random_fractions(call, call.shape(x)), call.cast(x, DType::kFloat32)});
  return {call.cast(hits, call.dtype_attribute("dtype", call.dtype(x)))};
}

// A sample's class is the number of cumulative probabilities that a uniform draw reaches.
Values multinomial(Call& call) {
  const ValueId x = call.cast(call.input(0), DType::kFloat32);
  const ValueId sums = call.op(Op::kCumSum, {call.op(Op::kSoftmax, {x}), call.integer(1)});
  const ValueId bounds = call.div(sums, call.gather(sums, call.integers({-1}), 1));
  const ValueId draws = random_fractions(
      call, call.concat({call.size(x, 0), call.integers({call.int_attribute("sample_size", 1)})}));
  return {
      call.cast(call.op(Op::kSearchSorted, {bounds, draws}), call.dtype_attribute("dtype", DType::kInt32))};
}

Values dropout(Call& call) {
  const ValueId x = call.input(0);
  ValueId ratio = call.optional_input(1);
  const ValueId training = call.optional_input(2);
  // Before opset 12 a dropout can't ask for training, and inference leaves it out.
  call.disregard(call.opset() < 12 ? "is_test ratio" : "seed");
  if (training == kNone || scalar_of(call.constant_of(training)) == 0.0) {
    if (!call.wants(1)) return {x};
    return {x, call.filled(call.shape(x), call.scalar(call.opset() < 10 ? call.dtype(x) : DType::kBool, 1))};
  }
  ratio = ratio == kNone ? call.scalar(DType::kFloat32, 0.5) : call.cast(ratio, DType::kFloat32);
  ratio = call.as_scalar(call.where(training, ratio, call.scalar_like(ratio, 0)));
  const ValueId mask = call.op(Op::kGreaterOrEqual, {random_fractions(call, call.shape(x)), ratio});
  const ValueId share = call.cast(call.sub(call.scalar_like(ratio, 1), ratio), call.dtype(x));
  return {call.where(mask, call.div(x, share), call.scalar_like(x, 0)), mask};
}

constexpr Converter kGeneratorsConverters[] = {
    {"Bernoulli", bernoulli},
    {"BlackmanWindow", [](Call& call) { return cosine_window(call, 0.42, 0.5, 0.08); }},
    {"Constant", constant},
    {"ConstantOfShape", constant_of_shape},
    {"Dropout", dropout},
    {"HammingWindow", hamming_window},
    {"HannWindow", [](Call& call) { return cosine_window(call, 0.5, 0.5, 0); }},
    {"Multinomial", multinomial},
    {"RandomNormal", random_tensor},
    {"RandomNormalLike", random_tensor},
    {"RandomUniform", random_tensor},
    {"RandomUniformLike", random_tensor},
    {"Range", range},
};

}  // namespace

std::span<const Converter> generators_converters() { return kGeneratorsConverters; }

}  // namespace marquet::onnx
