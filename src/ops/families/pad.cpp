// Pad, in every mode.

#include "ops/geometry/pad.hpp"

#include <algorithm>
#include <cstring>

#include "ops/reference/elements.hpp"

namespace marquet {
namespace {

using namespace elements;

PadMode mode_of(const Node& node) {
  return static_cast<PadMode>(choice_of(node, "mode", {"constant", "edge", "reflect", "symmetric", "wrap"}));
}

Padding padding_from(const Node& node, int rank, std::span<const int64_t> pads,
                     std::span<const int64_t> axes) {
  const size_t count = node.input(3) != kNone ? axes.size() : rank;
  require(pads.size() == 2 * count, "there are {} pads for {} axes", pads.size(), count);
  Padding padding{mode_of(node), Dims(rank), Dims(rank)};
  Dims seen(rank);
  for (size_t i = 0; i < count; ++i) {
    const int axis = axes.empty() ? i : normalize_axis(axes[i], rank);
    require(seen[axis]++ == 0, "axis {} is named twice", axis);
    padding.before[axis] = pads[i];
    padding.after[axis] = pads[count + i];
    // Keeps the sums that the rule and the kernel form within int64.
    checked_mul(pads[i], 4);
    checked_mul(pads[count + i], 4);
  }
  return padding;
}

// The elements that negative pads leave on an axis.
int64_t kept_of(const Padding& padding, int axis, int64_t size) {
  return size + std::min<int64_t>(padding.before[axis], 0) + std::min<int64_t>(padding.after[axis], 0);
}

void infer_pad(const Inference& rule) {
  mode_of(rule.node);
  require_kind(rule, 1, kIntegers);
  require_kind(rule, 3, kIntegers);
  rule.require_same_dtype({0, 2});
  if (rule.has(2) && rule.type(2).count() != 0) require_single(rule, 2);
  if (!rule.type(0).ranked) return;
  const std::optional<Padding> padding = padding_of(rule.graph, rule.node);
  Shape shape = padding ? rule.shape(0) : Shape(rule.rank(0), kUnknown);
  for (int axis = 0; axis < rule.rank(0); ++axis) {
    if (shape[axis] == kUnknown) continue;
    const int64_t kept = kept_of(*padding, axis, shape[axis]);
    shape[axis] = checked_add(shape[axis], padding->before[axis] + padding->after[axis]);
    if (shape[axis] < 0) invalid("the pads remove more than axis {} of {} has", axis, rule.mention(0));
    if (shape[axis] > 0 && kept <= 0 && padding->mode != PadMode::kConstant) {
      invalid("axis {} of {} has no elements to repeat", axis, rule.mention(0));
    }
  }
  rule.set_shape(0, std::move(shape));
}

// Writes the constant as the output stores it.
void store_pad_value(const Evaluation& call, std::byte* element) {
  const TensorRef output = call.output(0);
  const TensorRef value = call.input(2);
  const bool given = value && value.count() == 1;
  if (given && same_quantization(*value.type, *output.type)) {
    std::memcpy(element, value.data, value.bytes());
    return;
  }
  float real = 0;
  if (given) to_real(value, &real);
  const TensorType single(output.dtype(), {}, output.type->quantization);
  from_real(&real, {&single, element});
}

void evaluate_pad(const Evaluation& call) {
  const TensorRef input = call.input(0);
  const TensorRef output = call.output(0);
  const auto axes = call.input(3) ? indices_of(call.input(3), call.scratch) : std::span<const int64_t>();
  const Padding padding =
      padding_from(call.node, input.rank(), indices_of(call.input(1), call.scratch), axes);
  const int64_t size = dtype_size(output.dtype());
  std::byte constant[sizeof(double)];
  store_pad_value(call, constant);
  if (input.count() == 0) return fill(output.data, output.count(), constant, size);

  // Rows run along the last axis that is padded, and the axes after it move as one cell.
  int last = input.rank() - 1;
  while (last >= 0 && padding.before[last] == 0 && padding.after[last] == 0) --last;
  if (last < 0) return convert(input.dtype(), input.data, output.dtype(), output.data, output.count());
  const Dims strides = row_major_strides(input.shape());
  const int64_t cell = strides[last] * size;
  const auto source_of = [&](int axis, int64_t index) -> int64_t {
    const int64_t before = padding.before[axis];
    const int64_t kept = pad_source(padding.mode, index - std::max<int64_t>(before, 0),
                                    kept_of(padding, axis, input.shape()[axis]));
    return kept == kNone ? kNone : kept - std::min<int64_t>(before, 0);
  };
  const int64_t length = output.shape()[last];
  const int64_t begin = std::clamp<int64_t>(padding.before[last], 0, length);
  const int64_t end = begin + std::max<int64_t>(kept_of(padding, last, input.shape()[last]), 0);
  const auto rows = std::span(output.shape()).first(last);
  std::byte* target = output.as<std::byte>();
  Dims row(last);
  do {
    const std::byte* source = input.as<std::byte>();
    for (int axis = 0; source && axis < last; ++axis) {
      const int64_t index = source_of(axis, row[axis]);
      source = index == kNone ? nullptr : source + index * strides[axis] * size;
    }
    const auto write_border = [&](int64_t from, int64_t to) {
      if (padding.mode == PadMode::kConstant)
        return fill(target + from * cell, (to - from) * strides[last], constant, size);
      for (int64_t i = from; i < to; ++i)
        std::memcpy(target + i * cell, source + source_of(last, i) * cell, cell);
    };
    if (source && end > begin) {
      write_border(0, begin);
      std::memcpy(target + begin * cell, source + source_of(last, begin) * cell, (end - begin) * cell);
      write_border(end, length);
    } else {
      fill(target, length * strides[last], constant, size);
    }
    target += length * cell;
  } while (next_index(row, rows));
}

constexpr OpDef kPadOps[] = {
    {.op = Op::kPad,
     .summary = "As in ONNX. The mode \"symmetric\" is a reflection that repeats the edge. A quantised input "
                "takes a "
                "float32 or quantised value.",
     .inputs = {2, 4},
     .attributes = "mode:string=constant",
     .flags = kMovesData,
     .shape_inputs = 0b1010,
     .infer = infer_pad,
     .evaluate = evaluate_pad},
};

}  // namespace

std::optional<Padding> padding_of(const Graph& graph, const Node& node) {
  const TensorType& input = graph.type(node.inputs[0]);
  const Constant* pads = graph.constant(node.input(1));
  const Constant* axes = graph.constant(node.input(3));
  if (!input.ranked || !pads || (!axes && node.input(3) != kNone)) return std::nullopt;
  return padding_from(node, input.rank(), integers_of(*pads), axes ? integers_of(*axes) : Ints{});
}

std::optional<double> pad_value_of(const Graph& graph, const Node& node) {
  const ValueId value = node.input(2);
  if (value == kNone || graph.type(value).count() == 0) return 0;
  const std::optional<double> stored = scalar_of(graph.constant(value));
  const Quantization* quantization = graph.type(value).quantization.get();
  if (!stored || !quantization) return stored;
  return (*stored - quantization->zero_points[0]) * quantization->scales[0];
}

int64_t pad_source(PadMode mode, int64_t index, int64_t size) {
  if (index >= 0 && index < size) return index;
  if (mode == PadMode::kConstant || size <= 0) return kNone;
  if (mode == PadMode::kEdge || size == 1) return index < 0 ? 0 : size - 1;
  const int64_t period = mode == PadMode::kWrap ? size : mode == PadMode::kReflect ? 2 * size - 2 : 2 * size;
  const int64_t phase = (index % period + period) % period;
  return phase < size ? phase : period - phase - (mode == PadMode::kSymmetric ? 1 : 0);
}

std::span<const OpDef> pad_ops() { return kPadOps; }

}  // namespace marquet
