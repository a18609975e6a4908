#include "backend_api/values.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/convert.hpp"

namespace marquet {
namespace {

using Kind = Activation::Kind;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

std::optional<Activation> clip_of(const Graph& graph, const Node& node) {
  const auto bound = [&](size_t input, float absent) {
    return node.input(input) == kNone ? absent : scalar_constant(graph, node.input(input));
  };
  const std::optional<float> low = bound(1, -kInfinity);
  const std::optional<float> high = bound(2, kInfinity);
  if (!low || !high || std::isnan(*low) || std::isnan(*high)) return std::nullopt;
  return Activation{.kind = Kind::kClamp, .alpha = *low, .beta = *high};
}

}  // namespace

bool is_f32(const Graph& graph, ValueId value) {
  if (value == kNone) return false;
  const TensorType& type = graph.type(value);
  return type.dtype == DType::kFloat32 && type.quantization == nullptr && !type.optional;
}

bool is_all_f32(const Graph& graph, const Node& node) {
  const auto fits = [&](ValueId value) {
    return value == kNone || (is_f32(graph, value) && graph.type(value).count() > 0);
  };
  return std::all_of(node.inputs.begin(), node.inputs.end(), fits) &&
         std::all_of(node.outputs.begin(), node.outputs.end(), fits);
}

std::optional<float> scalar_constant(const Graph& graph, ValueId value) {
  const std::optional<double> number = is_f32(graph, value) ? scalar_of(graph.constant(value)) : std::nullopt;
  return number ? std::optional(static_cast<float>(*number)) : std::nullopt;
}

bool varies_only_along(const Graph& graph, ValueId value, const Shape& shape, int axis) {
  const TensorType& type = graph.type(value);
  const int own_axis = axis - (static_cast<int>(shape.size()) - type.rank());
  if (type.rank() > std::ssize(shape)) return false;
  return type.count() == 1 || (own_axis >= 0 && own_axis < type.rank() &&
                               type.count() == type.shape[own_axis] && type.count() == shape[axis]);
}

std::optional<Activation> activation_of(const Graph& graph, const Node& node) {
  const auto real = [&](const char* key) { return static_cast<float>(node.real(key)); };
  switch (node.op) {
    case Op::kRelu:
      return Activation{.kind = Kind::kClamp, .alpha = 0, .beta = kInfinity};
    case Op::kClip:
      return clip_of(graph, node);
    case Op::kLeakyRelu:
      return Activation{.kind = Kind::kLeakyRelu, .alpha = real("alpha")};
    case Op::kSigmoid:
      return Activation{.kind = Kind::kSigmoid};
    case Op::kTanh:
      return Activation{.kind = Kind::kTanh};
    case Op::kSwish:
      return node.real("alpha") == 1 ? std::optional(Activation{.kind = Kind::kSilu}) : std::nullopt;
    case Op::kHardSigmoid:
      return Activation{.kind = Kind::kHardSigmoid, .alpha = real("alpha"), .beta = real("beta")};
    case Op::kHardSwish:
      return Activation{.kind = Kind::kHardSwish, .alpha = 1.0F / 6, .beta = 0.5F};
    case Op::kGelu:
      return Activation{.kind = node.text("approximate") == "tanh" ? Kind::kGeluTanh : Kind::kGelu};
    case Op::kPRelu: {
      const std::optional<float> slope = scalar_constant(graph, node.inputs[1]);
      if (!slope || graph.type(node.inputs[0]).shape != graph.type(node.outputs[0]).shape)
        return std::nullopt;
      return Activation{.kind = Kind::kLeakyRelu, .alpha = *slope};
    }
    default:
      return std::nullopt;
  }
}

}  // namespace marquet
