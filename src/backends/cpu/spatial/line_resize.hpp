#pragma once

// The step of a Resize whose vectors run along a row of small pixels.

#include "backends/cpu/common/lowering.hpp"
#include "ops/geometry/resize.hpp"

namespace marquet::cpu {

struct ResizedAxis {
  int number = -1;  // None for rows that are left alone.
  ResizeFilter filter{};
};

// Whether it suits columns whose pixels have this many elements.
bool resizes_by_lines(DType dtype, bool blends, int64_t pixel, const ResizeFilter& columns);

// The columns and all axes inside them are packed, on both sides.
SizedKernel make_line_resize(const Target& target, const TensorType& output, Order order, int64_t pixel,
                             ResizedAxis rows, const ResizedAxis& columns);

}  // namespace marquet::cpu
