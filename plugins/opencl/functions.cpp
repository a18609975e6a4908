#include "functions.hpp"

#include <algorithm>
#include <cmath>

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
    if (node.is(entry.op)) return &entry;
  }
  return nullptr;
}

}  // namespace

bool is_elementwise(Node node) { return entry_of(node) != nullptr; }

Function function_of(Node node) {
  const Entry& entry = *entry_of(node);
  Function function{.code = entry.code,
                    .alpha = entry.alpha + static_cast<float>(node.real("alpha")),
                    .beta = entry.beta + static_cast<float>(node.real("beta"))};
  if (node.text("approximate") == "tanh") function.code = kGeluTanh;
  for (int i = 1; node.is("Clip") && i < node->input_count; ++i) {
    if (node->inputs[i] == nullptr) continue;
    need(node->inputs[i]->constant != nullptr, "Clip's bounds must be constant");
    (i == 1 ? function.alpha : function.beta) = static_cast<float>(node.input(i).real());
  }
  return function;
}

std::vector<Value> operands_of(Node node) {
  return {node->inputs, node->inputs + (node.is("Clip") || node.is("Expand") ? 1 : node->input_count)};
}

bool takes_integers(const Function& function) { return std::ranges::count(kIntegerCodes, function.code) > 0; }

}  // namespace opencl
