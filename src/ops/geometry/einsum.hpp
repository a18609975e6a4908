#pragma once

// An Einsum's equation, read against its operands' shapes, and its form as simpler operators.

#include <array>

#include "ops/op.hpp"

namespace marquet {

// Labels number the axes of the ellipsis first, lined up at their end, and then the letters in ASCII order.
struct Equation {
  static constexpr int kLetters = 26;
  static constexpr int kLabels = kMaxRank + 2 * kLetters;
  static constexpr int kMostOperands = 32;

  size_t count = 0;
  std::array<Dims, kMostOperands> operands;  // The label of each axis.
  Dims output;
  // By label, and perhaps kUnknown. An axis of size 1 is broadcast to its label's.
  std::array<int64_t, kLabels> sizes{};
};

// The operands have known ranks. Throws if the equation doesn't fit them. Neither allocates.
Equation equation_of(const Graph& graph, const Node& node);
Equation equation_of(const Evaluation& call);

// Builds the result from MatMul, Mul, ReduceSum and windows, as OpDef::decompose does.
std::vector<ValueId> build_einsum_parts(GraphBuilder& builder, const Node& node);

}  // namespace marquet
