#pragma once

// The matcher. A pattern is written as its formula, in which `x` is the value that it starts from and any(v)
// is another value, which is stored in v:
//
//   ValueId bias = kNone;
//   if (const auto sum = scope.after(value, x + any(bias))) ...
//
// A pattern points to its parts, so it lasts only as long as the expression in which it is written.

#include <array>
#include <optional>

#include "compile/select/fuse/fuse.hpp"

namespace marquet::fusion {

struct Pattern {
  enum class Kind : uint8_t { kStart, kAnyValue, kNode, kAnyNode };

  Kind kind = Kind::kStart;
  Op op = Op::kCustom;
  // A node's first inputs. It may have more.
  std::array<const Pattern*, 3> inputs{};
  ValueId* found = nullptr;
};

inline constexpr Pattern x;

inline Pattern any(ValueId& found) { return {.kind = Pattern::Kind::kAnyValue, .found = &found}; }
// A node of any operator.
inline Pattern function(const Pattern& input) {
  return {.kind = Pattern::Kind::kAnyNode, .inputs = {&input}};
}

template <Op kOp>
inline constexpr auto node = [](const auto&... inputs) {
  return Pattern{.kind = Pattern::Kind::kNode, .op = kOp, .inputs = {&inputs...}};
};

// The operands of Add and Mul match in either order.
inline Pattern operator+(const Pattern& a, const Pattern& b) { return node<Op::kAdd>(a, b); }
inline Pattern operator*(const Pattern& a, const Pattern& b) { return node<Op::kMul>(a, b); }
inline Pattern operator/(const Pattern& a, const Pattern& b) { return node<Op::kDiv>(a, b); }
inline constexpr auto cast = node<Op::kCast>;
inline constexpr auto conv = node<Op::kConv>;
inline constexpr auto hard_sigmoid = node<Op::kHardSigmoid>;
inline constexpr auto is_nan = node<Op::kIsNaN>;
inline constexpr auto matmul = node<Op::kMatMul>;
inline constexpr auto prelu = node<Op::kPRelu>;
inline constexpr auto reshape = node<Op::kReshape>;
inline constexpr auto sigmoid = node<Op::kSigmoid>;
inline constexpr auto softmax = node<Op::kSoftmax>;
inline constexpr auto tanh = node<Op::kTanh>;
inline constexpr auto transpose = node<Op::kTranspose>;
inline constexpr auto where = node<Op::kWhere>;

struct Match {
  std::vector<NodeId> nodes{};  // In an order in which they can run.
  ValueId result = kNone;
};

// The partition that is being fused. A match has only free nodes, each with one output.
struct Scope {
  const Graph& graph;
  const Uses& uses;
  std::span<const NodeId> nodes;
  const Groups& groups;
  const Backend& backend;

  // Whether the node is in the partition, and in no group. False for kNone.
  bool is_free(NodeId id) const;
  // The nodes that compute the formula from `start`, if nothing else needs it or a value between them.
  std::optional<Match> after(ValueId start, const Pattern& pattern) const;
  // The nodes that compute `result` by a formula without x, if one operand of one node is all that needs it.
  std::optional<Match> before(ValueId result, const Pattern& pattern) const;

  const Shape& shape(ValueId value) const { return graph.type(value).shape; }
  const Node& last(const Match& match) const { return graph.nodes[match.nodes.back()]; }
};

}  // namespace marquet::fusion
