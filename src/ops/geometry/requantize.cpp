#include "ops/geometry/requantize.hpp"

namespace marquet {

RowQuantization fit_row(float least, float most, bool symmetric) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  const double low = std::clamp<double>(least, -kLargest, 0);
  const double high = std::clamp<double>(most, 0, kLargest);
  if (!(low < high)) return {};
  if (symmetric) return {static_cast<float>(std::max(-low, high)) / 127, 0};
  const double scale = (high - low) / 255;
  return {static_cast<float>(scale), static_cast<int32_t>(std::round(-128 - low / scale))};
}

RowQuantization quantize_row(std::span<const float> row, bool symmetric, int8_t* stored) {
  float least = 0;
  float most = 0;
  for (const float value : row) {
    least = std::min(least, value);
    most = std::max(most, value);
  }
  const RowQuantization params = fit_row(least, most, symmetric);
  const float inverse = 1 / params.scale;
  const auto zero = static_cast<float>(params.zero_point);
  for (const float value : row) {
    const float step = std::round(zero + value * inverse);
    *stored++ =
        static_cast<int8_t>(std::isnan(step) ? zero : std::clamp(step, symmetric ? -127.f : -128.f, 127.f));
  }
  return params;
}

}  // namespace marquet
