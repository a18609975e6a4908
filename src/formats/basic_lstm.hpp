#pragma once

#include "ops/graph_builder.hpp"

namespace marquet {

struct LstmStates {
  ValueId output;
  ValueId cell;
};

// One step of an LSTM with no options, from its gates' sums. Those lie side by side along the last axis, in
// the order input, cell, forget, output. The new states take the quantisation of the given types.
inline LstmStates basic_lstm_step(GraphBuilder& builder, ValueId sums, ValueId last_cell,
                                  const TensorType& output_type, const TensorType& cell_type) {
  if (builder.type(sums).quantization) sums = builder.op(Op::kRequantize, {sums});
  const std::vector<ValueId> gates = builder.op_with_outputs(4, Op::kSplit, {sums}, {{"axis", -1}});
  const auto gated = [&](ValueId gate, ValueId value, const TensorType& like = {}) {
    return builder.op_as(like, Op::kMul, {builder.op(Op::kSigmoid, {gate}), value});
  };
  const ValueId cell = builder.op_as(
      cell_type, Op::kAdd, {gated(gates[0], builder.op(Op::kTanh, {gates[1]})), gated(gates[2], last_cell)});
  return {.output = gated(gates[3], builder.op(Op::kTanh, {cell}), output_type), .cell = cell};
}

}  // namespace marquet
