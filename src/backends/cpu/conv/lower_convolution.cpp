#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/conv/conv_step.hpp"
#include "backends/cpu/conv/fused_conv.hpp"
#include "backends/cpu/conv/overlapped.hpp"
#include "backends/cpu/float16/products.hpp"
#include "backends/cpu/microkernels/half.hpp"
#include "base/message.hpp"

namespace marquet::cpu {
namespace {

using Kind = FusedOp::Kind;

ConvolverPtr plan_floats(const ConvProblem& problem, const ConvNode& conv) {
  if (!conv.transposed) return conv.depth ? plan_volume(problem, *conv.depth) : plan_convolution(problem);
  if (conv.depth) return plan_overlapped(problem, *conv.depth);
  return prefers_overlapping(problem) ? plan_overlapped(problem) : plan_transposed(problem);
}

// Makes one step. Each lower_ function returns false for what it can't do, and has then added nothing.
class ConvLowering {
 public:
  ConvLowering(Lowering& lowering, const Target& target, FusedConv fused)
      : lowering_(lowering),
        target_(target),
        first_(std::move(fused)),
        node_(lowering.node(first_.group.main())) {}

  bool lower_integers() {
    if (first_.conv.transposed && !prepare_integer_transposed()) return false;
    require_even_pixels();
    kernel_->convolver = add_integer_layer(first_, problem_of(first_));
    if (!kernel_->convolver) return false;
    return finish_integers(first_, kernel_->convolver->traits().method);
  }

  bool lower_floats() {
    const std::optional<QuantParams> input =
        first_.halves ? QuantParams{} : quant_params_of(lowering_, first_.group.input);
    if (!input || !has_float_filters(lowering_, node_)) return false;
    const ConvNode& conv = first_.conv;
    const bool converts =
        input->storage != Storage::kFloat32 || first_.result.params.storage != Storage::kFloat32;
    if (converts && conv.depth) return false;
    const ConvProblem problem = problem_of(first_);
    ConvolverPtr convolver = plan_floats(problem, conv);
    if (converts) {
      convolver = with_dequantization(problem, std::move(convolver), *input, first_.result);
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

  bool lower_pipeline(const PipelineNodes& nodes) {
    RowPipeline& pipeline = kernel_->pipeline.emplace(target_.isa, nodes.shapes, target_.threads);
    bool halves = false;
    for (const FusedConv& fused : nodes.layers) {
      if (lowering_.node(fused.group.main()).op == Op::kMaxPool) {
        pipeline.add_max_pool();
        add_layer(fused);
        continue;
      }
      const std::shared_ptr<Convolver> convolver = add_layer_by_rows(fused);
      if (!convolver) return false;
      pipeline.add(convolver);
      if (&fused == &nodes.layers.back() && convolver->traits().overwrites_residual)
        kernel_->layers.back().residual.allow_in_place(step_);
      halves |= convolver->traits().uses_halves;
    }
    if (nodes.mean != kNone) {
      pipeline.add_means();
      step_.nodes.push_back(nodes.mean);
      step_.outputs = {{.value = lowering_.node(nodes.mean).outputs[0]}};
    }
    const char* method = nodes.layers.size() > 1 ? "conv_pipeline" : "depthwise_mean";
    return integer_bytes_ != 0 ? finish_integers(nodes.layers.back(), method)
                               : finish_floats(nodes.layers.back(), method, halves);
  }

 private:
  // Its phases are dealt out to their pixels after they are finished, which leaves no room for more.
  bool prepare_integer_transposed() {
    constexpr int64_t kMostPhases = 64;
    const ConvShape& shape = first_.conv.shape;
    if (first_.result.params.storage == Storage::kFloat32) first_.group.cut(Kind::kResidual);
    if (first_.result.sum) {
      first_.group.cut(Kind::kSum);
      first_.result = {.params = first_.result.params};
    }
    return !first_.conv.depth && shape.groups == 1 && shape.y.stride * shape.x.stride <= kMostPhases &&
           shape.y.dilation == 1 && shape.x.dilation == 1;
  }

  // Null if it can't be multiplied in integers.
  ConvolverPtr add_integer_layer(const FusedConv& fused, ConvProblem problem) {
    const ConvNode& conv = fused.conv;
    ConvShape shape = conv.shape;
    if (conv.depth) shape.channels *= conv.depth->kernel;  // As plan_volume stacks them.
    const FilterLayout layout{
        .shape = shape,
        .filter_axis = conv.transposed ? 1 : 0,
        .filter_stride = shape.taps() * (conv.transposed ? 1 : shape.channels / shape.groups),
        .channel_stride = shape.taps() * (conv.transposed ? shape.filters : 1)};
    const std::optional<IntegerOperands> operands =
        read_integer_operands(lowering_, step_, lowering_.node(fused.group.main()), layout);
    if (!operands || lowering_.constant(operands->weights) == nullptr || operands->weight_zero_points.empty())
      return nullptr;
    if (conv.depth && operands->dynamic_range != DynamicRange::kNone) return nullptr;
    problem.input = operands->input.storage;
    problem.packed = [&](std::string_view name, const FilterPacker& pack) {
      return pack_integer_weights(lowering_, target_, *operands, name, pack, !conv.transposed);
    };
    const auto plan = [&](const ConvProblem& part) {
      if (conv.depth) return plan_volume(part, *conv.depth);
      return conv.transposed ? plan_integer_transposed(part, fused.result.params.storage)
                             : plan_convolution(part);
    };
    ConvolverPtr convolver = operands->dynamic_range == DynamicRange::kNone
                                 ? plan(problem)
                                 : with_dynamic_range(problem, operands->dynamic_range, plan);
    const Convolver::Traits& traits = convolver->traits();
    std::optional<Requantizer> requantizer =
        Requantizer::make(lowering_, target_, step_, fused.group, *operands, fused.result,
                          {.filters = traits.filters.get(),
                           .multiplies = traits.multiplies,
                           .repeats = conv.transposed ? shape.y.stride * shape.x.stride : 1});
    if (!requantizer) return nullptr;
    if (kernel_->layers.empty()) add_input(traits);
    add_layer(fused).requantizer = std::move(requantizer);
    integer_bytes_ = size_of(problem.input);
    return convolver;
  }

  // Null if it can't be done.
  std::shared_ptr<Convolver> add_layer_by_rows(const FusedConv& fused) {
    ConvProblem problem = problem_of(fused);
    problem.by_rows = true;
    problem.threads = 1;
    if (is_all_bytes(lowering_, fused)) return add_integer_layer(fused, problem);
    const std::shared_ptr<Convolver> convolver = plan_convolution(problem);
    if (kernel_->layers.empty()) add_input(convolver->traits());
    return add_float_layer(fused, convolver) ? convolver : nullptr;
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
            .halves = fused.halves};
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
    const bool planar = channels > 1 && (channels <= kMostPlanes || traits.reads_many_planes) &&
                        traits.reads_planes && !conv.depth && conv.shape.x.input > 1 &&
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
    if (fused.halves) {
      multiplies_float16_ = true;
      return Parameter(pack_halves(lowering_, target_.isa, filters, tag, traits.packed_floats, pack,
                                   traits.first_copy == 0));
    }
    return Parameter(pack_floats(lowering_, filters, tag, traits.packed_floats, pack,
                                 {.is_permutation = !traits.uses_halves,
                                  .first_copy = traits.first_copy,
                                  .keeps_float16 = traits.float16}));
  }

  bool finish_integers(const FusedConv& last, const char* method) {
    return finish(last, formatted("{}_i{}", method, 8 * integer_bytes_),
                  integer_gemm_kernels(target_.isa).isa);
  }

  bool finish_floats(const FusedConv& last, const char* method, bool halves) {
    if (multiplies_float16_)
      return finish(last, formatted("{}_f16", method), float16_kernels(target_.isa)->isa);
    return finish(last, formatted("{}_{}", method, halves ? "bf16" : "f32"),
                  halves ? half_kernels(target_.isa)->isa : gemm_kernels(target_.isa).isa);
  }

  bool finish(const FusedConv& last, std::string_view stem, Isa isa) {
    step_.outputs.insert(step_.outputs.begin(), image(last.conv, last.group.result));
    step_.scratch_bytes = kernel_->scratch_bytes();
    return add_step(lowering_, std::move(step_), stem, isa, std::move(kernel_));
  }

  Lowering& lowering_;
  const Target& target_;
  FusedConv first_;
  const Node& node_;
  std::unique_ptr<ConvKernel> kernel_ = std::make_unique<ConvKernel>();
  Step step_;
  bool multiplies_float16_ = false;
  int64_t integer_bytes_ = 0;  // Of an input's element, if it multiplies integers.
};

}  // namespace

bool lower_convolution(Lowering& lowering, const Target& target, const ProductGroup& group) {
  const std::optional<FusedConv> fused = read_fused_conv(lowering, target, group);
  if (!fused) return false;
  const auto attempt = [&] { return ConvLowering(lowering, target, *fused); };
  const std::optional<PipelineNodes> pipeline = find_pipeline(lowering, target, *fused);
  const bool has_integers =
      !fused->halves && is_integer(lowering.type(lowering.node(group.main()).inputs[1]).dtype);
  return (pipeline && attempt().lower_pipeline(*pipeline)) || (has_integers && attempt().lower_integers()) ||
         attempt().lower_floats();
}

}  // namespace marquet::cpu
