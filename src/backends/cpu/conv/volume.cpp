#include <algorithm>

#include "backends/cpu/conv/depthwise_volume.hpp"

namespace marquet::cpu {
namespace {

// The slices under each output slice are stacked as channels, which makes the filters two-dimensional as they
// are.
class VolumeConvolver final : public Convolver {
 public:
  VolumeConvolver(const ConvProblem& problem, const ConvAxis& depth)
      : stacked_(problem.shape),
        depth_(depth),
        slices_(problem.shape.batch * depth.output),
        threads_(problem.threads) {
    const ConvShape& shape = problem.shape;
    // Enough slices at a time to repay reading the filters.
    constexpr int64_t kWantedPixels = 2048;
    stacked_.batch = std::min(divide_up(kWantedPixels, shape.y.output * shape.x.output), slices_);
    while (slices_ % stacked_.batch != 0) --stacked_.batch;
    stacked_.channels *= depth.kernel;
    const int64_t row = shape.x.input * stacked_.channels;
    strides_ = {shape.y.input * row, row, stacked_.channels};
    stack_floats_ = round_up(stacked_.batch * strides_.batch, kScratchFloats);
    ConvProblem flat = problem;
    flat.shape = stacked_;
    flat_ = plan_convolution(flat);
    traits_ = flat_->traits();
    traits_.reads_planes = false;
    traits_.scratch_bytes = checked_add(traits_.scratch_bytes, checked_mul(stack_floats_, sizeof(float)));
  }

  void bind(const ImageStrides&) override { flat_->bind(strides_); }

  void pack(const float* filters, float* packed, Threads threads) const override {
    flat_->pack(filters, packed, threads);
  }

  void run(const ConvCall& call) const override {
    ConvCall part = call;
    part.input = {call.scratch, strides_};
    part.scratch = call.scratch_as<float>() + stack_floats_;
    const int64_t height = stacked_.y.input;
    for (int64_t first = 0; first < slices_; first += stacked_.batch) {
      Threads(threads_worth(stack_floats_, threads_))
          .for_each(stacked_.batch * height, [&](int64_t row, int) {
            stack_row(call.input, first + row / height, row % height,
                      call.scratch_as<float>() + row * strides_.row);
          });
      part.output.data = call.output.pixels(first, 0, 0).data;
      part.residual.data = call.residual.pixels(first, 0, 0).data;
      part.late_residual.data = call.late_residual.pixels(first, 0, 0).data;
      flat_->run(part);
    }
  }

 private:
  void stack_row(const InputImage& input, int64_t slice, int64_t y, float* row) const {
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
  ConvolverPtr flat_;
};

}  // namespace

ConvolverPtr plan_volume(const ConvProblem& problem, const ConvAxis& depth) {
  if (depth.kernel == 1 && depth.stride == 1 && !depth.padded() && depth.output == depth.input) {
    ConvProblem slices = problem;
    slices.shape.batch *= depth.input;
    return plan_convolution(slices);
  }
  if (ConvolverPtr depthwise = plan_depthwise_volume(problem, depth)) return depthwise;
  return std::make_unique<VolumeConvolver>(problem, depth);
}

}  // namespace marquet::cpu
