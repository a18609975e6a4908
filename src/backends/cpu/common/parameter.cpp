#include "backends/cpu/common/parameter.hpp"

namespace marquet::cpu {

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
