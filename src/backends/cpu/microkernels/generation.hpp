#pragma once

// Sequences in which each element follows from its number alone, so that threads can share them.

#include <cstdint>

#include "backends/cpu/common/isa.hpp"

namespace marquet::cpu {

// Those of the operator Random. An element takes one draw, or two if it is normal.
struct RandomNumbers {
  uint64_t seed;
  uint64_t first_draw;
  bool is_normal;
  double a;
  double b;
};

// Each writes whole blocks of kBlockElements.
struct GenerationKernels {
  Isa isa;
  void (*random)(const RandomNumbers& numbers, int64_t count, double* to);
  // start + i * delta, for i from `first`.
  void (*reals)(double start, double delta, int64_t first, int64_t count, double* to);
  void (*integers)(uint64_t start, uint64_t delta, int64_t first, int64_t count, uint64_t* to);
};

const GenerationKernels& generation_kernels(Isa cap);

}  // namespace marquet::cpu
