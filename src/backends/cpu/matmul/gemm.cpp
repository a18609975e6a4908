#include "backends/cpu/matmul/gemm.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>
#include <vector>

#include "backends/cpu/common/task_grid.hpp"
#include "backends/cpu/common/unequal_cores.hpp"
#include "backends/cpu/matmul/sparse_gemm.hpp"
#include "backends/cpu/microkernels/half.hpp"
#include "base/os/locks.hpp"
#include "base/pool/scopes.hpp"

namespace marquet::cpu {
namespace {

// One tile of rows reads each panel once, so passes would only break up the stream.
constexpr int64_t kStreamDepth = 2048;

constexpr auto kConsecutive = [] {
  std::array<int64_t, kStreamDepth> offsets{};
  for (int64_t k = 0; k < kStreamDepth; ++k) offsets[k] = k;
  return offsets;
}();

}  // namespace

int64_t pass_depth(int64_t depth, int64_t most) {
  constexpr int64_t kLineFloats = 16;
  return depth <= most ? depth : round_up(divide_up(depth, divide_up(depth, most)), kLineFloats);
}

Bounds bounds_of(const Activation& activation) {
  if (activation.kind != Activation::Kind::kClamp) return {};
  return {activation.alpha, activation.beta, activation.alpha > Bounds().low,
          activation.beta < Bounds().high};
}

SplitEpilogue::SplitEpilogue(const Epilogue& epilogue)
    : bounds(bounds_of(epilogue.activation)),
      rest{nullptr, {}, epilogue.activation, epilogue.slopes, epilogue.late_residual} {
  if (rest.activation.kind == Activation::Kind::kClamp) rest.activation = {};
  has_rest = rest.activation.kind != Activation::Kind::kNone || rest.late_residual.data != nullptr;
}

const GemmKernels& product_kernels(Isa cap, bool allows_halves, int64_t depth, int64_t columns) {
  // Smaller products don't repay the conversion of their left side.
  constexpr int64_t kLeastSize = 32;
  const bool pays = allows_halves && depth % 2 == 0 && std::min(depth, columns) >= kLeastSize;
  const HalfKernels* half = pays ? half_kernels(cap) : nullptr;
  if (half == nullptr) return gemm_kernels(cap);
  return made_once([&] {
    GemmKernels kernels = gemm_kernels(cap);
    kernels.isa = half->isa;
    kernels.word_values = 2;
    kernels.multiply_panel = half->multiply_panel;
    kernels.stage = half->stage;
    return kernels;
  });
}

int64_t packed_size(const GemmKernels& kernels, int64_t depth, int64_t columns) {
  return depth * round_up(columns, kernels.lanes);
}

Threads packing_threads(int64_t weights, Threads threads) {
  constexpr int64_t kLeastShared = 1 << 16;
  return weights < kLeastShared ? Threads() : threads;
}

void pack(const GemmKernels& kernels, const MatrixSource& source, float* packed, Threads threads) {
  threads = packing_threads(source.depth * source.columns, threads);
  const int64_t panel_floats = source.depth * kernels.panel;
  std::vector<float> unpaired(kernels.word_values == 1 ? 0 : threads.count() * panel_floats);
  threads.for_each(divide_up(source.columns, kernels.panel), [&](int64_t index, int worker) {
    const int64_t first = index * kernels.panel;
    MatrixSource panel = source;
    panel.data += first * source.column_stride;
    panel.columns = std::min<int64_t>(kernels.panel, source.columns - first);
    float* to = packed + first * source.depth / kernels.word_values;
    if (kernels.word_values == 1) return kernels.pack_panel(panel, to);
    float* floats = &unpaired[worker * panel_floats];
    kernels.pack_panel(panel, floats);
    half_kernels(kernels.isa)->pair_rows(floats, source.depth, round_up(panel.columns, kernels.lanes), to);
  });
}

namespace {

// Has the product read a float32 copy of its b.
void widen_panel(const GemmKernels& kernels, Encoding encoding, float* room, PanelProduct& product) {
  const auto widen = short_kernels(kernels, encoding).widen;
  const int64_t width = round_up(product.columns, kernels.lanes);
  const int64_t first_floats = product.depth * std::min<int64_t>(width, kernels.panel);
  widen(std::exchange(product.b, room), first_floats, room);
  if (width > kernels.panel)
    widen(std::exchange(product.joined_b, room + first_floats), product.depth * width - first_floats,
          room + first_floats);
}

void multiply_panels(const GemmKernels& kernels, const BlockProduct& block) {
  const PackedMatrix& b = block.b;
  const SplitEpilogue split(block.epilogue);
  const bool streams = block.rows <= kTileRows && (block.a_offsets != nullptr || block.a_depth_stride == 1);
  const int64_t pass = pass_depth(b.depth, streams ? kStreamDepth : kPassDepth);
  const auto panel_at = [&](int64_t k, int64_t n) {
    const int64_t width =
        std::min<int64_t>(kernels.panel, (b.columns - n + kernels.lanes - 1) & -kernels.lanes);
    return b.at(n * b.depth + k * width);
  };
  const bool widens = block.widened != nullptr && widened_floats(kernels, block.rows, b.depth) > 0;
  PanelProduct panel{};
  panel.a_rows = block.a_rows;
  panel.a_offsets = kConsecutive.data();
  panel.rows = block.rows;
  panel.a_in_fours = block.a_offsets == nullptr ? block.a_depth_stride == 1 : block.a_run % 4 == 0;
  int64_t strided[kStreamDepth];
  if (block.a_offsets == nullptr && block.a_depth_stride != 1) {
    for (int64_t k = 0; k < pass; ++k) strided[k] = k * block.a_depth_stride;
    panel.a_offsets = strided;
  }
  const float* advanced[kMaxBlockRows];
  for (int64_t k = 0; k < b.depth; k += pass) {
    const bool last = k + pass >= b.depth;
    if (block.a_offsets != nullptr) {
      panel.a_offsets = block.a_offsets + k;
    } else if (k > 0) {
      for (int64_t r = 0; r < block.rows; ++r) advanced[r] = block.a_rows[r] + k * block.a_depth_stride;
      panel.a_rows = advanced;
    }
    panel.depth = std::min(pass, b.depth - k);
    if (last) panel.bounds = split.bounds;
    for (int64_t n = 0; n < b.columns; n += panel.columns) {
      panel.b = panel_at(k, n);
      panel.columns = b.columns - n <= kernels.widest ? b.columns - n : kernels.panel;
      if (panel.columns > kernels.panel) panel.joined_b = panel_at(k, n + kernels.panel);
      panel.c = block.c.from(0, n);
      panel.bias = k == 0 && block.epilogue.bias != nullptr ? block.epilogue.bias + n : nullptr;
      panel.addend =
          k == 0 ? block.epilogue.residual.from(0, n) : Rows<const float>{panel.c.data, panel.c.stride};
      if (!streams) {
        const int64_t next = n + panel.columns;
        panel.next_b = next < b.columns ? panel_at(k, next) : last ? nullptr : panel_at(k + pass, 0);
      }
      if (widens) widen_panel(kernels, b.encoding, block.widened, panel);
      (b.encoding == Encoding::kPlain || widens ? kernels.multiply_panel
                                                : short_kernels(kernels, b.encoding).multiply_panel)(panel);
      if (last && split.has_rest && !streams)
        kernels.finish(panel.c, block.rows, panel.columns, split.rest.from(0, n));
    }
  }
  if (split.has_rest && streams) kernels.finish(block.c, block.rows, b.columns, split.rest);
}

}  // namespace

int64_t widened_floats(const GemmKernels& kernels, int64_t rows, int64_t depth) {
  // Widening a panel into memory costs about as much as one tile's products with it.
  constexpr int64_t kLeastRows = 8 * kTileRows;
  return rows < kLeastRows ? 0 : pass_depth(depth, kPassDepth) * kernels.widest;
}

void multiply_block(const GemmKernels& kernels, const BlockProduct& block) {
  if (multiply_if_sparse(kernels, block)) return;
  const bool is_row =
      block.rows == 1 && block.a_offsets == nullptr && block.a_depth_stride == 1 && kernels.word_values == 1;
  // A small matrix lies in the cache, where a tile's several sets of sums are quicker.
  const bool is_large = block.b.columns >= kRowStreams * kernels.panel || block.b.depth > kPassDepth * 3 / 2;
  if (!is_row || !is_large) return multiply_panels(kernels, block);
  const Epilogue& epilogue = block.epilogue;
  (block.b.encoding == Encoding::kPlain ? kernels.multiply_row
                                        : short_kernels(kernels, block.b.encoding).multiply_row)(
      {block.a_rows[0], block.b.data, block.b.depth, block.b.columns, epilogue.bias, epilogue.residual.data,
       block.c.data});
  kernels.finish(block.c, 1, block.b.columns,
                 {nullptr, {}, epilogue.activation, epilogue.slopes, epilogue.late_residual});
}

int threads_worth(double vector_operations, int threads) {
  // About two microseconds, several times what it costs to hand work to another core.
  constexpr double kLeastShare = 12'000;
  const double shares = SimulatedThreads::active() ? vector_operations : vector_operations / kLeastShare;
  return static_cast<int>(std::clamp<double>(shares, 1, threads));
}

double product_operations(int64_t rows, int64_t steps, int64_t vectors) {
  // With fewer rows the time goes into reading the weights.
  constexpr int64_t kLeastRows = 3;
  return static_cast<double>(std::max(rows, kLeastRows)) * static_cast<double>(steps * vectors);
}

namespace {

// Threads take rows if there are enough of them, and otherwise columns.
Blocking choose_wide_blocking(const BlockingProblem& problem, int threads) {
  // Taller blocks are no faster, and leave a late thread nothing to give away.
  constexpr int64_t kMostRows = 16 * kTileRows;
  // Weights that take long enough to repay another block's work on a.
  constexpr int64_t kTaskBytes = 1 << 20;
  constexpr int64_t kMostTasksEach = 8;
  const int64_t most_rows = std::clamp(cache_sizes().l2 / 2 / problem.row_bytes, kLeastBlockRows, kMostRows);
  const int64_t least_blocks = divide_up(problem.rows, most_rows);
  int64_t row_blocks = round_up(least_blocks, threads);
  if (problem.rows < row_blocks * kLeastBlockRows) row_blocks = least_blocks;
  int64_t column_blocks = threads / std::gcd<int64_t>(threads, row_blocks);
  if (threads > 1 && row_blocks == 1)
    column_blocks *= std::clamp<int64_t>(problem.weight_bytes / (threads * kTaskBytes), 1, kMostTasksEach);
  if (has_slow_threads(threads))
    column_blocks = std::max(column_blocks, divide_up(kTasksPerThread * threads, row_blocks));
  const int64_t rows = divide_up(problem.rows, row_blocks);
  return {.rows = rows + (row_blocks > 1 ? rows % 2 : 0),
          .columns = divide_up(divide_up(problem.columns, problem.panel), column_blocks) * problem.panel,
          .threads = threads};
}

// For a product whose blocks of `most_rows` are too few to be shared out as they are.
Grid share_blocks(const BlockingProblem& problem, int64_t most_rows, int threads) {
  // Getting a row of a or a column of b from another core's cache or a shared one takes as long as this many
  // uses of it.
  constexpr double kFetchUses = 8;
  // Rows times bytes of weights that take some five microseconds. A shorter wait for a slow core is no loss.
  constexpr double kLeastTaskWork = 1 << 20;
  constexpr int64_t kLeastTaskPanels = 4;
  const int64_t panels = divide_up(problem.columns, problem.panel);
  const double work = static_cast<double>(problem.rows) * static_cast<double>(problem.weight_bytes) / threads;
  const auto tasks = static_cast<int>(std::clamp<double>(work / kLeastTaskWork, 1, kTasksPerThread));
  const bool is_uneven = has_slow_threads(threads);
  const Grid grid = choose_grid({.rows = problem.rows,
                                 .columns = panels,
                                 .least_rows = kTileRows,
                                 .most_rows = problem.rows,
                                 .row_cost = kFetchUses / static_cast<double>(problem.panel),
                                 .column_cost = kFetchUses},
                                is_uneven ? tasks * threads : threads);
  const int64_t rows = divide_up(problem.rows, grid.row_parts);
  const int64_t blocks = divide_up(rows, most_rows);
  if (is_uneven) return {.row_parts = grid.row_parts * blocks, .column_parts = grid.column_parts};
  // Equal cores get further cuts only where those are even and repeat nothing. Tasks are numbered down each
  // column of blocks, and a thread's must be neighbours.
  if (grid.row_parts == 1) {
    int64_t cuts =
        std::max<int64_t>(std::min(tasks / blocks, panels / grid.column_parts / kLeastTaskPanels), 1);
    while (cuts > 1 && panels % (grid.column_parts * cuts) != 0) --cuts;
    return {.row_parts = blocks, .column_parts = grid.column_parts * cuts};
  }
  const bool stays_in_cache =
      !problem.tall && problem.weight_bytes / grid.column_parts <= cache_sizes().l2 / 2;
  const int64_t cuts = stays_in_cache ? std::min<int64_t>(tasks, rows / kLeastBlockRows) : 1;
  return {.row_parts = grid.row_parts * std::max(blocks, cuts), .column_parts = grid.column_parts};
}

}  // namespace

Blocking choose_blocking(const BlockingProblem& problem, int threads) {
  if (problem.wide) return choose_wide_blocking(problem, threads);
  const auto [l1, l2] = cache_sizes();
  const int64_t rows = problem.rows;
  const int64_t panels = divide_up(problem.columns, problem.panel);
  // Weights that stay in the cache let short blocks pass by. Others are read once a block, so those are tall.
  const int64_t budget = problem.tall ? l2 : problem.weight_bytes <= l2 / 2 ? 2 * l1 : l2 / 2;
  const int64_t most_rows =
      std::clamp(budget / problem.row_bytes, kLeastBlockRows, kMaxBlockRows - kTileRows);
  Grid blocks{.row_parts = divide_up(rows, most_rows)};
  const bool has_enough = blocks.row_parts >= kTasksPerThread * threads;
  if (threads > 1 && !has_enough) blocks = share_blocks(problem, most_rows, threads);
  const int64_t block_rows = divide_up(rows, blocks.row_parts);
  // Rounding would leave few blocks uneven.
  const bool has_whole_tiles = has_enough || (threads == 1 && blocks.row_parts > 2);
  return {.rows = has_whole_tiles ? round_up(block_rows, kTileRows) : block_rows,
          .columns = divide_up(panels, blocks.column_parts) * problem.panel,
          .threads = threads};
}

Blocking choose_blocking(const GemmKernels& kernels, int64_t rows, int64_t depth, int64_t columns,
                         int threads, int64_t row_bytes) {
  return choose_blocking(
      {.rows = rows,
       .columns = columns,
       .panel = kernels.panel,
       .row_bytes = row_bytes != 0 ? row_bytes : pass_depth(depth, kPassDepth) * kFloatBytes,
       .weight_bytes = packed_size(kernels, depth, columns) * kFloatBytes,
       .tall = false},
      threads_worth(product_operations(rows, depth, divide_up(columns, kernels.lanes)), threads));
}

void multiply_rows(const GemmKernels& kernels, const Product& product) {
  const float* a_rows[kMaxBlockRows];
  for (int64_t r = 0; r < product.rows; ++r) a_rows[r] = product.a.data + r * product.a.stride;
  multiply_block(kernels, {.a_rows = a_rows,
                           .a_offsets = nullptr,
                           .a_depth_stride = product.a_depth_stride,
                           .rows = product.rows,
                           .b = product.b,
                           .c = product.c,
                           .epilogue = product.epilogue,
                           .widened = product.widened});
}

void multiply(const GemmKernels& kernels, const Product& product, Threads threads) {
  const PackedMatrix& b = product.b;
  if (product.rows == 0 || b.columns == 0) return;
  if (threads.count() == 1 && product.rows <= kLeastBlockRows) return multiply_rows(kernels, product);
  const Blocking blocking = choose_blocking(kernels, product.rows, b.depth, b.columns, threads.count());
  const int64_t row_blocks = divide_up(product.rows, blocking.rows);
  Threads(blocking.threads)
      .for_each(row_blocks * divide_up(b.columns, blocking.columns), [&](int64_t task, int) {
        const int64_t row = task % row_blocks * blocking.rows;
        const int64_t column = task / row_blocks * blocking.columns;
        multiply_rows(kernels, {.a = product.a.from(row, 0),
                                .rows = std::min(blocking.rows, product.rows - row),
                                .b = b.slice(column, std::min(blocking.columns, b.columns - column)),
                                .c = product.c.from(row, column),
                                .epilogue = product.epilogue.from(row, column),
                                .a_depth_stride = product.a_depth_stride});
      });
}

}  // namespace marquet::cpu
