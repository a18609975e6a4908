#pragma once

// Steps that only move elements, said as a list of strided copies.

#include <array>
#include <vector>

#include "backends/cpu/movement/copier.hpp"

namespace marquet::cpu {

// A distance along one axis of a tensor. Without an axis, it is none.
struct Along {
  int axis = -1;
  int64_t step = 1;

  int64_t in(const Dims& strides) const { return axis < 0 ? 0 : strides[axis] * step; }
};

struct Move {
  // Sources besides the step's inputs.
  static constexpr int kOutput = -1;  // As earlier moves left it.
  static constexpr int kFiller = -2;

  struct Loop {
    int64_t count;
    Along from;
    Along to;
  };

  // Loops of one turn are dropped.
  void loop(int64_t count, Along from, Along to) {
    if (count != 1) loops.push_back({count, from, to});
  }

  int source = 0;
  Dims from_origin{};  // Indices of the first element; zeros if empty.
  Dims to_origin{};
  std::vector<Loop> loops{};  // At most kMaxRank.
};

// Adds a loop to the copy, unless it has one turn.
void append(StridedCopy& copy, const Move::Loop& loop, const Dims& from_strides, const Dims& to_strides);

// Takes operands with any strides.
class MoveKernel final : public Kernel {
 public:
  using Element = std::array<std::byte, 8>;

  MoveKernel(const Target& target, int64_t element_bytes, std::vector<Move> moves, Element filler = {})
      : target_(target), element_bytes_(element_bytes), moves_(std::move(moves)), filler_(filler) {}

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override;
  void run(const Frame& frame) const override;

 private:
  struct Bound {
    int source;
    int64_t from_offset;
    int64_t to_offset;
    Copier copier;
  };

  Target target_;
  int64_t element_bytes_;
  std::vector<Move> moves_;
  Element filler_;
  std::vector<Bound> bound_;
};

// What a step of a single move from its input knows for a size class. A type derived from it says the rest in
// terms of the input's and the output's shapes: fits(from, to), for_each_loop(from, to, visit) and
// start(from).
struct MoveSetup {
  MoveSetup(const Lowering& lowering, const Target& chosen, NodeId id)
      : target(chosen),
        input(lowering.node(id).inputs[0]),
        output(lowering.node(id).outputs[0]),
        element_bytes(dtype_size(lowering.type(output).dtype)) {}

  Target target;
  ValueId input;
  ValueId output;
  int64_t element_bytes;
};

// Unlike a MoveKernel, it takes one allocation to make.
template <class Setup>
class SingleMoveKernel final : public Kernel {
 public:
  SingleMoveKernel(const Setup& setup, const Shapes& shapes)
      : setup_(setup), from_(shapes.of(setup.input)), to_(shapes.of(setup.output)) {}

  static bool fits(const Setup& setup, const Shapes& shapes) {
    return setup.fits(shapes.of(setup.input), shapes.of(setup.output));
  }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    StridedCopy copy{.shape = {}, .element_bytes = setup_.element_bytes, .from = {}, .to = {}};
    setup_.for_each_loop(from_, to_,
                         [&](const Move::Loop& loop) { append(copy, loop, inputs[0], outputs[0]); });
    offset_ = setup_.start(from_).in(inputs[0]) * setup_.element_bytes;
    copier_ = Copier(setup_.target, copy);
  }

  void run(const Frame& frame) const override {
    copier_.run(frame.input<std::byte>(0) + offset_, frame.output<std::byte>());
  }

 private:
  Setup setup_;
  int64_t offset_ = 0;
  Copier copier_;
  Dims from_;
  Dims to_;
};

// The step, without its kernel, that makes the node's output in this order from its first input.
Step move_step(const Lowering& lowering, NodeId id, Order order);

// Adds that step. False if a move has too many loops.
bool add_moves(Lowering& lowering, const Target& target, std::string_view stem, NodeId id, Order order,
               std::vector<Move> moves, MoveKernel::Element filler = {});

}  // namespace marquet::cpu
