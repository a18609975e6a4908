#pragma once

// Reference kernels that sum many terms compute in float64, whatever their operands hold. One loop then
// serves every type, its rounding is negligible beside a backend's, and sums of products of 8-bit and 16-bit
// integers are exact. What these return lies in the scratch memory, and may be changed.

#include <span>

#include "graph/convert.hpp"
#include "ops/op.hpp"

namespace marquet {

using Doubles = std::span<double>;

// A tensor's stored elements, converted. None for an operand that is left out.
template <class T>
std::span<T> read_as(const TensorRef& tensor, Scratch& scratch) {
  if (!tensor || tensor.count() == 0) return {};
  const std::span<T> values = scratch.take<T>(tensor.count());
  convert(tensor.dtype(), tensor.data, dtype_of<T>(), values.data(), tensor.count());
  return values;
}

Doubles filled_doubles(int64_t count, double value, Scratch& scratch);
// The real numbers of a tensor, or its stored ones. None for an operand that is left out.
Doubles read_reals(const TensorRef& tensor, Scratch& scratch);
Doubles read_stored(const TensorRef& tensor, Scratch& scratch);
// The real numbers, broadcast to `shape`. All `otherwise` for an operand that is left out.
Doubles read_broadcast(const TensorRef& tensor, std::span<const int64_t> shape, double otherwise,
                       Scratch& scratch);
// The stored elements from `first` on.
void read_stored_part(const TensorRef& tensor, int64_t first, Doubles values);
// The first stored element.
double read_number(const TensorRef& tensor);
int64_t read_integer(const TensorRef& tensor);

// Both ignore an output that is left out. The first rounds to nearest for integers.
void write_reals(Doubles values, const TensorRef& tensor, Scratch& scratch);
void write_stored(Doubles values, const TensorRef& tensor);

// Row-major `values` of `shape`, with axis permutation[i] as the i-th.
Doubles permuted(Doubles values, const Dims& shape, const Dims& permutation, Scratch& scratch);

// In place, on at least one value.
void softmax(Doubles values);

// A tensor seen as outer x size x inner.
struct Lanes {
  // `size` covers the axes from `first` up to `end`.
  Lanes(std::span<const int64_t> shape, size_t first, size_t end)
      : outer(element_count(shape.first(first))),
        size(element_count(shape.subspan(first, end - first))),
        inner(element_count(shape.subspan(end))) {}

  int64_t count() const { return outer * inner; }
  // Where a lane starts. Its `size` elements lie `inner` apart.
  int64_t start(int64_t lane) const { return lane / inner * size * inner + lane % inner; }

  int64_t outer;
  int64_t size;
  int64_t inner;
};

// Four running sums, so that each addition needn't wait for the last.
template <class Sum, class T>
Sum dot_product(const Sum* a, const T* b, int64_t count) {
  Sum sums[4] = {};
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    sums[0] += a[i] * b[i];
    sums[1] += a[i + 1] * b[i + 1];
    sums[2] += a[i + 2] * b[i + 2];
    sums[3] += a[i + 3] * b[i + 3];
  }
  for (; i < count; ++i) sums[0] += a[i] * b[i];
  return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

template <class Sum, class T>
void add_multiple(Sum factor, const T* __restrict terms, int64_t count, Sum* __restrict sums) {
  int64_t i = 0;
  for (; i + 2 <= count; i += 2) {
    sums[i] += factor * terms[i];
    sums[i + 1] += factor * terms[i + 1];
  }
  if (i < count) sums[i] += factor * terms[i];
}

}  // namespace marquet
