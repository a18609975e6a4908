#pragma once

#include "ops/graph_builder.hpp"

namespace marquet {

// Writes a decomposition as arithmetic on a node's first input. The node is copied, as adding may move it.
class Formula {
 public:
  Formula(GraphBuilder& builder, const Node& whole) : node(whole), x(whole.inputs[0]), builder_(builder) {}

  // Whether the node maps plain floats to plain floats.
  bool applies() const {
    return is_float(builder_.graph().type(x).dtype) && is_float(builder_.graph().type(node.outputs[0]).dtype);
  }
  ValueId number(double value) const { return builder_.scalar(builder_.graph().type(x).dtype, value); }

  template <class... Operands>
  ValueId operator()(Op op, Operands... operands) const {
    return builder_.op(op, {term(operands)...});
  }

  const Node node;
  const ValueId x;

 private:
  static ValueId term(ValueId value) { return value; }
  ValueId term(double value) const { return number(value); }

  GraphBuilder& builder_;
};

}  // namespace marquet
