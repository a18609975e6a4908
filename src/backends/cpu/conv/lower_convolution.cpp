#include "backends/cpu/common/epilogue.hpp"
#include "backends/cpu/common/lowering.hpp"
#include "backends/cpu/conv/conv_node.hpp"
#include "backends/cpu/conv/pipeline.hpp"
#include "backends/cpu/microkernels/half.hpp"
#include "base/message.hpp"
#include "base/os/float_mode.hpp"

namespace marquet::cpu {
namespace {

struct ImageOperand {
  Parameter data;
  ImageStrides strides;

  void bind(std::span<const Dims> inputs, const ImageAxes& axes) {
    if (data.index() >= 0) strides = axes.pick(inputs[data.index()]);
  }
  Image<const float> in(const Frame& frame) const { return {data.in(frame), strides}; }
};

// What one convolution reads, besides its input.
struct Layer {
  ImageAxes axes;
  ImageOperand residual, late_residual;
  Parameter filters, scale, shift, bias, slopes;
  ConvCall fixed;

  void bind(std::span<const Dims> inputs) {
    residual.bind(inputs, axes);
    late_residual.bind(inputs, axes);
  }

  ConvCall call_in(const Frame& frame) const {
    ConvCall call = fixed;
    call.filters = filters.in(frame);
    call.prologue.scale = scale.in(frame);
    call.prologue.shift = shift.in(frame);
    call.bias = bias.in(frame);
    call.residual = residual.in(frame);
    call.slopes = slopes.in(frame);
    call.late_residual = late_residual.in(frame);
    return call;
  }
};

// One convolution, or a pipeline of several.
class ConvKernel final : public Kernel {
 public:
  ImageOperand input;
  std::vector<Layer> layers;
  std::unique_ptr<Convolver> convolver;
  std::optional<RowPipeline> pipeline;

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    input.bind(inputs, layers.front().axes);
    for (Layer& layer : layers) layer.bind(inputs);
    layers.back().fixed.output.strides = layers.back().axes.pick(outputs[0]);
    pipeline ? pipeline->bind(input.strides) : convolver->bind(input.strides);
    has_scratch_ = scratch_floats() > 0;
  }

  void run(const Frame& frame) const override {
    const SubnormalsAsZeros flushing;
    if (pipeline) return run_pipeline(frame);
    ConvCall call = layers[0].call_in(frame);
    call.input = input.in(frame);
    call.output.data = frame.output<float>();
    if (has_scratch_) call.scratch = frame.scratch<float>();
    if (packs()) {
      float* packed = call.scratch + round_up(convolver->scratch_floats(), kScratchUnit);
      convolver->pack(call.filters, packed, frame.threads);
      call.filters = packed;
    }
    convolver->run(call);
  }

  int64_t scratch_floats() const {
    if (pipeline) return pipeline->scratch_floats();
    return round_up(convolver->scratch_floats(), kScratchUnit) + (packs() ? convolver->packed_floats() : 0);
  }

 private:
  // Filters that are an input are packed on each run, after the convolver's own scratch.
  bool packs() const { return layers[0].filters.index() >= 0; }

  void run_pipeline(const Frame& frame) const {
    ConvCall calls[RowPipeline::kMostStages];
    for (size_t i = 0; i < layers.size(); ++i) calls[i] = layers[i].call_in(frame);
    calls[0].input = input.in(frame);
    calls[layers.size() - 1].output.data = frame.output<float>();
    pipeline->run({calls, layers.size()}, frame.scratch<float>());
  }

  bool has_scratch_ = false;
};

// Quantised constant weights are dequantised as they are packed.
std::optional<ConvNode> read_convolution(const Lowering& lowering, const Node& node) {
  if ((node.op != Op::kConv && node.op != Op::kConvTranspose) || !node.text("quantize_input").empty())
    return std::nullopt;
  const auto fits = [&](ValueId value) {
    return is_f32(lowering, value) && lowering.type(value).count() > 0;
  };
  const TensorType& filters = lowering.type(node.inputs[1]);
  const bool coded =
      filters.quantization && filters.count() > 0 && lowering.constant(node.inputs[1]) != nullptr;
  const bool floats =
      fits(node.inputs[0]) && fits(node.outputs[0]) && (node.input(2) == kNone || fits(node.inputs[2]));
  return floats && (coded || fits(node.inputs[1])) ? read_conv_node(lowering, node) : std::nullopt;
}

// As a depthwise convolution.
std::optional<ConvNode> read_max_pool(const Lowering& lowering, const Node& node) {
  if (node.outputs.size() > 1 || !is_all_f32(lowering, node)) return std::nullopt;
  std::optional<ConvNode> pool = read_conv_node(lowering, node);
  if (pool) pool->shape.groups = pool->shape.channels;
  return pool;
}

// What a pointwise convolution does to its input as it reads it.
struct FusedPrologue {
  ValueId input = kNone;
  ValueId scale = kNone;
  ValueId shift = kNone;
  Activation clamp;
};

bool reads_planes(const Lowering& lowering, ValueId input, const ConvNode& conv, const Convolver& convolver) {
  const int64_t channels = conv.shape.channels;
  return channels > 1 && channels <= kMostPlanes && convolver.reads_planes() && conv.shape.x.input > 1 &&
         dense_strides(lowering.type(input).shape, lowering.order(input))[conv.axes.x] == 1;
}

std::string name_of(const char* method, bool halves) { return cat(method, "_", halves ? kHalfName : "f32"); }

Parameter pack_filters(Lowering& lowering, const Target& target, Step& step, ValueId filters,
                       const ConvNode& conv, const Convolver& convolver) {
  if (lowering.constant(filters) == nullptr) return {step, {filters}};
  const ConvShape& shape = conv.shape;
  Dims form{shape.groups, shape.filters, shape.y.kernel, shape.x.kernel, shape.x.dilation > 1};
  if (conv.transposed) {
    for (const ConvAxis& axis : {shape.y, shape.x}) {
      form.push_back(axis.stride);
      form.push_back(axis.dilation);
    }
  }
  const std::string tag = cat(name_of(convolver.method(), convolver.uses_halves()), " ", form);
  return Parameter(
      pack_weights(lowering, {filters}, tag + quantization_tag(lowering.type(filters)),
                   convolver.packed_floats(), [&](float* packed) {
                     const std::vector<float> reals =
                         is_f32(lowering, filters) ? std::vector<float>() : real_weights(lowering, filters);
                     convolver.pack(reals.empty() ? stored_floats(lowering, filters) : reals.data(), packed,
                                    Threads(target.threads));
                   }));
}

// A convolution with the nodes around it that it does.
struct FusedConv {
  const Node* node;
  ConvNode conv;
  FusedPrologue prologue;
  FusedEpilogue epilogue;

  Operand image(ValueId value) const {
    return {value, conv.order, ~(AxisMask{1} << conv.axes.channel | (conv.depth ? 1 : 0))};
  }
};

// Takes in the epilogue of the convolution that the chain ends with.
FusedConv fuse(const Lowering& lowering, Chain& chain, const ConvNode& conv, const FusedPrologue& prologue) {
  FusedConv fused{&lowering.node(chain.nodes().back()), conv, prologue, {}};
  fused.epilogue.bias = fused.node->input(2);
  fused.epilogue.take(lowering, chain, conv.axes.channel);
  return fused;
}

// Takes in the convolutions and pools after the first for as long as a pipeline pays.
void extend(const Lowering& lowering, const Target& target, Chain& chain, std::vector<FusedConv>& convs) {
  const auto is_plain = [&](const Node& node, const ConvNode& conv) {
    return !conv.transposed && !conv.depth && lowering.constant(node.inputs[1]) != nullptr;
  };
  if (!is_plain(*convs[0].node, convs[0].conv)) return;
  std::vector<ConvShape> shapes{convs[0].conv.shape};
  for (const Node* node = chain.next(); node != nullptr; node = chain.next()) {
    const bool pools = node->op == Op::kMaxPool;
    const std::optional<ConvNode> conv =
        pools ? read_max_pool(lowering, *node) : read_convolution(lowering, *node);
    if (!conv || conv->axes != convs[0].conv.axes) return;
    if (pools ? !RowPipeline::can_pool(conv->shape) : !is_plain(*node, *conv)) return;
    shapes.push_back(conv->shape);
    if (node->inputs[0] != chain.value() || !RowPipeline::pays(shapes, target.threads)) return;
    chain.advance();
    convs.push_back(pools ? FusedConv{node, *conv, {}, {}} : fuse(lowering, chain, *conv, {}));
  }
}

Layer make_layer(Lowering& lowering, const Target& target, Step& step, const FusedConv& fused,
                 const Convolver& convolver) {
  const auto& [node, conv, prologue, epilogue] = fused;
  const ConvShape& shape = conv.shape;
  Layer layer;
  layer.axes = conv.axes;
  layer.filters = pack_filters(lowering, target, step, node->inputs[1], conv, convolver);
  layer.scale = Parameter::vector(lowering, step, prologue.scale, shape.channels);
  layer.shift = Parameter::vector(lowering, step, prologue.shift, shape.channels);
  if (prologue.scale != kNone && lowering.type(prologue.scale).count() > shape.channels) {
    layer.fixed.scale_batch_stride = shape.channels;
  }
  layer.fixed.prologue.bounds = bounds_of(prologue.clamp);
  layer.bias = Parameter::vector(lowering, step, epilogue.bias, shape.filters);
  layer.residual.data = {step, fused.image(epilogue.residual)};
  layer.fixed.activation = epilogue.activation;
  layer.slopes = Parameter::vector(lowering, step, epilogue.slopes, shape.filters);
  layer.late_residual.data = {step, fused.image(epilogue.late_residual)};
  return layer;
}

// The chain ends with the convolution.
void add_step(Lowering& lowering, const Target& target, Chain chain, const ConvNode& conv,
              const FusedPrologue& prologue) {
  const size_t main_node = chain.nodes().size() - 1;
  std::vector<FusedConv> convs{fuse(lowering, chain, conv, prologue)};
  extend(lowering, target, chain, convs);

  auto kernel = std::make_unique<ConvKernel>();
  const bool constant_filters = lowering.constant(convs[0].node->inputs[1]) != nullptr;
  const ConvOptions options{
      .isa = target.isa,
      .threads = target.threads,
      .has_prologue = prologue.scale != kNone,
      .constant_filters = constant_filters,
      .allows_halves = target.precision == kHalfPrecision && constant_filters && !conv.transposed,
      .allows_winograd = target.winograd};
  if (convs.size() > 1) {
    kernel->pipeline.emplace(options);
  } else {
    kernel->convolver = conv.depth        ? plan_volume(conv.shape, *conv.depth, options)
                        : conv.transposed ? plan_transposed(conv.shape, options)
                                          : plan_convolution(conv.shape, options);
  }
  Step step;
  bool halves = false;
  for (const FusedConv& fused : convs) {
    if (fused.node->op == Op::kMaxPool) {
      kernel->pipeline->add_max_pool(fused.conv.shape);
      kernel->layers.emplace_back().axes = fused.conv.axes;
      continue;
    }
    const Convolver& convolver = kernel->pipeline
                                     ? kernel->pipeline->add(fused.conv.shape, fused.prologue.scale != kNone)
                                     : *kernel->convolver;
    if (kernel->layers.empty()) {
      const Operand planes{prologue.input, lowering.order(prologue.input), ~(AxisMask{1} << conv.axes.x)};
      kernel->input.data = {step, reads_planes(lowering, prologue.input, conv, convolver)
                                      ? planes
                                      : fused.image(prologue.input)};
    }
    const Layer& layer = kernel->layers.emplace_back(make_layer(lowering, target, step, fused, convolver));
    if (&fused == &convs.back() && convolver.overwrites_residual()) layer.residual.data.allow_in_place(step);
    halves |= convolver.uses_halves();
  }
  step.kernel_name =
      kernel_name(name_of(kernel->pipeline ? "conv_pipeline" : kernel->convolver->method(), halves),
                  halves ? half_kernels(target.isa)->isa : gemm_kernels(target.isa).isa);
  step.nodes = chain.nodes();
  std::swap(step.nodes[0], step.nodes[main_node]);
  step.outputs = {convs.back().image(chain.value())};
  step.scratch_bytes = checked_mul(kernel->scratch_floats(), sizeof(float));
  step.kernel = std::move(kernel);
  lowering.add(std::move(step));
}

// Whether the value is computed, and has an element for each channel of each image, as a squeeze-and-excite
// gate.
bool is_gate(const Lowering& lowering, ValueId value, const ConvNode& conv, int rank) {
  Shape gate(rank, 1);
  gate[0] = conv.shape.batch;
  gate[conv.axes.channel] = conv.shape.channels;
  return lowering.constant(value) == nullptr && lowering.type(value).shape == gate;
}

// A Mul by channel, then perhaps an Add by channel and a clamp, in front of a pointwise convolution.
bool lower_with_prologue(Lowering& lowering, const Target& target, NodeId id) {
  const Node& product = lowering.node(id);
  const Shape& shape = lowering.type(product.outputs[0]).shape;
  if (shape.size() < 3 || !is_all_f32(lowering, product)) return false;
  const int data = lowering.type(product.inputs[0]).shape == shape ? 0 : 1;
  FusedPrologue prologue{product.inputs[data], product.inputs[1 - data], kNone, {}};
  Chain chain(lowering, id);
  if (const Node* sum = chain.next(Op::kAdd); sum != nullptr && is_all_f32(lowering, *sum)) {
    prologue.shift = other_input(*sum, chain.value());
    chain.advance();
  }
  prologue.clamp = chain.take_activation();
  const Node* node = chain.next(Op::kConv);
  if (node == nullptr || node->inputs[0] != chain.value() || lowering.type(prologue.input).shape != shape)
    return false;
  const std::optional<ConvNode> conv = read_convolution(lowering, *node);
  if (!conv || conv->depth || conv->shape.taps() > 1 || conv->shape.groups > 1) return false;
  const auto by_channel = [&](ValueId value) {
    return lowering.constant(value) != nullptr &&
           varies_only_along(lowering.graph(), value, shape, conv->axes.channel);
  };
  const Activation::Kind kind = prologue.clamp.kind;
  if ((kind != Activation::Kind::kNone && kind != Activation::Kind::kClamp) ||
      (!by_channel(prologue.scale) &&
       !is_gate(lowering, prologue.scale, *conv, static_cast<int>(shape.size()))) ||
      (prologue.shift != kNone && !by_channel(prologue.shift))) {
    return false;
  }
  chain.advance();
  add_step(lowering, target, std::move(chain), *conv, prologue);
  return true;
}

}  // namespace

bool lower_convolution(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  if (node.op == Op::kMul) return lower_with_prologue(lowering, target, id);

  const std::optional<ConvNode> conv = read_convolution(lowering, node);
  if (conv) add_step(lowering, target, Chain(lowering, id), *conv, {node.inputs[0], kNone, kNone, {}});
  return conv.has_value();
}

}  // namespace marquet::cpu
