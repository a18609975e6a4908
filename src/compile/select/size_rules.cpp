#include "compile/select/size_rules.hpp"

#include <algorithm>

#include "ops/geometry/windows.hpp"

namespace marquet {
namespace {

// Broadcasts `shape` into `result`.
void broadcast(std::span<const Size> shape, Sizes& result) {
  if (shape.size() > result.size()) result.insert(result.begin(), shape.size() - result.size(), 1);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Size& size = result[result.size() - shape.size() + axis];
    if (shape[axis] == 1) continue;
    if (size == 1 || size == shape[axis]) size = shape[axis];
  }
}

}  // namespace

bool holds_sizes(const TensorType& type) {
  return !type.quantization && (type.dtype == DType::kInt64 || type.dtype == DType::kInt32);
}

Ints elements_of(const Constant& constant) {
  return traced_elements(constant.dtype(), constant.bytes(), constant.count());
}

Ints elements_of(const Graph& graph, const Node& node) {
  Ints numbers;
  for (const ValueId output : node.outputs) {
    const Ints own = elements_of(*graph.constant(output));
    numbers.insert(numbers.end(), own.begin(), own.end());
  }
  return numbers;
}

bool SizeRules::varies(ValueId value) const {
  const auto found = selection_.elements.find(value);
  return found != selection_.elements.end() && !is_fixed(found->second);
}

Sizes SizeRules::elements(ValueId value) const {
  const auto found = selection_.elements.find(value);
  return found != selection_.elements.end() ? found->second : sizes_of(elements_of(*graph().constant(value)));
}

std::optional<Sizes> SizeRules::reshaped(const Node& node) const {
  const Sizes& from = shape(node.inputs[0]);
  if (!holds_sizes(graph().type(node.inputs[1])) || graph().type(node.inputs[0]).count() == 0)
    return std::nullopt;
  Sizes to = elements(node.inputs[1]);
  std::optional<size_t> open;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (to[axis] > 0) continue;
    if (pin(to[axis]) < 0) open = axis;
    to[axis] = open == axis ? 1 : from[axis];
  }
  if (open) to[*open] = quotient(element_count(from), element_count(to));
  guard_equal(element_count(to), element_count(from));
  return to;
}

std::optional<Sizes> SizeRules::multiplied(const Node& node) const {
  const std::span<const Size> a = shape(node.inputs[0]);
  const std::span<const Size> b = shape(node.inputs[1]);
  if (a.size() < 2 || b.size() < 2) return std::nullopt;
  const size_t flips_a = node.integer("transpose_a") != 0;
  const size_t flips_b = node.integer("transpose_b") != 0;
  const Size columns = b[b.size() - 1 - flips_b];
  // A bias or zero points, in their usual forms.
  for (size_t i = 2; i < node.inputs.size(); ++i) {
    if (node.inputs[i] == kNone) continue;
    const Sizes& extra = shape(node.inputs[i]);
    const bool by_column = extra.size() == 1 && is_fixed(columns) && (node.op == Op::kMatMul || i == 3);
    if (!is_fixed(extra) || extra.size() > 1 || (graph().type(node.inputs[i]).count() != 1 && !by_column))
      return std::nullopt;
  }
  guard_equal(a[a.size() - 1 - flips_a], b[b.size() - 2 + flips_b]);
  Sizes result;
  broadcast(a.first(a.size() - 2), result);
  broadcast(b.first(b.size() - 2), result);
  result.insert(result.end(), {a[a.size() - 2 + flips_a], columns});
  return result;
}

Sizes SizeRules::joined(const Node& node) const {
  Sizes result = shape(node.inputs[0]);
  const int along = normalize_axis(node.integer("axis"), std::ssize(result));
  for (const ValueId input : std::span(node.inputs).subspan(1)) {
    for (int axis = 0; axis < std::ssize(result); ++axis) {
      if (axis == along) {
        result[axis] = result[axis] + shape(input)[axis];
      } else {
        guard_equal(result[axis], shape(input)[axis]);
      }
    }
  }
  return result;
}

// For a Slice with steps of 1, whose result is not empty.
bool SizeRules::trace_slice(const Node& node) {
  const auto is_list = [&](ValueId value) { return value == kNone || holds_sizes(graph().type(value)); };
  if (!std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_list) || varies(node.input(3)) ||
      varies(node.input(4)) || graph().type(node.outputs[0]).count() == 0)
    return false;
  const auto numbers = [&](size_t input) {
    return node.input(input) == kNone ? Ints() : elements_of(*graph().constant(node.inputs[input]));
  };
  const Ints axes = numbers(3);
  if (std::ranges::any_of(numbers(4), [](int64_t step) { return step != 1; })) return false;
  Sizes sizes = shape(node.inputs[0]);
  SizedPlacing placing{.origin = Sizes(sizes.size()), .step = Dims(sizes.size(), 1)};
  const Sizes starts = elements(node.inputs[1]);
  const Sizes ends = elements(node.inputs[2]);
  for (int64_t i = 0; i < std::ssize(starts); ++i) {
    const int axis = normalize_axis(axes.empty() ? i : axes[i], std::ssize(sizes));
    const Size whole = sizes[axis];
    const auto bound = [&](Size index) {
      return index < 0 ? larger(index + whole, 0) : index < whole ? index : whole;
    };
    placing.origin[axis] = bound(starts[i]);
    // The result's sizes are guarded to stay positive.
    sizes[axis] = bound(ends[i]) - placing.origin[axis];
  }
  selection_.shapes[node.outputs[0]] = std::move(sizes);
  selection_.slices[node.outputs[0]] = std::move(placing);
  return true;
}

// That of the first output. Any others have fixed shapes.
std::optional<Sizes> SizeRules::known_shape(const Node& node) const {
  const TensorType& result = graph().type(node.outputs[0]);
  if (node.def->is(kReadsShapeOnly)) return sizes_of(result.shape);
  if (node.def->is(kElementwise) && node.outputs.size() == 1) {
    Sizes sizes;
    for (const ValueId input : node.inputs) {
      if (input != kNone) broadcast(shape(input), sizes);
    }
    return sizes;
  }
  const Sizes none;
  const Sizes& input = node.input(0) == kNone ? none : shape(node.inputs[0]);
  switch (node.op) {
    case Op::kSoftmax:
    case Op::kLogSoftmax:
    case Op::kDynamicQuantizeLinear:
      return input;
    case Op::kTranspose: {
      Sizes sizes;
      for (const int64_t axis : permutation_of(node, result.rank())) sizes.push_back(input[axis]);
      return sizes;
    }
    case Op::kUnsqueeze: {
      if (varies(node.inputs[1]) || !holds_sizes(graph().type(node.inputs[1]))) return std::nullopt;
      Dims is_new(result.shape.size());
      for (const Size axis : elements(node.inputs[1])) is_new[normalize_axis(pin(axis), result.rank())] = 1;
      Sizes sizes;
      auto kept = input.begin();
      for (const int64_t added : is_new) sizes.push_back(added != 0 ? 1 : *kept++);
      return sizes;
    }
    case Op::kExpand: {
      if (!holds_sizes(graph().type(node.inputs[1]))) return std::nullopt;
      Sizes sizes = input;
      const Sizes target = elements(node.inputs[1]);
      // The result's sizes are guarded to stay 0, 1 or more, and so to stay valid.
      broadcast(target, sizes);
      return sizes;
    }
    case Op::kReshape:
      return reshaped(node);
    case Op::kMatMul:
    case Op::kMatMulInteger:
      return multiplied(node);
    case Op::kConcat:
      return joined(node);
    default:
      return std::nullopt;
  }
}

void SizeRules::trace_shapes(const Node& node) {
  bool is_open = false;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const ValueId input = node.inputs[i];
    is_open |=
        input != kNone && (!is_fixed(shape(input)) || (node.def->shape_depends_on(i) && varies(input)));
  }
  for (const ValueId output : node.outputs) selection_.shapes[output] = sizes_of(graph().type(output).shape);
  if (!is_open || (node.op == Op::kSlice && trace_slice(node))) return;
  std::optional<Sizes> known = known_shape(node);
  if (known && values_of(*known, selection_.trace.values()) == Dims(graph().type(node.outputs[0]).shape)) {
    selection_.shapes[node.outputs[0]] = std::move(*known);
  } else {
    call_rule(node);
  }
}

}  // namespace marquet
