#include "backends/cpu/common/epilogue.hpp"

namespace marquet::cpu {
namespace {

// The other operand of the float32 node with this operator that follows the chain and keeps its shape.
ValueId next_operand(const Lowering& lowering, const Chain& chain, Op op) {
  const Node* node = chain.next(op);
  if (node == nullptr || !is_all_f32(lowering, *node) ||
      lowering.type(node->outputs[0]).shape != lowering.type(chain.value()).shape) {
    return kNone;
  }
  return other_input(*node, chain.value());
}

}  // namespace

void FusedEpilogue::take(const Lowering& lowering, Chain& chain, int channel_axis) {
  const Shape& shape = lowering.type(chain.value()).shape;
  const auto by_channel = [&](ValueId value) {
    return lowering.constant(value) != nullptr &&
           varies_only_along(lowering.graph(), value, shape, channel_axis);
  };
  const auto whole = [&](ValueId value) { return value != kNone && lowering.type(value).shape == shape; };
  const auto take_operand = [&](ValueId& part, Op op, auto fits) {
    const ValueId operand = next_operand(lowering, chain, op);
    if (part != kNone || !fits(operand)) return;
    part = operand;
    chain.advance();
  };
  take_operand(bias, Op::kAdd, by_channel);
  take_operand(residual, Op::kAdd, whole);
  activation = chain.take_activation();
  if (activation.kind == Activation::Kind::kNone) {
    take_operand(slopes, Op::kPRelu, by_channel);
    if (slopes != kNone) activation.kind = Activation::Kind::kLeakyRelu;
  }
  take_operand(late_residual, Op::kAdd, whole);
}

Parameter::Parameter(Step& step, const Operand& operand) {
  if (operand.value == kNone) return;
  index_ = static_cast<int>(step.inputs.size());
  step.inputs.push_back(operand);
}

Parameter Parameter::vector(Lowering& lowering, Step& step, ValueId value, int64_t count) {
  if (lowering.constant(value) == nullptr) return {step, {value}};
  return Parameter(spread_weights(lowering, value, count));
}

void Parameter::allow_in_place(Step& step) const {
  if (index_ >= 0) step.in_place.emplace_back(index_, 0);
}

}  // namespace marquet::cpu
