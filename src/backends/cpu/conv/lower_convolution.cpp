#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/conv/conv_step.hpp"
#include "backends/cpu/float16/products.hpp"
#include "backends/cpu/float16/regions.hpp"
#include "backends/cpu/microkernels/half.hpp"
#include "base/message.hpp"

namespace marquet::cpu {
namespace {

using Kind = FusedOp::Kind;

// A convolution with the nodes around it that it does. In a pipeline, it may be a max pool instead.
struct FusedConv {
  ProductGroup group;
  ConvNode conv;
};

bool has_float_filters(const Lowering& lowering, const Node& node) {
  // Quantised constants are dequantised as they are packed.
  const ValueId filters = node.inputs[1];
  return node.op != Op::kConvInteger && node.text("quantize_input").empty() &&
         (is_f32(lowering, filters) ||
          (lowering.type(filters).quantization && lowering.constant(filters) != nullptr));
}

std::optional<ConvNode> read_convolution(const Lowering& lowering, const Node& node) {
  const auto is_empty = [&](ValueId value) { return lowering.type(value).count() == 0; };
  if (is_empty(node.inputs[0]) || is_empty(node.inputs[1]) || is_empty(node.outputs[0])) return std::nullopt;
  return read_conv_node(lowering, node);
}

// None if it is to be multiplied in float32.
std::optional<ConvProblem::Halves> halves_of(const Lowering& lowering, const Target& target,
                                             const FusedConv& fused) {
  if (float16_kernels_for(target) == nullptr) return std::nullopt;
  const HalfForm form = half_form_of_convolution(lowering, fused.group);
  const ConvShape& shape = fused.conv.shape;
  const ConvProblem::Halves halves{.input = is_half(lowering, target, fused.group.input),
                                   .output = is_half(lowering, target, fused.group.result)};
  const bool pays =
      halves.input || halves.output ||
      repays_conversions(shape.taps() * shape.channels / shape.groups, shape.filters / shape.groups);
  return form != HalfForm::kNone && pays ? std::optional(halves) : std::nullopt;
}

bool can_join_pipeline(const Lowering& lowering, const FusedConv& fused) {
  const Node& node = lowering.node(fused.group.main());
  return node.op == Op::kConv && !fused.conv.depth && has_float_filters(lowering, node) &&
         lowering.constant(node.inputs[1]) != nullptr && is_f32(lowering, node.inputs[0]) &&
         is_f32(lowering, node.outputs[0]) && (node.input(2) == kNone || is_f32(lowering, node.inputs[2]));
}

// The convolution or max pool that alone reads the value, if a pipeline could do it.
std::optional<FusedConv> next_layer(const Lowering& lowering, ValueId value) {
  const NodeId id = lowering.sole_consumer(value);
  if (id == kNone || lowering.uses().consumers(value).size() != 1) return std::nullopt;
  const Node& node = lowering.node(id);
  if (node.inputs[0] != value) return std::nullopt;
  if (node.op == Op::kMaxPool && node.outputs.size() == 1 && is_all_f32(lowering, node)) {
    std::optional<ConvNode> pool = read_conv_node(lowering, node);
    if (pool) pool->shape.groups = pool->shape.channels;
    if (!pool || !RowPipeline::can_pool(pool->shape)) return std::nullopt;
    return FusedConv{.group = ProductGroup(lowering.graph(), id), .conv = *pool};
  }
  const std::optional<ConvNode> conv = node.op == Op::kConv ? read_convolution(lowering, node) : std::nullopt;
  if (!conv) return std::nullopt;
  FusedConv fused{.group = group_of<ProductGroup>(lowering, id), .conv = *conv};
  if (!fused.group.prologue.empty() || !can_join_pipeline(lowering, fused)) return std::nullopt;
  return fused;
}

// The convolution, and the layers after it for as long as a pipeline pays.
std::vector<FusedConv> find_pipeline(const Lowering& lowering, const Target& target, const FusedConv& first) {
  std::vector<FusedConv> layers{first};
  if (!can_join_pipeline(lowering, first)) return layers;
  std::vector<ConvShape> shapes{first.conv.shape};
  while (std::optional<FusedConv> next = next_layer(lowering, layers.back().group.result)) {
    shapes.push_back(next->conv.shape);
    if (next->conv.axes != first.conv.axes || !RowPipeline::pays(shapes, target.threads)) break;
    layers.push_back(std::move(*next));
  }
  return layers;
}

// Makes one step. Each lower_ function returns false for what it can't do, and has then added nothing.
class ConvLowering {
 public:
  ConvLowering(Lowering& lowering, const Target& target, FusedConv fused, const QuantizedEpilogue& result)
      : lowering_(lowering),
        target_(target),
        first_(std::move(fused)),
        node_(lowering.node(first_.group.main())),
        result_(result) {}

  bool lower_integers() {
    const ConvNode& conv = first_.conv;
    const ConvShape& shape = conv.shape;
    const FilterLayout layout{
        .shape = shape,
        .filter_axis = conv.transposed ? 1 : 0,
        .filter_stride = shape.taps() * (conv.transposed ? 1 : shape.channels / shape.groups),
        .channel_stride = shape.taps() * (conv.transposed ? shape.filters : 1)};
    const std::optional<IntegerOperands> operands = read_integer_operands(lowering_, step_, node_, layout);
    if (!operands || lowering_.constant(operands->weights) == nullptr ||
        operands->weight_zero_points.empty() || conv.depth ||
        (conv.transposed && !prepare_integer_transposed())) {
      return false;
    }
    ConvProblem problem = problem_of(first_);
    problem.input = operands->input.storage;
    problem.packed = [&](std::string_view name, const FilterPacker& pack) {
      return pack_integer_weights(lowering_, target_, *operands, name, pack, !conv.transposed);
    };
    const auto plan = [&](const ConvProblem& part) {
      return conv.transposed ? plan_integer_transposed(part, result_.params.storage) : plan_convolution(part);
    };
    kernel_->convolver = operands->dynamic_range == DynamicRange::kNone
                             ? plan(problem)
                             : with_dynamic_range(problem, operands->dynamic_range, plan);
    const Convolver::Traits& traits = kernel_->convolver->traits();
    std::optional<Requantizer> requantizer =
        Requantizer::make(lowering_, target_, step_, first_.group, *operands, result_,
                          {.filters = traits.filters.get(),
                           .multiplies = traits.multiplies,
                           .repeats = conv.transposed ? shape.y.stride * shape.x.stride : 1});
    if (!requantizer) return false;
    require_even_pixels();
    add_input(traits);
    add_layer(first_).requantizer = std::move(requantizer);
    return finish(first_, formatted("{}{}", traits.method, size_of(problem.input) == 1 ? "_i8" : "_i16"),
                  integer_gemm_kernels(target_.isa).isa);
  }

  bool lower_floats() {
    const std::optional<QuantParams> input = halves_of(lowering_, target_, first_)
                                                 ? QuantParams{}
                                                 : quant_params_of(lowering_, first_.group.input);
    if (!input || !has_float_filters(lowering_, node_)) return false;
    const std::vector<FusedConv> layers = find_pipeline(lowering_, target_, first_);
    if (layers.size() > 1) return lower_pipeline(layers);
    const ConvNode& conv = first_.conv;
    const bool converts = input->storage != Storage::kFloat32 || result_.params.storage != Storage::kFloat32;
    if (converts && conv.depth) return false;
    const ConvProblem problem = problem_of(first_);
    ConvolverPtr convolver = conv.depth        ? plan_volume(problem, *conv.depth)
                             : conv.transposed ? plan_transposed(problem)
                                               : plan_convolution(problem);
    if (converts) {
      convolver = with_dequantization(problem, std::move(convolver), *input, result_);
      require_even_pixels();
    }
    kernel_->convolver = std::move(convolver);
    const Convolver::Traits& traits = kernel_->convolver->traits();
    add_input(traits);
    if (!add_float_layer(first_, kernel_->convolver)) return false;
    if (traits.overwrites_residual) kernel_->layers[0].residual.allow_in_place(step_);
    return converts ? finish(first_, traits.method, gemm_kernels(target_.isa).isa)
                    : finish_floats(first_, traits.method, traits.uses_halves);
  }

 private:
  // Its phases are dealt out to their pixels after they are finished, which leaves no room for more.
  bool prepare_integer_transposed() {
    constexpr int64_t kMostPhases = 64;
    const ConvShape& shape = first_.conv.shape;
    if (result_.params.storage == Storage::kFloat32) first_.group.cut(Kind::kResidual);
    if (result_.sum) {
      first_.group.cut(Kind::kSum);
      result_ = {.params = result_.params};
    }
    return shape.groups == 1 && shape.y.stride * shape.x.stride <= kMostPhases && shape.y.dilation == 1 &&
           shape.x.dilation == 1;
  }

  bool lower_pipeline(const std::vector<FusedConv>& layers) {
    RowPipeline& pipeline = kernel_->pipeline.emplace(target_.isa, target_.threads);
    bool halves = false;
    for (const FusedConv& fused : layers) {
      if (lowering_.node(fused.group.main()).op == Op::kMaxPool) {
        pipeline.add_max_pool(fused.conv.shape);
        add_layer(fused);
        continue;
      }
      const std::shared_ptr<const Convolver> convolver = pipeline.add(problem_of(fused));
      if (&fused == &layers.front()) add_input(convolver->traits());
      if (!add_float_layer(fused, convolver)) return false;
      if (&fused == &layers.back() && convolver->traits().overwrites_residual)
        kernel_->layers.back().residual.allow_in_place(step_);
      halves |= convolver->traits().uses_halves;
    }
    return finish_floats(layers.back(), "conv_pipeline", halves);
  }

  ConvProblem problem_of(const FusedConv& fused) const {
    // So few take little room as float32, and widening them in registers would slow each product.
    constexpr int64_t kMostWidenedFilters = 1 << 14;
    const ValueId weights = lowering_.node(fused.group.main()).inputs[1];
    const Constant* filters = lowering_.constant(weights);
    return {.shape = fused.conv.shape,
            .isa = target_.isa,
            .threads = target_.threads,
            .allows_winograd = target_.winograd,
            .has_prologue = !fused.group.prologue.empty(),
            .constant_filters = filters != nullptr,
            .float16_filters = filters != nullptr && filters->encoding() == Encoding::kFloat16 &&
                               lowering_.type(weights).count() > kMostWidenedFilters,
            .allows_halves = target_.precision == Precision::kBf16 && filters != nullptr &&
                             !fused.conv.transposed && is_f32(lowering_, fused.group.input) &&
                             is_f32(lowering_, fused.group.result),
            .halves = halves_of(lowering_, target_, fused)};
  }

  // The innermost axis of pixels that is longer than 1, or else any.
  int pixel_axis(ValueId value) const {
    const ImageAxes& axes = first_.conv.axes;
    Dims pixels(lowering_.type(value).shape);
    pixels[axes.channel] = 1;
    const int axis = innermost_axis(pixels, first_.conv.order);
    return axis < 0 ? axes.x : axis;
  }

  void require_even_pixels() {
    kernel_->even_pixels = {.input = pixel_axis(first_.group.input),
                            .output = pixel_axis(first_.group.result)};
  }

  Operand image(const ConvNode& conv, ValueId value) const {
    if (value == kNone) return {};
    const AxisMask packed = axis_bit(conv.axes.channel) | (conv.depth ? axis_bit(0) : 0);
    return {.value = value,
            .order = conv.order,
            .strided = kernel_->even_pixels ? axis_bit(pixel_axis(value)) : ~packed};
  }

  void add_input(const Convolver::Traits& traits) {
    const ConvNode& conv = first_.conv;
    const ValueId input = first_.group.input;
    const int64_t channels = conv.shape.channels;
    const bool planar = channels > 1 && channels <= kMostPlanes && traits.reads_planes &&
                        conv.shape.x.input > 1 &&
                        dense_strides(lowering_.type(input).shape, lowering_.order(input))[conv.axes.x] == 1;
    kernel_->input = {
        step_,
        planar ? Operand{.value = input, .order = lowering_.order(input), .strided = ~axis_bit(conv.axes.x)}
               : image(conv, input)};
  }

  ConvLayer& add_layer(const FusedConv& fused) {
    const FusedOps& epilogue = fused.group.epilogue;
    const ValueId sum = epilogue.operand(Kind::kSum);
    ConvLayer& layer = kernel_->layers.emplace_back();
    layer.axes = fused.conv.axes;
    layer.residual = {step_, image(fused.conv, sum != kNone ? sum : epilogue.operand(Kind::kResidual))};
    layer.fixed.activation = epilogue.activation();
    layer.slopes =
        Parameter::vector(lowering_, step_, epilogue.operand(Kind::kActivation), fused.conv.shape.filters);
    layer.late_residual = {step_, image(fused.conv, epilogue.operand(Kind::kLateResidual))};
    step_.nodes.insert(step_.nodes.end(), fused.group.nodes.begin(), fused.group.nodes.end());
    return layer;
  }

  bool add_float_layer(const FusedConv& fused, const std::shared_ptr<const Convolver>& convolver) {
    const Node& node = lowering_.node(fused.group.main());
    const ConvShape& shape = fused.conv.shape;
    const std::optional<Parameter> bias = float_bias(
        lowering_, step_, node.input(2) != kNone ? node.inputs[2] : fused.group.epilogue.operand(Kind::kBias),
        shape.filters);
    if (!bias) return false;
    ConvLayer& layer = add_layer(fused);
    layer.bias = *bias;
    layer.filters = pack_filters(node.inputs[1], fused, convolver);
    const FusedOps& prologue = fused.group.prologue;
    const ValueId scale = prologue.operand(Kind::kScale);
    layer.scale = Parameter::vector(lowering_, step_, scale, shape.channels);
    layer.shift = Parameter::vector(lowering_, step_, prologue.operand(Kind::kBias), shape.channels);
    if (scale != kNone && lowering_.type(scale).count() > shape.channels)
      layer.fixed.scale_batch_stride = shape.channels;
    layer.fixed.prologue.bounds = bounds_of(prologue.activation());
    return true;
  }

  Parameter pack_filters(ValueId filters, const FusedConv& fused,
                         const std::shared_ptr<const Convolver>& convolver) {
    if (lowering_.constant(filters) == nullptr) return {step_, {filters}};
    const Convolver::Traits& traits = convolver->traits();
    const Threads threads(target_.threads);
    const ConvShape& shape = fused.conv.shape;
    const Dims form{shape.groups, shape.filters, shape.y.kernel, shape.x.kernel, traits.uses_halves};
    const std::string tag =
        formatted("{} {}{}", traits.packing, form, quantization_tag(lowering_.type(filters)));
    const FloatPacker pack = [convolver, threads](const float* weights, float* packed) {
      convolver->pack(weights, packed, threads);
    };
    if (halves_of(lowering_, target_, fused)) {
      multiplies_float16_ = true;
      return Parameter(pack_halves(lowering_, target_.isa, filters, tag, traits.packed_floats, pack,
                                   traits.first_copy == 0));
    }
    return Parameter(pack_floats(lowering_, filters, tag, traits.packed_floats, pack,
                                 {.is_permutation = !traits.uses_halves,
                                  .first_copy = traits.first_copy,
                                  .keeps_float16 = traits.float16}));
  }

  bool finish_floats(const FusedConv& last, const char* method, bool halves) {
    if (multiplies_float16_)
      return finish(last, formatted("{}_f16", method), float16_kernels(target_.isa)->isa);
    return finish(last, formatted("{}_{}", method, halves ? "bf16" : "f32"),
                  halves ? half_kernels(target_.isa)->isa : gemm_kernels(target_.isa).isa);
  }

  bool finish(const FusedConv& last, std::string_view stem, Isa isa) {
    step_.outputs = {image(last.conv, last.group.result)};
    step_.scratch_bytes = kernel_->scratch_bytes();
    return add_step(lowering_, std::move(step_), stem, isa, std::move(kernel_));
  }

  Lowering& lowering_;
  const Target& target_;
  FusedConv first_;
  const Node& node_;
  QuantizedEpilogue result_;
  std::unique_ptr<ConvKernel> kernel_ = std::make_unique<ConvKernel>();
  Step step_;
  bool multiplies_float16_ = false;
};

}  // namespace

bool lower_convolution(Lowering& lowering, const Target& target, const ProductGroup& group) {
  const Node& node = lowering.node(group.main());
  const std::optional<ConvNode> conv = read_convolution(lowering, node);
  if (!conv) return false;
  FusedConv fused{.group = group, .conv = *conv};
  if (halves_of(lowering, target, fused))
    return ConvLowering(lowering, target, std::move(fused), {}).lower_floats();
  const std::optional<QuantizedEpilogue> result = take_quantized_epilogue(lowering, fused.group);
  if (!result) return false;
  return (is_integer(lowering.type(node.inputs[1]).dtype) &&
          ConvLowering(lowering, target, fused, *result).lower_integers()) ||
         ConvLowering(lowering, target, std::move(fused), *result).lower_floats();
}

}  // namespace marquet::cpu
