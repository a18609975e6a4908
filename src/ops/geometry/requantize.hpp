#pragma once

// How an integer sum becomes a quantised result, in each format's arithmetic, and how floats are quantised at
// run time.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>

#include "graph/type.hpp"

namespace marquet {

// TFLite's form of a real factor: multiplier * 2^(shift - 31), with the multiplier in [2^30, 2^31) or 0.
struct FixedPoint {
  int32_t multiplier = 0;
  int32_t shift = 0;  // From -31 to 30.
};

// The factor is finite and not negative. One that is too large saturates.
inline FixedPoint fixed_point_of(double factor) {
  int shift = 0;
  int64_t multiplier = std::llround(std::ldexp(std::frexp(factor, &shift), 31));
  if (multiplier == int64_t{1} << 31) {
    multiplier /= 2;
    ++shift;
  }
  if (shift < -31) return {};
  if (shift > 30) return {std::numeric_limits<int32_t>::max(), 30};
  return {static_cast<int32_t>(multiplier), shift};
}

inline int32_t saturate_int32(int64_t value) {
  return static_cast<int32_t>(
      std::clamp<int64_t>(value, std::numeric_limits<int32_t>::min(), std::numeric_limits<int32_t>::max()));
}

// Rounds twice, as TFLite's 8-bit kernels do: the product's high half with ties up, then the shift with ties
// away from zero.
inline int32_t multiply_fixed(int32_t value, FixedPoint factor) {
  const int64_t shifted = saturate_int32(int64_t{value} * (int64_t{1} << std::max(factor.shift, 0)));
  const int64_t high = (shifted * factor.multiplier + (int64_t{1} << 30)) >> 31;
  if (factor.shift >= 0) return static_cast<int32_t>(high);
  const int64_t half = int64_t{1} << (-factor.shift - 1);
  return static_cast<int32_t>((high + half - (high < 0 ? 1 : 0)) >> -factor.shift);
}

// For the 48-bit sums of TFLite's 16-bit kernels, which keep 16 bits of the multiplier and round once.
inline int32_t multiply_fixed_wide(int64_t value, FixedPoint factor) {
  constexpr int64_t kBound = int64_t{1} << 47;
  const int64_t reduced = std::min<int64_t>((int64_t{factor.multiplier} + (1 << 15)) >> 16, 0x7FFF);
  const int64_t product = std::clamp(value, -kBound, kBound) * reduced;
  const int shift = 15 - factor.shift;
  if (shift <= 0) return saturate_int32(saturate_int32(product) * (int64_t{1} << -shift));
  return saturate_int32((product + (int64_t{1} << (shift - 1))) >> shift);
}

// Takes sums of products of inputs and weights to a per-tensor quantised output.
class Requantizer {
 public:
  Requantizer() = default;
  Requantizer(float input_scale, float weight_scale, const TensorType& output)
      : scale_(input_scale * weight_scale / output.quantization->scales[0]),
        fixed_(fixed_point_of(double{input_scale} * weight_scale / output.quantization->scales[0])),
        zero_point_(output.quantization->zero_points[0]),
        lowest_(lowest_of(output.dtype)),
        highest_(highest_of(output.dtype)),
        tflite_(output.quantization->rounding == Quantization::Rounding::kTflite),
        wide_(dtype_size(output.dtype) > 1) {}

  // The same factor for each format.
  float scale() const { return scale_; }
  FixedPoint fixed() const { return fixed_; }

  // The stored integer.
  int64_t operator()(int64_t sum) const { return std::clamp(steps(sum) + zero_point_, lowest_, highest_); }

 private:
  int64_t steps(int64_t sum) const {
    if (tflite_)
      return wide_ ? multiply_fixed_wide(sum, fixed_) : multiply_fixed(saturate_int32(sum), fixed_);
    if (sum == 0) return 0;  // Even when the scale has overflowed.
    return std::llrint(std::clamp(static_cast<float>(sum) * scale_, -0x1p40f, 0x1p40f));
  }

  float scale_ = 1;
  FixedPoint fixed_;
  int64_t zero_point_ = 0;
  int64_t lowest_ = 0;
  int64_t highest_ = 0;
  bool tflite_ = false;
  bool wide_ = false;
};

struct RowQuantization {
  float scale = 1;
  int32_t zero_point = 0;
};

// TFLite's dynamic range (`quantize_input`): the int8 parameters that fit values from `least` to `most`.
RowQuantization fit_row(float least, float most, bool symmetric);
// Fits them to a row, and quantises it. Ties round away from zero, and NaN is taken as 0.
RowQuantization quantize_row(std::span<const float> row, bool symmetric, int8_t* stored);

}  // namespace marquet
