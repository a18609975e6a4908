#pragma once

namespace marquet {

// Keys's cubic convolution kernel, at a distance that is not negative.
inline double cubic_weight(double distance, double coefficient) {
  if (distance >= 2) return 0;
  if (distance >= 1) return coefficient * (((distance - 5) * distance + 8) * distance - 4);
  return ((coefficient + 2) * distance - (coefficient + 3)) * distance * distance + 1;
}

}  // namespace marquet
