#include "backends/cpu/float16/computed_products.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace marquet::cpu {

float ComputedHalfProducts::longest_column(const MatrixSource& matrix, float* room) const {
  constexpr float kUnbounded = std::numeric_limits<float>::infinity();
  if (matrix.depth_stride == 1) {
    reduction_.fold_rows({.fold = Fold::kSumOfSquares,
                          .x = {matrix.data, matrix.column_stride},
                          .rows = matrix.columns,
                          .columns = matrix.depth,
                          .results = room});
  } else if (matrix.column_stride == 1) {
    reduction_.fold_columns({.fold = Fold::kSumOfSquares,
                             .x = {matrix.data, matrix.depth_stride},
                             .rows = matrix.depth,
                             .columns = matrix.columns,
                             .results = room});
  } else {
    return kUnbounded;
  }
  float largest = 0;
  reduction_.fold_rows({.fold = Fold::kMax, .x = {room}, .columns = matrix.columns, .results = &largest});
  return std::isnan(largest) ? kUnbounded : std::sqrt(largest);
}

void ComputedHalfProducts::pack(const MatrixSource& b, Half* packed, float* room) const {
  for (int64_t first = 0; first < b.columns; first += kHalfPanel) {
    MatrixSource panel = b;
    panel.data += first * b.column_stride;
    panel.columns = std::min(kHalfPanel, b.columns - first);
    products_.floats.pack_panel(panel, room);
    const Rows<const float> from{room, round_up(panel.columns, products_.floats.lanes)};
    const Rows<Half> to{packed + first * b.depth, round_up(panel.columns, kHalfLanes)};
    if (panel.columns < kHalfLanes) std::fill_n(to.data, b.depth * to.stride, Half{});
    products_.halves.stage_floats(from, to, b.depth, panel.columns, {});
    if (panel.columns > kHalfLanes && panel.columns < to.stride) {
      products_.halves.stage_floats(from.from(0, panel.columns - kHalfLanes),
                                    to.from(0, to.stride - kHalfLanes), b.depth, kHalfLanes, {});
    }
  }
}

void ComputedHalfProducts::multiply(const Product& product, int64_t first, int64_t depth, float* room) const {
  const Rows<Half> a{reinterpret_cast<Half*>(room), depth};
  products_.halves.stage_floats(product.a, a, product.rows, depth, {});
  const Half* a_rows[kMostRows];
  for (int64_t r = 0; r < product.rows; ++r) a_rows[r] = a.data + r * a.stride;
  for (int64_t column = 0; column < product.b.columns; column += kHalfPanel) {
    const int64_t columns = std::min(kHalfPanel, product.b.columns - column);
    const Half* panel = static_cast<const Half*>(product.b.data) + column * product.b.depth;
    SumTarget<float> target{.c = product.c.from(0, column),
                            .addend = product.epilogue.residual.from(0, column)};
    for (int64_t k = 0; k < depth; k += kLongestHalfSum) {
      const DepthSegment segment{.offset = k,
                                 .length = static_cast<int32_t>(std::min(kLongestHalfSum, depth - k)),
                                 .ends_sum = true};
      products_.halves.multiply_to_floats({.a_rows = a_rows,
                                           .rows = product.rows,
                                           .segments = &segment,
                                           .depth = segment.length,
                                           .b = panel + HalfProducts::packed_size(first + k, columns),
                                           .columns = columns},
                                          target);
      target.addend = {target.c.data, target.c.stride};
    }
  }
}

}  // namespace marquet::cpu
