#pragma once

// What the steps that take indices from data share.

#include <atomic>
#include <bit>
#include <cstring>

#include "backends/cpu/common/lowering.hpp"
#include "ops/reference/elements.hpp"

namespace marquet::cpu {

// Turns an index that counts from the end into one that doesn't. Returns whether it is inside the axis.
inline bool resolve(int64_t& index, int64_t size) {
  if (static_cast<uint64_t>(index) < static_cast<uint64_t>(size)) [[likely]]
    return true;
  if (index >= 0) return false;
  index += size;
  return index >= 0;
}

// Throws for the first index that is outside its axis. They come in tuples, with one for each of the sizes.
void check_indices(const void* indices, DType dtype, int64_t count, std::span<const int64_t> sizes);

// Writes indices of any integer type for one axis as resolve() makes them. Throws likewise.
void resolve_indices(const void* indices, DType dtype, int64_t count, int64_t size, int64_t* places,
                     int threads);

// Whether the node's second input is int32 or int64, its other operands are stored alike, and none is empty.
bool can_index(const Lowering& lowering, const Node& node);

inline void prefetch_bytes(const void* first, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += 64) __builtin_prefetch(static_cast<const char*>(first) + at, 0, 2);
}

// Of elements that are only moved.
struct Replace {
  template <class T>
  T operator()(T /*old*/, T update) const {
    return update;
  }
};

// Calls `body(zero)` with an unsigned integer of this size.
template <class Body>
auto with_bits(int64_t bytes, Body body) {
  return bytes == 4   ? body(uint32_t{})
         : bytes == 8 ? body(uint64_t{})
         : bytes == 2 ? body(uint16_t{})
                      : body(uint8_t{});
}

// How a scatter merges an update into an element, for numbers and vectors alike.
struct Add {
  auto operator()(auto old, auto update) const -> decltype(old) { return old + update; }
};
struct Multiply {
  auto operator()(auto old, auto update) const -> decltype(old) { return old * update; }
};
// Both give NaN if either operand is.
template <bool kLarger>
struct KeepExtreme {
  template <class T>
  T operator()(T old, T update) const {
    const T extreme = (kLarger ? update > old : update < old) ? update : old;
    const auto is_nan = update != update;  // NOLINT(misc-redundant-expression)
    if constexpr (std::is_arithmetic_v<T>) {
      return is_nan ? update : extreme;
    } else {
      return std::bit_cast<T>(std::bit_cast<decltype(is_nan)>(extreme) | is_nan);
    }
  }
};
using KeepLarger = KeepExtreme<true>;
using KeepSmaller = KeepExtreme<false>;

// Returns `body(merge, zero)` for a scatter's reduction and element type, or null if there is no such pair.
// Integers add and multiply unsigned, where overflow is defined.
template <class Body>
auto with_merge(const Node& node, const TensorType& type, Body body) -> decltype(body(Replace{}, uint8_t{})) {
  const int reduction = choice_of(node, "reduction", {"none", "add", "mul", "max", "min"});
  if (reduction == 0)
    return with_bits(dtype_size(type.dtype), [&](auto zero) { return body(Replace{}, zero); });
  const auto with_types = [&](auto wrapping, auto ordered) {
    return reduction == 1   ? body(Add{}, wrapping)
           : reduction == 2 ? body(Multiply{}, wrapping)
           : reduction == 3 ? body(KeepLarger{}, ordered)
                            : body(KeepSmaller{}, ordered);
  };
  if (type.quantization) return nullptr;
  if (type.dtype == DType::kFloat32) return with_types(float{}, float{});
  if (type.dtype == DType::kFloat64) return with_types(double{}, double{});
  if (type.dtype == DType::kInt32) return with_types(uint32_t{}, int32_t{});
  if (type.dtype == DType::kInt64) return with_types(uint64_t{}, int64_t{});
  // The sum of truth values is their largest, and the product their least.
  if (type.dtype == DType::kBool)
    return reduction == 1 || reduction == 3 ? body(KeepLarger{}, uint8_t{}) : body(KeepSmaller{}, uint8_t{});
  return nullptr;
}

// Merges a run of updates into as many elements.
template <class Merge, class T>
void merge_run(T* __restrict elements, const T* __restrict updates, int64_t count) {
  using Vector [[gnu::vector_size(16)]] = T;
  constexpr int64_t kWidth = sizeof(Vector) / sizeof(T);
  int64_t at = 0;
  for (; at + kWidth <= count; at += kWidth) {
    Vector old;
    Vector update;
    std::memcpy(&old, elements + at, sizeof(Vector));
    std::memcpy(&update, updates + at, sizeof(Vector));
    const Vector merged = Merge{}(old, update);
    std::memcpy(elements + at, &merged, sizeof(Vector));
  }
  for (; at < count; ++at) elements[at] = Merge{}(elements[at], updates[at]);
}

// Makes a scatter's output a copy of its data, unless the step works in place.
void copy_data(const Frame& frame, int64_t bytes, int threads);

}  // namespace marquet::cpu
