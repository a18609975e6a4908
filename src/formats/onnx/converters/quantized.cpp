// Quantised operators in operator form. Most become their float operator between DequantizeLinear and
// QuantizeLinear nodes, which simplification turns into one integer operator.

#include <algorithm>

#include "formats/onnx/converters.hpp"
#include "graph/convert.hpp"
#include "graph/derived_constants.hpp"

namespace marquet::onnx {
namespace {

// A scale or zero point that holds for the whole tensor is often a vector of one.
ValueId parameter(Call& call, ValueId value) {
  return value != kNone && call.type(value).count() == 1 ? call.as_scalar(value) : value;
}

ValueId scale_input(Call& call, size_t index) {
  return call.cast(parameter(call, call.input(index)), DType::kFloat32);
}

// The real numbers of input `index`, whose scale and zero point are the next two inputs.
ValueId real_input(Call& call, size_t index, int64_t axis = 0) {
  return dequantize(call, call.input(index), call.input(index + 1), call.optional_input(index + 2), axis);
}

// With the scale at input `index` and the zero point after it. Without a zero point the type is `like`'s.
Values quantized_output(Call& call, ValueId real, size_t index, size_t like) {
  ValueId zero_point = parameter(call, call.optional_input(index + 1));
  if (zero_point == kNone) zero_point = call.scalar_like(call.input(like), 0);
  return {call.op(Op::kQuantizeLinear, {real, scale_input(call, index), zero_point})};
}

// An int32 bias has the product of the scales of inputs 0 and 3.
ValueId real_bias(Call& call, size_t index) {
  ValueId bias = call.optional_input(index);
  if (bias == kNone) return kNone;
  const ValueId scale = call.mul(scale_input(call, 1), scale_input(call, 4));
  // QGemm's may have one number for all columns, whose scales differ.
  if (call.rank(scale) == 1 && (call.type(bias).rank() != 1 || call.known_size(bias, 0) <= 1))
    bias = call.op(Op::kExpand, {bias, call.shape(scale)});
  return dequantize(call, bias, scale, kNone, -1);
}

// The input of an operator that may have its channels last, with them second.
ValueId image_input(Call& call) {
  const ValueId x = real_input(call, 0);
  return call.flag("channels_last") ? call.move_axis(x, -1, 1) : x;
}

Values image_output(Call& call, ValueId real, size_t index) {
  const ValueId y = quantized_output(call, real, index, 0)[0];
  return {call.flag("channels_last") ? call.move_axis(y, 1, -1) : y};
}

Values conv(Call& call) {
  const Values inputs{image_input(call), real_input(call, 3), real_bias(call, 8)};
  return image_output(call, call.op(Op::kConv, inputs, call.attributes(kConvAttributes)), 6);
}

Values quantized_matmul(Call& call) {
  return quantized_output(call, call.op(Op::kMatMul, {real_input(call, 0, -2), real_input(call, 3, -1)}), 6,
                          0);
}

Values qgemm(Call& call) {
  const ValueId a = real_input(call, 0);
  const ValueId b = real_input(call, 3, call.flag("transB") ? 0 : 1);
  const ValueId y = gemm(call, a, b, real_bias(call, 6), call.float_attribute("alpha", 1));
  return call.optional_input(7) == kNone ? Values{y} : quantized_output(call, y, 7, 0);
}

// QLinearAdd gives Add.
Op float_op(const Call& call) {
  return definition_named(call.name().substr(std::string_view("QLinear").size())).op;
}

Values quantized_binary(Call& call) {
  return quantized_output(call, call.op(float_op(call), {real_input(call, 0), real_input(call, 3)}), 6, 0);
}

Values activation(Call& call) {
  return quantized_output(call, call.op(float_op(call), {real_input(call, 0)}, call.attributes("alpha")), 3,
                          0);
}

Values quantized_softmax(Call& call) {
  const int64_t opset = call.int_attribute("opset");
  const ValueId y =
      softmax_of_opset(call, Op::kSoftmax, real_input(call, 0), call.int_attribute("axis", -1), opset);
  return quantized_output(call, y, 3, 0);
}

Values average_pool(Call& call) {
  const Attributes attributes =
      call.attributes("auto_pad ceil_mode count_include_pad kernel_shape pads strides");
  return image_output(call, call.op(Op::kAveragePool, {image_input(call)}, attributes), 3);
}

Values global_average_pool(Call& call) {
  return image_output(call, call.pool_whole(Op::kReduceMean, image_input(call)), 3);
}

Values quantized_concat(Call& call) {
  Values parts;
  for (size_t index = 2; index < call.input_count(); index += 3) parts.push_back(real_input(call, index));
  return quantized_output(call, call.concat(std::move(parts), call.int_attribute("axis")), 0, 2);
}

Values where(Call& call) {
  const ValueId a = real_input(call, 1);
  return quantized_output(call, call.where(call.input(0), a, real_input(call, 4)), 7, 1);
}

Values matmul_integer_to_float(Call& call) {
  const ValueId product = integer_product(call, {call.input(0), call.input(2), call.optional_input(4)},
                                          {call.input(1), call.input(3), call.optional_input(5)});
  return {call.add(call.cast(product, call.dtype(call.input(2))), call.optional_input(6))};
}

Values dynamic_matmul(Call& call) {
  const Values a = call.op_with_outputs(3, Op::kDynamicQuantizeLinear, {call.input(0)});
  const ValueId product =
      integer_product(call, {a[0], a[1], a[2]}, {call.input(1), call.input(2), call.optional_input(3)});
  return {call.add(product, call.optional_input(4))};
}

// The weights are transposed, with a scale for each direction or each column. The activations stay float32.
// The recurrent weights as a constant that stays quantised, with each gate's row as a block. kNone if they
// can't be one.
ValueId encoded_recurrence(Call& call) {
  const ConstantPtr codes = call.draft().graph.values[call.input(2)].constant;
  const Constant* scales = call.constant_of(call.input(10));
  const Constant* zero_points = call.constant_of(call.input(11));
  if (!codes || scales == nullptr || zero_points == nullptr || codes->shape().size() != 3 ||
      codes->count() == 0 || (codes->dtype() != DType::kInt8 && codes->dtype() != DType::kUint8) ||
      zero_points->dtype() != codes->dtype() || scales->dtype() != DType::kFloat32 || !are_finite(*scales))
    return kNone;
  const Shape entries{codes->shape()[0], codes->shape()[2], 1};
  const auto spread = [&](const Constant& given) -> ConstantPtr {
    require(given.count() == entries[0] || given.count() == entries[0] * entries[1],
            "there are {} scales or zero points for weights of shape {}", given.count(), codes->shape());
    Tensor all(given.dtype(), entries);
    const ConstantReader reader(given);
    for (int64_t i = 0; i < all.count(); ++i) {
      reader.read(i / (all.count() / given.count()), 1,
                  static_cast<std::byte*>(all.address()) + i * dtype_size(given.dtype()));
    }
    return std::make_shared<Constant>(std::move(all));
  };
  const bool is_symmetric =
      std::ranges::all_of(integers_of(*zero_points), [](int64_t zero) { return zero == 0; });
  return call.constant(
      std::make_shared<Constant>(Blocks{.codes = transposed(codes, Ints{0, 2, 1}),
                                        .scales = spread(*scales),
                                        .zero_points = is_symmetric ? nullptr : spread(*zero_points),
                                        .axis = 2,
                                        .block_size = codes->shape()[1]}));
}

Values dynamic_lstm(Call& call) {
  const auto weights = [&](size_t index, size_t scale) {
    const auto per_column = [&](size_t input) { return call.reshape(call.input(input), {0, 1, -1}); };
    return call.transpose(dequantize(call, call.input(index), per_column(scale), per_column(scale + 1), 0),
                          {0, 2, 1});
  };
  const ValueId encoded = encoded_recurrence(call);
  Values inputs{call.input(0), weights(1, 8), encoded != kNone ? encoded : weights(2, 10)};
  for (size_t index = 3; index < 8; ++index) inputs.push_back(call.optional_input(index));
  Attributes attributes = recurrent_attributes(call);
  attributes.emplace_back("may_quantize_input", int64_t{1});
  return call.op_with_outputs(call.output_count(), Op::kLSTM, inputs, std::move(attributes));
}

constexpr Converter kQuantizedConverters[] = {
    {"QLinearConv", conv},
    {"QLinearMatMul", quantized_matmul},
    {"com.microsoft.DequantizeLinear", nullptr, "axis"},
    {"com.microsoft.DynamicQuantizeLSTM", dynamic_lstm},
    {"com.microsoft.DynamicQuantizeMatMul", dynamic_matmul},
    {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float},
    {"com.microsoft.QGemm", qgemm},
    {"com.microsoft.QLinearAdd", quantized_binary},
    {"com.microsoft.QLinearAveragePool", average_pool},
    {"com.microsoft.QLinearConcat", quantized_concat},
    {"com.microsoft.QLinearConv", conv},
    {"com.microsoft.QLinearGlobalAveragePool", global_average_pool},
    {"com.microsoft.QLinearLeakyRelu", activation},
    {"com.microsoft.QLinearMul", quantized_binary},
    {"com.microsoft.QLinearSigmoid", activation},
    {"com.microsoft.QLinearSoftmax", quantized_softmax},
    {"com.microsoft.QLinearWhere", where},
    {"com.microsoft.QuantizeLinear", nullptr, "axis"},
};

}  // namespace

ValueId dequantize(Call& call, ValueId x, ValueId scale, ValueId zero_point, int64_t axis) {
  scale = call.cast(parameter(call, scale), DType::kFloat32);
  zero_point = parameter(call, zero_point);
  const int zero_point_rank = zero_point == kNone ? 0 : call.rank(zero_point);
  if (call.rank(scale) > 1 || zero_point_rank > 1) {
    return call.mul(call.sub(call.cast(x, DType::kFloat32), call.cast(zero_point, DType::kFloat32)), scale);
  }
  if (call.rank(scale) == 0 && zero_point_rank == 0)
    return call.op(Op::kDequantizeLinear, {x, scale, zero_point});
  if (call.rank(scale) == 0) scale = call.op(Op::kExpand, {scale, call.shape(zero_point)});
  if (zero_point != kNone && zero_point_rank == 0)
    zero_point = call.op(Op::kExpand, {zero_point, call.shape(scale)});
  return call.op(Op::kDequantizeLinear, {x, scale, zero_point}, {{"axis", axis}});
}

ValueId integer_product(Call& call, const QuantizedOperand& a, const QuantizedOperand& b) {
  const auto scale = [&](ValueId value) { return call.cast(parameter(call, value), DType::kFloat32); };
  const ValueId sums = call.op(Op::kMatMulInteger, {a.integers, b.integers, parameter(call, a.zero_point),
                                                    parameter(call, b.zero_point)});
  const ValueId factor = call.mul(scale(a.scale), scale(b.scale));
  return call.mul(call.cast(sums, DType::kFloat32), factor);
}

std::span<const Converter> quantized_converters() { return kQuantizedConverters; }

}  // namespace marquet::onnx
