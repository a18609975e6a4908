// Elementwise operators, with broadcasting.

#include <cmath>

#include "lowering.hpp"

namespace opencl {
namespace {

struct Entry {
  std::string_view op;
  int code;
  bool takes_integers = false;
  float alpha = 0;  // The defaults of these attributes.
  float beta = 0;
};

// clang-format off
constexpr Entry kEntries[] = {
    {"Cast", kIdentity, true}, {"Requantize", kIdentity}, {"Expand", kIdentity, true},
    {"Relu", kClip, false, 0, INFINITY}, {"Clip", kClip, false, -INFINITY, INFINITY},
    {"LeakyRelu", kLeakyRelu, false, 0.01F}, {"HardSigmoid", kHardSigmoid, false, 0.2F, 0.5F},
    {"HardSwish", kHardSwish}, {"Sigmoid", kSigmoid}, {"Swish", kSwish, false, 1}, {"Tanh", kTanh}, 
    {"Gelu", kGelu}, {"Abs", kAbs, true}, {"Neg", kNeg, true}, {"Sign", kSign}, {"Ceil", kCeil}, {"Floor", kFloor},
    {"Round", kRound}, {"Sqrt", kSqrt}, {"Rsqrt", kRsqrt}, {"Reciprocal", kReciprocal}, {"Exp", kExp},
    {"Log", kLog}, {"Sin", kSin}, {"Cos", kCos}, {"Erf", kErf}, {"Elu", kElu, false, 1},
    {"Softplus", kSoftplus}, {"Mish", kMish},
    {"IsNaN", kIsNaN}, {"Not", kNot, true}, {"Add", kAdd, true}, {"Sub", kSub, true}, {"Mul", kMul, true},
    {"Div", kDiv}, {"Pow", kPow}, {"Min", kMin, true}, {"Max", kMax, true}, {"PRelu", kPRelu},
    {"And", kAnd, true}, {"Or", kOr, true}, {"Equal", kEqual, true}, {"Less", kLess, true},
    {"LessOrEqual", kLessOrEqual, true}, {"Greater", kGreater, true}, {"GreaterOrEqual", kGreaterOrEqual, true},
    {"Where", kWhere, true}};
// clang-format on

const Entry* entry_of(Node node) {
  for (const Entry& entry : kEntries) {
    if (is(node, entry.op)) return &entry;
  }
  return nullptr;
}

int arity_of(Node node) {
  return is(node, "Clip") || is(node, "Expand") ? 1 : static_cast<int>(node->input_count);
}

Function function_of(Node node) {
  const Entry& entry = *entry_of(node);
  Function function{entry.code, static_cast<float>(host->real(node, "alpha", entry.alpha)),
                    static_cast<float>(host->real(node, "beta", entry.beta))};
  if (std::string_view(host->text(node, "approximate", "")) == "tanh") function.code = kGeluTanh;
  for (int i = 1; is(node, "Clip") && i < node->input_count; ++i) {
    if (node->inputs[i] == nullptr) continue;
    need(node->inputs[i]->constant != nullptr, "Clip's bounds must be constant");
    (i == 1 ? function.alpha : function.beta) = static_cast<float>(real_element(node->inputs[i]));
  }
  return function;
}

bool is_plain_integer(Value value) {
  return value->quantization == nullptr && value->dtype != kFloat32 && value->dtype != kFloat16;
}

bool computes_in_integers(Node node) {
  return is_plain_integer(node->inputs[is(node, "Where") ? 1 : 0]) && is_plain_integer(node->outputs[0]);
}

void check(Node node) {
  for (int i = 0; i < arity_of(node); ++i) format_of(node->inputs[i]);
  format_of(node->outputs[0]);
  need(!computes_in_integers(node) || entry_of(node)->takes_integers,
       "this operator is not supported on plain integers");
  function_of(node);
}

void lower(Step& step) {
  const Node node = step.nodes[0];
  const bool integers = computes_in_integers(node);
  std::unique_ptr<Launch> launch = step.target.launch(integers ? "integers" : "elementwise");
  Elementwise parameters{};
  parameters.function = function_of(node);
  parameters.activation = step.fuse_activation();
  int64_t largest = 0;
  for (int i = arity_of(node); i-- > 0;) {
    const Value input = step.values[i] = node->inputs[i];
    // The largest operand that is not constant gives the layout, and the first of equals.
    if (input->constant != nullptr || count_of(shape_of(input)) < largest) continue;
    largest = count_of(shape_of(input));
    step.follow(input);
  }
  step.describe(parameters.formats);
  step.in_place = true;
  launch->on_bind = [parameters, shapes = step.shapes(), lanes = integers ? 1 : step.target.lanes()](
                        Launch& bound, const Strides& given) mutable {
    std::array<Sizes, kSlots> strides;
    for (int slot = 0; slot < kSlots; ++slot)
      strides[slot] = broadcast(shapes[slot], given[slot], shapes[kY].size());
    parameters.nest = make_nest(shapes[kY], strides);
    bound.configure(parameters, turns_of(parameters.nest, lanes));
  };
  step.add(integers ? "elementwise_integer" : "elementwise_f32", std::move(launch));
}

}  // namespace

Function activation_of(Node node) {
  const Entry* entry = entry_of(node);
  return entry != nullptr && entry->code >= kClip && entry->code <= kGeluTanh ? function_of(node)
                                                                              : Function{};
}

constexpr Family kElementwise{[](Node node) { return entry_of(node) != nullptr; }, check, lower};

}  // namespace opencl
