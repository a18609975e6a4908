// DFT and STFT. They compute in float64, so that a quiet band beside a loud one keeps its phase.

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/spectral/fft.hpp"
#include "graph/convert.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

// Where the signals of one side lie in its row-major tensor, in complex or real elements. Signal s starts at
// s / group * group_stride + s % group * signal_stride.
struct Signals {
  int64_t parts = 1;  // Of an element.
  int64_t elements = 0;
  int64_t step = 1;
  int64_t group = 1;
  int64_t group_stride = 0;
  int64_t signal_stride = 1;

  int64_t start(int64_t signal) const {
    return (signal / group * group_stride + signal % group * signal_stride) * parts;
  }
};

// Those that run along this axis.
Signals signals_along(const Shape& shape, int axis) {
  const int64_t inner = element_count(std::span(shape).subspan(axis + 1)) / shape.back();
  return {.parts = shape.back(),
          .elements = shape[axis],
          .step = inner,
          .group = inner,
          .group_stride = shape[axis] * inner};
}

struct Transform {
  int64_t length = 0;
  int64_t count = 0;
  Signals from{};
  Signals to{};
  bool inverse = false;
};

template <class T>
class FourierKernel final : public Kernel {
 public:
  FourierKernel(const Target& target, const Transform& transform)
      : job_(transform),
        fft_(fft_kernels(target.isa), transform.length),
        batches_(divide_up(job_.count, fft_.lanes())),
        threads_(static_cast<int>(
            std::min<int64_t>(threads_for(job_.count * job_.length, 32, target.threads), batches_))) {}

  int64_t scratch_bytes() const { return threads_ * fft_.work_doubles() * int64_t{sizeof(double)}; }

  void run(const Frame& frame) const override {
    const int64_t lanes = fft_.lanes();
    share_out(threads_, batches_, [&](int64_t begin, int64_t end, int worker) {
      double* work = frame.scratch<double>() + worker * fft_.work_doubles();
      for (int64_t first = begin * lanes; first < end * lanes; first += lanes) {
        const int64_t count = std::min(lanes, job_.count - first);
        std::fill_n(work, 2 * job_.length * lanes, 0.0);
        for (int64_t lane = 0; lane < count; ++lane) read(frame, first + lane, work + lane, lanes);
        const double* result = fft_.transform(work);
        for (int64_t lane = 0; lane < count; ++lane) write(frame, first + lane, result + lane, lanes);
      }
    });
  }

 private:
  // The inverse transform is the forward one between two conjugations.
  void read(const Frame& frame, int64_t signal, double* to, int64_t lanes) const {
    const Signals from = job_.from;
    const T* x = frame.input<T>(0) + from.start(signal);
    const T* window = frame.input_count > 1 ? frame.input<T>(1) : nullptr;
    const int64_t step = from.step * from.parts;
    for (int64_t part = 0; part < from.parts; ++part) {
      const double sign = part == 1 && job_.inverse ? -1 : 1;
      double* column = to + part * lanes;
      if (window != nullptr) {
        for (int64_t i = 0; i < from.elements; ++i)
          column[2 * i * lanes] = double{x[i * step + part]} * window[i];
      } else {
        for (int64_t i = 0; i < from.elements; ++i) column[2 * i * lanes] = sign * x[i * step + part];
      }
      // One side of a real signal's spectrum stands for both.
      for (int64_t i = 1; job_.to.parts == 1 && i < from.elements && 2 * i < job_.length; ++i)
        column[2 * (job_.length - i) * lanes] = x[i * step + part];
    }
  }

  void write(const Frame& frame, int64_t signal, const double* from, int64_t lanes) const {
    const Signals to = job_.to;
    T* y = frame.output<T>() + to.start(signal);
    const int64_t step = to.step * to.parts;
    const double scale = job_.inverse ? 1 / static_cast<double>(job_.length) : 1;
    if (to.parts == 1) {
      for (int64_t i = 0; i < to.elements; ++i) y[i * step] = static_cast<T>(from[2 * i * lanes] * scale);
      return;
    }
    const double imaginary_scale = job_.inverse ? -scale : scale;
    for (int64_t i = 0; i < to.elements; ++i) {
      y[i * step] = static_cast<T>(from[2 * i * lanes] * scale);
      y[i * step + 1] = static_cast<T>(from[(2 * i + 1) * lanes] * imaginary_scale);
    }
    if (job_.from.parts == 2) return;
    // As in the reference kernel, the first and the middle term of a real signal's spectrum are exactly real.
    y[1] = static_cast<T>(0 * imaginary_scale);
    if (job_.length % 2 == 0) y[job_.length / 2 * step + 1] = y[1];
  }

  Transform job_;
  Fft fft_;
  int64_t batches_;
  int threads_;
};

// Of an input that decides the output's shape, and so is constant by now.
std::optional<int64_t> integer_input(const Lowering& lowering, const Node& node, size_t index) {
  const std::optional<double> value = scalar_of(lowering.constant(node.input(index)));
  return value ? std::optional(static_cast<int64_t>(std::min(*value, 0x1p62))) : std::nullopt;
}

Transform dft_of(const Lowering& lowering, const Node& node) {
  const TensorType& input = lowering.type(node.inputs[0]);
  const int axis = normalize_axis(integer_input(lowering, node, 2).value_or(-2), input.rank());
  Transform job{.from = signals_along(input.shape, axis),
                .to = signals_along(lowering.type(node.outputs[0]).shape, axis),
                .inverse = node.integer("inverse") != 0};
  job.count = input.count() / job.from.parts / job.from.elements;
  job.length = integer_input(lowering, node, 1).value_or(std::max(job.from.elements, job.to.elements));
  job.from.elements = std::min(job.from.elements, job.to.parts == 1 ? job.length / 2 + 1 : job.length);
  return job;
}

Transform stft_of(const Lowering& lowering, const Node& node) {
  const Shape& input = lowering.type(node.inputs[0]).shape;
  const Shape& output = lowering.type(node.outputs[0]).shape;
  const int64_t length =
      integer_input(lowering, node, 3)
          .value_or(node.input(2) != kNone ? lowering.type(node.inputs[2]).count() : input[1]);
  return {.length = length,
          .count = output[0] * output[1],
          .from = {.parts = input.size() == 2 ? 1 : input[2],
                   .elements = length,
                   .group = output[1],
                   .group_stride = input[1],
                   .signal_stride = integer_input(lowering, node, 1).value_or(1)},
          .to = signals_along(output, 2)};
}

}  // namespace

bool lower_fourier(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const TensorType& input = lowering.type(node.inputs[0]);
  const ValueId window = node.op == Op::kSTFT ? node.input(2) : kNone;
  if ((input.dtype != DType::kFloat32 && input.dtype != DType::kFloat64) || input.count() == 0 ||
      lowering.type(node.outputs[0]).dtype != input.dtype ||
      (window != kNone && lowering.type(window).dtype != input.dtype))
    return false;
  const Transform job = node.op == Op::kDFT ? dft_of(lowering, node) : stft_of(lowering, node);
  const FftKernels& kernels = fft_kernels(target.isa);
  // A long signal by itself would leave most of a large batch empty, so the reference kernel does better.
  constexpr int64_t kLong = 1 << 14;
  if (job.length > kLong && 2 * job.count <= kernels.lanes) return false;
  Step step{.nodes = {id}, .inputs = {{node.inputs[0]}}, .outputs = {{node.outputs[0]}}};
  if (window != kNone) step.inputs.push_back({window});
  const auto add_as = [&]<class T>(T) {
    auto kernel = std::make_unique<FourierKernel<T>>(target, job);
    step.scratch_bytes = kernel->scratch_bytes();
    return add_step(lowering, std::move(step), "fft", kernels.isa, std::move(kernel));
  };
  return input.dtype == DType::kFloat32 ? add_as(float{}) : add_as(double{});
}

}  // namespace marquet::cpu
