#pragma once

// What lowerings use to find nodes that they can fuse.

#include <optional>
#include <string_view>
#include <vector>

#include "backend_api/backend.hpp"
#include "backend_api/values.hpp"

namespace marquet::cpu {

inline bool is_f32(const Lowering& lowering, ValueId value) { return is_f32(lowering.graph(), value); }
inline bool is_all_f32(const Lowering& lowering, const Node& node) {
  return is_all_f32(lowering.graph(), node);
}

// The other input of a node that has two.
inline ValueId other_input(const Node& node, ValueId value) {
  return node.inputs[node.inputs[0] == value ? 1 : 0];
}

// Nodes that one step will do, and the value that they end with. Nothing else needs the values between them.
// Copy it to try a pattern that may not match.
class Chain {
 public:
  Chain(const Lowering& lowering, NodeId first);

  const std::vector<NodeId>& nodes() const { return nodes_; }
  ValueId value() const { return value_; }

  // The one node that reads the value, if it is open and has this operator (any, if empty); otherwise null.
  const Node* next(std::optional<Op> op = {}) const;
  // Takes in the node that next() gave.
  void advance();
  // Takes in an activation with a float32 result that follows, also one spelt x * Sigmoid(x) or
  // x * HardSigmoid(x). Its kind is kNone if there is none.
  Activation take_activation();

 private:
  void append(NodeId id);

  const Lowering* lowering_;
  std::vector<NodeId> nodes_;
  ValueId value_ = kNone;
};

}  // namespace marquet::cpu
