#include "backends/cpu/common/quantized_lowerers.hpp"

#include <algorithm>

namespace marquet::cpu {
namespace {

constexpr std::pair<std::string_view, Lowerer*> kOffers[] = {
    {"Conv", lower_integer_product},
    {"Conv", lower_dequantized_convolution},
    {"ConvTranspose", lower_integer_product},
    {"ConvTranspose", lower_dequantized_convolution},
    {"ConvInteger", lower_integer_product},
    {"MatMul", lower_integer_product},
    {"MatMul", lower_dequantized_matmul},
    {"MatMulInteger", lower_integer_product},
    {"DynamicQuantizeLinear", lower_dynamic_quantize},
    {"MaxPool", lower_quantized_pool},
    {"AveragePool", lower_quantized_pool},
    {"ReduceMean", lower_quantized_reduction},
    {"ReduceSum", lower_quantized_reduction},
    {"ReduceMax", lower_quantized_reduction},
    {"Softmax", lower_quantized_softmax},
    {"ArgMax", lower_quantized_argmax},
    {"Resize", lower_quantized_resize},
    {"GeneralLSTM", lower_integer_lstm},
    {"TabulatedFunction", lower_tabulated},
    {"TabulatedSigmoid", lower_tabulated},
    {"TabulatedTanh", lower_tabulated},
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
