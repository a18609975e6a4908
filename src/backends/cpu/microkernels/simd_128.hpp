#pragma once

// Part of simd.hpp: what the sets with four lanes and no masks have in common.

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

inline constexpr int kLanes = 4;

using F32 = float __attribute__((vector_size(16)));

struct Tail {
  MARQUET_INLINE explicit Tail(int64_t lanes) : count(static_cast<int>(lanes)) {}
  int count;
};

MARQUET_INLINE F32 load(const float* from, Tail tail) {
  F32 value{};
  if (tail.count == kLanes) {
    __builtin_memcpy(&value, from, sizeof(value));
    return value;
  }
  if (tail.count > 0) value[0] = load_as<float>(from);
  if (tail.count > 1) value[1] = load_as<float>(from + 1);
  if (tail.count > 2) value[2] = load_as<float>(from + 2);
  return value;
}

MARQUET_INLINE void store(float* to, F32 value, Tail tail) {
  if (tail.count == kLanes) {
    __builtin_memcpy(to, &value, sizeof(value));
    return;
  }
  if (tail.count > 0) to[0] = value[0];
  if (tail.count > 1) to[1] = value[1];
  if (tail.count > 2) to[2] = value[2];
}

MARQUET_INLINE F32 splat(float value) { return F32{value, value, value, value}; }

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
