// Winograd's F(4, r) along the rows of an image: four outputs of r taps from r + 3 products.
//
// A kernel wider than r is cut into pieces of four taps, the last perhaps of five. A piece then starts where
// a tile does, so all pieces share one transform of the input, and each point is an ordinary convolution over
// tiles. Tiles that don't suit the method are computed again directly, from a second packing of the filters.

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "backends/cpu/conv/methods.hpp"
#include "backends/cpu/conv/winograd_guard.hpp"
#include "base/os/float_mode.hpp"
#include "base/os/locks.hpp"

namespace marquet::cpu {
namespace {

constexpr int64_t kTile = kWinogradTile;
// A task's sums stay in the second-level cache.
constexpr int64_t kRowBlockTiles = 12 * kTileRows;
constexpr int64_t kBlockFilters = 64;

// The Toom-Cook matrices. The last point is infinity.
struct Transforms {
  explicit Transforms(int count) : points(count) {
    constexpr double kPoints[] = {0, 1, -1, 2, -0.5, -2, 0.5};
    const int finite = points - 1;
    for (int p = 0; p < points; ++p) {
      // The product of (x - a) over the other finite points a, and its value at this one.
      std::array<double, kWinogradMostPoints> product{1};
      double value = 1;
      for (int other = 0; other < finite; ++other) {
        if (other == p) continue;
        for (int i = finite; i >= 0; --i)
          product[i] = (i > 0 ? product[i - 1] : 0) - kPoints[other] * product[i];
        if (p < finite) value *= kPoints[p] - kPoints[other];
      }
      std::copy_n(product.begin(), points, &input[p * points]);
      const auto power = [&](int i, int last) { return p < finite ? std::pow(kPoints[p], i) : i == last; };
      for (int i = 0; i < taps(); ++i) filter[p * points + i] = power(i, taps() - 1) / value;
      for (int i = 0; i < kTile; ++i) output[i * points + p] = power(i, kTile - 1);
    }
  }

  int taps() const { return points - (kTile - 1); }

  int points;
  std::array<float, kWinogradMostPoints * kWinogradMostPoints> input{};
  std::array<float, kWinogradMostPoints * kWinogradMostPoints> filter{};  // With zeros past the taps.
  std::array<float, kTile * kWinogradMostPoints> output{};
};

const Transforms& transforms_for(int64_t kernel) {
  const auto& all = made_once([] { return std::array{Transforms(6), Transforms(7), Transforms(8)}; });
  return all[kernel == 3 ? 0 : kernel % kTile == 1 ? 2 : 1];
}

// With a dilation of d, a span of 4d outputs is d interleaved tiles. A task has some spans of some rows.
class RowWinogradConvolver final : public Convolver {
 public:
  explicit RowWinogradConvolver(const ConvProblem& problem)
      : shape_(problem.shape),
        gemm_(gemm_kernels(problem.isa)),
        kernels_(winograd_kernels(problem.isa)),
        transforms_(transforms_for(shape_.x.kernel)),
        pieces_(divide_up(shape_.x.kernel - transforms_.taps(), kTile) + 1),
        depth_(shape_.y.kernel * pieces_ * shape_.channels),
        spans_(divide_up(shape_.x.output, kTile * shape_.x.dilation)),
        direct_(plan_pixels(shape_, problem.isa)) {
    const int64_t dilation = shape_.x.dilation;
    threads_ = threads_worth(tile_products() * shape_.pixels() / kTile, problem.threads);
    const int64_t tiles = shape_.batch * shape_.y.output * spans_ * dilation;
    // Few channels and filters leave room for more rows, which then share the rows under them.
    const int64_t tile_bytes =
        transforms_.points * (shape_.channels + std::min(shape_.filters, kBlockFilters)) * sizeof(float);
    const int64_t most =
        std::clamp(cache_sizes().l2 / 2 / tile_bytes, kRowBlockTiles, kMaxBlockRows - kRowBlockTiles);
    const int64_t wanted = divide_up(tiles, round_up(divide_up(tiles, most), threads_));
    span_blocks_ = divide_up(spans_, divide_up(wanted, dilation));
    block_spans_ = divide_up(spans_, span_blocks_);
    row_blocks_ = divide_up(shape_.y.output, std::max<int64_t>(wanted / (block_spans_ * dilation), 1));
    block_rows_ = divide_up(shape_.y.output, row_blocks_);
    row_floats_ = (block_spans_ + pieces_ - 1) * dilation * shape_.channels;
    point_floats_ = round_up(shape_.y.reach(block_rows_) * row_floats_, kScratchFloats) + kScratchFloats;
    sum_floats_ = (block_tiles() | 1) * std::min(round_up(shape_.filters, 16), kBlockFilters);
    // The sums' place first serves as a pixel of zeros.
    const int64_t own_floats =
        transforms_.points * (point_floats_ + sum_floats_) + round_up(shape_.channels, kScratchFloats);
    magnitudes_at_ = std::max<int64_t>(own_floats, direct_->traits().scratch_bytes / sizeof(float));
    const int64_t magnitudes = (shape_.y.reach(block_rows_) + 1) * mixed_pixels(block_spans_);
    thread_floats_ = magnitudes_at_ + round_up(magnitudes, kScratchFloats);
    traits_ = {.method = "winograd_rows",
               .scratch_bytes = checked_mul(thread_floats_, threads_ * sizeof(float)),
               .packing = "winograd_rows",
               .packed_floats = verdict_at() + 1,
               .first_copy = direct_at()};
  }

  ConvWork work() const {
    const int64_t points = transforms_.points;
    const double tiles = times(shape_.batch, shape_.y.output, spans_, shape_.x.dilation);
    const double blocks = times(shape_.batch, row_blocks_, span_blocks_);
    const double input_tiles = times(blocks, shape_.y.reach(block_rows_), row_floats_ / shape_.channels);
    // The transforms are small dense matrices.
    return {.products = tiles * tile_products(),
            .filters = blocks * tile_products(),
            .inputs = times(input_tiles, points * points, divide_up(shape_.channels, gemm_.lanes)),
            .outputs = times(tiles, points * kTile, filter_vectors()),
            .calls = input_tiles + times(tiles, divide_up(shape_.filters, kBlockFilters))};
  }

  void pack(const float* filters, float* packed, Threads threads) const override;

  void bind(const ImageStrides& input) override {
    direct_->bind(input);
    offsets_.reserve(depth_);
    for (int64_t y = 0; y < shape_.y.kernel; ++y) {
      for (int64_t piece = 0; piece < pieces_; ++piece) {
        const int64_t start =
            y * shape_.y.dilation * row_floats_ + piece * shape_.x.dilation * shape_.channels;
        for (int64_t c = 0; c < shape_.channels; ++c) offsets_.push_back(start + c);
      }
    }
  }

  void run(const ConvCall& call) const override {
    Threads(threads_).for_each(shape_.batch * row_blocks_ * span_blocks_, [&](int64_t task, int worker) {
      const int64_t across = task % span_blocks_;
      const int64_t down = task / span_blocks_ % row_blocks_;
      SpanBlock block{task / span_blocks_ / row_blocks_,
                      shape_.y.output * down / row_blocks_,
                      0,
                      spans_ * across / span_blocks_,
                      0,
                      call.scratch_as<float>() + worker * thread_floats_};
      block.rows = shape_.y.output * (down + 1) / row_blocks_ - block.y;
      block.spans = spans_ * (across + 1) / span_blocks_ - block.span;
      const auto* const filters = static_cast<const float*>(call.filters);
      if (filters[verdict_at()] == 0) {
        for (int64_t row = 0; row < block.rows; ++row) convolve_directly(call, block, row, 0, block.spans);
        return;
      }
      transform_inputs(call.input, block);
      for (int64_t filter = 0; filter < shape_.filters; filter += kBlockFilters) {
        const int64_t count = std::min(kBlockFilters, shape_.filters - filter);
        multiply(filters, block, filter, count);
        write_outputs(call, block, filter, count);
      }
      for (int64_t row = 0; row < block.rows; ++row) redo_unsuited_spans(call, block, row);
    });
  }

 private:
  struct SpanBlock {
    int64_t n;
    int64_t y;
    int64_t rows;
    int64_t span;
    int64_t spans;
    float* inputs;  // [point][row][tile][channel], followed by the sums: [point][row][tile][filter]
  };

  int64_t block_tiles() const { return block_rows_ * block_spans_ * shape_.x.dilation; }
  double filter_vectors() const { return divide_up(shape_.filters, gemm_.lanes); }
  double tile_products() const { return transforms_.points * filter_vectors() * depth_; }
  float* sums_of(const SpanBlock& block) const { return block.inputs + transforms_.points * point_floats_; }
  // After the transformed filters come the direct method's, then a float that is 0 if only those may be used.
  int64_t direct_at() const { return transforms_.points * packed_size(gemm_, depth_, shape_.filters); }
  int64_t verdict_at() const { return direct_at() + direct_->traits().packed_floats; }

  // A tile mixes this many pixels of a row, a dilation apart. Its outputs may not read the last few.
  int64_t tile_reach() const { return (pieces_ - 1) * kTile + transforms_.points; }
  int64_t mixed_pixels(int64_t spans) const {
    return ((spans - 1) * kTile + tile_reach()) * shape_.x.dilation;
  }
  // Of the pixels that the block mixes, for each input row. Row -1 is working room.
  float* magnitudes_of(const SpanBlock& block, int64_t row) const {
    return block.inputs + magnitudes_at_ + (row + 1) * mixed_pixels(block.spans);
  }

  // Calls `body(x)` with the first output of each tile in turn.
  template <class Body>
  void for_each_tile(int64_t first_span, int64_t spans, Body body) const {
    const int64_t dilation = shape_.x.dilation;
    for (int64_t span = first_span; span < first_span + spans; ++span) {
      for (int64_t phase = 0; phase < dilation; ++phase) body(span * kTile * dilation + phase);
    }
  }

  void transform_inputs(const InputImage& input, const SpanBlock& block) const {
    float* zeros = sums_of(block);
    std::fill_n(zeros, shape_.channels, 0.0F);
    for (int64_t row = 0; row < shape_.y.reach(block.rows); ++row) {
      const int64_t y = block.y * shape_.y.stride - shape_.y.pad + row;
      const uint64_t width = y >= 0 && y < shape_.y.input ? shape_.x.input : 0;
      const Rows<const float> pixels = input.pixels(block.n, width == 0 ? 0 : y, 0);
      float* tile = block.inputs + row * row_floats_;
      for_each_tile(block.span, block.spans + pieces_ - 1, [&](int64_t first) {
        const float* from[kWinogradMostPoints];
        float* to[kWinogradMostPoints];
        for (int p = 0; p < transforms_.points; ++p) {
          const uint64_t x = first + p * shape_.x.dilation - shape_.x.pad;
          from[p] = x < width ? pixels.data + x * pixels.stride : zeros;
          to[p] = tile + p * point_floats_;
        }
        kernels_.combine(from, transforms_.points, transforms_.input.data(), to, transforms_.points,
                         shape_.channels);
        tile += shape_.channels;
      });
      const int64_t left = block.span * kTile * shape_.x.dilation - shape_.x.pad;
      const int64_t begin = std::max<int64_t>(left, 0);
      const int64_t end = std::min<int64_t>(left + mixed_pixels(block.spans), width);
      float* magnitudes = magnitudes_of(block, row);
      std::fill_n(magnitudes, mixed_pixels(block.spans), 0.0F);
      if (begin < end)
        kernels_.measure(pixels.from(begin, 0), end - begin, shape_.channels, magnitudes + (begin - left));
    }
  }

  // `columns` has the magnitudes of the columns of pixels from the tile's first on.
  TileRange range_of(const float* columns, int64_t outputs) const {
    const auto largest = [&](int64_t begin, int64_t end) {
      float found = 0;
      for (int64_t i = begin; i < end; ++i) found = std::max(found, columns[i * shape_.x.dilation]);
      return found;
    };
    const int64_t taps = shape_.x.kernel;
    // Nearly always, the columns that all four outputs read are enough.
    TileRange range{largest(0, tile_reach()), largest(kTile - 1, taps)};
    if (suits_winograd(range)) return range;
    range.least_window = range.largest;
    for (int64_t i = 0; i < outputs; ++i)
      range.least_window = std::min(range.least_window, largest(i, i + taps));
    return range;
  }

  void redo_unsuited_spans(const ConvCall& call, const SpanBlock& block, int64_t row) const {
    const int64_t dilation = shape_.x.dilation;
    const int64_t pixels = mixed_pixels(block.spans);
    const float* columns = magnitudes_of(block, row * shape_.y.stride);
    for (int64_t tap = 1; tap < shape_.y.kernel; ++tap) {
      const float* below = magnitudes_of(block, row * shape_.y.stride + tap * shape_.y.dilation);
      float* merged = magnitudes_of(block, -1);
      std::transform(columns, columns + pixels, below, merged,
                     [](float a, float b) { return std::max(a, b); });
      columns = merged;
    }
    const int64_t outputs = shape_.x.output - block.span * kTile * dilation;
    int64_t first_unsuited = 0;
    for (int64_t span = 0; span < block.spans; ++span) {
      bool suits = true;
      for_each_tile(span, 1, [&](int64_t x) {
        const int64_t left = outputs - x;
        const int64_t count = left >= kTile * dilation ? kTile : divide_up(left, dilation);
        suits = suits && (left <= 0 || suits_winograd(range_of(columns + x, count)));
      });
      if (!suits) continue;
      if (first_unsuited < span) convolve_directly(call, block, row, first_unsuited, span);
      first_unsuited = span + 1;
    }
    if (first_unsuited < block.spans) convolve_directly(call, block, row, first_unsuited, block.spans);
  }

  // The row and the spans are counted within the block, whose transformed inputs are overwritten.
  void convolve_directly(ConvCall call, const SpanBlock& block, int64_t row, int64_t first_span,
                         int64_t end_span) const {
    const int64_t span_pixels = kTile * shape_.x.dilation;
    call.filters = filters_from(call, direct_at());
    call.scratch = block.inputs;
    direct_->run_pixels(call, block.n, block.y + row, (block.span + first_span) * span_pixels,
                        std::min((block.span + end_span) * span_pixels, shape_.x.output));
  }

  void multiply(const float* filters, const SpanBlock& block, int64_t filter, int64_t count) const {
    const int64_t across = block.spans * shape_.x.dilation;
    for (int p = 0; p < transforms_.points; ++p) {
      const float* tiles[kMaxBlockRows];
      for (int64_t row = 0; row < block.rows; ++row) {
        const float* first = block.inputs + p * point_floats_ + row * shape_.y.stride * row_floats_;
        for (int64_t i = 0; i < across; ++i) tiles[row * across + i] = first + i * shape_.channels;
      }
      const PackedMatrix matrix{filters + p * packed_size(gemm_, depth_, shape_.filters), depth_,
                                shape_.filters};
      multiply_block(gemm_, {.a_rows = tiles,
                             .a_offsets = offsets_.data(),
                             .a_depth_stride = 1,
                             .rows = block.rows * across,
                             .b = matrix.slice(filter, count),
                             .c = {sums_of(block) + p * sum_floats_, round_up(count, gemm_.lanes)},
                             .epilogue = {},
                             .a_run = shape_.channels});
    }
  }

  void write_outputs(const ConvCall& call, const SpanBlock& block, int64_t filter, int64_t count) const {
    const int64_t dilation = shape_.x.dilation;
    const int64_t left = block.span * kTile * dilation;
    const int64_t right = std::min(left + block.spans * kTile * dilation, shape_.x.output);
    const float* sums = sums_of(block);
    for (int64_t y = block.y; y < block.y + block.rows; ++y) {
      const Rows<float> row = call.output.pixels(block.n, y, 0).from(0, filter);
      for_each_tile(block.span, block.spans, [&](int64_t x) {
        const float* from[kWinogradMostPoints];
        float* to[kTile];
        for (int p = 0; p < transforms_.points; ++p) from[p] = sums + p * sum_floats_;
        int64_t outputs = 0;
        for (; outputs < kTile && x < right; x += dilation) to[outputs++] = row.data + x * row.stride;
        kernels_.combine(from, transforms_.points, transforms_.output.data(), to, outputs, count);
        sums += round_up(count, gemm_.lanes);
      });
      gemm_.finish(row.from(left, 0), right - left, count, call.epilogue(block.n, y, left).from(0, filter));
    }
  }

  ConvShape shape_;
  const GemmKernels& gemm_;
  const WinogradKernels& kernels_;
  const Transforms& transforms_;
  int64_t pieces_;
  int64_t depth_;
  int64_t spans_;  // Of a row.
  std::unique_ptr<PixelConvolver> direct_;
  int threads_ = 1;
  int64_t span_blocks_ = 0;
  int64_t block_spans_ = 0;
  int64_t row_blocks_ = 0;
  int64_t block_rows_ = 0;
  int64_t row_floats_ = 0;
  int64_t point_floats_ = 0;
  int64_t sum_floats_ = 0;
  int64_t magnitudes_at_ = 0;
  int64_t thread_floats_ = 0;
  std::vector<int64_t> offsets_;
};

// Each panel's filters are first packed as they are, which puts the filters along the vectors.
void RowWinogradConvolver::pack(const float* filters, float* packed, Threads threads) const {
  const SubnormalsAsZeros flushing;
  const int64_t plain_depth = shape_.taps() * shape_.channels;
  const int64_t matrix_floats = packed_size(gemm_, depth_, shape_.filters);
  // Room for one panel, and a tap of zeros after it.
  const int64_t room = (plain_depth + shape_.channels) * gemm_.panel;
  std::vector<float> plain(threads.count() * room);
  threads.for_each(divide_up(shape_.filters, gemm_.panel), [&](int64_t index, int worker) {
    const int64_t first = index * gemm_.panel;
    const int64_t count = std::min<int64_t>(gemm_.panel, shape_.filters - first);
    const int64_t tap_floats = shape_.channels * round_up(count, gemm_.lanes);
    float* panel = &plain[worker * room];
    gemm_.pack_panel({filters + first * plain_depth, plain_depth, count, 1, plain_depth, shape_.taps()},
                     panel);
    for (int64_t i = 0; i < shape_.y.kernel * pieces_; ++i) {
      const int64_t start = i % pieces_ * kTile;
      const int64_t taps = i % pieces_ == pieces_ - 1 ? shape_.x.kernel - start : kTile;
      const float* from[kWinogradMostPoints];
      float* to[kWinogradMostPoints];
      for (int p = 0; p < transforms_.points; ++p) {
        from[p] = panel + (p < taps ? (i / pieces_ * shape_.x.kernel + start + p) * tap_floats
                                    : plain_depth * gemm_.panel);
        to[p] = packed + p * matrix_floats + first * depth_ + i * tap_floats;
      }
      kernels_.combine(from, transforms_.points, transforms_.filter.data(), to, transforms_.points,
                       tap_floats);
    }
  });
  direct_->pack(filters, packed + direct_at(), threads);
  packed[verdict_at()] = filters_suit_winograd(kernels_, filters, shape_.filters, plain_depth) ? 1 : 0;
}

}  // namespace

std::optional<ConvWork> count_row_winograd(const ConvProblem& problem) {
  const ConvShape& shape = problem.shape;
  // Transformed filters can't stay float16, and would take six times the room.
  if (!problem.allows_winograd || !problem.constant_filters || problem.float16_filters || shape.groups != 1 ||
      shape.x.kernel < 3 || shape.x.stride != 1 || shape.x.dilation > kRowBlockTiles ||
      std::min(shape.channels, shape.filters) <= kMostPlanes) {
    return std::nullopt;
  }
  return RowWinogradConvolver(problem).work();
}

ConvolverPtr plan_row_winograd(const ConvProblem& problem) {
  return std::make_unique<RowWinogradConvolver>(problem);
}

}  // namespace marquet::cpu
