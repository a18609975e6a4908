#pragma once

// Vectors of four floats, which every target has, for kernels that no backend needs to tune further.

#include <cstdint>
#include <cstring>

namespace marquet::fours {

using Four = float __attribute__((vector_size(16)));

// Of a Four or a float, at any alignment.
template <class T>
T load(const float* from) {
  T value;
  std::memcpy(&value, from, sizeof(value));
  return value;
}

template <class T>
void store(float* to, T value) {
  std::memcpy(to, &value, sizeof(value));
}

// Calls `body(index, zero)` with a Four for as long as one fits, and then with a float.
template <class Body>
void for_each_four(int64_t count, Body body) {
  int64_t index = 0;
  for (; index + 4 <= count; index += 4) body(index, Four{});
  for (; index < count; ++index) body(index, 0.0F);
}

}  // namespace marquet::fours
