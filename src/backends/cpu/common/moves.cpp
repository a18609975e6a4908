#include "backends/cpu/common/moves.hpp"

#include "backends/cpu/common/operands.hpp"

namespace marquet::cpu {

void MoveKernel::bind(std::span<const Dims> inputs, std::span<const Dims> outputs) {
  const Dims still(kMaxRank);
  bound_.reserve(moves_.size());
  for (const Move& move : moves_) {
    const Dims& to = outputs[0];
    const Dims& from = move.source == Move::kFiller   ? still
                       : move.source == Move::kOutput ? to
                                                      : inputs[move.source];
    StridedCopy copy{{}, element_bytes_, {}, {}};
    for (const Move::Loop& loop : move.loops) {
      copy.shape.push_back(loop.count);
      copy.from.push_back(loop.from.in(from));
      copy.to.push_back(loop.to.in(to));
    }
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

bool add_moves(Lowering& lowering, const Target& target, std::string_view stem, NodeId id, Order order,
               std::vector<Move> moves, MoveKernel::Element filler) {
  for (const Move& move : moves) {
    if (move.loops.size() > kMaxRank) return false;
  }
  const ValueId input = lowering.node(id).inputs[0];
  const ValueId output = lowering.node(id).outputs[0];
  Step step{.nodes = {id},
            .inputs = {{input, lowering.order(input), kAllAxes}},
            .outputs = {{output, order, kAllAxes}}};
  return add_step(lowering, std::move(step), stem, copy_kernels(target.isa).isa,
                  std::make_unique<MoveKernel>(target, dtype_size(lowering.type(output).dtype),
                                               std::move(moves), filler));
}

}  // namespace marquet::cpu
