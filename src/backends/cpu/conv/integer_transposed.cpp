#include <vector>

#include "backends/cpu/conv/convolution.hpp"
#include "base/message.hpp"

namespace marquet::cpu {
namespace {

int64_t floor_divide(int64_t value, int64_t divisor) {
  return value / divisor - (value % divisor < 0 ? 1 : 0);
}

// Output o is phase (o + pad) % stride of position (o + pad) / stride. This axis gives all phases of each
// position from the first on, with the taps in reverse.
ConvAxis by_positions(const ConvAxis& axis) {
  const int64_t first = floor_divide(axis.pad, axis.stride);
  const int64_t last = floor_divide(axis.pad + axis.output - 1, axis.stride);
  const int64_t taps = divide_up(axis.kernel, axis.stride);
  return {axis.input, last - first + 1, taps, 1, 1, taps - 1 - first};
}

// An ordinary convolution that computes the phases side by side, which are then dealt out to their pixels.
class IntegerTransposedConvolver final : public Convolver {
 public:
  IntegerTransposedConvolver(const ConvProblem& problem, Storage output)
      : shape_(problem.shape),
        phased_(shape_),
        output_(output),
        pixel_bytes_(shape_.filters * size_of(output)) {
    phased_.y = by_positions(shape_.y);
    phased_.x = by_positions(shape_.x);
    phased_.filters = checked_mul(shape_.filters, shape_.y.stride * shape_.x.stride);
    ConvProblem inner = problem;
    inner.shape = phased_;
    inner.packed = [&](std::string_view name, const FilterPacker& pack) {
      return problem.packed(formatted("{} transposed {}", name, Dims{shape_.y.stride, shape_.x.stride}),
                            [&](const FilterSource& given) {
                              std::vector<uint8_t> weights;
                              return pack(rearrange(given, weights));
                            });
    };
    inner_ = plan_convolution(inner);
    traits_ = inner_->traits();
    traits_.method = "conv_transpose";
    traits_.scratch_bytes =
        checked_add(traits_.scratch_bytes, checked_mul(phased_.pixels(), phased_.filters * size_of(output)));
  }

  void bind(const ImageStrides& input) override { inner_->bind(input); }

  void run(const ConvCall& call) const override {
    const ConvAxis& y = shape_.y;
    const ConvAxis& x = shape_.x;
    ConvCall inner = call;
    inner.output = {.data = call.scratch_as<uint8_t>() + inner_->traits().scratch_bytes,
                    .strides = {.pixel = phased_.filters}};
    inner_->run(inner);
    const Rows<uint8_t> phases = inner.output.bytes(output_);
    const int64_t top = y.pad - floor_divide(y.pad, y.stride) * y.stride;
    const int64_t left = x.pad - floor_divide(x.pad, x.stride) * x.stride;
    for (int64_t row = 0; row < shape_.batch * y.output; ++row) {
      const int64_t down = row % y.output + top;
      const int64_t position = (row / y.output * phased_.y.output + down / y.stride) * phased_.x.output;
      for (int64_t first = 0; first < std::min(x.stride, x.output); ++first) {
        const int64_t across = first + left;
        const int64_t phase = down % y.stride * x.stride + across % x.stride;
        const Rows<uint8_t> to = call.output.bytes(output_).from(row * x.output + first, 0);
        call.integers->kernels->restore(
            {phases.from(position + across / x.stride, phase * pixel_bytes_).data, phases.stride},
            Storage::kUint8, {divide_up(x.output - first, x.stride), pixel_bytes_}, Storage::kUint8,
            {to.data, to.stride * x.stride});
      }
    }
  }

 private:
  FilterSource rearrange(const FilterSource& given, std::vector<uint8_t>& weights) const {
    FilterSource source{.is_signed = given.is_signed,
                        .zero_points = {},
                        .filter_stride = phased_.taps() * shape_.channels,
                        .tap_stride = shape_.channels,
                        .threads = given.threads};
    weights.resize(checked_mul(phased_.filters, source.filter_stride));
    uint8_t* to = weights.data();
    for (int64_t n = 0; n < phased_.filters; ++n) {
      const int64_t filter = n % shape_.filters;
      const int64_t phase = n / shape_.filters;
      source.zero_points.push_back(given.zero_point(filter));
      for (int64_t tap = phased_.taps(); tap-- > 0;) {
        const int64_t y = tap / phased_.x.kernel * shape_.y.stride + phase / shape_.x.stride;
        const int64_t x = tap % phased_.x.kernel * shape_.x.stride + phase % shape_.x.stride;
        const int64_t first = filter * given.filter_stride + (y * shape_.x.kernel + x) * given.tap_stride;
        for (int64_t c = 0; c < shape_.channels; ++c) {
          *to++ = y < shape_.y.kernel && x < shape_.x.kernel ? given.data[first + c * given.channel_stride]
                                                             : static_cast<uint8_t>(given.zero_point(filter));
        }
      }
    }
    source.data = weights.data();
    return source;
  }

  ConvShape shape_;
  ConvShape phased_;
  Storage output_;
  int64_t pixel_bytes_;
  ConvolverPtr inner_;
};

}  // namespace

ConvolverPtr plan_integer_transposed(const ConvProblem& problem, Storage output) {
  return std::make_unique<IntegerTransposedConvolver>(problem, output);
}

}  // namespace marquet::cpu
