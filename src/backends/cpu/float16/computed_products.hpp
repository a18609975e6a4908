#pragma once

// Products in halves of two float32 matrices that a run computes, as attention's are. Nothing here allocates.

#include "backends/cpu/float16/products.hpp"
#include "backends/cpu/microkernels/reduction.hpp"

namespace marquet::cpu {

// Each function takes `room` of room_floats().
class ComputedHalfProducts {
 public:
  static constexpr int64_t kMostRows = kHalfPanel;

  explicit ComputedHalfProducts(Isa cap) : products_(cap), reduction_(reduction_kernels(cap)) {}

  // For matrices that have at most this many rows and columns.
  static int64_t room_floats(int64_t size) { return size * kHalfPanel; }

  // The largest Euclidean length of a column, by which a caller can bound a product. Infinite if there is a
  // NaN, or neither stride is 1.
  float longest_column(const MatrixSource& matrix, float* room) const;

  // Takes no more bytes than a packing in float32.
  void pack(const MatrixSource& b, Half* packed, float* room) const;

  // As multiply_rows, for at most kMostRows, and with no epilogue but a residual. `product.b` is a packing of
  // halves, whose rows from `first` on meet the `depth` columns of a.
  void multiply(const Product& product, int64_t first, int64_t depth, float* room) const;

 private:
  HalfProducts products_;
  const ReductionKernels& reduction_;
};

}  // namespace marquet::cpu
