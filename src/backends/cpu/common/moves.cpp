#include "backends/cpu/common/moves.hpp"

#include "backends/cpu/common/operands.hpp"

namespace marquet::cpu {

void append(StridedCopy& copy, const Move::Loop& loop, const Dims& from_strides, const Dims& to_strides) {
  if (loop.count == 1) return;
  copy.shape.push_back(loop.count);
  copy.from.push_back(loop.from.in(from_strides));
  copy.to.push_back(loop.to.in(to_strides));
}

void MoveKernel::bind(std::span<const Dims> inputs, std::span<const Dims> outputs) {
  const Dims still(kMaxRank);
  bound_.reserve(moves_.size());
  for (const Move& move : moves_) {
    const Dims& to = outputs[0];
    const Dims& from = move.source == Move::kFiller   ? still
                       : move.source == Move::kOutput ? to
                                                      : inputs[move.source];
    StridedCopy copy{.shape = {}, .element_bytes = element_bytes_, .from = {}, .to = {}};
    for (const Move::Loop& loop : move.loops) append(copy, loop, from, to);
    if (element_count(copy.shape) == 0) continue;
    bound_.push_back({move.source, offset_of(move.from_origin, from) * element_bytes_,
                      offset_of(move.to_origin, to) * element_bytes_, Copier(target_, copy)});
  }
  moves_ = {};
}

void MoveKernel::run(const Frame& frame) const {
  for (const Bound& move : bound_) {
    std::byte* to = frame.output<std::byte>();
    const std::byte* from = move.source == Move::kFiller   ? filler_.data()
                            : move.source == Move::kOutput ? to
                                                           : frame.input<std::byte>(move.source);
    move.copier.run(from + move.from_offset, to + move.to_offset);
  }
}

Step move_step(const Lowering& lowering, NodeId id, Order order) {
  const Node& node = lowering.node(id);
  return {.nodes = {id},
          .inputs = {{node.inputs[0], lowering.order(node.inputs[0]), kAllAxes}},
          .outputs = {{node.outputs[0], order, kAllAxes}}};
}

bool add_moves(Lowering& lowering, const Target& target, std::string_view stem, NodeId id, Order order,
               std::vector<Move> moves, MoveKernel::Element filler) {
  for (const Move& move : moves) {
    if (move.loops.size() > kMaxRank) return false;
  }
  const ValueId output = lowering.node(id).outputs[0];
  return add_step(lowering, move_step(lowering, id, order), stem, copy_kernels(target.isa).isa,
                  std::make_unique<MoveKernel>(target, dtype_size(lowering.type(output).dtype),
                                               std::move(moves), filler));
}

}  // namespace marquet::cpu
