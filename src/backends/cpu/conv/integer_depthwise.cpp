#include <algorithm>
#include <utility>

#include "backends/cpu/common/weights.hpp"
#include "backends/cpu/conv/methods.hpp"
#include "backends/cpu/microkernels/integer_depthwise.hpp"

namespace marquet::cpu {
namespace {

constexpr int64_t kMostTaps = 256;
constexpr int64_t kMostReach = 256;

// As DepthwiseProduct has them, with each row of taps padded to whole pairs.
IntegerFilters pack_depthwise_filters(const IntegerDepthwiseKernels& kernels, const ConvShape& shape,
                                      const FilterSource& source) {
  const int64_t row = round_up(shape.x.kernel, 2);
  const int64_t lanes = kernels.lanes;
  IntegerFilters filters;
  filters.steps = shape.y.kernel * row / 2;
  filters.weight_sums.resize(shape.filters + kSpareLanes);
  const int64_t count = checked_mul(round_up(shape.filters, lanes), 2 * filters.steps);
  filters.panels = allocate_weights(count * 2);
  auto* packed = static_cast<int16_t*>(filters.panels.get());
  std::fill_n(packed, count, 0);
  for (int64_t filter = 0; filter < shape.filters; ++filter) {
    int64_t total = 0;
    for (int64_t tap = 0; tap < shape.taps(); ++tap) {
      const uint8_t byte = source.data[filter * source.filter_stride + tap * source.tap_stride];
      const int weight =
          (source.is_signed ? int{static_cast<int8_t>(byte)} : byte) - source.zero_point(filter);
      const int64_t k = tap / shape.x.kernel * row + tap % shape.x.kernel;
      packed[((filter / lanes * filters.steps + k / 2) * lanes + filter % lanes) * 2 + k % 2] =
          static_cast<int16_t>(weight);
      filters.weight_sums[filter] += weight;
      total += std::abs(weight);
    }
    filters.largest_total = std::max(filters.largest_total, total);
  }
  return filters;
}

// A task takes a strip of an image's columns and channels from top to bottom. It pairs each input row once,
// into a ring that holds as many rows as an output reads.
class IntegerDepthwiseConvolver final : public Convolver {
 public:
  explicit IntegerDepthwiseConvolver(const ConvProblem& problem)
      : shape_(problem.shape),
        kernels_(integer_depthwise_kernels(problem.isa)),
        input_(problem.input),
        pairs_(divide_up(shape_.x.kernel, 2)),
        pair_distance_(2 * shape_.x.dilation / shape_.x.stride),
        ring_(shape_.y.kernel * shape_.y.dilation) {
    traits_.method = "depthwise";
    traits_.filters = problem.packed("depthwise", [&](const FilterSource& source) {
      return pack_depthwise_filters(kernels_, shape_, source);
    });
    traits_.multiplies = Storage::kInt16;
    const int64_t vectors = divide_up(shape_.channels, kernels_.lanes);
    // Pairing an input and finishing a sum take as long as this many steps.
    constexpr int64_t kPixelSteps = 6;
    threads_ =
        threads_worth(times(shape_.pixels(), vectors, traits_.filters->steps + kPixelSteps), problem.threads);
    // The ring and a row of sums share the first-level cache with the input and the output. Channels come in
    // whole cache lines where there are that many.
    const int64_t words = cache_sizes().l1 * 3 / 4 / sizeof(int32_t) / (shape_.y.kernel + 1);
    const int64_t unit = std::min<int64_t>(vectors * kernels_.lanes, 64);
    const int64_t longest = std::max<int64_t>(words / unit / 8 * 8, 8);
    pixels_ = std::min(round_up(divide_up(shape_.x.output, divide_up(shape_.x.output, longest)), 8),
                       shape_.x.output);
    channels_ =
        std::min(std::max<int64_t>(words / positions(pixels_) / unit, 1) * unit, vectors * kernels_.lanes);
    strips_ = divide_up(shape_.x.output, pixels_) * divide_up(shape_.channels, channels_);
    // Neighbouring steps divide rows among the threads, so each then reads what it wrote.
    bands_ = shape_.batch % threads_ == 0 ? 1 : std::min<int64_t>(threads_, shape_.y.output);
    row_words_ = channels_ * positions(pixels_);
    worker_bytes_ =
        round_up(checked_mul(ring_ * row_words_ + channels_ * pixels_, sizeof(int32_t)), kScratchBytes);
    traits_.scratch_bytes = checked_mul(worker_bytes_, threads_);
  }

  void run(const ConvCall& call) const override {
    const IntegerCall integers = call.integer_call();
    Threads(threads_).for_each(shape_.batch * bands_ * strips_, [&](int64_t task, int worker) {
      const int64_t band = task / strips_ % bands_;
      const int64_t slices = divide_up(shape_.channels, channels_);
      run_strip(integers, call.input.bytes(input_),
                reinterpret_cast<int32_t*>(call.scratch_as<uint8_t>() + worker * worker_bytes_),
                task / strips_ / bands_, band * shape_.y.output / bands_,
                (band + 1) * shape_.y.output / bands_, task % strips_ / slices * pixels_,
                task % slices * channels_);
    });
  }

 private:
  int64_t positions(int64_t pixels) const { return pixels + (pairs_ - 1) * pair_distance_; }

  void run_strip(const IntegerCall& call, Rows<const uint8_t> input, int32_t* ring, int64_t n, int64_t top,
                 int64_t bottom, int64_t x, int64_t channel) const {
    const ConvAxis& down = shape_.y;
    const ConvAxis& across = shape_.x;
    const Extent extent{std::min(pixels_, across.output - x), std::min(channels_, shape_.channels - channel)};
    PairedRow row{.pixels = {},
                  .storage = input_,
                  .outside = call.input.zero_point,
                  .width = 0,
                  .channels = extent.columns,
                  .first = x * across.stride - across.pad,
                  .step = across.stride,
                  .gap = across.dilation,
                  .positions = positions(extent.rows),
                  .words = nullptr};
    const int32_t* taps[kMostTaps];
    const int64_t vectors = divide_up(extent.columns, kernels_.lanes);
    const DepthwiseProduct product{
        taps,
        traits_.filters->steps,
        row.positions,
        extent.rows,
        vectors,
        static_cast<const int16_t*>(traits_.filters->panels.get()) + channel * traits_.filters->steps * 2,
        call.initial + channel,
        {ring + ring_ * row_words_, vectors * kernels_.lanes}};
    // The row of the padded input that each place in the ring holds.
    int64_t held[kMostReach];
    std::fill_n(held, ring_, -1);
    // With dilation, outputs that lie that far apart share their rows.
    for (int64_t phase = top; phase < std::min(bottom, top + down.dilation); ++phase) {
      for (int64_t y = phase; y < bottom; y += down.dilation) {
        int64_t place = y * down.stride % ring_;
        for (int64_t tap = 0; tap < down.kernel; ++tap, place += down.dilation) {
          if (place >= ring_) place -= ring_;
          const int64_t padded = y * down.stride + tap * down.dilation;
          row.words = ring + place * row_words_;
          if (std::exchange(held[place], padded) != padded) {
            const int64_t source = padded - down.pad;
            const bool inside = source >= 0 && source < down.input;
            row.width = inside ? across.input : 0;
            row.pixels =
                input.from(inside ? (n * down.input + source) * across.input : 0, channel * size_of(input_));
            kernels_.pair_row(row);
          }
          for (int64_t pair = 0; pair < pairs_; ++pair)
            taps[tap * pairs_ + pair] = row.words + pair * pair_distance_ * kernels_.lanes;
        }
        kernels_.multiply_depthwise(product);
        call.finish({product.sums.data, product.sums.stride}, (n * down.output + y) * across.output + x,
                    channel, extent);
      }
    }
  }

  ConvShape shape_;
  const IntegerDepthwiseKernels& kernels_;
  Storage input_;
  int64_t pairs_;          // In a row of taps.
  int64_t pair_distance_;  // In positions.
  int64_t ring_;
  int threads_ = 1;
  int64_t pixels_ = 0;  // Of a strip.
  int64_t channels_ = 0;
  int64_t strips_ = 0;
  int64_t bands_ = 1;
  int64_t row_words_ = 0;
  int64_t worker_bytes_ = 0;
};

}  // namespace

std::optional<ConvWork> count_integer_depthwise(const ConvProblem& problem) {
  const ConvShape& shape = problem.shape;
  const bool pairs_line_up = shape.x.kernel <= 2 || 2 * shape.x.dilation % shape.x.stride == 0;
  if (!shape.depthwise() || shape.filters != shape.channels || problem.input == Storage::kUint16 ||
      !pairs_line_up || shape.y.kernel * shape.y.dilation > kMostReach ||
      shape.y.kernel * divide_up(shape.x.kernel, 2) > kMostTaps) {
    return std::nullopt;
  }
  const int64_t vectors = divide_up(shape.channels, integer_depthwise_kernels(problem.isa).lanes);
  return ConvWork{.products = times(shape.pixels(), shape.y.kernel * divide_up(shape.x.kernel, 2), vectors),
                  .inputs = times(shape.batch, shape.y.reach(shape.y.output), shape.x.output, vectors),
                  .outputs = times(shape.pixels(), vectors),
                  .calls = times(shape.batch, shape.y.output, vectors)};
}

ConvolverPtr plan_integer_depthwise(const ConvProblem& problem) {
  return std::make_unique<IntegerDepthwiseConvolver>(problem);
}

}  // namespace marquet::cpu
