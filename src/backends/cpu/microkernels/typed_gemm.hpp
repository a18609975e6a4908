#pragma once

// Plain matrix products over any of the wide element types, without activations. Integer sums wrap around.

#include <cstdint>

#include "backends/cpu/common/isa.hpp"

namespace marquet::cpu {

// Matrices that lie evenly spaced. Strides count elements.
struct Matrices {
  const void* data = nullptr;
  int64_t row = 0;
  int64_t column = 0;
  int64_t matrix = 0;
};

// c = a * b + addend, `count` times.
struct TypedProduct {
  Matrices a;
  Matrices b;
  Matrices addend;  // It may be absent, or c itself. Its column stride is 0 or 1.
  void* c;
  int64_t c_row;
  int64_t c_matrix = 0;
  int64_t count = 1;
  int64_t rows;
  int64_t depth;  // At least 1.
  int64_t columns;
};

struct TypedKernels {
  int lanes;
  int panel;
  // Reads b where it lies, once for each row.
  void (*multiply_unpacked)(const TypedProduct& product);
  // These two take one matrix, in the packed form of GemmKernels. They are null for float32, which has those.
  void (*pack_panel)(const Matrices& b, int64_t depth, int64_t columns, void* packed);
  void (*multiply_packed)(const TypedProduct& product);
};

struct TypedGemmKernels {
  Isa isa;
  TypedKernels float32;
  TypedKernels float64;
  TypedKernels int32;  // Signed or not.
  TypedKernels int64;
};

const TypedGemmKernels& typed_gemm_kernels(Isa cap);

}  // namespace marquet::cpu
