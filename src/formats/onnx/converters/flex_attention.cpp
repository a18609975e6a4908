// FlexAttention, whose scores and probabilities pass through graphs of the model's own.

#include "formats/onnx/converters/sizes.hpp"

namespace marquet::onnx {
namespace {

ValueId modified(Call& call, std::string_view key, ValueId x) {
  const AttributeProto* modifier = call.find(key, AttributeProto::Kind::kGraph);
  if (modifier == nullptr) return x;
  require(modifier->graph->inputs.size() == 1 && modifier->graph->outputs.size() == 1,
          "{} must have one input and one output", key);
  return call.cast(call.surroundings().expand(*modifier->graph, call.draft(), {x})[0], call.dtype(x));
}

// Multiplies each query head's matrix by that of its key head. The heads that share one are more rows.
ValueId grouped_product(Call& call, ValueId a, ValueId b, bool transposed) {
  const Attributes attributes{{"transpose_b", int64_t{transposed}}};
  if (call.known_size(a, 1) == call.known_size(b, 1) && call.known_size(a, 1) != kUnknown)
    return call.op(Op::kMatMul, {a, b}, attributes);
  const auto reshaped = [&](ValueId x, ValueId heads, ValueId rows) {
    return reshaped_to(call, x, {call.size(x, 0), heads, rows, call.size(x, 3)});
  };
  const ValueId rows = call.mul(call.div(call.size(a, 1), call.size(b, 1)), call.size(a, 2));
  const ValueId product = call.op(Op::kMatMul, {reshaped(a, call.size(b, 1), rows), b}, attributes);
  return reshaped(product, call.size(a, 1), call.size(a, 2));
}

Values flex_attention(Call& call) {
  const ValueId query = call.widened(call.input(0));
  for (const size_t input : {0, 1, 2}) {
    const TensorType type = call.type(call.input(input));
    require(!type.ranked || type.rank() == 4, "input {} has shape {}, not 4 axes", input, type.shape);
  }
  const DType precision = call.dtype_attribute("softmax_precision", call.dtype(query));
  if (!call.has("score_mod") && !call.has("prob_mod") && precision == call.dtype(query))
    return {call.op(Op::kAttention, {call.input(0), call.input(1), call.input(2)}, call.attributes("scale"))};
  ValueId scores = grouped_product(call, query, call.widened(call.input(1)), true);
  scores = call.has("scale")
               ? call.scaled(scores, call.float_attribute("scale"))
               : call.div(scores, call.op(Op::kSqrt, {call.cast(call.size(query, 3), call.dtype(query))}));
  scores = modified(call, "score_mod", call.cast(scores, precision));
  const ValueId shares = modified(call, "prob_mod", call.op(Op::kSoftmax, {scores}));
  const ValueId result = grouped_product(call, shares, call.cast(call.input(2), precision), false);
  return {call.cast(result, call.dtype(call.input(2)))};
}

constexpr Converter kFlexAttentionConverters[] = {
    {"ai.onnx.preview.FlexAttention", flex_attention},
};

}  // namespace

std::span<const Converter> flex_attention_converters() { return kFlexAttentionConverters; }

}  // namespace marquet::onnx
