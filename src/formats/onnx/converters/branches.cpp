// The layers of decoders whose residual stream has several branches. Such a tensor is "grouped", as
// ... x branches x width, or has those two axes flattened into one.

#include "formats/onnx/converters/sizes.hpp"

namespace marquet::onnx {
namespace {

// Input 0, grouped and in float32.
ValueId grouped_input(Call& call) {
  const ValueId x = call.widened(call.input(0));
  const int64_t branches = call.int_attribute("num_branches", 0);
  require(branches >= 0, "num_branches is {}", branches);
  if (branches == 0) return x;
  const ValueId count = call.integers({branches});
  return reshaped_to(call, x, {leading_sizes(call, x, 1), count, call.div(call.size(x, -1), count)});
}

// One number for each branch, or one for each element, as factors of the grouped streams.
ValueId gates_for(Call& call, ValueId gates, ValueId streams) {
  gates = call.widened(gates);
  if (call.rank(gates) == call.rank(streams)) return gates;
  const ValueId branches = call.size(streams, -2);
  return reshaped_to(call, gates,
                     {leading_sizes(call, gates, 1), branches, call.div(call.size(gates, -1), branches)});
}

ValueId as_input(Call& call, ValueId y) {
  return call.cast(call.reshape_like(y, call.input(0)), call.dtype(call.input(0)));
}

ValueId normalized(Call& call, ValueId x, ValueId scale) {
  const Attributes attributes{{"epsilon", call.float_attribute("epsilon", 1e-5F)}};
  return call.mul(call.op(Op::kRMSNormalization, {call.widened(x)}, attributes), call.widened(scale));
}

Values branchwise_normalization(Call& call) {
  const ValueId x = grouped_input(call);
  ValueId scale = call.optional_input(1);
  if (scale != kNone)
    scale = call.op(Op::kReshape, {scale, call.concat({call.integers({-1}), call.size(x, -1)})});
  return {as_input(call, normalized(call, x, scale))};
}

Values pre_mix(Call& call) {
  const ValueId streams = grouped_input(call);
  const ValueId gates =
      call.scaled(gates_for(call, call.input(1), streams), call.float_attribute("reduction_scale", 1));
  const ValueId sum = call.reduce(Op::kReduceSum, call.mul(streams, gates), call.integers({-2}), false);
  return {call.cast(sum, call.dtype(call.input(0)))};
}

Values post_mix(Call& call) {
  ValueId streams = grouped_input(call);
  const ValueId injected =
      call.mul(gates_for(call, call.input(2), streams), call.unsqueeze(call.widened(call.input(1)), {-2}));
  if (const ValueId mix = call.optional_input(3); mix != kNone)
    streams = call.op(Op::kMatMul, {call.widened(mix), streams}, {{"transpose_a", int64_t{1}}});
  return {as_input(call, call.add(streams, injected))};
}

Values engram_gate(Call& call) {
  const ValueId keys = normalized(call, call.input(0), call.input(3));
  const ValueId queries = normalized(call, call.input(1), call.input(4));
  const ValueId dot = call.div(call.reduce(Op::kReduceSum, call.mul(keys, queries), call.integers({-1})),
                               call.op(Op::kSqrt, {call.cast(call.size(keys, -1), call.dtype(keys))}));
  constexpr double kLeastDot = 1e-6;
  const ValueId size = call.op(Op::kMax, {call.op(Op::kAbs, {dot}), call.scalar_like(dot, kLeastDot)});
  const ValueId gate =
      call.op(Op::kSigmoid, {call.mul(call.op(Op::kSign, {dot}), call.op(Op::kSqrt, {size}))});
  const ValueId gated = call.mul(gate, call.unsqueeze(call.widened(call.input(2)), {2}));
  const DType dtype = call.dtype(call.input(0));
  const ValueId scale = call.wants(1) ? call.input(5) : call.optional_input(5);
  return {call.cast(gated, dtype), call.wants(1) ? call.cast(normalized(call, gated, scale), dtype) : kNone};
}

Values scaled_silu(Call& call) {
  const ValueId x = call.widened(call.input(0));
  const double alpha = call.float_attribute("alpha", 1);
  const ValueId scale = call.cast(call.as_scalar(call.optional_input(1)), call.dtype(x));
  const ValueId scaled = scale == kNone ? call.scaled(x, alpha) : call.mul(x, scale);
  return {call.cast(call.op(Op::kSwish, {scaled}), call.dtype(call.input(0)))};
}

constexpr Converter kBranchesConverters[] = {
    {"com.microsoft.BranchwiseRMSNorm", branchwise_normalization},
    {"com.microsoft.EngramGate", engram_gate},
    {"com.microsoft.HyperConnectionPostMix", post_mix},
    {"com.microsoft.HyperConnectionPreMix", pre_mix},
    {"com.microsoft.ScaledSiLU", scaled_silu},
};

}  // namespace

std::span<const Converter> branches_converters() { return kBranchesConverters; }

}  // namespace marquet::onnx
