// Convolvers that convert the numbers of an image for another one.

#include "backends/cpu/conv/convolution.hpp"

namespace marquet::cpu {
namespace {

ImageStrides dense_image(int64_t height, int64_t width, int64_t channels) {
  return {.batch = height * width * channels, .row = width * channels, .pixel = channels};
}

class DequantizingConvolver final : public Convolver {
 public:
  DequantizingConvolver(const ConvProblem& problem, ConvolverPtr floats, const QuantParams& input,
                        const QuantizedEpilogue& output)
      : shape_(problem.shape),
        kernels_(quantize_kernels(problem.isa)),
        floats_(std::move(floats)),
        input_(input),
        output_(output),
        reads_{shape_.batch * shape_.y.input * shape_.x.input, shape_.channels},
        writes_{shape_.pixels(), shape_.filters} {
    traits_ = floats_->traits();
    traits_.method = "conv_dequantized";
    traits_.reads_planes = traits_.overwrites_residual = false;
    traits_.scratch_bytes = checked_add(
        traits_.scratch_bytes,
        checked_mul(real_floats(input_, reads_) + real_floats(output_.params, writes_), sizeof(float)));
  }

  void pack(const float* filters, float* packed, Threads threads) const override {
    floats_->pack(filters, packed, threads);
  }

  void bind(const ImageStrides& input) override { floats_->bind(decodes() ? decoded_strides() : input); }

  void run(const ConvCall& call) const override {
    auto* const decoded = call.scratch_as<float>();
    float* const results = decoded + real_floats(input_, reads_);
    ConvCall reals = call;
    reals.scratch = results + real_floats(output_.params, writes_);
    if (decodes()) {
      kernels_.decode(call.input.bytes(input_.storage), input_, reads_, {decoded, reads_.columns});
      reals.input = {.data = decoded, .strides = decoded_strides()};
    }
    const Storage storage = output_.params.storage;
    if (storage == Storage::kFloat32) return floats_->run(reals);
    reals.output = {.data = results,
                    .strides = dense_image(shape_.y.output, shape_.x.output, shape_.filters)};
    reals.residual = {};
    floats_->run(reals);
    kernels_.encode({results, writes_.columns}, writes_, output_.params, call.output.bytes(storage));
    output_.apply(kernels_, call.output.bytes(storage), call.residual.bytes(storage), writes_);
  }

 private:
  static int64_t real_floats(const QuantParams& params, Extent extent) {
    return params.storage == Storage::kFloat32 ? 0 : round_up(extent.rows * extent.columns, kScratchFloats);
  }
  bool decodes() const { return input_.storage != Storage::kFloat32; }
  ImageStrides decoded_strides() const {
    return dense_image(shape_.y.input, shape_.x.input, shape_.channels);
  }

  ConvShape shape_;
  const QuantizeKernels& kernels_;
  ConvolverPtr floats_;
  QuantParams input_;
  QuantizedEpilogue output_;
  Extent reads_;
  Extent writes_;
};

// Each thread takes whole images, if there are enough of them.
class DynamicRangeConvolver final : public Convolver {
 public:
  DynamicRangeConvolver(const ConvProblem& problem, DynamicRange range,
                        const std::function<ConvolverPtr(const ConvProblem&)>& plan)
      : shape_(problem.shape), range_(range), image_{shape_.y.input * shape_.x.input, shape_.channels} {
    if (shape_.batch >= problem.threads) {
      const IntegerKernels& kernels = integer_gemm_kernels(problem.isa);
      const int64_t steps = divide_up(shape_.taps() * shape_.channels / shape_.groups, kernels.wide.unit);
      threads_ =
          threads_worth(product_operations(shape_.pixels(), steps, divide_up(shape_.filters, kernels.lanes)),
                        problem.threads);
    }
    ConvProblem one = problem;
    one.shape.batch = 1;
    if (threads_ > 1) one.threads = 1;
    integers_ = plan(one);
    traits_ = integers_->traits();
    image_bytes_ = round_up(image_.rows * image_.columns, kScratchBytes);
    worker_bytes_ = checked_add(image_bytes_, round_up(traits_.scratch_bytes, kScratchBytes));
    traits_.scratch_bytes = checked_mul(worker_bytes_, threads_);
  }

  void bind(const ImageStrides&) override { integers_->bind(quantized_strides()); }

  void run(const ConvCall& call) const override {
    Threads(threads_).for_each(shape_.batch, [&](int64_t n, int worker) {
      uint8_t* const quantized = call.scratch_as<uint8_t>() + worker * worker_bytes_;
      IntegerCall integers = *call.integers;
      integers.input =
          quantize_rows(*integers.kernels, range_, call.input.pixels(n, 0, 0), image_, quantized);
      ConvCall one = call;
      one.integers = &integers;
      one.input = {.data = quantized, .strides = quantized_strides()};
      one.scratch = quantized + image_bytes_;
      one.output.data = call.output.pixels(n, 0, 0).data;
      one.residual.data = call.residual.pixels(n, 0, 0).data;
      one.late_residual.data = call.late_residual.pixels(n, 0, 0).data;
      integers_->run(one);
    });
  }

 private:
  ImageStrides quantized_strides() const {
    return dense_image(shape_.y.input, shape_.x.input, shape_.channels);
  }

  ConvShape shape_;
  DynamicRange range_;
  Extent image_;
  int threads_ = 1;
  ConvolverPtr integers_;
  int64_t image_bytes_ = 0;
  int64_t worker_bytes_ = 0;
};

}  // namespace

ConvolverPtr with_dequantization(const ConvProblem& problem, ConvolverPtr floats, const QuantParams& input,
                                 const QuantizedEpilogue& output) {
  return std::make_unique<DequantizingConvolver>(problem, std::move(floats), input, output);
}

ConvolverPtr with_dynamic_range(const ConvProblem& problem, DynamicRange range,
                                const std::function<ConvolverPtr(const ConvProblem&)>& plan) {
  return std::make_unique<DynamicRangeConvolver>(problem, range, plan);
}

}  // namespace marquet::cpu
