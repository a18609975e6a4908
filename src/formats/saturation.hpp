#pragma once

#include <cmath>

#include "graph/type.hpp"

namespace marquet {

// Whether a quantised type can hold nothing outside the bounds.
inline bool saturates_within(const TensorType& type, double low, double high) {
  if (!type.quantization) return false;
  const auto stored = [&](double bound) {
    return type.quantization->zero_points[0] +
           std::round(static_cast<float>(bound) / type.quantization->scales[0]);
  };
  return stored(low) <= static_cast<float>(lowest_of(type.dtype)) &&
         stored(high) >= static_cast<float>(highest_of(type.dtype));
}

}  // namespace marquet
