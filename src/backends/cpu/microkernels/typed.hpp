#pragma once

// Elementwise functions of any element types, each on one run of elements. elementwise/typed_map.hpp applies
// them to tiles. Results are those of the reference kernels, but for the last bits of transcendental
// functions.

#include <cstdint>

#include "backends/cpu/common/isa.hpp"
#include "graph/dtype.hpp"

namespace marquet {
enum class Op : uint16_t;
}

namespace marquet::cpu {

inline constexpr int64_t kBlockElements = 32;

// Every array has room for whole blocks. The result may be an operand whose elements have its size.
struct TypedRun {
  const void* operands[3];
  // -1, or 0 for an operand that is one block of copies of a value, which serves the whole run.
  int64_t masks[3];
  void* result;
  int64_t count;
  bool* divides_by_zero;  // Set if an integer among the first `count` is.
};

struct TypedFunction {
  void (*run)(const TypedRun& run);
  uint8_t operand_bytes[3];  // 0 for each that it doesn't take.
  uint8_t result_bytes;
  uint8_t cost;  // Roughly, in passes of an addition.
};

struct TypedKernels {
  Isa isa;
  // The operator on operands of this type, or null. `variant` picks Mod's `fmod` and BitShift's "LEFT". All
  // instruction sets have the same functions.
  const TypedFunction* (*function)(Op op, DType dtype, bool variant);
  // Where, by the size of an element.
  const TypedFunction* (*select)(int64_t bytes);
};

const TypedKernels& typed_kernels(Isa cap);

}  // namespace marquet::cpu
