#pragma once

// Fused elementwise work: a list of operations that is run on one small tile after another, so that what
// passes between them stays in the nearest cache.

#include <array>
#include <vector>

#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/microkernels/elementwise.hpp"
#include "backends/cpu/microkernels/typed.hpp"

namespace marquet::cpu {

// The last instruction gives the output.
struct ElementwiseProgram {
  struct Input {
    ValueId value;
    Broadcast broadcast;
    // Applied as it is read, and for a broadcast one only to as many elements as differ.
    const TypedFunction* conversion = nullptr;
    bool is_by_block = false;
  };
  struct Source {
    enum class Kind : uint8_t { kNone, kNumber, kInput, kResult };
    Kind kind = Kind::kNone;
    DType dtype = DType::kUndefined;
    int index = 0;  // Among the inputs, or the instructions.
    alignas(double) std::byte number[sizeof(double)]{};
  };
  // A typed function, or else a function or an operation on reals.
  struct Instruction {
    const TypedFunction* typed = nullptr;
    const ElementwiseFunction* function = nullptr;
    Operation operation = Operation::kActivate;
    Activation activation{};
    std::array<Source, 3> sources{};
  };

  // An axis that is cut into blocks, for each of which a shorter input has one element.
  struct Blocks {
    int axis = 0;
    int64_t size = 0;  // 0 if there is no such axis.
  };

  Blocks blocks;
  std::vector<Input> inputs;
  std::vector<Instruction> instructions;
  ValueId output = kNone;
  // Reals are float32, or with this float16, and the operations are then those of Float16Kernels::map.
  bool in_halves = false;
};

// Its kernels take operands that are contiguous or repeated along the innermost axis of `order`, which is
// row-major if there are blocks. There is none for a shape that ends in part of a block.
Resize resizing_program(const Graph& graph, const Target& target, ElementwiseProgram program, Order order);

}  // namespace marquet::cpu
