#include <algorithm>
#include <numeric>
#include <vector>

#include "backends/cpu/float16/convolutions.hpp"
#include "base/message.hpp"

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

// `T` is the element of the output and the residuals.
template <class T>
class TransposedConvolver final : public Convolver {
 public:
  explicit TransposedConvolver(const ConvProblem& problem)
      : shape_(problem.shape),
        finish_(finisher<T>(problem.isa)),
        threads_(threads_worth(static_cast<double>(shape_.pixels()) * shape_.filters, problem.threads)),
        constant_filters_(problem.constant_filters) {
    ConvProblem plain = problem;
    // Fewer filters may go to methods that read only float32.
    plain.float16_filters =
        problem.float16_filters && shape_.filters / shape_.groups > gemm_kernels(problem.isa).lanes;
    // These leave out the methods that would pack the filters differently for each size of image.
    plain.allows_winograd = plain.constant_filters = false;
    traits_ = {.method = "conv_transpose",
               .packing = formatted("conv_transpose {}", Dims{shape_.y.stride, shape_.y.dilation,
                                                              shape_.x.stride, shape_.x.dilation}),
               .float16 = plain.float16_filters || problem.halves};
    for (int64_t i = 0; i < shape_.y.stride * shape_.x.stride; ++i) {
      Phase phase{.y = {shape_.y, i / shape_.x.stride},
                  .x = {shape_.x, i % shape_.x.stride},
                  .convolver = nullptr,
                  .packed_at = phase_floats_};
      plain.shape.y = phase.y.plain;
      plain.shape.x = phase.x.plain;
      phase.convolver = plan_convolution(plain);
      const Traits& own = phase.convolver->traits();
      phase_floats_ += own.packed_floats;
      traits_.packing += " " + own.packing;
      traits_.scratch_bytes = std::max(traits_.scratch_bytes, own.scratch_bytes);
      gather_floats_ = std::max(gather_floats_, phase.floats(shape_));
      phases_.push_back(std::move(phase));
    }
    traits_.packed_floats = phase_floats_ + (constant_filters_ ? 0 : gather_floats_);
  }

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
    const bool defers =
        call.activation.kind != Activation::Kind::kNone && call.activation.kind != Activation::Kind::kClamp;
    for (const Phase& phase : phases_) {
      if (phase.y.empty || phase.x.empty) continue;
      ConvCall part = call;
      part.filters = filters_from(call, phase.packed_at);
      select(phase, part.output);
      select(phase, part.residual);
      if (defers) part.activation = {};
      part.slopes = nullptr;
      part.late_residual = {};
      phase.convolver->run(part);
    }
    const bool has_rest = defers || call.late_residual.data != nullptr;
    Threads(threads_).for_each(has_rest ? shape_.batch * shape_.y.output : 0, [&](int64_t row, int) {
      const int64_t n = row / shape_.y.output;
      const int64_t y = row % shape_.y.output;
      finish_(call.output.pixels<T>(n, y, 0), shape_.x.output, shape_.filters,
              {.bias = nullptr,
               .residual = {},
               .activation = defers ? call.activation : Activation{},
               .slopes = call.slopes,
               .late_residual = call.late_residual.pixels<T>(n, y, 0)});
    });
  }

 private:
  struct Phase {
    AxisPhase y;
    AxisPhase x;
    ConvolverPtr convolver;
    int64_t packed_at;

    int64_t floats(const ConvShape& shape) const {
      return shape.filters * (shape.channels / shape.groups) * y.plain.kernel * x.plain.kernel;
    }
  };

  template <class Void>
  void select(const Phase& phase, Image<Void>& image) const {
    image.data = image.template pixels<T>(0, phase.y.first_output, phase.x.first_output).data;
    image.strides.row *= shape_.y.stride;
    image.strides.pixel *= shape_.x.stride;
  }

  ConvShape shape_;
  decltype(finisher<T>({})) finish_;
  int threads_;
  bool constant_filters_;
  std::vector<Phase> phases_;
  int64_t phase_floats_ = 0;
  int64_t gather_floats_ = 0;  // Room in which each phase's taps are gathered for packing.
};

}  // namespace

ConvolverPtr plan_transposed(const ConvProblem& problem) {
  if (problem.halves && problem.halves->output) return std::make_unique<TransposedConvolver<Half>>(problem);
  return std::make_unique<TransposedConvolver<float>>(problem);
}

}  // namespace marquet::cpu
