#include "backends/cpu/microkernels/winograd.hpp"

#include <algorithm>
#include <atomic>
#include <span>
#include <vector>

#include "backends/cpu/common/task_grid.hpp"
#include "backends/cpu/common/unequal_cores.hpp"
#include "backends/cpu/conv/methods.hpp"
#include "backends/cpu/conv/winograd_guard.hpp"

namespace marquet::cpu {
namespace {

// Each block transforms the filters again, which costs as much as three more tiles. Its transformed inputs
// are read in order, so they need not fit the second-level cache.
constexpr int64_t kBlockTiles = 10 * kTileRows;
// Fewer tiles have too few sums to hide the latency of a multiply-add.
constexpr int64_t kLeastTiles = 4;

// What the work is divided among threads by: the vector multiply-adds that take as long as transforming a
// vector of a 3x3 filter, of a tile's inputs and of one output.
constexpr double kFilterOperations = 90;
constexpr double kInputOperations = 220;
constexpr double kOutputOperations = 12;

struct WinogradTile {
  int64_t n;
  int64_t y;
  int64_t x;
};

// The part of a tile's patch that lies on the image, along one axis. It is never empty.
struct Inside {
  Inside(const ConvAxis& axis, int64_t first_output)
      : origin(first_output - axis.pad),
        begin(std::max<int64_t>(-origin, 0)),
        end(std::min<int64_t>(axis.input - origin, kWinogradPatch)) {}

  int64_t nearest(int64_t place) const { return std::clamp(place, begin, end - 1); }

  int64_t origin;
  int64_t begin;
  int64_t end;
};

// A task transforms a block of tiles, then takes them through its strips of filters one after another. Tiles
// that don't suit the method are set aside, and computed directly from the same packed filters.
class WinogradConvolver final : public Convolver {
 public:
  explicit WinogradConvolver(const ConvProblem& problem)
      : shape_(problem.shape),
        gemm_(gemm_kernels(problem.isa)),
        kernels_(winograd_kernels(problem.isa)),
        channels_(round_up(shape_.channels, kWinogradChannelUnit)),
        tiles_down_(divide_up(shape_.y.output, kWinogradTile)),
        tiles_across_(divide_up(shape_.x.output, kWinogradTile)),
        tiles_(shape_.batch * tiles_down_ * tiles_across_),
        strips_(divide_up(shape_.filters, kernels_.strip)) {
    blocks_ = divide_up(tiles_, kBlockTiles);
    threads_ = threads_worth(operations(), problem.threads);
    if (threads_ > 1 && blocks_ < kTasksPerThread * threads_) share_tiles();
    pitch_ = divide_up(tiles_, blocks_) | 1;  // Odd, so that the points fall into different cache sets.
    input_floats_ = round_up(channels_, kWinogradChunk) * kWinogradPoints * pitch_;
    sum_floats_ = kWinogradPoints * pitch_ * kernels_.strip;
    // The workspace first serves as a pixel of zeros.
    const int64_t workspace = std::max<int64_t>(kWinogradChunk * kWinogradBatch * kernels_.strip, channels_);
    widened_at_ = round_up(input_floats_ + sum_floats_ + workspace, kScratchFloats);
    thread_floats_ = round_up(widened_at_ + (problem.float16_filters ? 9 * channels_ * kernels_.strip : 0),
                              kScratchFloats);
    traits_ = {.method = "winograd",
               .scratch_bytes = checked_mul(thread_floats_, threads_ * sizeof(float)),
               .overwrites_residual = true,
               .packing = "winograd",
               .packed_floats = verdict_at() + 1,
               .float16 = problem.float16_filters};
  }

  ConvWork work() const {
    return {.products = times(kWinogradPoints, vector_pairs(), std::max(tiles_, kLeastTiles)),
            .filters = times(blocks_, 9, vector_pairs()),
            .inputs = times(tiles_, kWinogradPoints, divide_up(shape_.channels, gemm_.lanes)),
            .outputs = times(tiles_, kWinogradTile * kWinogradTile, divide_up(shape_.filters, gemm_.lanes))};
  }

  void pack(const float* filters, float* packed, Threads threads) const override {
    const int64_t depth = 9 * shape_.channels;
    std::atomic<bool> suited = true;
    Threads(std::min(threads.count(), threads_)).for_each(strips_, [&](int64_t strip, int) {
      const int64_t first = strip * kernels_.strip;
      const int64_t count = std::min<int64_t>(kernels_.strip, shape_.filters - first);
      const int64_t width = round_up(count, gemm_.lanes);
      float* to = packed + first * 9 * channels_;
      gemm_.pack_panel({filters + first * depth, depth, count, 1, depth}, to);
      std::fill(to + depth * width, to + 9 * channels_ * width, 0.0F);
      if (!filters_suit_winograd(kernels_, filters + first * depth, count, depth)) suited = false;
    });
    packed[verdict_at()] = suited ? 1 : 0;
  }

  void bind(const ImageStrides&) override {
    offsets_.reserve(9 * shape_.channels);
    for (int64_t c = 0; c < shape_.channels; ++c) {
      for (int tap = 0; tap < 9; ++tap)
        offsets_.push_back((tap / 3 * kWinogradPatch + tap % 3) * shape_.channels + c);
    }
  }

  void run(const ConvCall& call) const override {
    Threads(threads_).for_each(blocks_ * strip_ranges_, [&](int64_t task, int worker) {
      const int64_t block = task % blocks_;
      const int64_t range = task / blocks_;
      const int64_t first_filter = strips_ * range / strip_ranges_ * kernels_.strip;
      const int64_t end_filter = strips_ * (range + 1) / strip_ranges_ * kernels_.strip;
      WinogradStrip strip{};
      float* inputs = call.scratch_as<float>() + worker * thread_floats_;
      strip.inputs = inputs;
      strip.tile_pitch = pitch_;
      strip.channels = channels_;
      strip.sums = inputs + input_floats_;
      strip.workspace = strip.sums + sum_floats_;
      float* const zeros = strip.workspace;
      std::fill_n(zeros, channels_, 0.0F);

      // Those that are set aside fill it from the back.
      WinogradTile tiles[kBlockTiles];
      WinogradTile* aside = std::end(tiles);
      const bool transforms = filters_suit(call);
      for_each_tile(tiles_ * block / blocks_, tiles_ * (block + 1) / blocks_, [&](const WinogradTile& tile) {
        float* to = inputs + strip.tiles * kWinogradChunk;
        const bool suits = transforms && suits_winograd(kernels_.transform_input(
                                             patch_of(call.input, tile, zeros), shape_.channels, to, pitch_));
        (suits ? tiles[strip.tiles++] : *--aside) = tile;
      });
      for (int64_t filter = first_filter; strip.tiles > 0 && filter < end_filter; filter += kernels_.strip) {
        strip.width = round_up(strip_size(filter), gemm_.lanes);
        strip.filters = strip_filters(call, filter, strip.width, inputs + widened_at_);
        kernels_.multiply(strip);
        write_outputs(call, strip, tiles, filter);
      }

      if (aside != std::end(tiles)) std::fill_n(zeros, channels_, 0.0F);
      for (const WinogradTile& tile : std::span(aside, std::end(tiles))) {
        const WinogradPatch patch = patch_of(call.input, tile, zeros);
        for (int i = 0; i < kWinogradPoints; ++i)
          std::copy_n(patch.pixels[i], shape_.channels, inputs + i * shape_.channels);
        for (int64_t filter = first_filter; filter < end_filter; filter += kernels_.strip)
          convolve_directly(call, tile, inputs, filter, strip.sums);
      }
    });
  }

 private:
  // After the filters comes a float that is 0 if they don't suit the method.
  int64_t verdict_at() const { return packed_size(gemm_, 9 * channels_, shape_.filters); }
  int64_t strip_size(int64_t first) const {
    return std::min<int64_t>(kernels_.strip, shape_.filters - first);
  }
  int64_t rows_of(const WinogradTile& tile) const {
    return std::min<int64_t>(kWinogradTile, shape_.y.output - tile.y);
  }
  int64_t pixels_of(const WinogradTile& tile) const {
    return std::min<int64_t>(kWinogradTile, shape_.x.output - tile.x);
  }

  double vector_pairs() const {
    return static_cast<double>(shape_.channels) * divide_up(shape_.filters, gemm_.lanes);
  }
  // These count vector multiply-adds.
  double filter_operations() const { return kFilterOperations * vector_pairs(); }
  double input_operations() const {
    return times(kInputOperations, tiles_, divide_up(shape_.channels, gemm_.lanes));
  }
  double operations() const {
    return work().products + times(blocks_, filter_operations()) + input_operations() +
           work().outputs * kOutputOperations;
  }

  // A further block repeats the filters' transform, and a further range of strips that of the input.
  void share_tiles() {
    const double tile_and_strip =
        (work().products + work().outputs * kOutputOperations) / times(tiles_, strips_);
    const int cells = has_slow_threads(threads_) ? kTasksPerThread * threads_ : threads_;
    const Grid grid = choose_grid({.rows = tiles_,
                                   .columns = strips_,
                                   .least_rows = kLeastTiles,
                                   .most_rows = kBlockTiles,
                                   .row_cost = input_operations() / times(tiles_, tile_and_strip),
                                   .column_cost = filter_operations() / times(strips_, tile_and_strip)},
                                  cells);
    blocks_ = round_up(blocks_, grid.row_parts);
    strip_ranges_ = grid.column_parts;
    threads_ = static_cast<int>(std::min<int64_t>(threads_, blocks_ * strip_ranges_));
  }

  bool filters_suit(const ConvCall& call) const {
    const void* verdict = filters_from(call, verdict_at());
    return traits_.float16 ? *static_cast<const uint16_t*>(verdict) != 0
                           : *static_cast<const float*>(verdict) != 0;
  }

  // A strip's filters in float32. Those of float16 are widened into `room`.
  const float* strip_filters(const ConvCall& call, int64_t filter, int64_t width, float* room) const {
    const void* stored = filters_from(call, filter * 9 * channels_);
    if (!traits_.float16) return static_cast<const float*>(stored);
    gemm_.float16.widen(stored, 9 * channels_ * width, room);
    return room;
  }

  template <class Body>
  void for_each_tile(int64_t first, int64_t end, Body body) const {
    const int64_t row = first / tiles_across_;
    WinogradTile tile{row / tiles_down_, row % tiles_down_ * kWinogradTile,
                      first % tiles_across_ * kWinogradTile};
    for (int64_t index = first; index < end; ++index) {
      body(tile);
      if ((tile.x += kWinogradTile) < shape_.x.output) continue;
      tile.x = 0;
      if ((tile.y += kWinogradTile) < shape_.y.output) continue;
      tile.y = 0;
      ++tile.n;
    }
  }

  WinogradPatch patch_of(const InputImage& input, const WinogradTile& tile, const float* zeros) const {
    const Inside down(shape_.y, tile.y);
    const Inside across(shape_.x, tile.x);
    WinogradPatch patch;
    std::fill_n(patch.pixels, kWinogradPoints, zeros);
    for (int64_t i = down.begin; i < down.end; ++i) {
      const Rows<const float> row = input.pixels(tile.n, down.origin + i, 0);
      for (int64_t j = across.begin; j < across.end; ++j)
        patch.pixels[i * kWinogradPatch + j] = row.data + (across.origin + j) * row.stride;
    }
    // Each window holds row 2 or 3 and column 2 or 3. Where that is padding, it also holds the nearest pixel.
    for (int i = 0; i < 4; ++i)
      patch.middle[i] = patch.pixels[down.nearest(2 + i / 2) * kWinogradPatch + across.nearest(2 + i % 2)];
    return patch;
  }

  // For one strip of filters. `patch` has the tile's pixels side by side.
  void convolve_directly(const ConvCall& call, const WinogradTile& tile, const float* patch, int64_t filter,
                         float* sums) const {
    const int64_t pixels = pixels_of(tile);
    const int64_t outputs = rows_of(tile) * pixels;
    const int64_t filters = strip_size(filter);
    const float* windows[kWinogradTile * kWinogradTile];
    for (int64_t i = 0; i < outputs; ++i)
      windows[i] = patch + (i / pixels * kWinogradPatch + i % pixels) * shape_.channels;
    const PackedMatrix strip = matrix_from(call, filter * 9 * channels_, 9 * shape_.channels, filters);
    multiply_block(gemm_, {windows, offsets_.data(), 1, outputs, strip, {sums, filters}, {}});
    // The output may be the residual, so it is written last.
    for (int64_t y = tile.y; y < tile.y + rows_of(tile); ++y, sums += pixels * filters) {
      gemm_.finish({sums, filters}, pixels, filters, call.epilogue(tile.n, y, tile.x).from(0, filter));
      gemm_.stage({sums, filters}, call.output.pixels(tile.n, y, tile.x).from(0, filter), pixels, filters,
                  {});
    }
  }

  void write_outputs(const ConvCall& call, const WinogradStrip& strip, const WinogradTile* tiles,
                     int64_t filter) const {
    const SplitEpilogue split(call.epilogue(0, 0, 0).from(0, filter));
    WinogradOutput output{};
    output.row_stride = call.output.strides.row;
    output.pixel_stride = call.output.strides.pixel;
    output.residual_row_stride = call.residual.strides.row;
    output.residual_pixel_stride = call.residual.strides.pixel;
    output.filters = strip_size(filter);
    output.bias = call.bias == nullptr ? nullptr : call.bias + filter;
    output.bounds = split.bounds;
    Epilogue rest = split.rest;
    for (int64_t index = 0; index < strip.tiles; ++index) {
      const WinogradTile& tile = tiles[index];
      output.data = call.output.pixels(tile.n, tile.y, tile.x).data + filter;
      output.residual = call.residual.pixels(tile.n, tile.y, tile.x).from(0, filter).data;
      output.rows = rows_of(tile);
      output.pixels = pixels_of(tile);
      kernels_.transform_output(strip.sums + index * strip.width, pitch_ * strip.width, output);
      for (int64_t y = 0; split.has_rest && y < output.rows; ++y) {
        rest.late_residual = call.late_residual.pixels(tile.n, tile.y + y, tile.x).from(0, filter);
        gemm_.finish({output.data + y * output.row_stride, output.pixel_stride}, output.pixels,
                     output.filters, rest);
      }
    }
  }

  ConvShape shape_;
  const GemmKernels& gemm_;
  const WinogradKernels& kernels_;
  int64_t channels_;
  int64_t tiles_down_;
  int64_t tiles_across_;
  int64_t tiles_;
  int64_t strips_;
  int64_t blocks_ = 1;
  int64_t strip_ranges_ = 1;
  int threads_ = 1;
  int64_t pitch_ = 0;
  int64_t input_floats_ = 0;
  int64_t sum_floats_ = 0;
  int64_t widened_at_ = 0;
  int64_t thread_floats_ = 0;
  std::vector<int64_t> offsets_;  // Of a window's elements in a patch, in the order of the packed filters.
};

// No window may lie wholly in the padding.
bool is_plain_three(const ConvAxis& axis) {
  return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1 && axis.pad < 3 &&
         axis.output - axis.pad <= axis.input;
}

}  // namespace

std::optional<ConvWork> count_winograd(const ConvProblem& problem) {
  const ConvShape& shape = problem.shape;
  // With fewer channels or filters the transforms outweigh the products, and the input may be in planes.
  if (!problem.allows_winograd || !is_plain_three(shape.y) || !is_plain_three(shape.x) || shape.groups != 1 ||
      std::min(shape.channels, shape.filters) <= kMostPlanes) {
    return std::nullopt;
  }
  return WinogradConvolver(problem).work();
}

ConvolverPtr plan_winograd(const ConvProblem& problem) {
  return std::make_unique<WinogradConvolver>(problem);
}

}  // namespace marquet::cpu
