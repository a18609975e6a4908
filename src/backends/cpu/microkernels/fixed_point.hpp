#pragma once

// TFLite's 16-bit fixed-point functions, bit for bit as the reference kernels have them.

#include <cstdint>

#include "backends/cpu/common/isa.hpp"

namespace marquet::cpu {

// multiplier * 2^-(31 + shift), with a shift from 0 to 31.
struct Fraction {
  int32_t multiplier = 0;
  int32_t shift = 0;
};

// One step of an integer LSTM for one item, after its matrix products. The gates are input, forget, cell and
// output, each `size` long, which is a number of whole vectors.
struct IntegerLstmStep {
  const int32_t* from_input;
  const int32_t* from_hidden;
  int64_t size;
  Fraction input_factors[4];
  Fraction hidden_factors[4];
  bool coupled;  // The input gate is what the forget gate leaves.
  int cell_fraction_bits;
  int32_t least_cell;
  int32_t most_cell;
  Fraction output_factor;
  int32_t output_zero_point;
  int32_t* cell;
  int32_t* hidden;  // Only written.
};

// Sigmoid or tanh, as in ops/geometry/tabulate.hpp. The multiplier is below 2^15, and the shift below 31.
struct Squashing {
  const int32_t* knots;
  int32_t multiplier;
  int shift;
  bool is_tanh;
};

struct FixedPointKernels {
  Isa isa;
  int lanes;
  void (*lstm)(const IntegerLstmStep& step);
  void (*squash)(const int16_t* from, int64_t count, const Squashing& squashing, int16_t* to);
  // Between 513 knots.
  void (*interpolate)(const int16_t* from, int64_t count, const int16_t* knots, int16_t* to);
};

const FixedPointKernels& fixed_point_kernels(Isa cap);

}  // namespace marquet::cpu
