// Elementwise operators, with broadcasting.

#include <algorithm>
#include <cmath>

#include "lowering.hpp"

namespace opencl {
namespace {

struct Entry {
  std::string_view op;
  int code;
  // What the code takes, for an operator that has no attributes of these names.
  float alpha = 0;
  float beta = 0;
};

// clang-format off
#define ENTRY(name, formula) {#name, k##name},
constexpr Entry kEntries[] = {
    {"Cast", kIdentity}, {"Requantize", kIdentity}, {"Expand", kIdentity},
    {"Relu", kClip, 0, INFINITY}, {"Clip", kClip, -INFINITY, INFINITY}, {"HardSwish", kHardSwish, 1.0F / 6, 0.5F},
    {"LeakyRelu", kLeakyRelu}, {"HardSigmoid", kHardSigmoid}, {"Sigmoid", kSigmoid}, {"Swish", kSwish},
    {"Tanh", kTanh}, {"Gelu", kGelu}, {"Not", kNot}, {"And", kAnd}, {"Or", kOr},
    VECTOR_FUNCTIONS(ENTRY) LANE_FUNCTIONS(ENTRY)};

// The codes that integers.cl has.
constexpr int kIntegerCodes[] = {
    kIdentity, kAbs, kNeg, kNot, kAdd, kSub, kMul, kMin, kMax, kAnd, kOr,
    kEqual, kLess, kLessOrEqual, kGreater, kGreaterOrEqual, kWhere};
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
  Function function{.code = entry.code,
                    .alpha = entry.alpha + real_of(node, "alpha"),
                    .beta = entry.beta + real_of(node, "beta")};
  if (text_of(node, "approximate") == "tanh") function.code = kGeluTanh;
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
  need(!computes_in_integers(node) || std::ranges::count(kIntegerCodes, entry_of(node)->code) > 0,
       "this operator is not supported on plain integers");
  function_of(node);
}

void lower(Step& step) {
  const Node node = step.nodes[0];
  const bool integers = computes_in_integers(node);
  std::unique_ptr<Launch> launch = step.target.launch(integers ? "integers" : "elementwise");
  Elementwise parameters{};
  parameters.function = function_of(node);
  parameters.activation = step.activation;
  int64_t largest = 0;
  for (int i = arity_of(node); i-- > 0;) {
    const Value input = step.values[i] = node->inputs[i];
    // The largest operand that is not constant gives the layout, and the first of equals.
    if (input->constant != nullptr || count_of(shape_of(input)) < largest) continue;
    largest = count_of(shape_of(input));
    step.follow(input);
  }
  step.describe(parameters.formats);
  step.in_place.set();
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
