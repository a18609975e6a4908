#include "backends/cpu/common/quantized_lowerers.hpp"

#include <algorithm>

namespace marquet::cpu {
namespace {

constexpr std::pair<Op, Lowerer*> kOffers[] = {
    {Op::kDynamicQuantizeLinear, lower_dynamic_quantize},
    {Op::kMaxPool, lower_quantized_pool},
    {Op::kAveragePool, lower_quantized_pool},
    {Op::kReduceMean, lower_quantized_reduction},
    {Op::kReduceSum, lower_quantized_reduction},
    {Op::kReduceMax, lower_quantized_reduction},
    {Op::kSoftmax, lower_quantized_softmax},
    {Op::kArgMax, lower_quantized_argmax},
    {Op::kResize, lower_quantized_resize},
    {Op::kGeneralLSTM, lower_integer_lstm},
    {Op::kTabulatedFunction, lower_tabulated},
    {Op::kTabulatedSigmoid, lower_tabulated},
    {Op::kTabulatedTanh, lower_tabulated},
};

}  // namespace

bool lower_quantized(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const auto is_narrow = [&](ValueId value) {
    return value != kNone && is_integer(lowering.type(value).dtype) &&
           dtype_size(lowering.type(value).dtype) <= 2;
  };
  if (std::none_of(node.inputs.begin(), node.inputs.end(), is_narrow) && !is_narrow(node.outputs[0]))
    return false;
  for (const auto& [op, lowerer] : kOffers) {
    if (op == node.op && lowerer(lowering, target, id)) return true;
  }
  return lower_quantized_elementwise(lowering, target, id);
}

}  // namespace marquet::cpu
