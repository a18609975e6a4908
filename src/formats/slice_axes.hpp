#pragma once

#include "graph/graph.hpp"

namespace marquet {

// Where the entries of a strided slice apply, as in NumPy's indexing.
struct SliceAxes {
  Ints entries;  // Those that cut an axis,
  Ints axes;     // and the axis of each.
  Ints dropped;
  Ints added;
};

// For up to 31 entries. Each mask has a bit for each entry, as in TensorFlow.
SliceAxes slice_axes(int64_t count, int64_t rank, uint32_t ellipsis, uint32_t new_axis, uint32_t shrink);

}  // namespace marquet
