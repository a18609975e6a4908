#pragma once

// One elementwise operation on a tile of floats. typed.hpp has those of other types.

#include <cstddef>
#include <cstdint>

#include "backends/cpu/microkernels/gemm.hpp"

namespace marquet {
enum class Op : uint16_t;
}

namespace marquet::cpu {

// What other work is composed from. An operator that needs no composing is an ElementwiseFunction instead.
enum class Operation : uint8_t {
  // Of one operand.
  kActivate,
  // Of two.
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kMin,
  kMax,
  // Of three.
  kMultiplyAdd,  // Rounds twice, as a Mul and an Add do.
  kSelect,       // The second operand where the first is not 0, and else the third.
};

template <class T>
struct TileOperandOf {
  const T* data = nullptr;
  int64_t stride = 0;
  // Whether each row is one value. Only for operations of several operands, or tiles of one column.
  bool repeats = false;
};
using TileOperand = TileOperandOf<float>;

template <class T>
struct MappingOf {
  Operation operation = Operation::kActivate;
  Activation activation{};  // Its alpha and beta are a function's parameters too.
  TileOperandOf<T> operands[3]{};
  Rows<T> result{};  // May be an operand that doesn't repeat.
  int64_t rows = 1;
  int64_t columns = 1;
};
using Mapping = MappingOf<float>;

// An operator on float32 operands.
struct ElementwiseFunction {
  Op op;
  void (*map)(const Mapping& mapping);
  int cost;  // Roughly, in passes of an addition.
  // The attributes that it takes as the mapping's alpha and beta, or null.
  const char* alpha;
  const char* beta;
};

// The cost of a function like Exp.
inline constexpr int kTranscendental = 5;

// Turns pairs of each row by the same angles: (x0, x1), (x2, x3)... or else the two halves of its first 2 *
// pairs.
struct Rotation {
  Rows<const float> x;
  Rows<float> y;  // May be x.
  int64_t rows;
  int64_t columns;
  int64_t pairs;
  bool interleaved;
  const float* cosines;
  const float* sines;
};

// Converts rows to or from floats. Strides count elements.
using Widening = void(const void* from, int64_t stride, Rows<float> to, int64_t rows, int64_t columns);
using Narrowing = void(Rows<const float> from, void* to, int64_t stride, int64_t rows, int64_t columns);

struct ElementwiseKernels {
  Isa isa;
  int lanes;
  void (*map)(const Mapping& mapping);
  // Null if the operator has none. All instruction sets have the same ones.
  const ElementwiseFunction* (*function)(Op op);
  void (*rotate)(const Rotation& rotation);
  Widening* from_uint8;
  // Null where the instruction set has no such conversions.
  Widening* from_float16;
  Narrowing* to_float16;
};

const ElementwiseKernels& elementwise_kernels(Isa cap);

}  // namespace marquet::cpu
