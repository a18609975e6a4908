#pragma once

// How work with two axes, such as a product's rows and columns, is divided among threads.

#include <cstdint>

namespace marquet::cpu {

// A thread's share is cut into this many tasks where that costs little, so that faster threads can take some
// over.
inline constexpr int64_t kTasksPerThread = 4;

// Costs are in units of the work on one row of one column.
struct GridProblem {
  int64_t rows;
  int64_t columns;
  int64_t least_rows;  // For a thread to take, unless there are no more.
  int64_t most_rows;   // In a block. A thread with more takes several blocks.
  double row_cost;     // What a thread spends on each of its rows, however few its columns.
  double column_cost;  // What a block spends on each of its columns, however few its rows.
};

// The parts into which each axis is cut. Each thread gets at most one cell.
struct Grid {
  int64_t row_parts = 1;
  int64_t column_parts = 1;
};

// The grid whose largest cell costs least. Of equal ones it cuts the rows most, as neighbouring steps do.
Grid choose_grid(const GridProblem& problem, int threads);

}  // namespace marquet::cpu
