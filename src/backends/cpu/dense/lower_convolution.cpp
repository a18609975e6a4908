#include <algorithm>

#include "backends/cpu/dense/convolution.hpp"
#include "backends/cpu/dense/fusion.hpp"
#include "backends/cpu/lowering.hpp"
#include "ops/spatial.hpp"

namespace marquet::cpu {
namespace {

// The graph's numbers for an image's axes.
struct ImageAxes {
  int batch = 0;  // In three dimensions, the depth.
  int y = -1;     // Absent in one dimension.
  int x = 0;
  int channel = 0;

  ImageStrides pick(const Dims& strides) const {
    return {strides[batch], y < 0 ? 0 : strides[y], strides[x], strides[channel]};
  }
};

struct ImageOperand {
  Parameter data;
  ImageStrides strides;

  Image<const float> in(const Frame& frame) const { return {data.in(frame), strides}; }
};

class ConvKernel final : public Kernel {
 public:
  std::unique_ptr<Convolver> convolver;
  ImageAxes axes;
  ImageOperand input, residual, late_residual;
  // Filters that are an input are packed on each run, after the convolver's own scratch.
  Parameter filters;
  Parameter scale, shift, bias, slopes;
  ConvCall call;

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    for (ImageOperand* image : {&input, &residual, &late_residual}) {
      if (image->data.index() >= 0) image->strides = axes.pick(inputs[image->data.index()]);
    }
    call.output.strides = axes.pick(outputs[0]);
    convolver->bind(input.strides);
  }

  void run(const Frame& frame) const override {
    ConvCall now = call;
    now.input = input.in(frame);
    now.output.data = frame.output<float>();
    now.filters = filters.in(frame);
    now.prologue.scale = scale.in(frame);
    now.prologue.shift = shift.in(frame);
    now.bias = bias.in(frame);
    now.residual = residual.in(frame);
    now.slopes = slopes.in(frame);
    now.late_residual = late_residual.in(frame);
    if (scratch_floats() > 0) now.scratch = frame.scratch<float>();
    if (filters.index() >= 0) {
      float* packed = now.scratch + round_up(convolver->scratch_floats(), kScratchUnit);
      convolver->pack(now.filters, packed, frame.threads);
      now.filters = packed;
    }
    convolver->run(now);
  }

  int64_t scratch_floats() const {
    return round_up(convolver->scratch_floats(), kScratchUnit) +
           (filters.index() < 0 ? 0 : convolver->packed_floats());
  }
};

struct ConvNode {
  ConvShape shape;
  std::optional<ConvAxis> depth;
  ImageAxes axes;
  Order order;  // Channels last.
  bool transposed = false;
};

// Padding and phases are laid out in memory, which bounds them. No real network comes near.
bool within_bounds(const ConvAxis& axis, bool transposed) {
  constexpr int64_t kMostPadding = 1 << 14;
  constexpr int64_t kMostPhases = 512;
  if (axis.pad > kMostPadding) return false;
  if (transposed) return axis.stride <= kMostPhases && axis.dilation <= kMostPadding / axis.kernel;
  return axis.reach(axis.output) <= axis.input + kMostPadding;
}

std::optional<ConvNode> read_convolution(const Lowering& lowering, const Node& node) {
  if ((node.op != "Conv" && node.op != "ConvTranspose") || !is_all_f32(lowering, node)) return std::nullopt;
  const int rank = lowering.type(node.inputs[0]).rank();
  if (rank > (node.op == "Conv" ? 5 : 4)) return std::nullopt;
  const Spatial spatial = spatial_of(lowering.graph(), node);
  ConvNode conv;
  conv.transposed = node.op == "ConvTranspose";
  const int last = spatial.channels_last ? rank - 2 : rank - 1;
  conv.axes = {rank == 5 ? last - 2 : 0, rank > 3 ? last - 1 : -1, last,
               spatial.channels_last ? rank - 1 : 1};
  conv.order = spatial.channels_last ? Order() : Order::channels_last(rank);
  // A step that is never taken may be of any size, so it is made 1.
  const auto axis = [&](const SpatialAxis& given) {
    return ConvAxis{given.input,
                    given.output,
                    given.kernel,
                    conv.transposed || given.output > 1 ? given.stride : 1,
                    given.kernel > 1 ? given.dilation : 1,
                    given.pad_before};
  };
  conv.shape = {spatial.batch,
                axis(rank > 3 ? spatial.axes[rank - 4] : SpatialAxis{}),
                axis(spatial.axes[rank - 3]),
                spatial.channels,
                spatial.filters,
                spatial.groups};
  if (rank == 5) conv.depth = axis(spatial.axes[0]);
  ConvShape& shape = conv.shape;
  // Kernels run along x, so a single column is taken as a row.
  if (rank > 3 && shape.x.input == 1 && shape.x.output == 1 && shape.x.kernel == 1) {
    std::swap(shape.x, shape.y);
    std::swap(conv.axes.x, conv.axes.y);
  }
  if (!within_bounds(shape.y, conv.transposed) || !within_bounds(shape.x, conv.transposed))
    return std::nullopt;
  return conv;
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

std::string name_of(const Convolver& convolver) {
  return cat(convolver.method(), convolver.uses_bf16() ? "_bf16" : "_f32");
}

Parameter pack_filters(Lowering& lowering, const Target& target, Step& step, ValueId filters,
                       const ConvNode& conv, const Convolver& convolver) {
  if (lowering.constant(filters) == nullptr) return {step, {filters}};
  const ConvShape& shape = conv.shape;
  Dims form{shape.groups, shape.filters, shape.y.kernel, shape.x.kernel};
  if (conv.transposed) {
    for (const int64_t step : {shape.y.stride, shape.y.dilation, shape.x.stride, shape.x.dilation})
      form.push_back(step);
  }
  const std::string tag = cat(name_of(convolver), " ", form);
  return Parameter(pack_weights(lowering, {filters}, tag, convolver.packed_floats(), [&](float* packed) {
    convolver.pack(stored_floats(lowering, filters), packed, Threads(target.threads));
  }));
}

// The chain ends with the convolution.
void add_step(Lowering& lowering, const Target& target, Chain chain, const ConvNode& conv,
              const FusedPrologue& prologue) {
  const NodeId id = chain.nodes().back();
  const Node& node = lowering.node(id);
  const ConvShape& shape = conv.shape;
  FusedEpilogue epilogue;
  epilogue.bias = node.input(2);
  epilogue.take(lowering, chain, conv.axes.channel);

  auto kernel = std::make_unique<ConvKernel>();
  const bool constant_filters = lowering.constant(node.inputs[1]) != nullptr;
  const ConvOptions options{target.isa, target.threads, prologue.scale != kNone, constant_filters,
                            target.precision == Precision::kBf16 && constant_filters && !conv.transposed};
  kernel->convolver = conv.depth        ? plan_volume(shape, *conv.depth, options)
                      : conv.transposed ? plan_transposed(shape, options)
                                        : plan_convolution(shape, options);
  const Convolver& convolver = *kernel->convolver;
  kernel->axes = conv.axes;

  Step step;
  const AxisMask packed = AxisMask{1} << conv.axes.channel | (conv.depth ? 1 : 0);
  const auto image = [&](ValueId value) { return Operand{value, conv.order, ~packed}; };
  const Operand planes{prologue.input, lowering.order(prologue.input), ~(AxisMask{1} << conv.axes.x)};
  kernel->input.data = {
      step, reads_planes(lowering, prologue.input, conv, convolver) ? planes : image(prologue.input)};
  kernel->filters = pack_filters(lowering, target, step, node.inputs[1], conv, convolver);
  kernel->scale = Parameter::vector(lowering, step, prologue.scale, shape.channels);
  kernel->shift = Parameter::vector(lowering, step, prologue.shift, shape.channels);
  if (prologue.scale != kNone && lowering.type(prologue.scale).count() > shape.channels) {
    kernel->call.scale_batch_stride = shape.channels;
  }
  kernel->call.prologue.bounds = bounds_of(prologue.clamp);
  kernel->bias = Parameter::vector(lowering, step, epilogue.bias, shape.filters);
  kernel->residual.data = {step, image(epilogue.residual)};
  kernel->call.activation = epilogue.activation;
  kernel->slopes = Parameter::vector(lowering, step, epilogue.slopes, shape.filters);
  kernel->late_residual.data = {step, image(epilogue.late_residual)};
  if (convolver.overwrites_residual()) kernel->residual.data.allow_in_place(step);

  step.nodes = chain.nodes();
  std::iter_swap(step.nodes.begin(), std::find(step.nodes.begin(), step.nodes.end(), id));
  step.kernel_name = kernel_name(name_of(convolver),
                                 convolver.uses_bf16() ? Isa::kAvx512Bf16 : gemm_kernels(target.isa).isa);
  step.outputs = {image(chain.value())};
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
  if (const Node* sum = chain.next("Add"); sum != nullptr && is_all_f32(lowering, *sum)) {
    prologue.shift = other_input(*sum, chain.value());
    chain.advance();
  }
  prologue.clamp = chain.take_activation();
  const Node* node = chain.next("Conv");
  if (node == nullptr || node->inputs[0] != chain.value() || lowering.type(prologue.input).shape != shape)
    return false;
  const std::optional<ConvNode> conv = read_convolution(lowering, *node);
  if (!conv || conv->depth || conv->shape.taps() > 1 || conv->shape.groups > 1) return false;
  const auto by_channel = [&](ValueId value) {
    return lowering.constant(value) != nullptr &&
           varies_only_along(lowering, value, shape, conv->axes.channel);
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
  if (node.op == "Mul") return lower_with_prologue(lowering, target, id);
  const std::optional<ConvNode> conv = read_convolution(lowering, node);
  if (conv) add_step(lowering, target, Chain(lowering, id), *conv, {node.inputs[0], kNone, kNone, {}});
  return conv.has_value();
}

}  // namespace marquet::cpu
