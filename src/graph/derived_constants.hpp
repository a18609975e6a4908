#pragma once

// Constants that are made from others without a second copy staying in memory. A view shares its source's
// bytes. A rewritten copy takes their place, and the source is restored from it if anything reads that again.

#include <functional>
#include <span>
#include <string>

#include "graph/constant.hpp"

namespace marquet {

// The same elements in another shape.
ConstantPtr reshaped(const ConstantPtr& source, Shape shape);
// The same stored bytes as elements of the same type, or of another integer type of its width.
ConstantPtr reinterpreted(const ConstantPtr& source, DType dtype, Shape shape);
// Whether `widened` is a view.
bool widens_in_place(const Constant& source);
// The numbers as float32.
ConstantPtr widened(const ConstantPtr& source);

// Bytes that are the same for two living constants if these read the same stored bytes in the same way.
std::string identity_of(const Constant& constant);

// That of the scales of a tensor that is quantised in blocks.
Shape shape_of_blocks(Shape shape, int64_t axis, int64_t block_size);

// Axis i of the result is axis `order[i]` of the source. 16-bit floats stay in 16 bits.
ConstantPtr transposed(const ConstantPtr& source, std::span<const int64_t> order);

// What to multiply float32 weights by, or to divide them by. Each factor serves `run` neighbours.
struct Scaling {
  std::function<float(int64_t run_index)> factor;  // It is kept.
  int64_t run = 1;
  bool divides = false;
};
ConstantPtr scaled(const ConstantPtr& source, const Scaling& scaling);

}  // namespace marquet
