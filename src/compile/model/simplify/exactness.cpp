#include "compile/model/simplify/exactness.hpp"

#include <algorithm>
#include <cmath>

namespace marquet {
namespace {

bool is_discontinuous(const Graph& graph, const Node& node, size_t input) {
  if (node.op == Op::kCast) return !is_float(graph.type(node.outputs[0]).real_dtype());
  if (node.op == Op::kResize) return input > 0;
  return is_one_of(node.op, {Op::kFloor, Op::kCeil, Op::kRound, Op::kSign, Op::kMod, Op::kFloorDiv,
                             Op::kEqual, Op::kLess, Op::kLessOrEqual, Op::kGreater, Op::kGreaterOrEqual,
                             Op::kNonZero, Op::kUnique, Op::kOneHot, Op::kRange, Op::kBitCast});
}

bool sees_sign_of_zero(const Graph&, const Node& node, size_t input) {
  return is_one_of(node.op, {Op::kReciprocal, Op::kRsqrt, Op::kAtan2, Op::kBitCast}) ||
         (node.op == Op::kDiv && input == 1) || (node.op == Op::kPow && input == 0);
}

// Whether the result is defined to the bit by the inputs.
bool passes_details_on(const Node& node) {
  return node.def->is(kMovesData) || node.def->is(kWindows) ||
         is_one_of(node.op,
                   {Op::kAdd,    Op::kSub,     Op::kMul,       Op::kDiv,      Op::kNeg,        Op::kAbs,
                    Op::kMin,    Op::kMax,     Op::kClip,      Op::kRelu,     Op::kLeakyRelu,  Op::kPRelu,
                    Op::kWhere,  Op::kCast,    Op::kPow,       Op::kSqrt,     Op::kReciprocal, Op::kIdentity,
                    Op::kConcat, Op::kMaxPool, Op::kReduceMax, Op::kReduceMin});
}

std::vector<ValueId> outputs_if(bool are_sensitive, const Graph& graph) {
  return are_sensitive ? graph.outputs : std::vector<ValueId>();
}

}  // namespace

bool has_round_numbers(const Constant& weights) {
  constexpr int kMostBits = 16;
  constexpr int64_t kChunk = 256;
  if (weights.dtype() != DType::kFloat32 || weights.blocks() != nullptr) return false;
  const ConstantReader reader(weights);
  double largest = 0;
  double unit = 1;  // All the numbers so far are multiples of it.
  float numbers[kChunk];
  for (int64_t first = 0; first < weights.count(); first += kChunk) {
    const int64_t count = std::min(kChunk, weights.count() - first);
    reader.read(first, count, numbers);
    for (const double number : std::span(numbers, count)) {
      if (!std::isfinite(number)) return false;
      largest = std::max(largest, std::fabs(number));
      while (number / unit != std::floor(number / unit)) unit /= 2;
    }
    if (unit < 1 && largest / unit >= 1 << kMostBits) return false;
  }
  return true;
}

bool is_power_of_two(float number) {
  int exponent = 0;
  return std::fabs(std::frexp(number, &exponent)) == 0.5F;
}

Sensitivity Sensitivity::to_rounding(const Graph& graph, bool outputs_are) {
  return {graph, is_discontinuous, outputs_if(outputs_are, graph)};
}

Sensitivity Sensitivity::to_sign_of_zero(const Graph& graph, bool outputs_are) {
  return {graph, sees_sign_of_zero, outputs_if(outputs_are, graph)};
}

Sensitivity::Sensitivity(const Graph& graph, Test* is_sensitive,
                         const std::vector<ValueId>& sensitive_outputs)
    : reached_(graph.values.size()) {
  for (const ValueId output : sensitive_outputs) reached_[output] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool passes = reached_[node->outputs[0]] && passes_details_on(*node);
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      if (node->inputs[i] != kNone && (passes || is_sensitive(graph, *node, i)))
        reached_[node->inputs[i]] = true;
    }
    for (const auto& body : node->bodies) enter_body(*node, *body, is_sensitive);
  }
}

// The last inputs of a node are those of its body.
void Sensitivity::enter_body(const Node& node, const Graph& body, Test* is_sensitive) {
  const bool leads_on =
      std::any_of(node.outputs.begin(), node.outputs.end(), [&](ValueId value) { return of(value); });
  const Sensitivity inside(body, is_sensitive, outputs_if(leads_on, body));
  for (size_t back = 1; back <= std::min(node.inputs.size(), body.inputs.size()); ++back) {
    const ValueId input = node.inputs[node.inputs.size() - back];
    if (input != kNone && inside.of(body.inputs[body.inputs.size() - back])) reached_[input] = true;
  }
}

}  // namespace marquet
