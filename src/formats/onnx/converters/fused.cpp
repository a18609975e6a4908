// The fused operators that ONNX Runtime's optimiser writes, attention aside. Each is taken apart, and
// backends fuse the parts in their own way.

#include <algorithm>

#include "formats/onnx/converters.hpp"

namespace marquet::onnx {
namespace {

// The activation that the attribute of that name gives, if any. `parameters` are in the operator's own order.
ValueId activated(Call& call, ValueId x, const Reals& parameters) {
  const std::string_view name = call.text_attribute("activation");
  if (name.empty()) return x;
  const OpDef* known = find_op(name);
  const Op op = known != nullptr ? known->op : Op::kCustom;
  if (op == Op::kClip) {
    require(parameters.size() == 2, "Clip needs 2 parameters, not {}", parameters.size());
    return call.op(op, {x, call.scalar_like(x, parameters[0]), call.scalar_like(x, parameters[1])});
  }
  if (!is_one_of(op, {Op::kElu, Op::kHardSigmoid, Op::kHardSwish, Op::kLeakyRelu, Op::kRelu, Op::kSelu,
                      Op::kTanh, Op::kSigmoid, Op::kSoftplus, Op::kSoftsign, Op::kThresholdedRelu})) {
    unsupported("the activation {} is not supported", Quoted{name});
  }
  Attributes attributes;
  // HardSwish is stored with the parameters of the HardSigmoid inside it.
  if (!parameters.empty() && op != Op::kHardSwish) attributes.emplace_back("alpha", parameters[0]);
  if (parameters.size() > 1 && op != Op::kHardSwish)
    attributes.emplace_back(op == Op::kSelu ? "gamma" : "beta", parameters[1]);
  return call.op(op, {x}, std::move(attributes));
}

Values fused_conv(Call& call) {
  const ValueId y = call.op(Op::kConv, {call.input(0), call.input(1), call.optional_input(2)},
                            call.attributes(kConvAttributes));
  const AttributeProto* parameters = call.find("activation_params", AttributeProto::Kind::kFloats);
  return {activated(call, call.add(y, call.optional_input(3)),
                    parameters != nullptr ? parameters->reals : Reals{})};
}

Values fused_gemm(Call& call) {
  const ValueId y =
      gemm(call, call.input(0), call.input(1), call.optional_input(2), call.float_attribute("beta", 1));
  Reals parameters;
  if (call.has("activation_alpha")) {
    for (const std::string_view key : {"activation_alpha", "activation_beta", "activation_gamma"}) {
      if (call.has(key)) parameters.push_back(call.float_attribute(key));
    }
  }
  return {activated(call, y, parameters)};
}

Values fused_matmul(Call& call) {
  Values operands;
  Attributes attributes;
  for (const char* side : {"A", "B"}) {
    ValueId x = call.input(operands.size());
    if (call.flag(formatted("transBatch{}", side))) x = call.move_axis(x, 0, -2);
    if (call.flag(formatted("trans{}", side)) && call.type(x).rank() != 1) {
      attributes.emplace_back(operands.empty() ? "transpose_a" : "transpose_b", int64_t{1});
    }
    operands.push_back(x);
  }
  return {
      call.scaled(call.op(Op::kMatMul, operands, std::move(attributes)), call.float_attribute("alpha", 1))};
}

Values channels_last_max_pool(Call& call) {
  Attributes attributes = call.attributes("auto_pad ceil_mode dilations kernel_shape pads strides");
  attributes.emplace_back("channels_last", int64_t{1});
  return {call.op(Op::kMaxPool, {call.input(0)}, std::move(attributes))};
}

Values gelu(Call& call) {
  const ValueId x = call.add(call.input(0), call.optional_input(1));
  return {call.op(Op::kGelu, {x}, {{"approximate", call.name() == "FastGelu" ? "tanh" : "none"}})};
}

Values quick_gelu(Call& call) {
  return {call.op(Op::kSwish, {call.input(0)}, {{"alpha", call.float_attribute("alpha", 1.702F)}})};
}

Attributes epsilon_of(Call& call) { return {{"epsilon", call.float_attribute("epsilon", 1e-12F)}}; }

// The bias goes on first, where it can join the product that made the input.
ValueId skip_sum(Call& call, size_t bias) {
  return call.add(call.add(call.input(0), call.optional_input(bias)), call.input(1));
}

Values skip_layer_normalization(Call& call) {
  const ValueId sum = skip_sum(call, 4);
  Values outputs = call.op_with_outputs(call.wants(1) || call.wants(2) ? 3 : 1, Op::kLayerNormalization,
                                        {sum, call.input(2), call.optional_input(3)}, epsilon_of(call));
  outputs.resize(3, kNone);
  outputs.push_back(sum);
  return outputs;
}

Values skip_rms_normalization(Call& call) {
  const ValueId sum = skip_sum(call, 3);
  return {call.op(Op::kRMSNormalization, {sum, call.input(2)}, epsilon_of(call)), kNone, kNone, sum};
}

Values rms_normalization(Call& call) {
  return {call.op(Op::kRMSNormalization, call.inputs(), call.attributes("axis epsilon stash_type"))};
}

// Inputs 2 to 6 are three tables, the scale and the bias. The quantised form has their scales from input 8 on
// and their zero points from input 13 on, where the float form has positions.
Values embed_layer_normalization(Call& call) {
  const bool quantized = call.name().starts_with('Q');
  const auto real = [&](ValueId x, size_t index) {
    return quantized ? dequantize(call, x, call.input(index + 6), call.input(index + 11), 0) : x;
  };
  const auto rows = [&](size_t table, ValueId ids) {
    return real(call.gather(call.input(table), ids), table);
  };
  const ValueId tokens = call.input(0);
  ValueId positions = quantized ? kNone : call.optional_input(8);
  if (positions == kNone) positions = call.range(call.size(tokens, 1));
  ValueId sum = call.add(rows(2, tokens), rows(3, positions));
  if (const ValueId segments = call.optional_input(1); segments != kNone)
    sum = call.add(sum, rows(4, segments));
  const ValueId y = call.op(Op::kLayerNormalization, {sum, real(call.input(5), 5), real(call.input(6), 6)},
                            epsilon_of(call));

  // It repeats whether the second output is there.
  call.disregard("mask_index_type");
  const ValueId mask = call.optional_input(7);
  const ValueId lengths = mask == kNone ? call.filled(call.size(tokens, 0), call.scalar(DType::kInt32, 0))
                                        : call.reduce(Op::kReduceSum, mask, call.integers({1}), false);
  return {y, lengths, sum};
}

constexpr Converter kFusedConverters[] = {
    {"SimplifiedLayerNormalization", rms_normalization},
    {"com.microsoft.BiasGelu", gelu},
    {"com.microsoft.EmbedLayerNormalization", embed_layer_normalization},
    {"com.microsoft.FastGelu", gelu},
    {"com.microsoft.FusedConv", fused_conv},
    {"com.microsoft.FusedGemm", fused_gemm},
    {"com.microsoft.FusedMatMul", fused_matmul},
    {"com.microsoft.Gelu", gelu},
    {"com.microsoft.NhwcMaxPool", channels_last_max_pool},
    {"com.microsoft.QEmbedLayerNormalization", embed_layer_normalization},
    {"com.microsoft.QuickGelu", quick_gelu},
    {"com.microsoft.SkipLayerNormalization", skip_layer_normalization},
    {"com.microsoft.SkipSimplifiedLayerNormalization", skip_rms_normalization},
    {"com.microsoft.TransposeMatMul", fused_matmul},
};

}  // namespace

std::span<const Converter> fused_converters() { return kFusedConverters; }

}  // namespace marquet::onnx
