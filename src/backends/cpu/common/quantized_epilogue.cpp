#include "backends/cpu/common/quantized_epilogue.hpp"

namespace marquet::cpu {
namespace {

using Kind = FusedOp::Kind;

std::optional<ByteArithmetic> sum_of(const Lowering& lowering, const QuantParams& result,
                                     const FusedOp& sum) {
  const std::optional<QuantParams> residual = quant_params_of(lowering, sum.operand);
  const std::optional<QuantParams> output = quant_params_of(lowering, sum.result);
  return residual && output ? byte_arithmetic(Op::kAdd, result, *residual, *output) : std::nullopt;
}

}  // namespace

void QuantizedEpilogue::apply(const QuantizeKernels& kernels, Rows<uint8_t> result,
                              Rows<const uint8_t> residual, Extent extent) const {
  if (sum) kernels.combine_bytes({result.data, result.stride}, residual, extent, *sum, result);
  if (!table.empty()) kernels.look_up({result.data, result.stride}, extent, table.data(), result);
}

std::optional<QuantizedEpilogue> take_quantized_epilogue(const Lowering& lowering, ProductGroup& group) {
  const Node& node = lowering.node(group.main());
  if (node.op == Op::kMatMulInteger || node.op == Op::kConvInteger) {
    const bool casts = lowering.type(group.result).dtype == DType::kFloat32;
    return QuantizedEpilogue{.params = {.storage = casts ? Storage::kFloat32 : Storage::kInt32}};
  }
  const std::optional<QuantParams> params = quant_params_of(lowering, node.outputs[0]);
  if (!params) return std::nullopt;
  QuantizedEpilogue epilogue{.params = *params};
  narrow(epilogue.params, group.epilogue.find(Kind::kClamp));
  if (const FusedOp* sum = group.epilogue.find(Kind::kSum)) {
    epilogue.sum = sum_of(lowering, epilogue.params, *sum);
    if (epilogue.sum) {
      narrow(epilogue.sum->output, group.epilogue.find(Kind::kSumClamp));
    } else {
      group.cut(Kind::kSum);
    }
  }
  if (const FusedOp* lookup = group.epilogue.find(Kind::kLookup)) epilogue.table = lookup->table;
  return epilogue;
}

}  // namespace marquet::cpu
