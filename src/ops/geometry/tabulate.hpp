#pragma once

// The tables that the Tabulated operators interpolate in, made as TFLite makes them.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "base/os/locks.hpp"

namespace marquet {

inline constexpr int kKnots = 513;
using Knots = std::array<int16_t, kKnots>;

struct Int16Quantization {
  float scale;
  int32_t zero_point;

  float at(int32_t stored) const { return scale * static_cast<float>(stored - zero_point); }
};

// Each knot is moved by half the error in the middle of the stretch after it.
template <class Function>
Knots tabulate(Function function, Int16Quantization input, Int16Quantization output) {
  const float first = input.at(INT16_MIN);
  const float step = (input.at(INT16_MAX) - first) / (kKnots - 1);
  const float steps_per_unit = 65536 / (output.at(INT16_MAX) - output.at(INT16_MIN));
  const auto at = [&](float place) {
    return static_cast<float>(function(first + place * step)) * steps_per_unit;
  };
  Knots knots{};
  for (int i = 0; i < kKnots; ++i) {
    const auto place = static_cast<float>(i);
    float value = std::round(at(place));
    const float error = std::round((at(place + 1) + value) / 2) - std::round(at(place + 0.5F));
    if (i + 1 < kKnots && std::isfinite(error)) value -= std::round(error / 2);
    knots[i] = static_cast<int16_t>(std::isnan(value) ? 0 : std::clamp<float>(value, INT16_MIN, INT16_MAX));
  }
  return knots;
}

// The sigmoid of 0, 1/24, 2/24 and so on, with 16 fraction bits.
inline const std::array<int32_t, 256>& sigmoid_knots() {
  return made_once([] {
    std::array<int32_t, 256> table{32768};
    const auto sigmoid = [](double place) { return 65536 / (1 + std::exp(-place / 24)); };
    for (int place = 1; place < 256; ++place) {
      const double sag = sigmoid(place) - (sigmoid(place - 1) + sigmoid(place + 1)) / 2;
      table[place] = static_cast<int32_t>(std::lround(sigmoid(place) + sag / 8));
    }
    return table;
  });
}

// Takes a number in units of `scale` to its place among those knots, with 9 fraction bits.
struct KnotScale {
  explicit KnotScale(double scale) {
    double factor = std::min(scale * 24 * 512, 0x1p30);
    for (; factor <= INT16_MAX / 2.0 && shift <= 30; ++shift) factor *= 2;
    multiplier = static_cast<int64_t>(factor);
  }

  int64_t multiplier;
  int shift = 0;
};

}  // namespace marquet
