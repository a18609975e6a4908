#pragma once

// The inner kernels of strided copies, for elements of any type. vector/copier.hpp builds whole copies.

#include <cstddef>
#include <cstdint>

#include "backends/cpu/common/isa.hpp"

namespace marquet::cpu {

// Two axes of a copy. Strides are in bytes, and the source's may be zero or negative.
struct CopyPlane {
  int64_t rows;
  int64_t columns;
  int64_t element_bytes;  // 1, 2, 4 or 8.
  int64_t from_row;
  int64_t from_column;
  int64_t to_row;
  int64_t to_column;
};

// Addresses need no alignment, and the two sides don't overlap.
using CopyFunction = void(const CopyPlane& plane, const std::byte* from, std::byte* to);

// For each row, block i of `to` becomes block indices[i] of `from`. Strides are in bytes.
struct BlockGather {
  const int64_t* indices;
  int64_t count;
  int64_t block_bytes;
  int64_t from_block;
  int64_t to_block;
  int64_t rows;
  int64_t from_row;
  int64_t to_row;
};

// Each row of `to` becomes a0 b0 a1 b1 ... Strides are in bytes.
struct RowZip {
  const std::byte* a;
  const std::byte* b;
  std::byte* to;
  int64_t a_row;
  int64_t b_row;
  int64_t to_row;
  int64_t rows;
  int64_t columns;        // Of `a` and of `b`.
  int64_t element_bytes;  // 1, 2 or 4.
};

struct CopyKernels {
  Isa isa;
  // The best function for planes of just these sizes and strides.
  CopyFunction* (*choose)(const CopyPlane& plane);
  void (*gather)(const BlockGather& gather, const std::byte* from, std::byte* to);
  void (*zip)(const RowZip& zip);
};

const CopyKernels& copy_kernels(Isa cap);

}  // namespace marquet::cpu
