// The fused groups that the kernels can do.

#include "lowering.hpp"

namespace opencl {

Function function_of(const marquet_fused_op* op) {
  if (op->kind != MARQUET_FUSED_ACTIVATION || op->operand != nullptr) return {};
  const auto with_parameters = [&](int code) {
    return Function{.code = code, .alpha = op->alpha, .beta = op->beta};
  };
  switch (op->activation) {
    case MARQUET_ACTIVATION_CLAMP:
      return with_parameters(kClip);
    case MARQUET_ACTIVATION_LEAKY_RELU:
      return with_parameters(kLeakyRelu);
    case MARQUET_ACTIVATION_SIGMOID:
      return with_parameters(kSigmoid);
    case MARQUET_ACTIVATION_TANH:
      return with_parameters(kTanh);
    case MARQUET_ACTIVATION_SILU:
      return {.code = kSwish, .alpha = 1, .beta = 0};
    case MARQUET_ACTIVATION_HARD_SIGMOID:
      return with_parameters(kHardSigmoid);
    case MARQUET_ACTIVATION_HARD_SWISH:
      return with_parameters(kHardSwish);
    case MARQUET_ACTIVATION_GELU:
      return with_parameters(kGelu);
    case MARQUET_ACTIVATION_GELU_TANH:
      return with_parameters(kGeluTanh);
    default:
      return {};
  }
}

bool accepts(Group group) {
  const Node main = group->nodes[0];
  switch (group->kind) {
    case MARQUET_GROUP_PRODUCT:
      return accepts_product(group);
    case MARQUET_GROUP_EPILOGUE:
      return (kPools.has(main) || kElementwise.has(main)) && group->epilogue_count == 1 &&
             function_of(group->epilogue[0]).code != kIdentity;
    case MARQUET_GROUP_ELEMENTWISE:
      return group->node_count == 2 && group->nodes[1]->inputs[0] == main->outputs[0] &&
             is_float32(main->outputs[0]) && activation_of(group->nodes[1]).code != kIdentity;
    default:
      return false;
  }
}

void Step::take_in(Group group) {
  nodes.assign(group->nodes, group->nodes + group->node_count);
  values[kY] = group->output;
  if (group->kind == MARQUET_GROUP_ELEMENTWISE) activation = activation_of(nodes[1]);
  if (group->kind == MARQUET_GROUP_EPILOGUE) activation = function_of(group->epilogue[0]);
}

}  // namespace opencl
