#include "backends/cpu/common/patterns.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace marquet::cpu {
namespace {

using Kind = Activation::Kind;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

std::optional<Activation> clip_of(const Lowering& lowering, const Node& node) {
  const auto bound = [&](size_t input, float absent) {
    return node.input(input) == kNone ? absent : scalar_constant(lowering, node.input(input));
  };
  const std::optional<float> low = bound(1, -kInfinity);
  const std::optional<float> high = bound(2, kInfinity);
  if (!low || !high || std::isnan(*low) || std::isnan(*high)) return std::nullopt;
  return Activation{Kind::kClamp, *low, *high};
}

}  // namespace

bool is_f32(const Lowering& lowering, ValueId value) {
  if (value == kNone) return false;
  const TensorType& type = lowering.type(value);
  return type.dtype == DType::kFloat32 && type.quantization == nullptr && !type.optional;
}

bool is_all_f32(const Lowering& lowering, const Node& node) {
  const auto fits = [&](ValueId value) {
    return value == kNone || (is_f32(lowering, value) && lowering.type(value).count() > 0);
  };
  return std::all_of(node.inputs.begin(), node.inputs.end(), fits) &&
         std::all_of(node.outputs.begin(), node.outputs.end(), fits);
}

std::optional<float> scalar_constant(const Lowering& lowering, ValueId value) {
  const Constant* constant = lowering.constant(value);
  if (constant == nullptr || !is_f32(lowering, value) || constant->count() != 1) return std::nullopt;
  float number = 0;
  std::memcpy(&number, constant->bytes(), sizeof(number));
  return number;
}

std::optional<Activation> activation_of(const Lowering& lowering, const Node& node) {
  const auto real = [&](const char* key) { return static_cast<float>(node.real(key)); };
  if (node.op == Op::kRelu) return Activation{Kind::kClamp, 0, kInfinity};
  if (node.op == Op::kClip) return clip_of(lowering, node);
  if (node.op == Op::kLeakyRelu) return Activation{Kind::kLeakyRelu, real("alpha")};
  if (node.op == Op::kSigmoid) return Activation{Kind::kSigmoid};
  if (node.op == Op::kTanh) return Activation{Kind::kTanh};
  if (node.op == Op::kSwish && node.real("alpha") == 1) return Activation{Kind::kSilu};
  if (node.op == Op::kHardSigmoid) return Activation{Kind::kHardSigmoid, real("alpha"), real("beta")};
  if (node.op == Op::kHardSwish) return Activation{Kind::kHardSwish, 1.0F / 6, 0.5F};
  if (node.op == Op::kGelu)
    return Activation{node.text("approximate") == "tanh" ? Kind::kGeluTanh : Kind::kGelu};
  if (node.op == Op::kPRelu && lowering.type(node.inputs[0]).shape == lowering.type(node.outputs[0]).shape) {
    if (const auto slope = scalar_constant(lowering, node.inputs[1]))
      return Activation{Kind::kLeakyRelu, *slope};
  }
  return std::nullopt;
}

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
  const Lowering& lowering = *lowering_;
  const auto applied = [&](const Node& node) {
    return node.inputs[0] == value_ && is_f32(lowering, node.outputs[0]) ? activation_of(lowering, node)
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
