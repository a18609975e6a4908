#pragma once

// A sort in linear time, for operators that rank elements.

#include <cstdint>

namespace marquet {

struct KeyedPlace {
  int64_t key;
  int64_t place;
};

// Puts the least key first, and keeps equal ones in their order. `spare` is room for as many items. It
// allocates nothing, and throws only if it is `interruptible`, which a thread pool's task can't be.
void sort_by_key(KeyedPlace* items, int64_t count, KeyedPlace* spare, bool interruptible);

}  // namespace marquet
