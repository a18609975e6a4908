#include "ops/reference/fixed_activations.hpp"

#include <algorithm>
#include <cstdlib>
#include <iterator>

namespace marquet {
namespace {

constexpr int64_t kOne = INT16_MAX;

constexpr int64_t fixed(double real, int fraction_bits = 15) {
  return (static_cast<int64_t>(real * (2 << fraction_bits)) + 1) / 2;
}
int64_t times(int64_t a, int64_t b) { return (a * b + (1 << 14)) >> 15; }

// e^-x for a positive x: a Taylor series around -1/8 for what lies within a quarter, times a constant for
// each higher bit.
int64_t decay(int64_t x, int fraction_bits) {
  constexpr int64_t kAtEighth = fixed(0.8824969026);
  constexpr int64_t kAtPowersOfTwo[] = {fixed(0.7788007831), fixed(0.6065306597), fixed(0.3678794412),
                                        fixed(0.1353352832), fixed(0.0183156389), fixed(0.0003354626)};
  const int64_t quarters = (x - 1) >> (fraction_bits - 2);
  if (quarters >> std::size(kAtPowersOfTwo) != 0) return 0;
  const int64_t t = fixed(0.125) - ((x - (quarters << (fraction_bits - 2))) << (15 - fraction_bits));
  const int64_t square = times(t, t);
  const int64_t third_order = rounding_shift(times(square, square), 2) + times(square, t);
  const int64_t series = t + rounding_shift(times(third_order, fixed(1.0 / 3)) + square, 1);
  int64_t result = std::min(kAtEighth + times(kAtEighth, series), kOne);
  for (size_t bit = 0; bit < std::size(kAtPowersOfTwo); ++bit) {
    if ((quarters >> bit & 1) != 0) result = times(result, kAtPowersOfTwo[bit]);
  }
  return result;
}

// 2 / (1 + x) with 13 fraction bits, by three steps of Newton's method.
int64_t two_over_one_plus(int64_t x) {
  const int64_t half = (x + kOne + 1) / 2;
  int64_t inverse = fixed(48.0 / 17, 13) + times(half, -fixed(32.0 / 17, 13));
  for (int step = 0; step < 3; ++step) inverse += 4 * times(inverse, fixed(1, 13) - times(half, inverse));
  return inverse;
}

}  // namespace

int16_t fixed_sigmoid(int16_t x) {
  if (x == 0) return fixed(0.5);
  const int64_t upper = std::min(2 * two_over_one_plus(decay(std::abs(x), 12)), kOne);
  return static_cast<int16_t>(x > 0 ? upper : kOne - upper);
}

int16_t fixed_tanh(int16_t x, int fraction_bits) {
  if (x == 0) return 0;
  const int64_t size =
      std::min(4 * (two_over_one_plus(decay(std::abs(x), fraction_bits - 1)) - fixed(1, 13)), kOne);
  return static_cast<int16_t>(x > 0 ? size : -size);
}

}  // namespace marquet
