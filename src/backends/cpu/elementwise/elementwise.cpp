// The step of an elementwise group, or of one such node.

#include <bit>

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/elementwise/translate.hpp"
#include "backends/cpu/float16/regions.hpp"

namespace marquet::cpu {
namespace {

// That of the input that varies along the most axes; among equals, one that its writer chose to be other than
// row-major.
Order leading_order(const Lowering& lowering, const std::vector<ValueId>& inputs, int rank) {
  Order order;
  int most = 0;
  for (const ValueId input : inputs) {
    const TensorType& type = lowering.type(input);
    if (type.rank() != rank || lowering.constant(input) != nullptr) continue;
    const int axes = std::popcount(varying_axes(type.shape, rank));
    if (axes < most || (axes == most && !order.row_major())) continue;
    most = axes;
    order = lowering.order(input);
  }
  return order;
}

}  // namespace

bool lower_group(Lowering& lowering, const Target& target, const ElementwiseGroup& group) {
  const bool halves =
      is_half(lowering, target, group.result) && elementwise_has_half_form(lowering.graph(), group);
  if (!halves && !Translator::can_translate(lowering.graph(), lowering.node(group.main()))) return false;
  const ElementwiseKernels& kernels = elementwise_kernels(target.isa);
  Translator translator(lowering, kernels);
  for (const NodeId member : group.nodes) translator.add(lowering.node(member));
  ElementwiseProgram& program = translator.program;
  program.in_halves = halves;

  const TensorType& output = lowering.type(group.result);
  const int rank = output.rank();
  const Order order = leading_order(lowering, program.inputs, rank);
  const int inner = innermost_axis(output.shape, order);
  Step step{.nodes = group.nodes, .outputs = {by_rows(lowering, group.result, order)}};
  for (const ValueId input : program.inputs) {
    const TensorType& type = lowering.type(input);
    const int missing = rank - type.rank();
    if (type.shape == output.shape && type.dtype == output.dtype)
      step.in_place.emplace_back(step.inputs.size(), 0);
    const bool varies = inner >= missing && type.shape[inner - missing] > 1;
    step.inputs.push_back({input, without_axes(order, rank, axis_range(0, missing)),
                           varies ? ~axis_bit(inner - missing) : kAllAxes});
  }
  return add_step(lowering, std::move(step), halves ? "elementwise_f16" : "elementwise_f32",
                  halves ? float16_kernels(target.isa)->isa : kernels.isa,
                  resizing_program(lowering.graph(), target, std::move(program), order));
}

}  // namespace marquet::cpu
