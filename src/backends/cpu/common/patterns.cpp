#include "backends/cpu/common/patterns.hpp"

namespace marquet::cpu {

Chain::Chain(const Lowering& lowering, NodeId first) : lowering_(&lowering) { append(first); }

void Chain::append(NodeId id) {
  nodes_.push_back(id);
  value_ = lowering_->node(id).outputs[0];
}

const Node* Chain::next(std::optional<Op> op) const {
  const NodeId id = lowering_->sole_consumer(value_);
  if (id == kNone || lowering_->uses().consumers(value_).size() != 1) return nullptr;
  const Node& node = lowering_->node(id);
  return !op || node.op == op ? &node : nullptr;
}

void Chain::advance() { append(lowering_->sole_consumer(value_)); }

Activation Chain::take_activation() {
  using Kind = Activation::Kind;
  const Lowering& lowering = *lowering_;
  const auto applied = [&](const Node& node) {
    return node.inputs[0] == value_ && is_f32(lowering, node.outputs[0])
               ? activation_of(lowering.graph(), node)
               : std::nullopt;
  };
  if (const Node* node = next()) {
    const std::optional<Activation> activation = applied(*node);
    if (activation) advance();
    return activation.value_or(Activation{});
  }
  const std::span<const NodeId> readers = lowering.uses().consumers(value_);
  if (readers.size() != 2 || lowering.uses().is_output(value_) || !lowering.is_open(readers[0])) return {};
  const Node& gate = lowering.node(readers[0]);
  const Node& product = lowering.node(readers[1]);
  std::optional<Activation> activation = applied(gate);
  if (!activation || (activation->kind != Kind::kSigmoid && activation->kind != Kind::kHardSigmoid) ||
      product.op != Op::kMul || lowering.sole_consumer(gate.outputs[0]) != readers[1] ||
      !is_f32(lowering, product.outputs[0])) {
    return {};
  }
  activation->kind = activation->kind == Kind::kSigmoid ? Kind::kSilu : Kind::kHardSwish;
  append(readers[0]);
  append(readers[1]);
  return *activation;
}

}  // namespace marquet::cpu
