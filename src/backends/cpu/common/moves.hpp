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

// Adds a step that makes the node's output, in this order, from its first input. False if a move has too many
// loops.
bool add_moves(Lowering& lowering, const Target& target, std::string_view stem, NodeId id, Order order,
               std::vector<Move> moves, MoveKernel::Element filler = {});

}  // namespace marquet::cpu
