#include "formats/slice_axes.hpp"

#include "base/message.hpp"

namespace marquet {

SliceAxes slice_axes(int64_t count, int64_t rank, uint32_t ellipsis, uint32_t new_axis, uint32_t shrink) {
  const auto has = [](uint32_t mask, int64_t entry) { return (mask >> entry & 1) != 0; };
  int64_t named = 0;
  for (int64_t entry = 0; entry < count; ++entry) named += has(ellipsis | new_axis, entry) ? 0 : 1;
  require(named <= rank, "the slice names {} axes of an input of rank {}", named, rank);
  require((ellipsis & (ellipsis - 1)) == 0, "the slice has more than one ellipsis");
  SliceAxes result;
  int64_t axis = 0;
  for (int64_t entry = 0; entry < count; ++entry) {
    if (has(ellipsis, entry)) {
      axis += rank - named;
    } else if (has(new_axis, entry)) {
      result.added.push_back(axis - std::ssize(result.dropped) + std::ssize(result.added));
    } else {
      if (has(shrink, entry)) result.dropped.push_back(axis);
      result.entries.push_back(entry);
      result.axes.push_back(axis++);
    }
  }
  return result;
}

}  // namespace marquet
