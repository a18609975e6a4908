#include <algorithm>

#include "backends/cpu/conv/convolution.hpp"

namespace marquet::cpu {
namespace {

// The slices under each output slice are stacked as channels, which makes the filters two-dimensional as they
// are.
class VolumeConvolver final : public Convolver {
 public:
  VolumeConvolver(const ConvShape& shape, const ConvAxis& depth, const ConvOptions& options)
      : stacked_(shape), depth_(depth), slices_(shape.batch * depth.output), threads_(options.threads) {
    // Enough slices at a time to repay reading the filters.
    constexpr int64_t kWantedPixels = 2048;
    stacked_.batch = std::min(divide_up(kWantedPixels, shape.y.output * shape.x.output), slices_);
    while (slices_ % stacked_.batch != 0) --stacked_.batch;
    stacked_.channels *= depth.kernel;
    const int64_t row = shape.x.input * stacked_.channels;
    strides_ = {shape.y.input * row, row, stacked_.channels};
    stack_floats_ = round_up(stacked_.batch * strides_.batch, kScratchUnit);
    flat_ = plan_convolution(stacked_, options);
  }

  const char* method() const override { return flat_->method(); }
  bool uses_halves() const override { return flat_->uses_halves(); }
  int64_t packed_floats() const override { return flat_->packed_floats(); }
  int64_t scratch_floats() const override { return stack_floats_ + flat_->scratch_floats(); }
  bool overwrites_residual() const override { return flat_->overwrites_residual(); }
  void bind(const ImageStrides&) override { flat_->bind(strides_); }

  void pack(const float* filters, float* packed, Threads threads) const override {
    flat_->pack(filters, packed, threads);
  }

  void run(const ConvCall& call) const override {
    ConvCall part = call;
    part.input = {call.scratch, strides_};
    part.scratch += stack_floats_;
    const int64_t height = stacked_.y.input;
    for (int64_t first = 0; first < slices_; first += stacked_.batch) {
      Threads(threads_worth(stack_floats_, threads_))
          .for_each(stacked_.batch * height, [&](int64_t row, int) {
            stack_row(call.input, first + row / height, row % height, call.scratch + row * strides_.row);
          });
      part.output.data = call.output.pixels(first, 0, 0).data;
      part.residual.data = call.residual.pixels(first, 0, 0).data;
      part.late_residual.data = call.late_residual.pixels(first, 0, 0).data;
      flat_->run(part);
    }
  }

 private:
  void stack_row(const Image<const float>& input, int64_t slice, int64_t y, float* row) const {
    const int64_t channels = stacked_.channels / depth_.kernel;
    for (int64_t tap = 0; tap < depth_.kernel; ++tap) {
      const int64_t z = slice % depth_.output * depth_.stride - depth_.pad + tap * depth_.dilation;
      const bool inside = z >= 0 && z < depth_.input;
      Rows<const float> from = input.pixels(inside ? slice / depth_.output * depth_.input + z : 0, y, 0);
      float* to = row + tap;
      for (int64_t x = 0; x < stacked_.x.input; ++x, from.data += from.stride) {
        for (int64_t c = 0; c < channels; ++c, to += depth_.kernel) *to = inside ? from.data[c] : 0;
      }
    }
  }

  ConvShape stacked_;
  ConvAxis depth_;
  int64_t slices_;
  int threads_;
  ImageStrides strides_;
  int64_t stack_floats_ = 0;
  std::unique_ptr<Convolver> flat_;
};

}  // namespace

std::unique_ptr<Convolver> plan_volume(const ConvShape& shape, const ConvAxis& depth,
                                       const ConvOptions& options) {
  return std::make_unique<VolumeConvolver>(shape, depth, options);
}

}  // namespace marquet::cpu
