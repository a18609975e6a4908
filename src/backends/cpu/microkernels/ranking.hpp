#pragma once

// Kernels that find the best elements along an axis. NaN is the largest value, and the two zeros are equal.

#include "backends/cpu/common/isa.hpp"
#include "backends/cpu/microkernels/axis_element.hpp"
#include "ops/geometry/sorting.hpp"

namespace marquet::cpu {

// The index of the extreme in each row, or in each column.
struct Search {
  AxisElement element;
  AnyRows x;
  int64_t rows;
  int64_t columns;
  bool smallest;
  bool last;  // Among equals.
  int64_t* results;
};

// Lists elements of a row among which are its best, with keys that are least for those. The row is dealt into
// groups, and whatever is worse than the best of `wanted` groups is left out.
struct Shortlist {
  static constexpr int64_t kGroupMultiple = 16;

  AxisElement element;
  bool smallest;
  const void* x;
  int64_t count;
  int64_t wanted;
  // A multiple of kGroupMultiple from `wanted` up to `count`, or 0 to list every element.
  int64_t groups;
  // Receives them in the row's order: at most `wanted`, those of wanted * 9 / 8 groups, and kGroupMultiple
  // more.
  KeyedPlace* items;
  void* room;  // 8 bytes for each group.
};

struct RankingKernels {
  static constexpr int64_t kFew = 48;

  Isa isa;
  void (*search_rows)(const Search& search);
  void (*search_columns)(const Search& search);
  // Returns how many it has listed.
  int64_t (*shortlist)(const Shortlist& shortlist);
  // A stable sort of up to kFew of a shortlist's items.
  void (*sort_few)(AxisElement element, const KeyedPlace* items, int64_t count, KeyedPlace* sorted);
};

const RankingKernels& ranking_kernels(Isa cap);

}  // namespace marquet::cpu
