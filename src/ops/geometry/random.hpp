#pragma once

// The draws of the operator Random, which are those of SplitMix64 (Steele, Lea and Flood). Normal numbers
// take two each, by Box and Muller's method.

#include <cstdint>

namespace marquet {

// For a node that has none.
uint64_t system_seed();

inline constexpr uint64_t kRandomIncrement = 0x9E3779B97F4A7C15;
// Turns random_bits() into a fraction in [0, 1), which float32 holds exactly.
inline constexpr double kRandomUnit = 0x1p-24;
inline constexpr double kFullTurn = 6.283185307179586;

// Kernels for wide instruction sets call these, and must not leave copies of them.
[[gnu::always_inline]] inline uint64_t random_state(uint64_t seed, uint64_t draw) {
  return seed + (draw + 1) * kRandomIncrement;
}

// The top 24 bits of a state's draw, which the generator's last mixing step doesn't change.
[[gnu::always_inline]] inline uint64_t random_bits(uint64_t state) {
  state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9;
  return (state ^ state >> 27) * 0x94D049BB133111EB >> 40;
}

}  // namespace marquet
