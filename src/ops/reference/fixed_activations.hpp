#pragma once

// Sigmoid and tanh in 16-bit fixed point, bit for bit as TFLite's integer LSTM has them. They miss the true
// values by a few units, and a recurrence makes that visible. Results have 15 fraction bits.

#include <cstdint>

namespace marquet {

// x has 12 fraction bits.
int16_t fixed_sigmoid(int16_t x);
// From 9 to 15 fraction bits.
int16_t fixed_tanh(int16_t x, int fraction_bits);

// Ties round away from zero. `bits` is at least 1.
inline int64_t rounding_shift(int64_t value, int bits) {
  return (value + (int64_t{1} << (bits - 1)) - (value < 0 ? 1 : 0)) >> bits;
}

}  // namespace marquet
