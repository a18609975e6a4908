#include <algorithm>

#include "backends/cpu/conv/depthwise_volume.hpp"

namespace marquet::cpu {
namespace {

// The slices under each output slice are stacked as channels, which makes the filters two-dimensional as they
// are.
// `T` has the size of an input's element.
template <class T>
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
    stack_bytes_ = round_up(checked_mul(stacked_.batch * strides_.batch, sizeof(T)), kScratchBytes);
    ConvProblem flat = problem;
    flat.shape = stacked_;
    flat_ = plan_convolution(flat);
    traits_ = flat_->traits();
    traits_.reads_planes = false;
    traits_.scratch_bytes = checked_add(traits_.scratch_bytes, stack_bytes_);
  }

  void bind(const ImageStrides&) override { flat_->bind(strides_); }

  void pack(const float* filters, float* packed, Threads threads) const override {
    flat_->pack(filters, packed, threads);
  }

  void run(const ConvCall& call) const override {
    ConvCall part = call;
    part.input = {call.scratch, strides_};
    part.scratch = call.scratch_as<uint8_t>() + stack_bytes_;
    const IntegerCall* integers = call.integers;
    const Storage result = integers == nullptr ? Storage::kFloat32 : integers->quantized->params.storage;
    const auto padding = static_cast<T>(integers == nullptr ? 0 : integers->input.zero_point);
    const int64_t height = stacked_.y.input;
    for (int64_t first = 0; first < slices_; first += stacked_.batch) {
      Threads(threads_worth(stacked_.batch * strides_.batch, threads_))
          .for_each(stacked_.batch * height, [&](int64_t row, int) {
            stack_row(call.input, first + row / height, row % height, padding,
                      call.scratch_as<T>() + row * strides_.row);
          });
      part.output.data = call.output.bytes(result, first).data;
      part.residual.data = call.residual.bytes(result, first).data;
      part.late_residual.data = call.late_residual.pixels(first, 0, 0).data;
      flat_->run(part);
    }
  }

 private:
  void stack_row(const InputImage& input, int64_t slice, int64_t y, T padding, T* row) const {
    const int64_t channels = stacked_.channels / depth_.kernel;
    for (int64_t tap = 0; tap < depth_.kernel; ++tap) {
      const int64_t z = slice % depth_.output * depth_.stride - depth_.pad + tap * depth_.dilation;
      const bool inside = z >= 0 && z < depth_.input;
      Rows<const T> from = input.pixels<T>(inside ? slice / depth_.output * depth_.input + z : 0, y, 0);
      T* to = row + tap;
      for (int64_t x = 0; x < stacked_.x.input; ++x, from.data += from.stride) {
        for (int64_t c = 0; c < channels; ++c, to += depth_.kernel) *to = inside ? from.data[c] : padding;
      }
    }
  }

  ConvShape stacked_;
  ConvAxis depth_;
  int64_t slices_;
  int threads_;
  ImageStrides strides_;
  int64_t stack_bytes_ = 0;
  ConvolverPtr flat_;
};

}  // namespace

ConvolverPtr plan_volume(const ConvProblem& problem, const ConvAxis& depth) {
  if (depth.kernel == 1 && depth.stride == 1 && !depth.padded() && depth.output == depth.input) {
    ConvProblem slices = problem;
    slices.shape.batch *= depth.input;
    return plan_convolution(slices);
  }
  if (size_of(problem.input) == 1) return std::make_unique<VolumeConvolver<uint8_t>>(problem, depth);
  if (size_of(problem.input) == 2) return std::make_unique<VolumeConvolver<uint16_t>>(problem, depth);
  if (ConvolverPtr depthwise = plan_depthwise_volume(problem, depth)) return depthwise;
  return std::make_unique<VolumeConvolver<float>>(problem, depth);
}

}  // namespace marquet::cpu
