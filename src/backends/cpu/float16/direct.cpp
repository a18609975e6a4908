// A product whose rows are the input's patches. They are read where they lie if they are halves already and
// have no padding or prologue, and otherwise each block's are staged first.

#include <algorithm>

#include "backends/cpu/float16/convolutions.hpp"
#include "backends/cpu/float16/staging.hpp"

namespace marquet::cpu {
namespace {

Blocking blocking_of(const ConvProblem& problem) {
  constexpr int64_t kHalf = sizeof(Half);
  const ConvShape& shape = problem.shape;
  const int64_t depth = shape.taps() * shape.channels / shape.groups;
  const int64_t columns = shape.groups * round_up(shape.filters / shape.groups, kHalfLanes);
  const int64_t new_pixels =
      std::min(shape.y.stride, shape.y.kernel) * std::min(shape.x.stride, shape.x.kernel);
  return choose_blocking(
      {.rows = shape.pixels(),
       .columns = columns,
       .panel = kHalfPanel,
       .row_bytes = (new_pixels * shape.channels + kHalfPanel) * kHalf,
       .weight_bytes = depth * columns * kHalf,
       .tall = false},
      threads_worth(product_operations(shape.pixels(), depth, columns / kHalfLanes), problem.threads));
}

// `T` is the element of the output and the residuals.
template <class T>
class HalfDirectConvolver final : public Convolver {
 public:
  HalfDirectConvolver(const ConvProblem& problem, const Blocking& blocking)
      : shape_(problem.shape),
        products_(problem.isa),
        blocks_(problem, shape_, blocking.rows, blocking.columns < shape_.filters ? 1 : blocking.threads),
        stages_(!problem.halves->input || problem.has_prologue || shape_.y.padded() || shape_.x.padded()),
        depth_(shape_.taps() * shape_.channels / shape_.groups),
        columns_(shape_.filters / shape_.groups),
        threads_(blocking.threads),
        range_(shape_.groups == 1 ? blocking.columns
                                  : divide_up(blocking.columns, round_up(columns_, kHalfLanes)) * columns_),
        worker_halves_(stages_ ? blocks_.staged_halves() : 0) {
    traits_ = {.method = "conv",
               .scratch_bytes = checked_mul(worker_halves_, threads_ * sizeof(Half)),
               .overwrites_residual = true,
               .packing = "conv_f16",
               .packed_floats = shape_.groups * group_weights(),
               .float16 = true};
  }

  void pack(const float* filters, float* packed, Threads threads) const override {
    for (int64_t g = 0; g < shape_.groups; ++g) {
      products_.pack({filters + g * columns_ * depth_, depth_, columns_, 1, depth_, shape_.taps()},
                     packed + g * group_weights(), threads);
    }
  }

  void bind(const ImageStrides& input) override {
    const ImageStrides read = stages_ ? blocks_.staged_strides() : input;
    const int64_t channels = shape_.channels / shape_.groups;
    const bool joins_taps = shape_.x.dilation * read.pixel == channels;
    for (int64_t y = 0; y < shape_.y.kernel; ++y) {
      for (int64_t x = 0; x < (joins_taps ? 1 : shape_.x.kernel); ++x) {
        segments_.append(y * shape_.y.dilation * read.row + x * shape_.x.dilation * read.pixel,
                         joins_taps ? shape_.x.kernel * channels : channels);
      }
    }
    row_step_ = read.row * (stages_ ? blocks_.pixels.staged_y() : shape_.y).stride;
    pixel_step_ = read.pixel * (stages_ ? blocks_.pixels.staged_x() : shape_.x).stride;
  }

  void run(const ConvCall& call) const override {
    const int64_t blocks = blocks_.pixels.count();
    Threads(threads_).for_each(blocks * divide_up(shape_.filters, range_), [&](int64_t task, int worker) {
      convolve(call, blocks_.pixels[task % blocks], task / blocks * range_,
               call.scratch_as<Half>() + worker * worker_halves_);
    });
  }

  void run_row(const ConvCall& call, int64_t n, int64_t y) const override {
    const int64_t width = blocks_.pixels.width();
    for (int64_t x = 0; x < shape_.x.output; x += width) {
      convolve(call, {.n = n, .y = y, .x = x, .rows = 1, .pixels = std::min(width, shape_.x.output - x)}, 0,
               call.scratch_as<Half>());
    }
  }

 private:
  int64_t group_weights() const { return HalfProducts::packed_size(depth_, columns_); }

  void convolve(const ConvCall& call, const PixelBlock& block, int64_t first_filter, Half* scratch) const {
    if (stages_) blocks_.stage(call, block, scratch);
    const Half* const corner = stages_ ? scratch
                                       : call.input
                                             .pixels<Half>(block.n, block.y * shape_.y.stride - shape_.y.pad,
                                                           block.x * shape_.x.stride - shape_.x.pad)
                                             .data;
    const Half* patches[kMaxBlockRows];
    for (int64_t y = 0; y < block.rows; ++y) {
      for (int64_t x = 0, step = pixel_step_; x < block.pixels; ++x)
        patches[y * block.pixels + x] = corner + y * row_step_ + x * step;
    }
    const int64_t rows = has_even_rows(call, block.pixels) ? block.rows : 1;
    const int64_t end_filter = std::min(first_filter + range_, shape_.filters);
    for (int64_t filter = first_filter; filter < end_filter; filter += columns_) {
      const int64_t group = filter / columns_;
      for (int64_t y = 0; y < block.rows; y += rows) {
        products_.multiply({.a_rows = patches + y * block.pixels,
                            .a_offset = group * (shape_.channels / shape_.groups),
                            .rows = rows * block.pixels,
                            .segments = segments_.data(),
                            .depth = depth_,
                            .b = static_cast<const Half*>(call.filters) + group * group_weights() +
                                 filter % columns_ * depth_,
                            .columns = std::min(columns_, end_filter - filter)},
                           call.output.pixels<T>(block.n, block.y + y, block.x).from(0, filter),
                           epilogue_at<T>(call, block.n, block.y + y, block.x).from(0, filter));
      }
    }
  }

  ConvShape shape_;
  HalfProducts products_;
  HalfBlocks blocks_;
  bool stages_;
  int64_t depth_;
  int64_t columns_;  // Of one group.
  int threads_;
  int64_t range_;  // The filters of a task: whole panels, or whole groups.
  int64_t worker_halves_;
  DepthSegments segments_;
  // From one patch to its neighbours.
  int64_t row_step_ = 0;
  int64_t pixel_step_ = 0;
};

}  // namespace

ConvolverPtr plan_half_direct(const ConvProblem& problem) {
  if (problem.halves->output)
    return std::make_unique<HalfDirectConvolver<Half>>(problem, blocking_of(problem));
  return std::make_unique<HalfDirectConvolver<float>>(problem, blocking_of(problem));
}

}  // namespace marquet::cpu
