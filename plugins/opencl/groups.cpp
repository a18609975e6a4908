// The fused groups that the kernels can do.

#include "groups.hpp"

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

namespace {

// To clamp a real number before it is quantised is to clamp its integer afterwards.
Function activation_of(const marquet_fused_op* op) {
  if (op->kind != MARQUET_FUSED_CLAMP) return function_of(op);
  const Format format = format_of(op->output);
  const auto real = [&](int stored) { return static_cast<float>(stored - format.zero_point) * format.scale; };
  return {.code = kClip, .alpha = real(op->low), .beta = real(op->high)};
}

bool accepts_epilogue(Group group) {
  const Node main = group->nodes[0];
  if (group->epilogue_count != 1 || activation_of(group->epilogue[0]).code == kIdentity) return false;
  // A pool of bytes may compute on the stored integers.
  if (kPools.has(main)) return group->epilogue[0]->kind != MARQUET_FUSED_CLAMP;
  return kElementwise.has(main) || accepts_activation_after_rows(main);
}

}  // namespace

bool accepts(Group group) {
  switch (group->kind) {
    case MARQUET_GROUP_PRODUCT:
      return accepts_product(group);
    case MARQUET_GROUP_EPILOGUE:
      return accepts_epilogue(group);
    case MARQUET_GROUP_ELEMENTWISE:
      return accepts_run(group);
    case MARQUET_GROUP_ATTENTION:
      return accepts_attention(group);
    case MARQUET_GROUP_SHUFFLE:
      return accepts_shuffle(group);
    default:
      return group->kind == MARQUET_GROUP_NORMALIZATION || group->kind == MARQUET_GROUP_LOOKUP;
  }
}

Lowerer lowerer_of(Group group) {
  switch (group->kind) {
    case MARQUET_GROUP_ATTENTION:
      return lower_attention_group;
    case MARQUET_GROUP_LOOKUP:
      return lower_lookup;
    case MARQUET_GROUP_SHUFFLE:
      return lower_shuffle;
    default:
      return nullptr;
  }
}

void Step::take_in(Group given) {
  group = given;
  nodes.assign(group->nodes, group->nodes + group->node_count);
  values[kY] = group->output;
  if (group->kind == MARQUET_GROUP_EPILOGUE) activation = activation_of(group->epilogue[0]);
}

}  // namespace opencl
