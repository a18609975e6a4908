#include <algorithm>
#include <numeric>
#include <vector>

#include "backends/cpu/conv/convolution.hpp"

namespace marquet::cpu {
namespace {

// The outputs along one axis that lie a stride apart, as an ordinary convolution with the taps that reach
// them.
struct AxisPhase {
  AxisPhase(const ConvAxis& axis, int64_t remainder)
      : first_output(((remainder - axis.pad) % axis.stride + axis.stride) % axis.stride) {
    for (int64_t tap = axis.kernel - 1; tap >= 0; --tap) {
      if (tap * axis.dilation % axis.stride == remainder) taps.push_back(tap);
    }
    empty = first_output >= axis.output;
    plain.input = axis.input;
    plain.output = empty ? 1 : divide_up(axis.output - first_output, axis.stride);
    if (taps.empty()) {
      // These outputs get the bias alone: one tap that reads only padding.
      plain.pad = plain.output;
      return;
    }
    plain.kernel = static_cast<int64_t>(taps.size());
    plain.dilation = axis.dilation / std::gcd(axis.dilation, axis.stride);
    plain.pad = (taps.front() * axis.dilation - first_output - axis.pad) / axis.stride;
  }

  int64_t first_output;
  std::vector<int64_t> taps;
  bool empty;
  ConvAxis plain;
};

class TransposedConvolver final : public Convolver {
 public:
  TransposedConvolver(const ConvShape& shape, const ConvOptions& options)
      : shape_(shape),
        gemm_(gemm_kernels(options.isa)),
        threads_(threads_worth(static_cast<double>(shape.pixels()) * shape.filters, options.threads)),
        constant_filters_(options.constant_filters) {
    for (int64_t i = 0; i < shape.y.stride * shape.x.stride; ++i) {
      Phase phase{{shape.y, i / shape.x.stride}, {shape.x, i % shape.x.stride}, nullptr, phase_floats_};
      ConvShape plain = shape;
      plain.y = phase.y.plain;
      plain.x = phase.x.plain;
      // Never Winograd, whose choice would make the packing depend on the image's size.
      phase.convolver = plan_depthwise(plain, options);
      if (phase.convolver == nullptr) phase.convolver = plan_direct(plain, options);
      phase_floats_ += phase.convolver->packed_floats();
      scratch_floats_ = std::max(scratch_floats_, phase.convolver->scratch_floats());
      gather_floats_ = std::max(gather_floats_, phase.floats(shape));
      phases_.push_back(std::move(phase));
    }
  }

  const char* method() const override { return "conv_transpose"; }
  int64_t packed_floats() const override { return phase_floats_ + (constant_filters_ ? 0 : gather_floats_); }
  int64_t scratch_floats() const override { return scratch_floats_; }
  bool overwrites_residual() const override { return false; }

  void pack(const float* filters, float* packed, Threads threads) const override {
    const int64_t group_channels = shape_.channels / shape_.groups;
    const int64_t group_filters = shape_.filters / shape_.groups;
    std::vector<float> room(constant_filters_ ? gather_floats_ : 0);
    float* plain = constant_filters_ ? room.data() : packed + phase_floats_;
    for (const Phase& phase : phases_) {
      std::fill_n(plain, phase.floats(shape_), 0.0F);
      float* to = plain;
      for (int64_t filter = 0; filter < shape_.filters; ++filter) {
        for (int64_t c = 0; c < group_channels; ++c) {
          const int64_t channel = filter / group_filters * group_channels + c;
          const float* taps = filters + (channel * group_filters + filter % group_filters) * shape_.taps();
          for (const int64_t y : phase.y.taps) {
            for (const int64_t x : phase.x.taps) *to++ = read_weight(taps + y * shape_.x.kernel + x);
          }
        }
      }
      phase.convolver->pack(plain, packed + phase.packed_at, threads);
    }
  }

  void bind(const ImageStrides& input) override {
    for (const Phase& phase : phases_) phase.convolver->bind(input);
  }

  void run(const ConvCall& call) const override {
    // What is not done in registers waits until the rows are whole, and so fill vectors even with few
    // filters.
    const SplitEpilogue split(call.epilogue(0, 0, 0));
    for (const Phase& phase : phases_) {
      if (phase.y.empty || phase.x.empty) continue;
      ConvCall part = call;
      part.filters += phase.packed_at;
      select(phase, part.output);
      select(phase, part.residual);
      if (split.rest.activation.kind != Activation::Kind::kNone) part.activation = {};
      part.slopes = nullptr;
      part.late_residual = {};
      phase.convolver->run(part);
    }
    Threads(threads_).for_each(split.has_rest ? shape_.batch * shape_.y.output : 0, [&](int64_t row, int) {
      Epilogue rest = split.rest;
      rest.late_residual = call.late_residual.pixels(row / shape_.y.output, row % shape_.y.output, 0);
      gemm_.finish(call.output.pixels(row / shape_.y.output, row % shape_.y.output, 0), shape_.x.output,
                   shape_.filters, rest);
    });
  }

 private:
  struct Phase {
    AxisPhase y;
    AxisPhase x;
    std::unique_ptr<Convolver> convolver;
    int64_t packed_at;

    int64_t floats(const ConvShape& shape) const {
      return shape.filters * (shape.channels / shape.groups) * y.plain.kernel * x.plain.kernel;
    }
  };

  template <class T>
  void select(const Phase& phase, Image<T>& image) const {
    image.data = image.pixels(0, phase.y.first_output, phase.x.first_output).data;
    image.strides.row *= shape_.y.stride;
    image.strides.pixel *= shape_.x.stride;
  }

  ConvShape shape_;
  const GemmKernels& gemm_;
  int threads_;
  bool constant_filters_;
  std::vector<Phase> phases_;
  int64_t phase_floats_ = 0;
  int64_t gather_floats_ = 0;  // Room in which each phase's taps are gathered for packing.
  int64_t scratch_floats_ = 0;
};

}  // namespace

std::unique_ptr<Convolver> plan_transposed(const ConvShape& shape, const ConvOptions& options) {
  return std::make_unique<TransposedConvolver>(shape, options);
}

}  // namespace marquet::cpu
