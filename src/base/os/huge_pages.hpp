#pragma once

#include <cstddef>
#include <vector>

namespace marquet {

// Asks for huge pages for as much of the range as they can cover. It is only a hint.
void prefer_huge_pages(void* start, size_t bytes);

// For a list with an entry for each node or value, which will be filled. The C library gives a large one
// fresh pages, and touching small ones takes longer than most passes over a graph do.
template <class T>
void reserve_large(std::vector<T>& list, size_t count) {
  if (count <= list.capacity()) return;
  list.reserve(count);
  prefer_huge_pages(list.data(), count * sizeof(T));
}

}  // namespace marquet
