#pragma once

// The driver of matrix products: c = epilogue(a * b) for each index of a batch, by any Multiplier.
//
// A MatMulRecipe holds all that no size changes, and is shared. The kernel for one shape adds only sizes,
// strides and its division into blocks, so that making another takes one small allocation.

#include <array>
#include <memory>

#include "backends/cpu/common/parameter.hpp"
#include "backends/cpu/matmul/multiplier.hpp"

namespace marquet::cpu {

// Where a product's axes lie in an operand: `batch_rank` leading ones, then two of which either may be
// absent.
struct MatrixAxes {
  int batch_rank = 0;
  int row = -1;
  int column = -1;

  MatrixAxes transposed() const { return {batch_rank, column, row}; }
};

inline int64_t size_at(std::span<const int64_t> shape, int axis) { return axis < 0 ? 1 : shape[axis]; }

struct MatrixOperand {
  int index = -1;  // Among the step's inputs. The result, a packed b and an absent operand have none.
  MatrixAxes axes;
  AxisMask varies = 0;  // Its batch axes that are longer than 1. It repeats along the others.
  int64_t element_bytes = 0;
};

struct MatMulSizes {
  Dims batch;
  int64_t rows = 1;
  int64_t depth = 1;
  int64_t columns = 1;
  // The batch axes from this one on share a matrix of b.
  size_t shared_axis = 0;
  int64_t b_matrices = 1;
  int64_t rows_per_b = 1;
};

struct MatMulRecipe {
  enum Role : uint8_t { kA, kB, kC, kResidual, kLateResidual, kRoles };

  MultiplierPtr multiplier;
  std::array<MatrixOperand, kRoles> operands;
  Dims packed_b_strides;  // Of a constant b's batch axes, in matrices.
  Parameter bias;
  Parameter slopes;
  Activation activation;
  bool spreads_residual = false;  // It has one value for each row.
  int threads = 1;

  MatMulSizes sizes(std::span<const int64_t> a, std::span<const int64_t> c) const;
};

SizedKernel make_matmul_kernel(const std::shared_ptr<const MatMulRecipe>& recipe, const MatMulSizes& sizes);

}  // namespace marquet::cpu
