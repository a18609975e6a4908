// The steps that run an ElementwiseProgram.

#include <bit>

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/elementwise/program_builder.hpp"
#include "backends/cpu/elementwise/translate.hpp"
#include "backends/cpu/float16/regions.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

// That of the input that varies along the most axes; among equals, one that its writer chose to be other than
// row-major.
Order leading_order(const Lowering& lowering, const ElementwiseProgram& program, int rank) {
  Order order;
  int most = 0;
  for (const ElementwiseProgram::Input& input : program.inputs) {
    const TensorType& type = lowering.type(input.value);
    if (type.rank() != rank || lowering.constant(input.value) != nullptr) continue;
    const int axes = std::popcount(varying_axes(type.shape, rank));
    if (axes < most || (axes == most && !order.row_major())) continue;
    most = axes;
    order = lowering.order(input.value);
  }
  return order;
}

// After the widest kind of number that it computes with.
std::string_view stem_of(const ElementwiseProgram& program, DType output) {
  if (program.in_halves) return "elementwise_f16";
  bool has_floats = is_float(output);
  bool has_doubles = output == DType::kFloat64;
  for (const ElementwiseProgram::Instruction& instruction : program.instructions) {
    for (const ElementwiseProgram::Source& source : instruction.sources) {
      has_floats |= is_float(source.dtype);
      has_doubles |= source.dtype == DType::kFloat64;
    }
  }
  return has_doubles ? "elementwise_f64" : has_floats ? "elementwise_f32" : "elementwise_integer";
}

bool add_program(Lowering& lowering, const Target& target, std::vector<NodeId> nodes,
                 ElementwiseProgram program) {
  const TensorType& output = lowering.type(program.output);
  const int rank = output.rank();
  const Order order = program.blocks.size == 0 ? leading_order(lowering, program, rank) : Order();
  const int inner = innermost_axis(output.shape, order);
  // A step that fails leaves its inputs as they were.
  const bool overwrites = !may_fail(lowering.graph(), lowering.node(nodes[0]));
  Step step{.nodes = std::move(nodes), .outputs = {by_rows(lowering, program.output, order)}};
  for (const ElementwiseProgram::Input& input : program.inputs) {
    const TensorType& type = lowering.type(input.value);
    const int first = input.broadcast.missing;
    if (overwrites && type.shape == output.shape && type.dtype == output.dtype)
      step.in_place.emplace_back(step.inputs.size(), 0);
    const bool varies = (input.broadcast.varies & axis_bit(inner)) != 0;
    step.inputs.push_back({input.value, without_axes(order, rank, ~axis_range(first, first + type.rank())),
                           varies ? ~axis_bit(inner - first) : kAllAxes});
  }
  const std::string_view stem = stem_of(program, output.dtype);
  const Isa isa = program.in_halves ? float16_kernels(target.isa)->isa : elementwise_kernels(target.isa).isa;
  return add_step(lowering, std::move(step), stem, isa,
                  resizing_program(lowering.graph(), target, std::move(program), order));
}

}  // namespace

bool lower_group(Lowering& lowering, const Target& target, const ElementwiseGroup& group) {
  const bool halves =
      is_half(lowering, target, group.result) && elementwise_has_half_form(lowering.graph(), group);
  return (halves || can_translate(lowering.graph(), group.nodes)) &&
         add_program(lowering, target, group.nodes, translate(lowering, target, group, halves));
}

// A QuantizeLinear or DequantizeLinear that simplification has left, since its scales are computed or vary
// along an axis.
bool lower_linear_quantization(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const bool quantizes = node.op == Op::kQuantizeLinear;
  const ValueId result = node.outputs[0];
  const ValueId stored = quantizes ? result : node.inputs[0];
  const ConversionKernels& kernels = conversion_kernels(target.isa);
  const TypedFunction* function =
      (quantizes ? kernels.quantize : kernels.dequantize)(lowering.type(stored).dtype);
  const int64_t precision = quantizes ? node.integer("precision") : 0;
  if (function == nullptr || lowering.type(result).quantization ||
      !is_f32(lowering, quantizes ? node.inputs[0] : result) || !is_f32(lowering, node.inputs[1]) ||
      (precision != 0 && precision != static_cast<int64_t>(DType::kFloat32))) {
    return false;
  }
  const int rank = lowering.type(result).rank();
  const auto is_parameter = [&](ValueId value) { return value == node.inputs[1] || value == node.input(2); };
  const int64_t block = lowering.type(node.inputs[1]).count() == 1 ? 0 : node.integer("block_size");
  const auto has_usual_rank = [&](ValueId value) {
    if (value == kNone) return true;
    const int own = lowering.type(value).rank();
    return block == 0 ? own <= std::min(rank, 1) : own == rank && rank < kMaxRank;
  };
  if (is_parameter(node.inputs[0]) || !has_usual_rank(node.inputs[1]) || !has_usual_rank(node.input(2)))
    return false;
  const DType offset = lowering.type(stored).dtype == DType::kInt32 ? DType::kInt32 : DType::kFloat32;
  ProgramBuilder builder(lowering.graph(), target, result);
  const ProgramBuilder::Source zero_point = node.input(2) == kNone
                                                ? ProgramBuilder::number(0, offset)
                                                : builder.as(builder.read(node.inputs[2]), offset);
  ElementwiseProgram program =
      builder.finish(builder.emit({.typed = function}, lowering.type(result).dtype,
                                  {builder.read(node.inputs[0]), builder.read(node.inputs[1]), zero_point}));
  if (block != 0) program.blocks = {.axis = normalize_axis(node.integer("axis"), rank), .size = block};
  for (ElementwiseProgram::Input& input : program.inputs) {
    input.is_by_block = block != 0 && is_parameter(input.value);
    if (block != 0 || !is_parameter(input.value) || input.broadcast.varies == 0) continue;
    input.broadcast.missing = normalize_axis(node.integer("axis"), rank);
    input.broadcast.varies = axis_bit(input.broadcast.missing);
  }
  return add_program(lowering, target, {id}, std::move(program));
}

}  // namespace marquet::cpu
