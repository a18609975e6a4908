// Quantised operators in operator form. Each becomes its float operator between DequantizeLinear and
// QuantizeLinear nodes, which simplification turns into one integer operator.

#include "formats/onnx/converters.hpp"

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
  return {call.op("QuantizeLinear", {real, scale_input(call, index), zero_point})};
}

// An int32 bias has the product of the scales of inputs 0 and 3.
ValueId real_bias(Call& call, size_t index) {
  const ValueId bias = call.optional_input(index);
  if (bias == kNone) return kNone;
  return dequantize(call, bias, call.mul(scale_input(call, 1), scale_input(call, 4)), kNone, -1);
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
  return image_output(call, call.op("Conv", inputs, call.attributes(kConvAttributes)), 6);
}

Values matmul(Call& call) {
  return quantized_output(call, call.op("MatMul", {real_input(call, 0, -2), real_input(call, 3, -1)}), 6, 0);
}

Values qgemm(Call& call) {
  const ValueId a = real_input(call, 0);
  const ValueId b = real_input(call, 3, call.flag("transB") ? 0 : 1);
  const ValueId y = gemm(call, a, b, real_bias(call, 6), call.float_attribute("alpha", 1));
  return call.optional_input(7) == kNone ? Values{y} : quantized_output(call, y, 7, 0);
}

// QLinearAdd gives Add.
std::string_view float_name(const Call& call) {
  return call.name().substr(std::string_view("QLinear").size());
}

Values binary(Call& call) {
  return quantized_output(call, call.op(float_name(call), {real_input(call, 0), real_input(call, 3)}), 6, 0);
}

Values activation(Call& call) {
  return quantized_output(call, call.op(float_name(call), {real_input(call, 0)}, call.attributes("alpha")), 3,
                          0);
}

Values softmax(Call& call) {
  const int64_t opset = call.int_attribute("opset");
  const ValueId y =
      softmax_of_opset(call, "Softmax", real_input(call, 0), call.int_attribute("axis", -1), opset);
  return quantized_output(call, y, 3, 0);
}

Values average_pool(Call& call) {
  const Attributes attributes =
      call.attributes("auto_pad ceil_mode count_include_pad kernel_shape pads strides");
  return image_output(call, call.op("AveragePool", {image_input(call)}, attributes), 3);
}

Values global_average_pool(Call& call) {
  const ValueId x = image_input(call);
  return image_output(call, call.reduce("ReduceMean", x, call.axes_from(x, 2)), 3);
}

Values concat(Call& call) {
  Values parts;
  for (size_t index = 2; index < call.input_count(); index += 3) parts.push_back(real_input(call, index));
  return quantized_output(call, call.concat(std::move(parts), call.int_attribute("axis")), 0, 2);
}

Values where(Call& call) {
  const ValueId a = real_input(call, 1);
  return quantized_output(call, call.where(call.input(0), a, real_input(call, 4)), 7, 1);
}

constexpr Converter kConverters[] = {
    {"QLinearConv", conv},
    {"QLinearMatMul", matmul},
    {"com.microsoft.DequantizeLinear", nullptr, "axis"},
    {"com.microsoft.QGemm", qgemm},
    {"com.microsoft.QLinearAdd", binary},
    {"com.microsoft.QLinearAveragePool", average_pool},
    {"com.microsoft.QLinearConcat", concat},
    {"com.microsoft.QLinearConv", conv},
    {"com.microsoft.QLinearGlobalAveragePool", global_average_pool},
    {"com.microsoft.QLinearLeakyRelu", activation},
    {"com.microsoft.QLinearMul", binary},
    {"com.microsoft.QLinearSigmoid", activation},
    {"com.microsoft.QLinearSoftmax", softmax},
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
    return call.op("DequantizeLinear", {x, scale, zero_point});
  if (call.rank(scale) == 0) scale = call.op("Expand", {scale, call.shape(zero_point)});
  if (zero_point != kNone && zero_point_rank == 0)
    zero_point = call.op("Expand", {zero_point, call.shape(scale)});
  return call.op("DequantizeLinear", {x, scale, zero_point}, {{"axis", axis}});
}

std::span<const Converter> quantized_converters() { return kConverters; }

}  // namespace marquet::onnx
