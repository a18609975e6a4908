#pragma once

// Loops over one shape for several strided operands, cut into tiles and shared among threads.

#include <algorithm>
#include <array>
#include <initializer_list>
#include <span>
#include <vector>

#include "backends/cpu/common/task_grid.hpp"
#include "backends/cpu/matmul/gemm.hpp"
#include "graph/layout.hpp"

namespace marquet::cpu {

// How many of `threads` are worth it for a step that passes over this many floats, `passes` times.
int threads_for(int64_t floats, double passes, int threads);

// Calls `body(begin, end, worker)` for parts that cover [0, count), a few for each thread.
template <class Body>
void share_out(int threads, int64_t count, const Body& body) {
  if (threads == 1 || count == 1) return body(int64_t{0}, count, 0);
  const int64_t tasks = std::min(count, kTasksPerThread * threads);
  Threads(threads).for_each(tasks, [&](int64_t task, int worker) {
    body(count * task / tasks, count * (task + 1) / tasks, worker);
  });
}

// The axes of a shape in memory order, merged wherever every operand runs on evenly. The innermost two are
// the rows and columns of a plane.
class Nest {
 public:
  // Part of a plane.
  struct Tile {
    int64_t plane = 0;
    int64_t row = 0;
    int64_t column = 0;
    int64_t rows = 1;
    int64_t columns = 1;
  };

  Nest() = default;
  // `stride(operand, axis)` gives the strides.
  template <class Stride>
  Nest(std::span<const int64_t> shape, Order order, size_t operands, const Stride& stride)
      : operands_(operands) {
    int axes[kMaxRank];  // The innermost of each merged run.
    int64_t sizes[kMaxRank];
    size_t runs = 0;
    for (size_t place = 0; place < shape.size(); ++place) {
      const int axis = order[place];
      if (shape[axis] == 1) continue;
      bool merges = runs > 0;
      for (size_t operand = 0; merges && operand < operands; ++operand)
        merges = stride(operand, axes[runs - 1]) == stride(operand, axis) * shape[axis];
      if (!merges) sizes[runs++] = 1;
      sizes[runs - 1] *= shape[axis];
      axes[runs - 1] = axis;
    }
    int64_t* next = set_sizes({sizes, runs});
    for (size_t operand = 0; operand < operands; ++operand) {
      next += rank_ - runs;
      for (size_t run = 0; run < runs; ++run) *next++ = stride(operand, axes[run]);
    }
  }
  // With the strides of each operand.
  Nest(std::span<const int64_t> shape, Order order, std::initializer_list<std::span<const int64_t>> strides);

  std::span<const int64_t> sizes() const { return {table(), rank_}; }
  std::span<const int64_t> strides(size_t operand) const { return {table() + (operand + 1) * rank_, rank_}; }
  int64_t planes() const { return planes_; }
  int64_t rows() const { return sizes()[rank_ - 2]; }
  int64_t columns() const { return sizes().back(); }
  int64_t row_stride(size_t operand) const { return strides(operand)[rank_ - 2]; }
  int64_t column_stride(size_t operand) const { return strides(operand).back(); }

  int64_t count() const { return planes_ * rows() * columns(); }
  // The element with this number, counted in memory order.
  Tile at(int64_t index) const {
    return index < columns()
               ? Tile{0, 0, index}
               : Tile{index / columns() / rows(), index / columns() % rows(), index % columns()};
  }

  // Makes an outer axis the rows, if the operand has this stride along it.
  void prefer_rows(size_t operand, int64_t stride);

  int64_t offset(size_t operand, const Tile& tile) const {
    const std::span<const int64_t> steps = strides(operand);
    size_t axis = rank_ - 2;
    int64_t sum = tile.row * steps[axis] + tile.column * steps[axis + 1];
    int64_t plane = tile.plane;
    for (; axis > 1; plane /= sizes()[axis]) {
      --axis;
      sum += plane % sizes()[axis] * steps[axis];
    }
    return sum + plane * steps[0];
  }

  // Calls `body(tile, worker)` for tiles of at most this size that cover all planes.
  template <class Body>
  void for_each_tile(int threads, int64_t most_rows, int64_t most_columns, const Body& body) const {
    const int64_t down = most_rows >= rows() ? 1 : divide_up(rows(), most_rows);
    const int64_t across = most_columns >= columns() ? 1 : divide_up(columns(), most_columns);
    share_out(threads, planes_ * down * across, [&](int64_t begin, int64_t end, int worker) {
      Tile tile;
      if (begin > 0)
        tile = {begin / across / down, begin / across % down * most_rows, begin % across * most_columns};
      for (; begin < end; ++begin) {
        tile.rows = std::min(most_rows, rows() - tile.row);
        tile.columns = std::min(most_columns, columns() - tile.column);
        body(tile, worker);
        if ((tile.column += tile.columns) < columns()) continue;
        tile.column = 0;
        if ((tile.row += tile.rows) < rows()) continue;
        tile.row = 0;
        ++tile.plane;
      }
    });
  }

  // The same for tiles of one row, which are cut at multiples of `grain` where threads would lack work.
  template <class Body>
  void for_each_run(int threads, int64_t grain, const Body& body) const {
    const bool whole = threads == 1 || is_shared_evenly(planes_ * rows(), threads);
    // Runs with a grain are strips of a matrix, which are slower to read when they are narrow.
    const int64_t parts = grain == 1 ? kTasksPerThread * threads : threads;
    for_each_tile(threads, 1, whole ? columns() : round_up(divide_up(columns(), parts), grain), body);
  }

  static bool is_shared_evenly(int64_t count, int threads) {
    return count >= 8 * threads || count % threads == 0;
  }

 private:
  // Makes room for the table, in which the strides start as zeros, and returns where they go.
  int64_t* set_sizes(std::span<const int64_t> sizes);
  const int64_t* table() const { return large_.empty() ? small_.data() : large_.data(); }

  size_t rank_ = 2;
  size_t operands_ = 0;
  int64_t planes_ = 1;
  // The sizes, then each operand's strides. Steps are bound for every new shape, so the usual table takes no
  // allocation.
  std::array<int64_t, 21> small_{};
  std::vector<int64_t> large_;
};

}  // namespace marquet::cpu
