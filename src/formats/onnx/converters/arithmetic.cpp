// Elementwise operators, casts, reductions and matrix products.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "formats/onnx/converters.hpp"

namespace marquet::onnx {
namespace {

// Gives `b` trailing axes of size 1, so that its first axis lines up with `axis` of `a`.
ValueId aligned_at(Call& call, ValueId b, ValueId a, int64_t axis) {
  if (call.type(b).count() == 1) return call.as_scalar(b);
  const int64_t trailing = call.rank(a) - normalize_axis(axis, call.rank(a)) - call.rank(b);
  require(trailing >= 0, "shape {} doesn't fit in shape {} from axis {}", call.type(b).shape,
          call.type(a).shape, axis);
  Ints axes(trailing);
  std::iota(axes.begin(), axes.end(), call.rank(b));
  return call.unsqueeze(b, axes);
}

Values binary(Call& call) {
  const ValueId a = call.input(0);
  ValueId b = call.input(1);
  if (call.opset() < 7) {
    if (call.flag("broadcast") && call.has("axis")) b = aligned_at(call, b, a, call.int_attribute("axis"));
    call.disregard("axis");
  }
  return call.same_op({a, b}, {});
}

Values prelu(Call& call) {
  const ValueId x = call.input(0);
  ValueId slope = call.input(1);
  if (call.opset() < 7 && call.rank(slope) == 1 && call.rank(x) > 2) slope = aligned_at(call, slope, x, 1);
  return call.same_op({x, slope}, {});
}

ValueId combine_inputs(Call& call, Op op) {
  ValueId result = call.input(0);
  for (size_t index = 1; index < call.input_count(); ++index)
    result = call.op(op, {result, call.input(index)});
  return result;
}

Values extreme(Call& call) { return {combine_inputs(call, call.namesake())}; }

Values sum(Call& call) { return {combine_inputs(call, Op::kAdd)}; }

Values mean(Call& call) {
  const ValueId total = combine_inputs(call, Op::kAdd);
  return {call.div(total, call.scalar_like(total, static_cast<double>(call.input_count())))};
}

Values clip(Call& call) {
  const ValueId x = call.input(0);
  const auto bound = [&](size_t index, std::string_view key) {
    return call.has(key) ? call.scalar_like(x, call.float_attribute(key)) : call.optional_input(index);
  };
  return call.same_op({x, bound(1, "min"), bound(2, "max")}, {});
}

Values shrink(Call& call) {
  const ValueId x = call.input(0);
  const ValueId real = is_float(call.dtype(x)) ? x : call.cast(x, DType::kFloat64);
  const double bias = call.float_attribute("bias", 0);
  const ValueId is_large = call.op(
      Op::kGreater, {call.op(Op::kAbs, {real}), call.scalar_like(real, call.float_attribute("lambd", 0.5))});
  const ValueId shrunk = call.sub(real, call.scaled(call.op(Op::kSign, {real}), bias));
  return {call.cast(call.where(is_large, shrunk, call.scalar_like(real, 0)), call.dtype(x))};
}

Values gated_unit(Call& call, Op activation, std::string_view attributes) {
  const ValueId gate = call.input(0);
  const ValueId value = call.input(1);
  require(call.dtype(gate) == call.dtype(value) && shapes_agree(call.type(gate), call.type(value)),
          "the gate is {}, but the value {}", describe(call.type(gate)), describe(call.type(value)));
  const ValueId opening = call.op(activation, {call.widened(gate)}, call.attributes(attributes));
  return {call.cast(call.mul(opening, call.widened(value)), call.dtype(gate))};
}

Values cast_to(Call& call, DType dtype) {
  Attributes attributes = call.attributes("round_mode saturate");
  attributes.emplace_back("to", static_cast<int64_t>(dtype));
  return {call.op(Op::kCast, {call.input(0)}, std::move(attributes))};
}

Values cast(Call& call) {
  const AttributeProto* to = call.find("to");
  if (to == nullptr || to->kind != AttributeProto::Kind::kString) {
    return cast_to(call, element_type(call.int_attribute("to")));
  }
  // The first version names the type. These are in the order of their numbers.
  const Names names{"FLOAT",  "UINT8", "INT8",    "UINT16", "INT16",  "INT32", "INT64",
                    "STRING", "BOOL",  "FLOAT16", "DOUBLE", "UINT32", "UINT64"};
  const auto found = std::find(names.begin(), names.end(), to->bytes);
  require(found != names.end(), "there is no type {}", Quoted{to->bytes});
  return cast_to(call, element_type(found - names.begin() + 1));
}

Values cast_like(Call& call) { return cast_to(call, call.dtype(call.input(1))); }

Values reduction(Call& call) {
  return call.same_op({call.input(0), call.list_operand(1, "axes")},
                      call.attributes("keepdims noop_with_empty_axes"));
}

Values log_cum_sum_exp(Call& call) {
  return call.same_op({call.input(0), call.integer(call.int_attribute("axis", 0))}, {});
}

Values top_k(Call& call) {
  const ValueId k = call.has("k") ? call.integers({call.int_attribute("k")}) : call.input(1);
  return call.op_with_outputs(2, Op::kTopK, {call.input(0), k}, call.attributes("axis largest sorted"));
}

Values matmul(Call& call) { return call.same_op({call.input(0), call.input(1)}, {}); }

Values dft(Call& call) {
  const ValueId axis =
      call.opset() < 20 ? call.integer(call.int_attribute("axis", 1)) : call.optional_input(2);
  return call.same_op({call.input(0), call.optional_input(1), axis}, call.attributes("inverse onesided"));
}

// Operators that early opsets had as experiments, and that converters of the time wrote.

Values affine(Call& call) {
  const ValueId product = call.scaled(call.input(0), call.float_attribute("alpha", 1));
  return {call.shifted(product, call.float_attribute("beta", 0))};
}

// alpha * f(beta * x)
Values scaled_function(Call& call) {
  const ValueId x = call.scaled(call.input(0), call.float_attribute("beta"));
  const ValueId y = call.op(call.name() == "ScaledTanh" ? Op::kTanh : Op::kSoftplus, {x});
  return {call.scaled(y, call.float_attribute("alpha"))};
}

Values image_scaler(Call& call) {
  const ValueId x = call.scaled(call.input(0), call.float_attribute("scale", 1));
  const ValueId bias = call.floats(call.need("bias", AttributeProto::Kind::kFloats).reals);
  return {call.add(x, call.unsqueeze(call.cast(bias, call.dtype(x)), {1, 2}))};
}

Values gemm_node(Call& call) {
  if (call.opset() < 7) call.disregard("broadcast");
  return {gemm(call, call.input(0), call.input(1), call.optional_input(2), call.float_attribute("beta", 1))};
}

constexpr Converter kArithmeticConverters[] = {
    {"Add", binary},
    {"Affine", affine},
    {"And", binary},
    {"Cast", cast},
    {"CastLike", cast_like},
    {"Clip", clip},
    {"DFT", dft},
    {"Div", binary},
    {"Equal", binary},
    {"GeGLU", [](Call& call) { return gated_unit(call, Op::kGelu, "approximate"); }},
    {"Gemm", gemm_node},
    {"Greater", binary},
    {"ImageScaler", image_scaler},
    {"Less", binary},
    {"LogCumSumExp", log_cum_sum_exp},
    {"MatMul", matmul},
    {"Max", extreme},
    {"Mean", mean},
    {"Min", extreme},
    {"Mul", binary},
    {"Or", binary},
    {"PRelu", prelu},
    {"ParametricSoftplus", scaled_function},
    {"Pow", binary},
    {"ReduceL1", reduction},
    {"ReduceL2", reduction},
    {"ReduceLogSum", reduction},
    {"ReduceLogSumExp", reduction},
    {"ReduceMax", reduction},
    {"ReduceMean", reduction},
    {"ReduceMin", reduction},
    {"ReduceProd", reduction},
    {"ReduceSum", reduction},
    {"ReduceSumSquare", reduction},
    {"ScaledTanh", scaled_function},
    {"Shrink", shrink},
    {"Sub", binary},
    {"Sum", sum},
    {"SwiGLU", [](Call& call) { return gated_unit(call, Op::kSwish, "alpha"); }},
    {"TopK", top_k},
    {"Xor", binary},
};

}  // namespace

ValueId gemm(Call& call, ValueId a, ValueId b, ValueId c, double beta) {
  // Since opset 29, `a` may have any rank.
  for (const ValueId operand : {call.opset() < 29 ? a : b, b}) {
    const TensorType type = call.type(operand);
    require(!type.ranked || type.rank() == 2, "an input has shape {}, but must be a matrix", type.shape);
  }
  Attributes attributes;
  if (call.flag("transA")) attributes.emplace_back("transpose_a", int64_t{1});
  if (call.flag("transB")) attributes.emplace_back("transpose_b", int64_t{1});
  const double alpha = call.float_attribute("alpha", 1);
  if (!is_float(call.dtype(a)) && (alpha != std::trunc(alpha) || beta != std::trunc(beta))) {
    unsupported("alpha and beta must be whole numbers for {} inputs", call.dtype(a));
  }
  const ValueId bias = c == kNone || beta == 0 ? kNone : call.scaled(c, beta);
  if (alpha == 1) return call.op(Op::kMatMul, {a, b, bias}, std::move(attributes));
  return call.add(call.scaled(call.op(Op::kMatMul, {a, b}, std::move(attributes)), alpha), bias);
}

std::span<const Converter> arithmetic_converters() { return kArithmeticConverters; }

}  // namespace marquet::onnx
