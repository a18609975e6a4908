#pragma once

#include <cstddef>
#include <span>

namespace marquet {

// Rotary embedding of one head, in place. Its pairs are neighbours, or else lie as many apart as there are
// angles.
inline void rotate_pairs(double* head, std::span<const double> cosines, std::span<const double> sines,
                         bool interleaved) {
  for (size_t i = 0; i < cosines.size(); ++i) {
    double& real = head[interleaved ? 2 * i : i];
    double& imaginary = head[interleaved ? 2 * i + 1 : cosines.size() + i];
    const double turned = real * cosines[i] - imaginary * sines[i];
    imaginary = real * sines[i] + imaginary * cosines[i];
    real = turned;
  }
}

}  // namespace marquet
