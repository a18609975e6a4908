// A convolution whose windows lie mostly in the padding, as with a large dilation or a tiny image. Each tap
// is a product of its own, over only the pixels for which it falls on the image.

#include <algorithm>

#include "backends/cpu/conv/methods.hpp"

namespace marquet::cpu {
namespace {

// The outputs for which a tap reads the input and not its padding.
struct Reached {
  Reached(const ConvAxis& axis, int64_t tap)
      : offset(tap * axis.dilation - axis.pad),
        begin(std::min(divide_up(std::max<int64_t>(-offset, 0), axis.stride), axis.output)),
        end(std::clamp(divide_up(std::max<int64_t>(axis.input - offset, 0), axis.stride), begin,
                       axis.output)) {}

  int64_t offset;
  int64_t begin;
  int64_t end;
};

// Over all the taps.
int64_t outputs_reached(const ConvAxis& axis) {
  int64_t reached = 0;
  for (int64_t tap = 0; tap < axis.kernel; ++tap)
    reached += Reached(axis, tap).end - Reached(axis, tap).begin;
  return reached;
}

// A task takes a band of output rows and a range of filters through all the taps.
class TapConvolver final : public Convolver {
 public:
  explicit TapConvolver(const ConvProblem& problem)
      : shape_(problem.shape), kernels_(gemm_kernels(problem.isa)), rows_(shape_.batch * shape_.y.output) {
    const int64_t panels = divide_up(shape_.filters, kernels_.panel);
    threads_ =
        threads_worth(times(shape_.pixels(), shape_.taps(), tap_floats() / kernels_.lanes), problem.threads);
    bands_ = divide_up(rows_, kMaxBlockRows / shape_.x.output);
    if (panels < threads_) bands_ = std::min(round_up(bands_, threads_), rows_);
    columns_ = std::min<int64_t>(divide_up(panels, threads_), 4) * kernels_.panel;
    worker_floats_ = round_up(divide_up(rows_, bands_) * shape_.x.output * columns_, kScratchFloats);
    traits_ = {.method = "conv_by_taps",
               .scratch_bytes = checked_mul(worker_floats_, threads_ * sizeof(float)),
               .packing = "conv_by_taps",
               .packed_floats = shape_.taps() * tap_floats(),
               .float16 = problem.float16_filters};
  }

  void pack(const float* filters, float* packed, Threads threads) const override {
    const int64_t taps = shape_.taps();
    for (int64_t tap = 0; tap < taps; ++tap) {
      cpu::pack(kernels_, {filters + tap, shape_.channels, shape_.filters, taps, taps * shape_.channels},
                packed + tap * tap_floats(), threads);
    }
  }

  void run(const ConvCall& call) const override {
    Threads(threads_).for_each(bands_ * divide_up(shape_.filters, columns_), [&](int64_t task, int worker) {
      const int64_t filter = task / bands_ * columns_;
      const Part part{rows_ * (task % bands_) / bands_, rows_ * (task % bands_ + 1) / bands_, filter,
                      std::min(columns_, shape_.filters - filter)};
      for_each_row(part, [&](int64_t n, int64_t y) {
        for (int64_t x = 0; x < shape_.x.output; ++x)
          std::fill_n(call.output.pixels(n, y, x).data + filter, part.columns, 0.0F);
      });
      for (int64_t tap = 0; tap < shape_.taps(); ++tap)
        add_tap(call, part, tap, call.scratch_as<float>() + worker * worker_floats_);
      for_each_row(part, [&](int64_t n, int64_t y) {
        kernels_.finish(call.output.pixels(n, y, 0).from(0, filter), shape_.x.output, part.columns,
                        call.epilogue(n, y, 0).from(0, filter));
      });
    });
  }

 private:
  struct Part {
    int64_t first_row;
    int64_t end_row;
    int64_t filter;
    int64_t columns;
  };

  int64_t tap_floats() const { return packed_size(kernels_, shape_.channels, shape_.filters); }

  template <class Body>
  void for_each_row(const Part& part, Body body) const {
    for (int64_t row = part.first_row; row < part.end_row; ++row)
      body(row / shape_.y.output, row % shape_.y.output);
  }

  void add_tap(const ConvCall& call, const Part& part, int64_t tap, float* products) const {
    const Reached down(shape_.y, tap / shape_.x.kernel);
    const Reached across(shape_.x, tap % shape_.x.kernel);
    const float* pixels[kMaxBlockRows];
    int64_t count = 0;
    for_each_row(part, [&](int64_t n, int64_t y) {
      for (int64_t x = across.begin; y >= down.begin && y < down.end && x < across.end; ++x) {
        pixels[count++] =
            call.input.pixels(n, y * shape_.y.stride + down.offset, x * shape_.x.stride + across.offset).data;
      }
    });
    if (count == 0) return;
    const PackedMatrix filters = matrix_from(call, tap * tap_floats(), shape_.channels, shape_.filters);
    multiply_block(
        kernels_,
        {pixels, nullptr, 1, count, filters.slice(part.filter, part.columns), {products, part.columns}, {}});
    Epilogue adding;
    adding.residual = {products, part.columns};
    for_each_row(part, [&](int64_t n, int64_t y) {
      if (y < down.begin || y >= down.end) return;
      kernels_.finish(call.output.pixels(n, y, across.begin).from(0, part.filter), across.end - across.begin,
                      part.columns, adding);
      adding = adding.from(across.end - across.begin, 0);
    });
  }

  ConvShape shape_;
  const GemmKernels& kernels_;
  int64_t rows_;
  int threads_ = 1;
  int64_t bands_ = 1;
  int64_t columns_ = 0;
  int64_t worker_floats_ = 0;
};

}  // namespace

std::optional<ConvWork> count_by_taps(const ConvProblem& problem) {
  // Each tap's product must be long enough to repay setting it up.
  constexpr int64_t kLeastChannels = 32;
  constexpr int64_t kLeastFilters = 16;
  const ConvShape& shape = problem.shape;
  if (shape.groups != 1 || shape.taps() == 1 || shape.channels < kLeastChannels ||
      shape.filters < kLeastFilters || shape.x.output > kMaxBlockRows || !problem.constant_filters) {
    return std::nullopt;
  }
  const int64_t vectors = divide_up(shape.filters, gemm_kernels(problem.isa).lanes);
  const int64_t rows = shape.batch * outputs_reached(shape.y);
  const double pixels = times(rows, outputs_reached(shape.x));
  return ConvWork{.products = times(pixels, shape.channels, vectors),
                  .filters = times(shape.taps(), shape.channels, vectors),
                  .outputs = times(pixels + times(shape.pixels()), vectors),
                  .calls = times(rows, shape.x.kernel)};
}

ConvolverPtr plan_by_taps(const ConvProblem& problem) { return std::make_unique<TapConvolver>(problem); }

}  // namespace marquet::cpu
