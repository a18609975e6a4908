// Winograd's F(2x2, 3x3) in halves: 16 products for a tile instead of 36.
//
// Its transforms only add and subtract, so its error is under twice a direct sum's, where F(4x4, 3x3) would
// have five times as much. Each output is made from its own window alone, so no tile needs a guard. The
// filters are transformed once, in float32, and then take less room than they did.

#include <algorithm>

#include "backends/cpu/common/task_grid.hpp"
#include "backends/cpu/conv/methods.hpp"
#include "backends/cpu/float16/convolutions.hpp"
#include "backends/cpu/float16/staging.hpp"

namespace marquet::cpu {
namespace {

constexpr int kTaps = 9;
// Twelve tiles of the product. With more, a block's sums would leave the first-level cache.
constexpr int64_t kMostTiles = 60;
// A cache line more than a power of two keeps the tiles in different sets.
constexpr int64_t kSkew = 32;
constexpr int64_t kTileSums = kHalfPoints * kHalfPanel + kSkew;

// With fewer in a block, the time goes into reading the weights.
constexpr int64_t kLeastTiles = 6;
// The instructions for a vector of a tile's inputs and of its outputs, and to set up a tile.
constexpr int64_t kInputOperations = 60;
constexpr int64_t kOutputOperations = 100;
constexpr int64_t kTileOperations = 100;

// Counts vector multiply-adds, or what takes as many instructions.
double operations_of(const ConvShape& tiles) {
  const int64_t vectors = divide_up(tiles.filters, kHalfLanes);
  return times(tiles.batch, std::max(tiles.y.output * tiles.x.output, kLeastTiles),
               times(kHalfPoints, tiles.channels, vectors) +
                   times(kInputOperations, divide_up(tiles.channels, kHalfLanes)) +
                   times(kOutputOperations, vectors) + kTileOperations);
}

// The values of three taps at the four points, each for `count` filters.
void evaluate_taps(const float* taps, int64_t tap_stride, float* points, int64_t point_stride,
                   int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const float first = taps[i];
    const float middle = taps[i + tap_stride];
    const float last = taps[i + 2 * tap_stride];
    points[i] = first;
    points[i + point_stride] = (first + last + middle) / 2;
    points[i + 2 * point_stride] = (first + last - middle) / 2;
    points[i + 3 * point_stride] = last;
  }
}

// A task transforms a block of tiles, then takes them through a range of filters, one panel at a time. `T` is
// the element of the output and the residuals.
template <class T>
class HalfWinogradConvolver final : public Convolver {
 public:
  explicit HalfWinogradConvolver(const ConvProblem& problem)
      : shape_(problem.shape),
        products_(problem.isa),
        threads_(threads_worth(operations_of(shape_.tiled(kHalfTile)), problem.threads)),
        tile_points_(kHalfPoints * shape_.channels + kSkew),
        blocks_(problem, shape_.tiled(kHalfTile), most_tiles(), grid().row_parts),
        segments_(shape_.channels) {
    const int64_t ranges = std::max(grid().column_parts, divide_up(threads_, blocks_.pixels.count()));
    range_ = divide_up(divide_up(shape_.filters, kHalfPanel), ranges) * kHalfPanel;
    const int64_t tiles = blocks_.pixels.largest();
    // The staged input makes way for the sums, and after them any outputs that wait to be widened.
    const int64_t outputs = kWidens ? kHalfTile * kHalfTile * blocks_.pixels.width() * kHalfPanel : 0;
    points_at_ = std::max(blocks_.staged_halves(), tiles * kTileSums + outputs);
    worker_halves_ = round_up(points_at_ + tiles * tile_points_, kScratchBytes / sizeof(Half));
    const int64_t weights = HalfProducts::packed_size(kHalfPoints * shape_.channels, shape_.filters);
    traits_ = {.method = "winograd",
               .scratch_bytes = checked_mul(worker_halves_, threads_ * sizeof(Half)),
               .overwrites_residual = true,
               .packing = "winograd_f16",
               .packed_floats = weights,
               .first_copy = weights,
               .float16 = true};
  }

  // For each panel: [point][channel][filter].
  void pack(const float* filters, float* packed, Threads threads) const override {
    const int64_t depth = kTaps * shape_.channels;
    packing_threads(depth * shape_.filters, threads)
        .for_each(divide_up(shape_.filters, kHalfPanel), [&](int64_t panel, int) {
          const int64_t first = panel * kHalfPanel;
          const int64_t columns = std::min(kHalfPanel, shape_.filters - first);
          const int64_t size = HalfProducts::packed_size(shape_.channels, columns);
          const auto room = std::make_unique_for_overwrite<float[]>((kTaps + 3 * kHalfPatch) * size);
          float* const rows = room.get() + kTaps * size;
          products_.pack({filters + first * depth, depth, columns, 1, depth, kTaps}, room.get());
          evaluate_taps(room.get(), 3 * size, rows, 3 * size, 3 * size);
          float* const points = packed + first * kHalfPoints * shape_.channels;
          for (int y = 0; y < kHalfPatch; ++y)
            evaluate_taps(rows + y * 3 * size, size, points + y * kHalfPatch * size, size, size);
        });
  }

  void run(const ConvCall& call) const override {
    const int64_t blocks = blocks_.pixels.count();
    Threads(threads_).for_each(blocks * divide_up(shape_.filters, range_), [&](int64_t task, int worker) {
      const PixelBlock tiles = blocks_.pixels[task % blocks];
      Half* const own = call.scratch_as<Half>() + worker * worker_halves_;
      const Rows<Half> points{own + points_at_, tile_points_};
      blocks_.stage(call, tiles, own);
      const int64_t row = blocks_.staged_strides().row;
      for (int64_t y = 0; y < tiles.rows; ++y) {
        products_.halves.transform_patches({.pixels = {own + y * kHalfTile * row, row},
                                            .channels = shape_.channels,
                                            .tiles = tiles.pixels,
                                            .points = points.from(y * tiles.pixels, 0)});
      }
      const Half* a_rows[kMostTiles];
      for (int64_t i = 0; i < tiles.rows * tiles.pixels; ++i) a_rows[i] = points.data + i * points.stride;
      const int64_t first = task / blocks * range_;
      const int64_t end = std::min(first + range_, shape_.filters);
      for (int64_t filter = first; filter < end; filter += kHalfPanel)
        convolve_panel(call, tiles, a_rows, filter, own);
      finish(call, outputs_of(tiles), first, end - first);
    });
  }

 private:
  static constexpr bool kWidens = std::is_same_v<T, float>;

  // Their transformed inputs take up to half the second-level cache.
  int64_t most_tiles() const {
    return std::clamp<int64_t>(cache_sizes().l2 / 2 / (tile_points_ * int64_t{sizeof(Half)}), kLeastBlockRows,
                               kMostTiles);
  }

  // A further block reads the filters again, and a further range of them transforms the input again.
  Grid grid() const {
    return choose_grid({.rows = shape_.tiled(kHalfTile).pixels(),
                        .columns = divide_up(shape_.filters, kHalfPanel),
                        .least_rows = kLeastTiles,
                        .most_rows = most_tiles(),
                        .row_cost = static_cast<double>(kInputOperations) / (kHalfPoints * kHalfPanel),
                        .column_cost = kLeastTiles},
                       threads_);
  }

  PixelBlock outputs_of(const PixelBlock& tiles) const {
    const int64_t y = tiles.y * kHalfTile;
    const int64_t x = tiles.x * kHalfTile;
    return {.n = tiles.n,
            .y = y,
            .x = x,
            .rows = std::min(tiles.rows * kHalfTile, shape_.y.output - y),
            .pixels = std::min(tiles.pixels * kHalfTile, shape_.x.output - x)};
  }

  void convolve_panel(const ConvCall& call, const PixelBlock& tiles, const Half* const* a_rows,
                      int64_t filter, Half* sums) const {
    const int64_t channels = shape_.channels;
    HalfProduct product{.a_rows = a_rows,
                        .rows = tiles.rows * tiles.pixels,
                        .segments = segments_.data(),
                        .depth = channels,
                        .b = static_cast<const Half*>(call.filters) + filter * kHalfPoints * channels,
                        .columns = std::min(kHalfPanel, shape_.filters - filter)};
    for (int point = 0; point < kHalfPoints; ++point) {
      products_.halves.multiply(product, {.c = {sums + point * kHalfPanel, kTileSums}}, {});
      product.a_offset += channels;
      product.b += HalfProducts::packed_size(channels, product.columns);
    }
    const PixelBlock block = outputs_of(tiles);
    const auto target_at = [&](int64_t y) {
      return SumTarget<T>{.c = call.output.pixels<T>(block.n, block.y + y, block.x).from(0, filter),
                          .bias = call.bias == nullptr ? nullptr : call.bias + filter,
                          .addend = call.residual.pixels<T>(block.n, block.y + y, block.x).from(0, filter)};
    };
    for (int64_t y = 0; y < block.rows; y += kHalfTile) {
      const int64_t lower = std::min(y + 1, block.rows - 1);
      HalfTiles row{.sums = {sums + y / kHalfTile * tiles.pixels * kTileSums, kTileSums},
                    .pixels = block.pixels,
                    .filters = product.columns};
      if constexpr (kWidens) {
        row.upper.c = {sums + product.rows * kTileSums, kHalfPanel};
        row.lower.c = row.upper.c.from(block.pixels, 0);
        products_.halves.transform_tiles(row);
        for (int64_t i = y; i <= lower; ++i) {
          products_.halves.widen({(i == y ? row.upper : row.lower).c.data, kHalfPanel}, block.pixels,
                                 product.columns, target_at(i));
        }
      } else {
        row.upper = target_at(y);
        row.lower = target_at(lower);
        row.bounds = bounds_of(call.activation);
        products_.halves.transform_tiles(row);
      }
    }
  }

  void finish(const ConvCall& call, const PixelBlock& block, int64_t filter, int64_t filters) const {
    const int64_t rows = has_even_rows(call, block.pixels) ? block.rows : 1;
    for (int64_t y = block.y; y < block.y + block.rows; y += rows) {
      products_.finish(call.output.pixels<T>(block.n, y, block.x).from(0, filter), rows * block.pixels,
                       filters, epilogue_at<T>(call, block.n, y, block.x).from(0, filter));
    }
  }

  ConvShape shape_;
  HalfProducts products_;
  int threads_;
  int64_t tile_points_;
  HalfBlocks blocks_;
  DepthSegments segments_;
  int64_t range_ = 0;  // The filters of a task.
  int64_t points_at_ = 0;
  int64_t worker_halves_ = 0;
};

}  // namespace

ConvolverPtr plan_half_winograd(const ConvProblem& problem) {
  const ConvShape& shape = problem.shape;
  const auto is_plain_three = [](const ConvAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (!problem.allows_winograd || problem.by_rows || !is_plain_three(shape.y) || !is_plain_three(shape.x) ||
      shape.groups != 1 || shape.channels < kHalfLanes ||
      operations_of(shape.tiled(kHalfTile)) >=
          times(shape.pixels(), kTaps, shape.channels, divide_up(shape.filters, kHalfLanes))) {
    return nullptr;
  }
  if (problem.halves->output) return std::make_unique<HalfWinogradConvolver<Half>>(problem);
  return std::make_unique<HalfWinogradConvolver<float>>(problem);
}

}  // namespace marquet::cpu
