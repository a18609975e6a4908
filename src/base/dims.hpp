#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>

namespace marquet {

inline constexpr int kMaxRank = 16;

[[noreturn]] void throw_rank_exceeded();
[[noreturn]] void throw_size_overflow();

// Up to kMaxRank integers, one per axis, held without allocation: sizes, strides, indices or an axis order.
class Dims {
 public:
  Dims() = default;
  explicit Dims(size_t count, int64_t value = 0) {
    while (size() < count) push_back(value);
  }
  Dims(std::initializer_list<int64_t> values) : Dims(std::span(values.begin(), values.size())) {}
  explicit Dims(std::span<const int64_t> values) {
    for (const int64_t value : values) push_back(value);
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t* data() { return values_; }
  const int64_t* data() const { return values_; }
  int64_t* begin() { return values_; }
  const int64_t* begin() const { return values_; }
  int64_t* end() { return values_ + size_; }
  const int64_t* end() const { return values_ + size_; }
  int64_t& operator[](size_t axis) { return values_[axis]; }
  int64_t operator[](size_t axis) const { return values_[axis]; }
  int64_t& back() { return values_[size_ - 1]; }
  int64_t back() const { return values_[size_ - 1]; }

  void push_back(int64_t value) {
    if (size_ == kMaxRank) throw_rank_exceeded();
    values_[size_++] = value;
  }
  void pop_back() { values_[--size_] = 0; }

  bool operator==(const Dims&) const = default;

 private:
  uint32_t size_ = 0;  // Not an int64_t, so that the compiler knows that no store to a value changes it.
  int64_t values_[kMaxRank] = {};
};

// These throw LimitExceeded on overflow.
inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) throw_size_overflow();
  return sum;
}
inline int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) throw_size_overflow();
  return product;
}

// The product of the sizes, checked for overflow; -1 if one is unknown and none is 0.
int64_t element_count(std::span<const int64_t> shape);

Dims row_major_strides(std::span<const int64_t> shape);

// Steps `index` on through `shape` in row-major order. After the last, returns false with all zeros.
inline bool next_index(Dims& index, std::span<const int64_t> shape) {
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

inline int64_t offset_of(std::span<const int64_t> index, std::span<const int64_t> strides) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) offset += index[axis] * strides[axis];
  return offset;
}

}  // namespace marquet
