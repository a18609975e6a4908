// Sizes that the trace gets from an operator's own shape rule or reference kernel.

#include <algorithm>

#include "compile/select/lone_node.hpp"
#include "compile/select/size_rules.hpp"
#include "ops/apply.hpp"
#include "ops/geometry/windows.hpp"

namespace marquet {
namespace {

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

}  // namespace marquet
