#pragma once

// What the reference kernels for elementwise work, reductions and indexing share.
//
// They serve every element type from little code: data moves by element size, and arithmetic runs on chunks
// converted to one of three wide types. Rounding a double's sum, product, quotient or root to a narrower
// float gives what that float's own arithmetic does, and integers wrap alike at every width.

#include <cmath>
#include <cstddef>
#include <type_traits>

#include "graph/convert.hpp"
#include "ops/reference/checks.hpp"

namespace marquet::elements {

inline constexpr int64_t kChunk = 256;

enum Kinds : uint8_t {
  kFloats = 1,
  kIntegers = 2,
  kBools = 4,
  kNumbers = kFloats | kIntegers,
  kWhole = kIntegers | kBools,
  kOrdered = kNumbers | kBools,
};

// These throw unless the input, where present, holds such elements, or exactly one element.
void require_kind(const Inference& rule, size_t input, Kinds kinds);
void require_single(const Inference& rule, size_t input);

// As dtype_attribute(), for one that has no default.
DType required_dtype(const Node& node, std::string_view key);
// The sizes that an input lists: all unknown if it is not constant, and none if its length is unknown too.
std::optional<Shape> listed_sizes(const Inference& rule, size_t input);

// float64, uint64, or int64 for bool and the other integers.
DType wide_dtype(DType dtype);

// Converts elements [first, first + count) of a tensor to or from T.
template <class T>
void load(const TensorRef& tensor, int64_t first, int64_t count, T* target) {
  convert(tensor.dtype(), tensor.as<std::byte>() + first * dtype_size(tensor.dtype()), dtype_of<T>(), target,
          count);
}
template <class T>
void store(const T* source, const TensorRef& tensor, int64_t first, int64_t count) {
  convert(dtype_of<T>(), source, tensor.dtype(), tensor.as<std::byte>() + first * dtype_size(tensor.dtype()),
          count);
}
template <class T>
T first_of(const TensorRef& tensor) {
  T value{};
  load(tensor, 0, 1, &value);
  return value;
}

// Repeats an element of 1, 2, 4 or 8 bytes.
void fill(void* target, int64_t count, const void* element, int64_t element_bytes);

// A shape as the products of the sizes before, on and after one axis.
struct AroundAxis {
  AroundAxis(std::span<const int64_t> shape, int axis)
      : outer(element_count(shape.first(axis))),
        length(shape[axis]),
        inner(element_count(shape.subspan(axis + 1))) {}
  int64_t outer;
  int64_t length;
  int64_t inner;
};

// A tensor's elements as int64, in scratch if they need converting.
std::span<const int64_t> indices_of(const TensorRef& tensor, Scratch& scratch);
// Resolves an index from data, which may count from the end. Throws InvalidInput if it is outside.
inline int64_t checked_index(int64_t index, int64_t size) {
  if (index < -size || index >= size) {
    fail(Fault::kInvalidInput, "the index {} is outside an axis of size {}", index, size);
  }
  return index < 0 ? index + size : index;
}

// Integers that compare as the elements do, with NaN as the greatest and both zeros equal.
void order_keys(DType dtype, const void* source, int64_t count, int64_t* keys);

// Reads a tensor broadcast to a shape that is not empty, in row-major order, a chunk at a time.
class BroadcastReader {
 public:
  BroadcastReader(const TensorRef& tensor, std::span<const int64_t> shape);

  // The next `count` elements, at most kChunk, as stored. Valid until the next call.
  const std::byte* next(int64_t count);
  void read(DType wide, void* target, int64_t count) { convert(dtype_, next(count), wide, target, count); }

 private:
  DType dtype_;
  int64_t element_bytes_;
  const std::byte* data_;
  Dims sizes_;  // The axes outside the row, merged where they can be.
  Dims strides_;
  Dims index_;
  int64_t row_length_ = 1;
  int64_t row_step_ = 0;  // 0 or 1.
  int64_t row_start_ = 0;
  int64_t column_ = 0;
  std::byte buffer_[kChunk * sizeof(double)];
};

// Integers do their arithmetic unsigned, where overflow is defined.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

struct Plus {
  template <class T>
  T operator()(T a, T b) const {
    return static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b);
  }
};
struct Times {
  template <class T>
  T operator()(T a, T b) const {
    return static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b);
  }
};
// Both give NaN if either operand is.
struct Larger {
  template <class T>
  T operator()(T a, T b) const {
    return a > b || std::isnan(a) ? a : b;
  }
};
struct Smaller {
  template <class T>
  T operator()(T a, T b) const {
    return a < b || std::isnan(a) ? a : b;
  }
};

template <class T>
T negated(T x) {
  return -static_cast<Wrapping<T>>(x);
}
template <class T>
T magnitude(T x) {
  if constexpr (std::is_floating_point_v<T>) return std::fabs(x);
  return x > 0 ? x : negated(x);
}

// Calls `body` with a zero of the dtype's wide type.
template <class Body>
auto with_wide_type(DType dtype, Body body) {
  const DType wide = wide_dtype(dtype);
  if (wide == DType::kFloat64) return body(double{});
  return wide == DType::kInt64 ? body(int64_t{}) : body(uint64_t{});
}

// Sets a[i] to op(a[i], b[i]), on elements of a wide type.
using Combiner = void (*)(void* a, const void* b, int64_t count);

template <class Op, class T>
void combine(void* a, const void* b, int64_t count) {
  T* left = static_cast<T*>(a);
  const T* right = static_cast<const T*>(b);
  for (int64_t i = 0; i < count; ++i) left[i] = static_cast<T>(Op{}(left[i], right[i]));
}
template <class Op>
Combiner combiner_for(DType dtype) {
  return with_wide_type(dtype, []<class T>(T) -> Combiner { return combine<Op, T>; });
}

}  // namespace marquet::elements
