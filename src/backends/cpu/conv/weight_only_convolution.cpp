#include <vector>

#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/common/quantized_epilogue.hpp"
#include "backends/cpu/common/quantized_lowerers.hpp"
#include "backends/cpu/conv/conv_node.hpp"
#include "backends/cpu/matmul/product_geometry.hpp"
#include "base/message.hpp"
#include "base/os/float_mode.hpp"

namespace marquet::cpu {
namespace {

// A float convolution between a decoded input and a result to be encoded, both in scratch.
class DequantizedConvolution final : public Kernel {
 public:
  DequantizedConvolution(const ConvNode& conv, const Target& target)
      : convolver((conv.transposed ? plan_transposed : plan_convolution)(
            conv.shape, {.isa = target.isa, .threads = target.threads, .allows_winograd = target.winograd})),
        kernels(quantize_kernels(target.isa)),
        reads_{conv.shape.batch * conv.shape.y.input * conv.shape.x.input, conv.shape.channels},
        writes_{conv.shape.pixels(), conv.shape.filters} {
    const ConvShape& shape = conv.shape;
    const auto dense = [](int64_t height, int64_t width, int64_t channels) {
      return ImageStrides{height * width * channels, width * channels, channels};
    };
    call_.input.strides = dense(shape.y.input, shape.x.input, shape.channels);
    call_.output.strides = dense(shape.y.output, shape.x.output, shape.filters);
    convolver->bind(call_.input.strides);
  }

  std::unique_ptr<Convolver> convolver;
  const QuantizeKernels& kernels;
  RowOperand input, output;
  QuantParams from, to;
  Weights filters;
  std::vector<float> bias;

  int64_t scratch_floats() const {
    return checked_add(floats(reads_) + floats(writes_), convolver->scratch_floats());
  }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    input.bind(inputs, outputs);
    output.bind(inputs, outputs);
  }

  void run(const Frame& frame) const override {
    const SubnormalsAsZeros flushing;
    auto* const decoded = frame.scratch<float>();
    ConvCall call = call_;
    call.input.data = decoded;
    call.output.data = decoded + floats(reads_);
    call.scratch = call.output.data + floats(writes_);
    call.filters = filters.get();
    call.bias = bias.data();
    kernels.decode(input.in(frame), from, reads_, {decoded, reads_.columns});
    convolver->run(call);
    kernels.encode({call.output.data, writes_.columns}, writes_, to, output.in<uint8_t>(frame));
  }

 private:
  static int64_t floats(Extent extent) { return round_up(extent.rows * extent.columns, kScratchUnit); }

  Extent reads_;
  Extent writes_;
  ConvCall call_;
};

}  // namespace

bool lower_dequantized_convolution(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const ValueId weights = node.inputs[1];
  const std::optional<QuantParams> from = quant_params_of(lowering, node.inputs[0]);
  const std::optional<QuantParams> to = quant_params_of(lowering, node.outputs[0]);
  if (!from || !to || (from->storage == Storage::kFloat32 && to->storage == Storage::kFloat32) ||
      lowering.constant(weights) == nullptr || lowering.type(weights).count() == 0 ||
      !node.text("quantize_input").empty()) {
    return false;
  }
  const std::optional<ConvNode> conv = read_conv_node(lowering, node);
  const auto bias =
      conv && !conv->depth ? reals_by_filter(lowering, node.input(2), conv->shape.filters) : std::nullopt;
  if (!bias) return false;
  auto kernel = std::make_unique<DequantizedConvolution>(*conv, target);
  const Convolver& convolver = *kernel->convolver;
  const ConvShape& shape = conv->shape;
  const Dims form{shape.groups,     shape.filters,  shape.x.kernel,  shape.y.stride,
                  shape.y.dilation, shape.x.stride, shape.x.dilation};
  const std::string tag =
      cat("dequantized ", convolver.method(), " ", form, quantization_tag(lowering.type(weights)));
  kernel->filters = pack_weights(lowering, {weights}, tag, convolver.packed_floats(), [&](float* packed) {
    convolver.pack(real_weights(lowering, weights).data(), packed, Threads(target.threads));
  });
  kernel->bias.assign(bias->begin(), bias->end());
  kernel->from = *from;
  kernel->to = *to;
  Chain chain(lowering, id);
  if (to->storage != Storage::kFloat32) take_clamps(lowering, chain, kernel->to);
  Step step{.nodes = chain.nodes(), .scratch_bytes = checked_mul(kernel->scratch_floats(), sizeof(float))};
  kernel->input = RowOperand::input(lowering, step, node.inputs[0], conv->order, conv->axes.channel);
  kernel->output = RowOperand::output(lowering, step, chain.value(), conv->order, conv->axes.channel);
  const Isa isa = kernel->kernels.isa;
  return add_step(lowering, std::move(step), "conv_dequantized", isa, std::move(kernel));
}

}  // namespace marquet::cpu
