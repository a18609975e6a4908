#pragma once

// Fused elementwise work: a list of operations that is run on one small tile after another, so that what
// passes between them stays in the nearest cache.

#include <vector>

#include "backends/cpu/common/lowering.hpp"
#include "backends/cpu/microkernels/elementwise.hpp"

namespace marquet::cpu {

// The last instruction gives the output.
struct ElementwiseProgram {
  struct Source {
    enum class Kind : uint8_t { kNone, kNumber, kInput, kResult };
    Kind kind = Kind::kNone;
    int index = 0;  // Among the inputs, or the instructions.
    float number = 0;
  };
  struct Instruction {
    Operation operation = Operation::kActivate;
    const ElementwiseFunction* function = nullptr;  // In place of the operation.
    Activation activation{};
    Source sources[3]{};
  };

  std::vector<ValueId> inputs;  // At most 64.
  std::vector<Instruction> instructions;
  ValueId output = kNone;  // A bool must be a truth value already.
  // Everything is computed as float32, or with this as float16. That is then the output's type, each input is
  // one of the two, and the operations are those of Float16Kernels::map.
  bool in_halves = false;
};

// Its kernels take operands that are contiguous or repeated along the innermost axis of `order`.
Resize resizing_program(const Graph& graph, const Target& target, ElementwiseProgram program, Order order);

}  // namespace marquet::cpu
