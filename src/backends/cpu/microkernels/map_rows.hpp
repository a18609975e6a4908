#pragma once

// The loops of an elementwise operation, for floats or halves.

#include "backends/cpu/microkernels/elementwise.hpp"
#include "backends/cpu/microkernels/simd_elements.hpp"
#include "backends/cpu/microkernels/simd_functions.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

#if defined(__ARM_FEATURE_FP16_VECTOR_ARITHMETIC)
MARQUET_INLINE F16 splat(Half value) {
  return vreinterpretq_f16_u16(vdupq_n_u16(static_cast<uint16_t>(value)));
}
#endif

// A repeated operand is read from a few copies of its value, with the column masked to zero, so that one loop
// serves every kind of broadcast. An unrolled function of one float takes Several.
template <int kInputs, int kUnroll, class T, class Function>
__attribute__((noinline)) void map_rows(const MappingOf<T>& mapping, Function function) {
  constexpr int64_t kStep = kUnroll * kLanesFor<T>;
  const int64_t columns = mapping.columns;
  VectorFor<T> copies[kInputs][kUnroll];
  int64_t masks[kInputs];
  unrolled<kInputs>(
      [&](int i) MARQUET_INLINE_LAMBDA { masks[i] = kInputs > 1 && mapping.operands[i].repeats ? 0 : -1; });
  for (int64_t row = 0; row < mapping.rows; ++row) {
    const T* from[kInputs];
    unrolled<kInputs>([&](int i) MARQUET_INLINE_LAMBDA {
      from[i] = mapping.operands[i].data + row * mapping.operands[i].stride;
      if (masks[i] != 0) return;
      const VectorFor<T> value = splat(*from[i]);
      unrolled<kUnroll>([&](int k) MARQUET_INLINE_LAMBDA { copies[i][k] = value; });
      from[i] = reinterpret_cast<const T*>(copies[i]);
    });
    T* to = mapping.result.data + row * mapping.result.stride;
    const auto apply = [&](int64_t column, int k, auto lanes) MARQUET_INLINE_LAMBDA {
      const auto operand = [&](int i) MARQUET_INLINE_LAMBDA {
        return load(from[i] + (column & masks[i]) + k * kLanesFor<T>, lanes);
      };
      if constexpr (kInputs == 1) {
        store(to + column + k * kLanesFor<T>, function(operand(0)), lanes);
      } else if constexpr (kInputs == 2) {
        store(to + column + k * kLanesFor<T>, function(operand(0), operand(1)), lanes);
      } else {
        store(to + column + k * kLanesFor<T>, function(operand(0), operand(1), operand(2)), lanes);
      }
    };
    int64_t column = 0;
    if constexpr (kUnroll > 1) {
      for (; column + kStep <= columns; column += kStep) {
        if constexpr (kInputs == 1 && __is_same(T, float)) {
          store_several(to + column, function(load_several(from[0] + column)));
        } else {
          unrolled<kUnroll>([&](int k) MARQUET_INLINE_LAMBDA { apply(column, k, Whole{}); });
        }
      }
    }
    for (; column + kLanesFor<T> <= columns; column += kLanesFor<T>) apply(column, 0, Whole{});
    if (column < columns) apply(column, 0, Tail(columns - column));
  }
}

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
