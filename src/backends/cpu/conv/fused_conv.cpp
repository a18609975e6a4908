#include "backends/cpu/conv/fused_conv.hpp"

#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/float16/regions.hpp"
#include "ops/geometry/reduce.hpp"

namespace marquet::cpu {
namespace {

std::optional<ConvProblem::Halves> halves_of(const Lowering& lowering, const Target& target,
                                             const FusedConv& fused) {
  if (float16_kernels_for(target) == nullptr) return std::nullopt;
  const HalfForm form = half_form_of_convolution(lowering, fused.group);
  const ConvShape& shape = fused.conv.shape;
  const ConvProblem::Halves halves{.input = is_half(lowering, target, fused.group.input),
                                   .output = is_half(lowering, target, fused.group.result)};
  const bool pays =
      halves.input || halves.output ||
      repays_conversions(shape.taps() * shape.channels / shape.groups, shape.filters / shape.groups);
  return form != HalfForm::kNone && pays ? std::optional(halves) : std::nullopt;
}

bool can_join_pipeline(const Lowering& lowering, const FusedConv& fused) {
  const Node& node = lowering.node(fused.group.main());
  if (node.op != Op::kConv || fused.conv.depth || lowering.constant(node.inputs[1]) == nullptr) return false;
  if (fused.halves || is_all_bytes(lowering, fused)) return true;
  return has_float_filters(lowering, node) && is_f32(lowering, node.inputs[0]) &&
         is_f32(lowering, node.outputs[0]) && (node.input(2) == kNone || is_f32(lowering, node.inputs[2]));
}

// The convolution or max pool that alone reads the value, if a pipeline could do it.
std::optional<FusedConv> next_layer(const Lowering& lowering, const Target& target, ValueId value) {
  const NodeId id = lowering.sole_consumer(value);
  if (id == kNone || lowering.uses().consumers(value).size() != 1) return std::nullopt;
  const Node& node = lowering.node(id);
  if (node.inputs[0] != value) return std::nullopt;
  if (node.op == Op::kMaxPool && node.outputs.size() == 1 &&
      (is_all_f32(lowering, node) || is_half(lowering, target, value))) {
    std::optional<ConvNode> pool = read_conv_node(lowering, node);
    if (pool) pool->shape.groups = pool->shape.channels;
    if (!pool || !RowPipeline::can_pool(pool->shape)) return std::nullopt;
    return FusedConv{.group = ProductGroup(lowering.graph(), id), .conv = *pool};
  }
  if (node.op != Op::kConv) return std::nullopt;
  std::optional<FusedConv> fused = read_fused_conv(lowering, target, group_of<ProductGroup>(lowering, id));
  if (!fused || !fused->group.prologue.empty() || !can_join_pipeline(lowering, *fused)) return std::nullopt;
  return fused;
}

LayerShape shape_of(const Lowering& lowering, const FusedConv& fused) {
  return {fused.conv.shape, static_cast<int64_t>(dtype_size(lowering.type(fused.group.input).dtype))};
}

// As squeeze-and-excite takes it.
NodeId find_mean(const Lowering& lowering, const FusedConv& fused) {
  const ValueId image = fused.group.result;
  const ImageAxes& axes = fused.conv.axes;
  if (axes.y < 0 || !is_f32(lowering, image)) return kNone;
  for (const NodeId id : lowering.uses().consumers(image)) {
    const Node& node = lowering.node(id);
    if (node.op == Op::kReduceMean && lowering.is_open(id) && node.inputs[0] == image &&
        is_f32(lowering, node.outputs[0]) &&
        reduced_axes(lowering.graph(), node) == (axis_bit(axes.x) | axis_bit(axes.y))) {
      return id;
    }
  }
  return kNone;
}

}  // namespace

std::optional<FusedConv> read_fused_conv(const Lowering& lowering, const Target& target,
                                         const ProductGroup& group) {
  const Node& node = lowering.node(group.main());
  const auto is_empty = [&](ValueId value) { return lowering.type(value).count() == 0; };
  if (is_empty(node.inputs[0]) || is_empty(node.inputs[1]) || is_empty(node.outputs[0])) return std::nullopt;
  const std::optional<ConvNode> conv = read_conv_node(lowering, node);
  if (!conv) return std::nullopt;
  FusedConv fused{.group = group, .conv = *conv};
  fused.halves = halves_of(lowering, target, fused);
  if (fused.halves) return fused;
  const std::optional<QuantizedEpilogue> result = take_quantized_epilogue(lowering, fused.group);
  if (!result) return std::nullopt;
  fused.result = *result;
  return fused;
}

bool has_float_filters(const Lowering& lowering, const Node& node) {
  const ValueId filters = node.inputs[1];
  return node.op != Op::kConvInteger && node.text("quantize_input").empty() &&
         (is_f32(lowering, filters) ||
          (lowering.type(filters).quantization && lowering.constant(filters) != nullptr));
}

bool is_all_bytes(const Lowering& lowering, const FusedConv& fused) {
  const auto is_bytes = [&](ValueId value) {
    const TensorType& type = lowering.type(value);
    return type.quantization && (type.dtype == DType::kInt8 || type.dtype == DType::kUint8);
  };
  const Node& node = lowering.node(fused.group.main());
  return node.op == Op::kConv && is_bytes(fused.group.input) && is_bytes(node.inputs[1]) &&
         is_bytes(node.outputs[0]) && is_bytes(fused.group.result);
}

std::optional<PipelineNodes> find_pipeline(const Lowering& lowering, const Target& target,
                                           const FusedConv& first) {
  if (!can_join_pipeline(lowering, first)) return std::nullopt;
  PipelineNodes found{.layers = {first}, .shapes = {shape_of(lowering, first)}};
  while (std::optional<FusedConv> next = next_layer(lowering, target, found.layers.back().group.result)) {
    found.shapes.push_back(shape_of(lowering, *next));
    if (next->conv.axes != first.conv.axes || !RowPipeline::pays(found.shapes, target.threads)) {
      found.shapes.pop_back();
      break;
    }
    found.layers.push_back(std::move(*next));
  }
  // A depthwise layer goes row by row in any case.
  const ConvShape& shape = first.conv.shape;
  const bool goes_by_rows = found.layers.size() > 1 || (shape.depthwise() && RowPipeline::reads_rings(shape));
  if (goes_by_rows) found.mean = find_mean(lowering, found.layers.back());
  if (found.layers.size() == 1 && found.mean == kNone) return std::nullopt;
  return found;
}

}  // namespace marquet::cpu
