#include "ops/geometry/coupling.hpp"

#include <algorithm>
#include <cmath>

namespace marquet {

// The second method of Wu, Lin and Weng: minimises p'Qp, one coordinate at a time, over the p that sum to 1.
// The loose tolerance is libsvm's, and shows in the results, so it has to stay.
void couple_pairs(const float* pairs, int64_t classes, float* probabilities, float* room) {
  constexpr int kMostRounds = 100;
  const float tolerance = 0.005F / static_cast<float>(classes);
  float* const p = probabilities;
  float* const q = room;
  float* const gradient = room + classes * classes;
  for (int64_t i = 0; i < classes; ++i) q[i * classes + i] = 0;
  for (int64_t i = 0; i < classes; ++i) {
    for (int64_t j = i + 1; j < classes; ++j) {
      const float wins = *pairs++;
      const float loses = 1 - wins;
      q[i * classes + i] += loses * loses;
      q[j * classes + j] += wins * wins;
      q[i * classes + j] = q[j * classes + i] = -wins * loses;
    }
  }
  std::fill_n(p, classes, 1 / static_cast<float>(classes));
  for (int round = 0; round < kMostRounds; ++round) {
    float objective = 0;
    for (int64_t i = 0; i < classes; ++i) {
      float sum = 0;
      for (int64_t j = 0; j < classes; ++j) sum += q[i * classes + j] * p[j];
      gradient[i] = sum;
      objective += p[i] * sum;
    }
    const auto is_far = [&](float slope) { return std::abs(slope - objective) >= tolerance; };
    if (std::none_of(gradient, gradient + classes, is_far)) return;
    for (int64_t i = 0; i < classes; ++i) {
      const float* row = q + i * classes;
      const float move = (objective - gradient[i]) / row[i];
      const float shrink = 1 / (1 + move);
      p[i] += move;
      objective = (objective + move * (move * row[i] + 2 * gradient[i])) * shrink * shrink;
      for (int64_t j = 0; j < classes; ++j) {
        gradient[j] = (gradient[j] + move * row[j]) * shrink;
        p[j] *= shrink;
      }
    }
  }
}

}  // namespace marquet
