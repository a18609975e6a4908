#pragma once

// The resolved geometry of a MatMul or MatMulInteger: for each index of `batch`, m x k times k x n.

#include "ops/op.hpp"

namespace marquet {

struct MatMulShape {
  int64_t m = 1;  // 1 when `a` is a vector.
  int64_t n = 1;  // 1 when `b` is.
  int64_t k = 1;
  // Stored as k x m, or n x k. Never set for a vector.
  bool transpose_a = false;
  bool transpose_b = false;
  Dims batch;
  // In whole matrices, for each axis of `batch`, and 0 where the operand repeats. Need static shapes.
  Dims a_batch_strides;
  Dims b_batch_strides;

  int64_t batches() const { return element_count(batch); }
};

// The operands have known ranks, and sizes may be kUnknown. Throws if they don't fit. Neither allocates.
MatMulShape matmul_shape_of(const Graph& graph, const Node& node);
MatMulShape matmul_shape_of(const Node& node, std::span<const int64_t> a, std::span<const int64_t> b);

}  // namespace marquet
