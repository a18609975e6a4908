// Operators whose results are rearranged parts of their inputs.

#include "ops/geometry/windows.hpp"

#include <algorithm>
#include <cstring>

#include "graph/convert.hpp"
#include "graph/layout.hpp"

namespace marquet {
namespace {

Placing whole_of(int rank) { return {Dims(rank), Dims(rank, 1)}; }

// Copies the part at `placing` out of a whole, or into it.
void copy_part(const TensorRef& whole, const Placing& placing, const TensorRef& part, bool into_whole) {
  if (part.count() == 0) return;
  const int64_t bytes = dtype_size(whole.dtype());
  Dims strides = row_major_strides(whole.shape());
  std::byte* start = whole.as<std::byte>() + offset_of(placing.origin, strides) * bytes;
  for (size_t axis = 0; axis < strides.size(); ++axis) strides[axis] *= placing.step[axis];
  const Dims dense = row_major_strides(part.shape());
  if (into_whole) {
    copy_strided(part.shape(), bytes, part.data, dense, start, strides);
  } else {
    copy_strided(part.shape(), bytes, start, strides, part.data, dense);
  }
}

void infer_transpose(const Inference& rule) {
  if (!rule.ranked()) {
    const size_t rank = rule.node.integers("perm").size();
    if (rank > 0) rule.set_shape(0, Shape(rank, kUnknown));
    return;
  }
  const TensorType& input = rule.type(0);
  const Dims permutation = permutation_of(rule.node, input.rank());
  Shape shape;
  for (const int64_t axis : permutation) shape.push_back(input.shape[axis]);
  rule.set_shape(0, std::move(shape));
  if (input.quantization && input.quantization->scales.size() > 1 && input.quantization->block_size == 0) {
    auto moved = std::make_shared<Quantization>(*input.quantization);
    moved->axis = std::find(permutation.begin(), permutation.end(), moved->axis) - permutation.begin();
    rule.outputs[0].dtype = input.dtype;
    rule.outputs[0].quantization = std::move(moved);
  }
}

void evaluate_transpose(const Evaluation& call) {
  const TensorRef input = call.input(0);
  const TensorRef output = call.output(0);
  const Dims dense = row_major_strides(input.shape());
  Dims strides;
  for (const int64_t axis : permutation_of(call.node, input.rank())) strides.push_back(dense[axis]);
  copy_strided(output.shape(), dtype_size(input.dtype()), input.data, strides, output.data,
               row_major_strides(output.shape()));
}

// Slice's inputs after the first. The last two are empty when left out.
struct SliceBounds {
  Dims starts, ends, axes, steps;
};

Dims read_bounds(DType dtype, const void* elements, int64_t count) {
  Dims values(count);
  if (count > 0) convert(dtype, elements, DType::kInt64, values.data(), count);
  return values;
}

std::optional<SliceBounds> constant_bounds(const Graph& graph, const Node& node) {
  Dims lists[4];
  for (size_t i = 0; i < 4; ++i) {
    if (node.input(i + 1) == kNone) continue;
    const Constant* list = graph.constant(node.inputs[i + 1]);
    if (list == nullptr) return std::nullopt;
    lists[i] = read_bounds(list->dtype(), list->bytes(), list->count());
  }
  return SliceBounds{lists[0], lists[1], lists[2], lists[3]};
}

// Where the slice lies, and its shape in `sizes`.
Placing place_slice(const SliceBounds& bounds, std::span<const int64_t> input, Dims& sizes) {
  const size_t count = bounds.starts.size();
  require(bounds.ends.size() == count && (bounds.axes.empty() || bounds.axes.size() == count) &&
              (bounds.steps.empty() || bounds.steps.size() == count),
          "starts, ends, axes and steps differ in length");
  Placing placing = whole_of(static_cast<int>(input.size()));
  sizes = Dims(input);
  AxisMask seen = 0;
  for (size_t i = 0; i < count; ++i) {
    const int axis =
        normalize_axis(bounds.axes.empty() ? static_cast<int64_t>(i) : bounds.axes[i], std::ssize(input));
    require((seen >> axis & 1) == 0, "axis {} is named twice", axis);
    seen |= 1U << axis;
    const int64_t size = input[axis];
    int64_t step = bounds.steps.empty() ? 1 : bounds.steps[i];
    require(step != 0, "a step is 0");
    if (size == kUnknown || size == 0) continue;
    step = std::clamp(step, -size, size);
    const auto bound = [&](int64_t index, int64_t lowest) {
      return std::clamp(index < 0 ? index + size : index, lowest, step > 0 ? size : size - 1);
    };
    const int64_t start = bound(bounds.starts[i], 0);
    const int64_t distance = (bound(bounds.ends[i], step > 0 ? 0 : -1) - start) * (step > 0 ? 1 : -1);
    sizes[axis] = distance <= 0 ? 0 : (distance - 1) / std::abs(step) + 1;
    placing.origin[axis] = start;
    placing.step[axis] = sizes[axis] > 1 ? step : 1;
  }
  return placing;
}

void infer_slice(const Inference& rule) {
  std::optional<Ints> axes;
  for (size_t input = 1; input < rule.node.inputs.size(); ++input) {
    std::optional<Ints> list = rule.integers(input);
    if (input == 3) axes = std::move(list);
  }
  if (!rule.type(0).ranked) return;
  Dims sizes(rule.rank(0), kUnknown);
  if (const auto bounds = constant_bounds(rule.graph, rule.node)) {
    place_slice(*bounds, rule.shape(0), sizes);
  } else if (axes && !axes->empty()) {
    sizes = Dims(rule.shape(0));
    for (const int64_t axis : *axes) sizes[normalize_axis(axis, rule.rank(0))] = kUnknown;
  }
  rule.set_shape(0, Shape(sizes.begin(), sizes.end()));
}

void evaluate_slice(const Evaluation& call) {
  const auto list = [&](size_t input) {
    const TensorRef bounds = call.input(input);
    return bounds ? read_bounds(bounds.dtype(), bounds.data, bounds.count()) : Dims();
  };
  Dims sizes;
  const Placing placing = place_slice({list(1), list(2), list(3), list(4)}, call.input(0).shape(), sizes);
  copy_part(call.input(0), placing, call.output(0), false);
}

void infer_split_windows(const Inference& rule) {
  const auto origins = rule.node.integers("origins");
  const auto sizes = rule.node.integers("sizes");
  const size_t rank = rule.rank(0);
  require(!rule.has(1) && rule.node.attribute("axis") == nullptr, "windows can't be given with an axis");
  require(origins.size() == rule.outputs.size() * rank && sizes.size() == origins.size(),
          "each window needs an origin and a size on all {} axes", rank);
  for (size_t window = 0; window < rule.outputs.size(); ++window) {
    for (size_t axis = 0; axis < rank; ++axis) {
      const int64_t origin = origins[window * rank + axis];
      const int64_t size = sizes[window * rank + axis];
      const int64_t room = rule.shape(0)[axis];
      if (origin < 0 || size < 0 || (room != kUnknown && size > room - origin)) {
        invalid("window {}, of size {} at {} on axis {}, exceeds {}", window, size, origin, axis,
                rule.mention(0));
      }
    }
    const auto shape = sizes.subspan(window * rank, rank);
    rule.set_shape(window, Shape(shape.begin(), shape.end()));
  }
}

void infer_split(const Inference& rule) {
  if (!rule.type(0).ranked) return;
  if (rule.node.attribute("origins") || rule.node.attribute("sizes")) {
    infer_split_windows(rule);
    return;
  }
  const int axis = normalize_axis(rule.node.integer("axis"), rule.rank(0));
  const int64_t parts = std::ssize(rule.outputs);
  const int64_t whole = rule.shape(0)[axis];
  require(rule.node.integer("num_outputs", parts) == parts, "num_outputs is not the number of outputs");
  Ints sizes(parts, kUnknown);
  if (const std::optional<Ints> given = rule.integers(1)) {
    sizes = *given;
    require(std::ssize(sizes) == parts, "it has {} outputs, but {} sizes", parts, sizes.size());
    int64_t total = 0;
    for (const int64_t size : sizes) {
      require(size >= 0, "a part has the size {}", size);
      total = checked_add(total, size);
    }
    if (whole != kUnknown && total != whole) {
      invalid("the parts add up to {} on axis {} of {}", total, axis, rule.mention(0));
    }
  } else if (!rule.has(1) && whole != kUnknown) {
    const int64_t each = (whole + parts - 1) / parts;
    for (int64_t part = 0; part < parts; ++part)
      sizes[part] = std::clamp<int64_t>(whole - part * each, 0, each);
  }
  for (int64_t part = 0; part < parts; ++part) {
    Shape shape = rule.shape(0);
    shape[axis] = sizes[part];
    rule.set_shape(part, std::move(shape));
  }
}

// Calls `visit(i, placing)` for each part of a Split or Concat, where `shape_of(i)` is that part's shape.
template <class ShapeOf, class Visit>
void for_each_part(const Node& node, size_t parts, int rank, ShapeOf shape_of, Visit visit) {
  Placing placing = whole_of(rank);
  const bool has_windows = node.attribute("origins") || node.attribute("sizes");
  const int axis = has_windows ? 0 : normalize_axis(node.integer("axis"), rank);
  for (size_t part = 0; part < parts; ++part) {
    if (has_windows) placing.origin = Dims(node.integers("origins").subspan(part * rank, rank));
    visit(part, placing);
    if (!has_windows && std::ssize(shape_of(part)) == rank) placing.origin[axis] += shape_of(part)[axis];
  }
}

void copy_parts(const Node& node, const TensorRef& whole, std::span<const TensorRef> parts, bool into_whole) {
  for_each_part(
      node, parts.size(), whole.rank(), [&](size_t i) -> const Shape& { return parts[i].shape(); },
      [&](size_t i, const Placing& placing) { copy_part(whole, placing, parts[i], into_whole); });
}

void infer_concat(const Inference& rule) {
  require(rule.node.attribute("axis") != nullptr, "it needs an axis");
  std::optional<size_t> first;
  bool all_ranked = true;
  for (size_t input = 0; input < rule.node.inputs.size(); ++input) {
    require(rule.has(input), "input {} is missing", input);
    rule.require_same_dtype({0, input});
    all_ranked &= rule.type(input).ranked;
    if (!first && rule.type(input).ranked) first = input;
  }
  if (!first) return;
  Shape shape = rule.shape(*first);
  const int axis = normalize_axis(rule.node.integer("axis"), std::ssize(shape));
  shape[axis] = all_ranked ? 0 : kUnknown;
  for (size_t input = 0; input < rule.node.inputs.size(); ++input) {
    if (!rule.type(input).ranked) continue;
    const Shape& part = rule.shape(input);
    bool fits = part.size() == shape.size();
    for (int other = 0; fits && other < std::ssize(shape); ++other) {
      if (other == axis) continue;
      if (shape[other] == kUnknown) shape[other] = part[other];
      fits = part[other] == shape[other] || part[other] == kUnknown;
    }
    if (!fits) invalid("{} can't join {} along axis {}", rule.mention(input), rule.mention(*first), axis);
    const bool known = shape[axis] != kUnknown && part[axis] != kUnknown;
    shape[axis] = known ? checked_add(shape[axis], part[axis]) : kUnknown;
  }
  rule.set_shape(0, std::move(shape));
}

constexpr uint32_t kWindowFlags = kMovesData | kWindows;

constexpr OpDef kWindowsOps[] = {
    {.op = Op::kTranspose,
     .summary = "As in ONNX.",
     .attributes = "perm:ints",
     .flags = kWindowFlags,
     .infer = infer_transpose,
     .evaluate = evaluate_transpose},
    {.op = Op::kSlice,
     .summary = "As in ONNX.",
     .inputs = {3, 5},
     .flags = kWindowFlags,
     .shape_inputs = 0b11110,
     .infer = infer_slice,
     .evaluate = evaluate_slice},
    {.op = Op::kSplit,
     .summary = "As in ONNX. Or, with `origins` and `sizes`, which list every axis of each window in turn, "
                "windows that may overlap or leave gaps.",
     .inputs = {1, 2},
     .outputs = {1, kMany},
     .attributes = "axis:int num_outputs:int origins:ints sizes:ints",
     .flags = kWindowFlags,
     .shape_inputs = 0b10,
     .infer = infer_split,
     .evaluate = [](const Evaluation& call) { copy_parts(call.node, call.input(0), call.outputs, false); }},
    {.op = Op::kConcat,
     .summary = "As in ONNX. The inputs may differ in quantisation.",
     .inputs = {1, kMany},
     .attributes = "axis:int",
     .flags = kWindowFlags,
     .infer = infer_concat,
     .evaluate = [](const Evaluation& call) { copy_parts(call.node, call.output(0), call.inputs, true); }},
};

}  // namespace

std::span<const OpDef> windows_ops() { return kWindowsOps; }

Dims permutation_of(const Node& node, int rank) {
  const auto given = node.integers("perm");
  require(given.empty() || std::ssize(given) == rank, "perm has {} axes, but the input has {}", given.size(),
          rank);
  Dims permutation;
  AxisMask seen = 0;
  for (int place = 0; place < rank; ++place) {
    const int axis = given.empty() ? rank - 1 - place : normalize_axis(given[place], rank);
    require((seen >> axis & 1) == 0, "perm names axis {} twice", axis);
    seen |= 1U << axis;
    permutation.push_back(axis);
  }
  return permutation;
}

std::vector<Placing> placings_of(const Graph& graph, const Node& node) {
  const TensorType& input = graph.type(node.inputs[0]);
  if (node.op == Op::kSlice) {
    Dims sizes;
    return {place_slice(constant_bounds(graph, node).value(), input.shape, sizes)};
  }
  const std::vector<ValueId>& parts = node.op == Op::kConcat ? node.inputs : node.outputs;
  std::vector<Placing> placings;
  placings.reserve(parts.size());
  for_each_part(
      node, parts.size(), input.rank(), [&](size_t i) -> const Shape& { return graph.type(parts[i]).shape; },
      [&](size_t, const Placing& placing) { placings.push_back(placing); });
  return placings;
}

}  // namespace marquet
