#include "compile/select/size_rules.hpp"

#include <algorithm>
#include <numeric>

#include "compile/select/lone_node.hpp"
#include "ops/apply.hpp"
#include "ops/geometry/windows.hpp"

namespace marquet {
namespace {

bool holds_sizes(const TensorType& type) {
  return !type.quantization && (type.dtype == DType::kInt64 || type.dtype == DType::kInt32);
}

Ints elements_of(const Constant& constant) {
  return traced_elements(constant.dtype(), constant.bytes(), constant.count());
}

// Broadcasts `shape` into `result`.
void broadcast(std::span<const Size> shape, Sizes& result) {
  if (shape.size() > result.size()) result.insert(result.begin(), shape.size() - result.size(), 1);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Size& size = result[result.size() - shape.size() + axis];
    if (shape[axis] == 1) continue;
    if (size == 1 || size == shape[axis]) size = shape[axis];
  }
}

// A Slice's placing follows its shape.
Ints shapes_of(const Graph& graph, const Node& node) {
  Ints numbers;
  for (const ValueId output : node.outputs)
    numbers.insert(numbers.end(), graph.type(output).shape.begin(), graph.type(output).shape.end());
  if (node.op != Op::kSlice) return numbers;
  const Placing placing = placings_of(graph, node)[0];
  numbers.insert(numbers.end(), placing.origin.begin(), placing.origin.end());
  numbers.insert(numbers.end(), placing.step.begin(), placing.step.end());
  return numbers;
}

Ints elements_of(const Graph& graph, const Node& node) {
  Ints numbers;
  for (const ValueId output : node.outputs) {
    const Ints own = elements_of(*graph.constant(output));
    numbers.insert(numbers.end(), own.begin(), own.end());
  }
  return numbers;
}

// Applies a node's rule or kernel to each input's shape, followed by its elements if those vary.
struct NodeCall {
  LoneNode lone;
  std::vector<bool> varies;  // Per input that is there.
  bool folds;
  Limits limits;

  bool operator()(std::span<const int64_t> arguments, std::span<int64_t> results) const try {
    Graph graph;
    graph.values = lone.graph.values;
    for (size_t i = 0; i < varies.size(); ++i) {
      Value& value = graph.values[i];
      std::copy_n(arguments.begin(), value.type.rank(), value.type.shape.begin());
      arguments = arguments.subspan(value.type.rank());
      if (!varies[i]) continue;
      value.constant =
          constant_from_traced(value.type.dtype, value.type.shape, arguments.first(value.type.count()));
      arguments = arguments.subspan(value.type.count());
    }
    infer_types(graph, lone.node, limits);
    if (folds) fold(graph, lone.node, limits);
    for (const ValueId output : lone.node.outputs) {
      const TensorType& type = graph.type(output);
      const TensorType& traced = lone.graph.type(output);
      if (!type.is_static() || type.rank() != traced.rank() || (folds && type.shape != traced.shape))
        return false;
    }
    std::ranges::copy(folds ? elements_of(graph, lone.node) : shapes_of(graph, lone.node), results.begin());
    return true;
  } catch (const Error&) {
    // Selecting for these shapes reports it.
    return false;
  }
};

}  // namespace

bool SizeRules::varies(ValueId value) const {
  const auto found = selection_.elements.find(value);
  return found != selection_.elements.end() && !is_fixed(found->second);
}

Sizes SizeRules::elements(ValueId value) const {
  const auto found = selection_.elements.find(value);
  return found != selection_.elements.end() ? found->second : sizes_of(elements_of(*graph().constant(value)));
}

std::pair<Sizes, bool> SizeRules::call(const Node& node, Wanted wanted) {
  const bool folds = wanted == Wanted::kElements;
  Sizes arguments;
  std::vector<bool> varying;
  Ints key{folds, reinterpret_cast<intptr_t>(node.def), std::ssize(node.outputs)};
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const ValueId input = node.inputs[i];
    key.push_back(input == kNone ? kNone : graph().type(input).rank());
    if (input == kNone) continue;
    const TensorType& type = graph().type(input);
    arguments.insert(arguments.end(), shape(input).begin(), shape(input).end());
    varying.push_back(varies(input));
    if (varying.back()) {
      const Sizes own = elements(input);
      arguments.insert(arguments.end(), own.begin(), own.end());
    }
    // A rule may check indices against sizes, but it reads no weights.
    const bool is_read =
        folds || node.def->shape_depends_on(i) || holds_sizes(type) || node.op == Op::kCustom;
    key.push_back(static_cast<int64_t>(type.dtype));
    key.push_back(varying.back() ? 1 : is_read ? reinterpret_cast<intptr_t>(graph().constant(input)) : 0);
    key.push_back(folds ? reinterpret_cast<intptr_t>(type.quantization.get()) : 0);
  }
  for (const ValueId output : node.outputs)
    key.push_back(folds ? reinterpret_cast<intptr_t>(graph().type(output).quantization.get()) : 0);
  for (const Size size : arguments) {
    const auto [is_term, number] = selection_.trace.settled(size).identity();
    key.insert(key.end(), {is_term, number});
  }
  const auto [entry, is_new] = calls_.try_emplace({std::move(key), node.attributes});
  if (is_new) {
    entry->second =
        selection_.trace.call(arguments, folds ? elements_of(graph(), node) : shapes_of(graph(), node),
                              NodeCall{{graph(), node}, std::move(varying), folds, limits_});
  }
  return {entry->second, is_new};
}

// A call's results are new terms. Most equal a constant or one of the node's own sizes, and saying so lets
// later calls be shared. It is only a guess, under a guard: a wrong one costs another selection.
void SizeRules::identify(const Node& node, std::span<const Size> results) const {
  LoneNode open(graph(), node);
  for (size_t i = 0; i + node.outputs.size() < open.sources.size(); ++i) {
    Value& value = open.graph.values[i];
    if (varies(open.sources[i])) value.constant = nullptr;
    for (int axis = 0; axis < value.type.rank(); ++axis) {
      if (!is_fixed(shape(open.sources[i])[axis])) value.type.shape[axis] = kUnknown;
    }
  }
  bool is_probed = true;
  try {
    infer_types(open.graph, open.node, limits_);
  } catch (const Error&) {
    is_probed = false;
  }
  for (size_t output = 0; output < node.outputs.size(); ++output) {
    const TensorType& probed = open.graph.type(open.node.outputs[output]);
    const int rank = graph().type(node.outputs[output]).rank();
    for (int axis = 0; axis < rank; ++axis) {
      const Size result = results[axis];
      if (traced_value(result) <= 1 ||
          (is_probed && probed.rank() == rank && probed.shape[axis] != kUnknown)) {
        pin(result);
        continue;
      }
      Sizes likely;
      Sizes others;
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const ValueId input = node.inputs[i];
        if (input == kNone) continue;
        // A slice's end is its size only if it always starts at 0.
        const bool may_be_size = node.op != Op::kSlice || !varies(node.inputs[1]);
        if (node.def->shape_depends_on(i) && holds_sizes(graph().type(input)) && varies(input) &&
            may_be_size) {
          const Sizes given = elements(input);
          if (std::ssize(given) == rank && node.op != Op::kSlice) likely.push_back(given[axis]);
          std::ranges::copy_if(given, std::back_inserter(others), [](Size size) { return !is_fixed(size); });
        }
        for (int own = 0; own < std::ssize(shape(input)); ++own) {
          const Size size = shape(input)[own];
          if (!is_fixed(size))
            (std::ssize(shape(input)) - own == rank - axis ? likely : others).push_back(size);
        }
      }
      likely.insert(likely.end(), others.begin(), others.end());
      const auto same = std::ranges::find(likely, traced_value(result), traced_value);
      if (same != likely.end()) guard_equal(result, *same);
    }
    results = results.subspan(rank);
  }
}

void SizeRules::call_rule(const Node& node) {
  const auto [results, is_new] = call(node, Wanted::kShapes);
  if (is_new) identify(node, results);
  auto next = results.begin();
  const auto take = [&](int count) {
    Sizes list(next, next + count);
    next += count;
    return list;
  };
  for (const ValueId output : node.outputs) selection_.shapes[output] = take(graph().type(output).rank());
  if (node.op != Op::kSlice) return;
  const Sizes& whole = shape(node.inputs[0]);
  SizedPlacing& placing = selection_.slices[node.outputs[0]];
  placing.origin = take(static_cast<int>(whole.size()));
  for (const Size step : take(static_cast<int>(whole.size()))) placing.step.push_back(pin(step));
  // An axis that is not cut starts at 0.
  const Constant* axes = varies(node.input(3)) ? nullptr : graph().constant(node.input(3));
  if (axes == nullptr) return;
  Dims is_cut(whole.size());
  for (const int64_t axis : elements_of(*axes)) is_cut[normalize_axis(axis, std::ssize(whole))] = 1;
  for (size_t axis = 0; axis < whole.size() && axes->count() > 0; ++axis) {
    if (is_cut[axis] != 0) continue;
    pin(placing.origin[axis]);
    guard_equal(shape(node.outputs[0])[axis], whole[axis]);
  }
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
  if (!is_open) return;
  std::optional<Sizes> known = known_shape(node);
  if (known && values_of(*known, selection_.trace.values()) == Dims(graph().type(node.outputs[0]).shape)) {
    selection_.shapes[node.outputs[0]] = std::move(*known);
  } else {
    call_rule(node);
  }
}

// Runs an operator that only moves elements on their indices.
std::optional<Sizes> SizeRules::moved(const Node& node) const {
  const bool chooses = node.op == Op::kWhere;
  if (!chooses && !node.def->is(kReshapes) && !is_one_of(node.op, {Op::kGather, Op::kSlice, Op::kConcat}))
    return std::nullopt;
  LoneNode lone(graph(), node);
  Sizes pool;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const ValueId input = node.inputs[i];
    if (input == kNone) continue;
    const TensorType& type = graph().type(input);
    if (node.op != Op::kConcat && (i == 0) == chooses) {
      if (varies(input)) return std::nullopt;
      continue;
    }
    if (!holds_sizes(type) || !is_traceable(type.dtype, type.count())) return std::nullopt;
    Ints indices(type.count());
    std::iota(indices.begin(), indices.end(), std::ssize(pool));
    lone.graph.values[lone.node.inputs[i]].constant = constant_from_traced(type.dtype, type.shape, indices);
    const Sizes own = elements(input);
    pool.insert(pool.end(), own.begin(), own.end());
  }
  fold(lone.graph, lone.node, limits_);
  Sizes result;
  for (const int64_t index : elements_of(lone.graph, lone.node)) result.push_back(pool[index]);
  return result;
}

std::optional<Sizes> SizeRules::combined(const Node& node) const {
  const TensorType& result = graph().type(node.outputs[0]);
  Sizes sides[2];
  for (const size_t i : {0, 1}) {
    const TensorType& type = graph().type(node.inputs[i]);
    if (type.dtype != DType::kInt64 || (type.count() != 1 && type.count() != result.count()))
      return std::nullopt;
    sides[i] = elements(node.inputs[i]);
    // The kernels wrap around, where the trace would give up.
    const auto is_large = [](Size size) {
      return traced_value(size) > INT32_MAX || traced_value(size) < -INT32_MAX;
    };
    if (std::ranges::any_of(sides[i], is_large)) return std::nullopt;
  }
  Sizes sizes;
  for (int64_t i = 0; i < result.count(); ++i) {
    const Size a = sides[0][i % sides[0].size()];
    const Size b = sides[1][i % sides[1].size()];
    if (node.op == Op::kEqual) {
      // Exporters test sizes for -1. Any other test could split the size class.
      if (!(is_fixed(b) && (is_fixed(a) || traced_value(b) < 0))) return std::nullopt;
      sizes.emplace_back(a == b);
    } else if (node.op == Op::kDiv) {
      if (traced_value(b) == 0) return std::nullopt;
      sizes.push_back(quotient(a, b));
    } else {
      sizes.push_back(node.op == Op::kAdd   ? a + b
                      : node.op == Op::kSub ? a - b
                      : node.op == Op::kMul ? a * b
                                            : larger(a, b));
    }
  }
  return sizes;
}

std::optional<Sizes> SizeRules::known_elements(const Node& node) const {
  const TensorType& result = graph().type(node.outputs[0]);
  const Sizes& input = shape(node.inputs[0]);
  if (node.op == Op::kSize) return Sizes{element_count(input)};
  if (node.op == Op::kShape) {
    const int64_t rank = std::ssize(input);
    const int64_t start = node.integer("start");
    const auto first = input.begin() + std::clamp<int64_t>(start < 0 ? start + rank : start, 0, rank);
    return Sizes(first, first + result.count());
  }
  if (node.op == Op::kCast && holds_sizes(graph().type(node.inputs[0])) && holds_sizes(result)) {
    const Sizes sizes = elements(node.inputs[0]);
    const auto fits = [&](Size size) {
      return result.dtype == DType::kInt64 || (size <= INT32_MAX && size > INT32_MIN);
    };
    return std::ranges::all_of(sizes, fits) ? std::optional(sizes) : std::nullopt;
  }
  if (is_one_of(node.op, {Op::kAdd, Op::kSub, Op::kMul, Op::kDiv, Op::kMax, Op::kEqual}) &&
      node.inputs.size() == 2)
    return combined(node);
  return moved(node);
}

void SizeRules::trace_elements(const Node& node) {
  // The root of a size scales attention by its heads' width, which is open in some files but never changes.
  // As a constant, it can be fused.
  if (node.op == Op::kSqrt || (node.op == Op::kPow && is_float(graph().type(node.outputs[0]).dtype))) {
    pin_operands(selection_, node);
    return;
  }
  const std::optional<Sizes> known = known_elements(node);
  const Sizes all = known ? *known : call(node, Wanted::kElements).first;
  auto next = all.begin();
  for (const ValueId output : node.outputs) {
    const Sizes own(next, next + graph().type(output).count());
    next += std::ssize(own);
    if (!is_fixed(own)) selection_.elements[output] = own;
  }
}

}  // namespace marquet
