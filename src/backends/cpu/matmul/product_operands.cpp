#include "backends/cpu/matmul/product_operands.hpp"

#include <algorithm>
#include <cmath>

#include "base/message.hpp"
#include "graph/convert.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

using Kind = FusedOp::Kind;

// No two bytes of one type lie further apart.
constexpr int64_t kByteReach = 255;

template <class T>
T entry_for(const std::vector<T>& one_or_each, int64_t filter) {
  return one_or_each[one_or_each.size() == 1 ? 0 : filter];
}

int add_input(Step& step, ValueId value) { return Parameter(step, {value}).index(); }

bool read_input(const Lowering& lowering, Step& step, const Node& node, IntegerOperands& operands) {
  std::optional<QuantParams> params = operands.plain ? plain_params(lowering.type(node.inputs[0]).dtype)
                                                     : integer_params_of(lowering, node.inputs[0]);
  if (const std::string_view kind = operands.plain ? "" : node.text("quantize_input"); !kind.empty()) {
    operands.dynamic_range = kind == "symmetric" ? DynamicRange::kSymmetric : DynamicRange::kAsymmetric;
    params = plain_params(DType::kInt8);
  }
  if (!params) return false;
  operands.input = *params;
  operands.input_zero_point.value = params->zero_point;
  const ValueId zero_point = operands.plain ? node.input(2) : kNone;
  if (zero_point == kNone) return true;
  if (const std::optional<double> known = scalar_of(lowering.constant(zero_point))) {
    operands.input_zero_point.value = static_cast<int32_t>(*known);
  } else {
    operands.input_zero_point.index = add_input(step, zero_point);
  }
  return lowering.type(zero_point).count() == 1;
}

bool read_weight_operand(const Lowering& lowering, Step& step, const Node& node, IntegerOperands& operands) {
  const TensorType& type = lowering.type(operands.weights);
  const std::optional<QuantParams> range = plain_params(type.dtype);
  if (!is_bytes(range) || (!operands.plain && !type.quantization)) return false;
  operands.weight_storage = range->storage;
  std::vector<int32_t>& zero_points = operands.weight_zero_points;
  if (!operands.plain) {
    const Quantization& quantization = *type.quantization;
    const bool by_filter = quantization.block_size == 0 && quantization.scales.size() > 1 &&
                           normalize_axis(quantization.axis, type.rank()) == operands.layout.filter_axis;
    if (quantization.scales.size() > 1 && !by_filter) return false;
    zero_points = quantization.zero_points;
  } else if (const auto given = reals_by_filter(lowering, node.input(3), operands.layout.shape.filters)) {
    zero_points.assign(given->begin(), given->end());
  } else {
    operands.weight_zero_point_index = add_input(step, node.input(3));
    return lowering.type(node.input(3)).count() == 1;
  }
  return std::ranges::all_of(zero_points,
                             [&](int32_t zero) { return zero >= range->low && zero <= range->high; });
}

// Where each filter's sum of products lies. None if one may not fit 32 bits.
std::vector<SumRange> ranges_of(const IntegerOperands& operands, const Requantizer::Sums& sums) {
  const ConvShape& shape = operands.layout.shape;
  const QuantParams& input = operands.input;
  const int64_t low = operands.corrects() ? -kByteReach : input.low - input.zero_point;
  const int64_t high = operands.corrects() ? kByteReach : input.high - input.zero_point;
  const int64_t total = sums.filters == nullptr ? kByteReach * shape.channels : sums.filters->largest_total;
  const int64_t furthest = total * std::max(-low, high);
  if (furthest > INT32_MAX) return {};
  if (sums.filters == nullptr)
    return std::vector(shape.filters, SumRange{.least = -furthest, .most = furthest});
  std::vector<SumRange> ranges(shape.filters);
  for (int64_t n = 0; n < shape.filters * sums.repeats; ++n) {
    const SumRange own = sums.filters->range(n, std::min<int64_t>(low, 0), std::max<int64_t>(high, 0));
    SumRange& range = ranges[n % shape.filters];
    range = {.least = std::min(range.least, own.least), .most = std::max(range.most, own.most)};
  }
  return ranges;
}

}  // namespace

std::optional<std::vector<double>> reals_by_filter(const Lowering& lowering, ValueId value, int64_t count) {
  std::vector<double> reals(count);
  if (value == kNone) return reals;
  const Constant* constant = lowering.constant(value);
  const TensorType& type = lowering.type(value);
  const Quantization* quantization = type.quantization.get();
  if (constant == nullptr || (type.count() != 1 && (type.count() != count || type.shape.back() != count)) ||
      (quantization != nullptr && quantization->block_size != 0)) {
    return std::nullopt;
  }
  convert(type.dtype, constant->bytes(), DType::kFloat64, reals.data(), type.count());
  for (int64_t i = 0; quantization != nullptr && i < type.count(); ++i)
    reals[i] = (reals[i] - entry_for(quantization->zero_points, i)) * entry_for(quantization->scales, i);
  std::fill(reals.begin() + type.count(), reals.end(), reals[0]);
  return reals;
}

std::optional<Parameter> float_bias(Lowering& lowering, Step& step, ValueId value, int64_t count) {
  if (value == kNone || is_f32(lowering, value)) return Parameter::vector(lowering, step, value, count);
  const std::optional<std::vector<double>> reals = reals_by_filter(lowering, value, count);
  if (!reals) return std::nullopt;
  const auto floats = std::make_shared<std::vector<float>>(reals->begin(), reals->end());
  return Parameter(Weights(floats, floats->data()));
}

int32_t ZeroPoint::in(const Frame& frame, Storage storage) const {
  if (index < 0) return value;
  return storage == Storage::kInt8 ? int32_t{*frame.input<int8_t>(index)} : *frame.input<uint8_t>(index);
}

std::optional<IntegerOperands> read_integer_operands(const Lowering& lowering, Step& step, const Node& node,
                                                     const FilterLayout& layout) {
  IntegerOperands operands{.weights = node.inputs[1],
                           .layout = layout,
                           .plain = node.op == Op::kMatMulInteger || node.op == Op::kConvInteger};
  if (!read_input(lowering, step, node, operands) || !read_weight_operand(lowering, step, node, operands) ||
      (operands.dynamic_range != DynamicRange::kNone && !is_f32(lowering, node.outputs[0]))) {
    return std::nullopt;
  }
  return operands;
}

std::shared_ptr<const IntegerFilters> pack_integer_weights(Lowering& lowering, const Target& target,
                                                           const IntegerOperands& operands,
                                                           std::string_view name, const FilterPacker& pack,
                                                           bool keeps_order) {
  const FilterLayout& layout = operands.layout;
  const ConvShape& shape = layout.shape;
  const Dims form{shape.groups, shape.filters, shape.x.kernel, shape.x.dilation, layout.filter_stride};
  const std::string tag = formatted("{} {} {}", name, form, hash_of(operands.weight_zero_points));
  return lowering.packed<IntegerFilters>({operands.weights}, tag, [&] {
    const Constant& constant = *lowering.constant(operands.weights);
    const ConstantReader reader(constant);
    std::vector<uint8_t> unpacked(constant.encoding() == Encoding::kPlain ? 0 : constant.count());
    if (!unpacked.empty()) reader.read(0, constant.count(), unpacked.data());
    auto filters = std::make_shared<IntegerFilters>(
        pack({.data = unpacked.empty() ? reinterpret_cast<const uint8_t*>(reader.stored()) : unpacked.data(),
              .is_signed = operands.weight_storage == Storage::kInt8,
              .zero_points = operands.weight_zero_points,
              .filter_stride = layout.filter_stride,
              .channel_stride = layout.channel_stride,
              .tap_stride = 1,
              .threads = Threads(target.threads)}));
    if (!keeps_order || filters->form == nullptr) return filters;
    release_weights(constant, [filters, layout, zero_points = operands.weight_zero_points](int64_t index) {
      const int64_t filter = index / layout.filter_stride % layout.shape.filters;
      const int64_t channel = index / layout.channel_stride % (layout.shape.channels / layout.shape.groups);
      return static_cast<uint32_t>(
          filters->weight(layout.shape, filter, channel, index % layout.shape.taps()) +
          entry_for(zero_points, filter));
    });
    return filters;
  });
}

std::optional<Requantizer> Requantizer::make(const Lowering& lowering, const Target& target, Step& step,
                                             const ProductGroup& group, const IntegerOperands& operands,
                                             const QuantizedEpilogue& epilogue, const Sums& sums) {
  const ConvShape& shape = operands.layout.shape;
  const QuantParams& input = operands.input;
  Requantizer made;
  made.kernels_ = &quantize_kernels(target.isa);
  made.floats_ = &gemm_kernels(target.isa);
  made.epilogue_ = epilogue;
  made.input_storage_ = input.storage;
  made.input_zero_point_ = operands.input_zero_point;
  made.corrects_ = operands.corrects();
  made.storage_shift_ = shift_between(input.storage, sums.multiplies);
  made.initial_.resize(shape.filters);
  made.shifts_.resize(shape.filters);
  std::vector<SumRange> ranges;
  if (operands.plain) {
    // These sums wrap around.
    made.read_fused_scale(lowering, step, group);
    if (const ValueId bias = group.epilogue.operand(Kind::kCast); bias != kNone) {
      made.bias_index_ = add_input(step, bias);
      made.bias_stride_ = lowering.type(bias).count() == 1 ? 0 : 1;
    }
  } else {
    ranges = ranges_of(operands, sums);
    if (ranges.empty() || !made.read_scales(lowering, lowering.node(group.main()), operands, ranges))
      return std::nullopt;
  }
  if (const ValueId bias = group.epilogue.operand(Kind::kBias); bias != kNone) {
    const std::vector<float> addend = floats_of(*lowering.constant(bias));
    for (int64_t n = 0; n < shape.filters; ++n) made.shifts_[n] += entry_for(addend, n);
  }
  made.bounded_ = made.is_bounded(ranges);
  const auto complete = [&](auto& list) {
    if (list.empty()) return;
    list.resize(shape.filters * sums.repeats + kSpareLanes);
    for (int64_t n = shape.filters; n < shape.filters * sums.repeats; ++n) list[n] = list[n - shape.filters];
  };
  complete(made.initial_);
  complete(made.scales_);
  complete(made.shifts_);
  if (sums.filters != nullptr) {
    made.weight_sums_ = sums.filters->weight_sums.data();
    cancel_zero_point((made.corrects_ ? 0 : input.zero_point) + made.storage_shift_, made.weight_sums_,
                      made.initial_);
  }
  return made;
}

// Also puts the bias in the initial sums, if it is a whole number of them that keeps its filter's within 32
// bits.
bool Requantizer::read_scales(const Lowering& lowering, const Node& node, const IntegerOperands& operands,
                              std::span<const SumRange> ranges) {
  constexpr double kSameScale = 1e-6;
  const int64_t filters = operands.layout.shape.filters;
  const ValueId bias = node.input(2);
  const std::optional<std::vector<double>> reals = reals_by_filter(lowering, bias, filters);
  if (!reals) return false;
  const QuantParams& output = epilogue_.params;
  const std::vector<float>& weight_scales = lowering.type(operands.weights).quantization->scales;
  const Quantization* bias_steps = bias == kNone ? nullptr : lowering.type(bias).quantization.get();
  scales_.resize(filters);
  for (int64_t n = 0; n < filters; ++n) {
    scales_[n] = product_scale(operands.input.scale, entry_for(weight_scales, n), output);
    if (!std::isfinite(scales_[n])) return false;
    if (output.storage == Storage::kFloat32) {
      shifts_[n] = static_cast<float>((*reals)[n]);
      continue;
    }
    // TFLite takes a quantised bias to be in units of the sums, whatever its scale says.
    double unit = double{operands.input.scale} * entry_for(weight_scales, n);
    if (bias_steps != nullptr &&
        (output.ties_away || std::abs(entry_for(bias_steps->scales, n) / unit - 1) < kSameScale)) {
      unit = entry_for(bias_steps->scales, n);
    }
    const double sum = std::rint((*reals)[n] / unit);
    if (sum >= static_cast<double>(INT32_MIN - ranges[n].least) &&
        sum <= static_cast<double>(INT32_MAX - ranges[n].most)) {
      initial_[n] = static_cast<int32_t>(sum);
    } else {
      shifts_[n] = static_cast<float>(sum * scales_[n]);
      if (!std::isfinite(shifts_[n])) return false;
    }
  }
  return true;
}

// While the initial sums are only the bias.
bool Requantizer::is_bounded(std::span<const SumRange> ranges) const {
  if (corrects_ || size_of(epilogue_.params.storage) != 1) return false;
  for (size_t n = 0; n < scales_.size(); ++n) {
    const auto reach =
        static_cast<double>(std::max(-(initial_[n] + ranges[n].least), initial_[n] + ranges[n].most));
    if (shifts_[n] != 0 || reach * std::abs(scales_[n]) > kMostBoundedSteps) return false;
  }
  return true;
}

// ONNX's dynamic quantisation follows a plain product with a Cast to float32 and a Mul by the scales.
void Requantizer::read_fused_scale(const Lowering& lowering, Step& step, const ProductGroup& group) {
  if (epilogue_.params.storage != Storage::kFloat32) return;
  scales_.assign(initial_.size(), 1);
  const FusedOp* scale = group.epilogue.find(Kind::kScale);
  if (scale == nullptr) return;
  if (scale->factor != kNone) {
    const std::vector<float> factors = floats_of(*lowering.constant(scale->factor));
    for (int64_t n = 0; n < std::ssize(scales_); ++n) scales_[n] = entry_for(factors, n);
  }
  if (lowering.type(scale->operand).count() == 1) {
    common_scale_ = {step, {scale->operand}};
  } else {
    filter_scales_ = {step, {.value = scale->operand, .padding = kSpareLanes * sizeof(float)}};
  }
}

IntegerCall Requantizer::call_in(const Frame& frame) const {
  IntegerCall call;
  call.kernels = kernels_;
  call.floats = floats_;
  call.initial = initial_.data();
  call.scales = filter_scales_.index() >= 0 ? filter_scales_.in(frame)
                : scales_.empty()           ? nullptr
                                            : scales_.data();
  call.shifts = shifts_.data();
  call.bounded = bounded_;
  call.input = {.scale = common_scale_.index() < 0 ? 1 : *common_scale_.in(frame),
                .zero_point = input_zero_point_.in(frame, input_storage_)};
  call.weight_sums = corrects_ ? weight_sums_ : nullptr;
  call.quantized = &epilogue_;
  return call;
}

int64_t Requantizer::biased_bytes(int64_t filters) const {
  return bias_index_ < 0 ? 0 : round_up((filters + kSpareLanes) * int64_t{sizeof(int32_t)}, kScratchBytes);
}

void Requantizer::add_bias(const Frame& frame, Interval filters, void* scratch, IntegerCall& call) const {
  if (bias_index_ < 0) return;
  const int32_t* bias = frame.input<int32_t>(bias_index_) + filters.begin * bias_stride_;
  auto* const sums = static_cast<int32_t*>(scratch);
  for (int64_t n = 0; n < filters.size(); ++n)
    sums[n] = static_cast<int32_t>(int64_t{call.initial[n]} + bias[n * bias_stride_]);
  std::fill_n(sums + filters.size(), kSpareLanes, 0);
  call.initial = sums;
}

void Requantizer::write_initial(const Frame& frame, const int32_t* weight_sums, int32_t* initial) const {
  std::ranges::copy(initial_, initial);
  cancel_zero_point((corrects_ ? 0 : input_zero_point_.in(frame, input_storage_)) + storage_shift_,
                    weight_sums, {initial, initial_.size() - kSpareLanes});
}

}  // namespace marquet::cpu
