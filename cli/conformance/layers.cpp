#include "conformance/layers.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace marquet::cli::conformance {
namespace {

constexpr double kInputRange = 2;
constexpr double kResultRange = 4;
constexpr double kBiasRange = 0.7;
// Tensors take turns at these. No ratio of two is a simple fraction, which would make results tie.
constexpr double kScaleFactors[] = {1.0171, 0.9137, 1.1311, 0.8513, 0.9623, 1.0739, 0.8819};
constexpr int32_t kZeroOffsets[] = {13, -22, 7, -9, 26, -15, 19, -4, -28};
// Filters take turns at these, which need three different shifts in fixed point.
constexpr double kFilterFactors[] = {1.0, 0.61, 1.33, 0.83, 0.37, 1.17, 0.73};
constexpr double kTwistedScale = 1.29;
constexpr int32_t kTwistedZero = 11;
// For Sums::kTiny: the largest weight and bias, and the steps of the result in a unit of the sums.
constexpr int kTinyWeight = 3;
constexpr int kTinyBias = 20;
constexpr double kTinyUnit = 1.713;

template <class T, size_t kCount>
T in_turn(const T (&table)[kCount], size_t index) {
  return table[index % kCount];
}

int64_t product_of(const Ints& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

// Makes that many scales from the first.
void spread_scales(Quantization& quantization, int64_t axis, int64_t count) {
  const float first = quantization.scales[0];
  quantization.axis = axis;
  quantization.scales.clear();
  for (int64_t i = 0; i < count; ++i)
    quantization.scales.push_back(static_cast<float>(first * in_turn(kFilterFactors, i)));
  quantization.zero_points = std::vector(count, quantization.zero_points[0]);
}

// In steps from the zero point.
double mean_of(const Sample& sample) {
  return (sample.low + sample.high - 1) / 2 - sample.quantization.zero_points[0];
}

}  // namespace

int64_t Layers::rounded(int64_t channels) const {
  const int64_t multiple = trial.recipe.concessions.channel_multiple;
  return (channels + multiple - 1) / multiple * multiple;
}

// A backend may take either end of four axes for the channels. A size of 1 may be there to broadcast.
Shape Layers::conceded(Shape shape) const {
  if (shape.size() > 1 && trial.recipe.concessions.batch_of_one) shape[0] = 1;
  if (!shape.empty() && shape.back() > 1) shape.back() = rounded(shape.back());
  if (shape.size() == 4 && shape[1] > 1) shape[1] = rounded(shape[1]);
  return shape;
}

Ints Layers::by_axis(int64_t batch, Ints spatial, int64_t channels) const {
  spatial.insert(form_.channels_last ? spatial.end() : spatial.begin(), channels);
  spatial.insert(spatial.begin(), batch);
  return spatial;
}

int64_t Layers::channel_axis(const Activation& x) const {
  return form_.channels_last ? std::ssize(shape_of(x)) - 1 : 1;
}

Shape Layers::shape_of(Image image) const {
  if (trial.recipe.twist == Twist::kSizes) std::ranges::reverse(image.sizes);
  return by_axis(trial.recipe.concessions.batch_of_one ? 1 : image.batch, image.sizes,
                 rounded(image.channels));
}

Sample Layers::next_sample(Shape shape, const Spread& spread, bool is_input) {
  if (!is_input && oddity == Oddity::kFloatResult) return {};
  const bool equal = trial.recipe.concessions.equal_scales;
  const size_t turn = equal ? 0 : samples_++;
  double range = spread.range > 0 ? spread.range : (is_input ? kInputRange : kResultRange);
  if (!form_.is_quantized())
    return {std::move(shape), form_.dtype, range * (2 * spread.from - 1), range * (2 * spread.to - 1)};

  const auto twisted = [&](Twist input, Twist output) {
    return trial.recipe.twist == (is_input ? input : output) || (equal && trial.recipe.twist == input);
  };
  if (equal) range = kInputRange;
  range *=
      in_turn(kScaleFactors, turn) * (twisted(Twist::kInputScale, Twist::kOutputScale) ? kTwistedScale : 1);
  const DType other = form_.dtype == DType::kInt8 ? DType::kUint8 : DType::kInt8;
  const DType dtype = !is_input && oddity == Oddity::kOtherResultType ? other : form_.dtype;
  const auto [lowest, count] = range_of(dtype);
  int32_t zero = lowest + count / 2;
  if (!form_.symmetric) {
    zero +=
        in_turn(kZeroOffsets, turn) + twisted(Twist::kInputZeroPoint, Twist::kOutputZeroPoint) * kTwistedZero;
    if (spread.zero && !equal)
      zero = lowest + std::min(static_cast<int32_t>(*spread.zero * count), count - 1);
  }
  Sample sample{.shape = std::move(shape),
                .dtype = dtype,
                .low = lowest + std::round(spread.from * count),
                .high = lowest + std::round(spread.to * count),
                .quantization = {.scales = {static_cast<float>(2 * range / count)},
                                 .zero_points = {zero},
                                 .rounding = form_.rounding}};
  if (is_input && oddity == Oddity::kManyInputScales)
    spread_scales(sample.quantization, std::ssize(sample.shape) - 1, sample.shape.back());
  return sample;
}

Activation Layers::image(Image image, const Spread& spread) {
  Sample sample = next_sample(shape_of(std::move(image)), spread, true);
  sample.growing_axis = form_.channels_last ? 1 : 2;
  return {trial.input(sample), sample};
}

Activation Layers::image_like(const Activation& other, const Image& image) {
  Sample sample = other.sample;
  sample.shape = shape_of(image);
  return {trial.input(sample), sample};
}

Activation Layers::tensor(const Shape& shape, const Spread& spread) {
  Sample sample = next_sample(conceded(shape), spread, true);
  if (shape.size() > 1) sample.growing_axis = 0;
  return {trial.input(sample), sample};
}

Activation Layers::constant(const Shape& shape) {
  const Sample sample = next_sample(conceded(shape), {}, true);
  return {trial.weights(sample), sample};
}

Sample Layers::weights_sample(const Factors& factors, const Product& product, double tiny_scale) const {
  const Sums sums = product.sums;
  const double range = product.gain * std::sqrt(3 / factors.depth);
  if (!form_.is_quantized()) return {factors.shape, form_.dtype, -range, range};

  const bool symmetric = form_.weights == Weights::kPerChannel || form_.weights == Weights::kPerTensor;
  const bool per_channel =
      form_.weights == Weights::kPerChannel || form_.weights == Weights::kAsymmetricPerChannel;
  Sample sample{.shape = factors.shape, .dtype = symmetric ? DType::kInt8 : form_.dtype};
  const auto [lowest, count] = range_of(sample.dtype);
  const double scale = sums == Sums::kTiny ? tiny_scale : 2 * range / count;
  const size_t first = trial.recipe.twist == Twist::kWeightScales ? 1 : 0;
  Quantization& quantization = sample.quantization;
  quantization = {.axis = per_channel ? factors.filter_axis : 0, .rounding = form_.rounding};
  for (int64_t i = 0; i < (per_channel ? factors.shape[factors.filter_axis] : 1); ++i) {
    // Only the last scale is twisted, so that a key made from the first one is not enough.
    const bool is_last = !per_channel || i + 1 == factors.shape[factors.filter_axis];
    quantization.scales.push_back(static_cast<float>(scale * in_turn(kFilterFactors, i + is_last * first)));
    const int32_t offset = symmetric ? 0 : in_turn(kZeroOffsets, sums == Sums::kUsual ? i + 2 : 2);
    quantization.zero_points.push_back(lowest + count / 2 + offset);
  }
  const int64_t depth_axis = 1 - factors.filter_axis;
  const int64_t depth = factors.shape[depth_axis];
  if (oddity == Oddity::kScalesAlongDepth) spread_scales(quantization, depth_axis, depth);
  if (oddity == Oddity::kBlocks) {
    constexpr int64_t kBlock = 8;
    spread_scales(quantization, depth_axis,
                  product_of(factors.shape) / depth * ((depth + kBlock - 1) / kBlock));
    quantization.block_size = kBlock;
  }
  // TFLite keeps symmetric weights off -128.
  sample.low = lowest + (symmetric && form_.rounding == Quantization::Rounding::kTflite);
  sample.high = lowest + count;
  const int32_t zero = quantization.zero_points[0];
  if (sums != Sums::kUsual) sample.low = zero - (sums == Sums::kTiny ? kTinyWeight : 0);
  if (sums == Sums::kTiny) sample.high = zero + kTinyWeight + 1;
  return sample;
}

Sample Layers::bias_sample(const Sample& input, const Sample& weights, const Factors& factors,
                           Sums sums) const {
  const Shape shape{factors.shape[factors.filter_axis]};
  if (!form_.is_quantized()) return {shape, form_.dtype, -kBiasRange, kBiasRange};
  if (oddity == Oddity::kFloatBias) return {shape, DType::kFloat32, -kBiasRange, kBiasRange};
  Quantization quantization{.scales = weights.quantization.scales, .rounding = form_.rounding};
  for (float& scale : quantization.scales) scale *= input.quantization.scales[0];
  const double range = sums == Sums::kTiny ? kTinyBias : kBiasRange / quantization.scales[0];
  const double middle = sums == Sums::kOneSided ? -factors.depth * mean_of(input) * mean_of(weights) : 0;
  const bool is_wide = form_.dtype == DType::kInt16 && form_.rounding == Quantization::Rounding::kTflite;
  return {shape, is_wide ? DType::kInt64 : DType::kInt32, middle - range, middle + range, quantization};
}

Activation Layers::product(const std::string& op, const Activation& x, const Product& product,
                           const Factors& factors, const Attributes& attributes) {
  const Sample result = next_sample({}, product.result, false);
  const double tiny_scale = product.sums == Sums::kTiny
                                ? kTinyUnit * result.quantization.scales[0] / x.sample.quantization.scales[0]
                                : 0;
  const Sample weights = weights_sample(factors, product, tiny_scale);
  if (!product.reuses_weights) last_weights_ = trial.weights(weights);
  std::vector<Symbol> operands{x.symbol, last_weights_};
  // A bias has the unit of the sums, and with these oddities there is none.
  const bool has_unit =
      oddity != Oddity::kScalesAlongDepth && oddity != Oddity::kBlocks && oddity != Oddity::kManyInputScales;
  if (product.has_bias && has_unit)
    operands.push_back(trial.weights(bias_sample(x.sample, weights, factors, product.sums), Twist::kBias));
  return {trial.op(op, operands, attributes, result), result};
}

Attributes Layers::attributes_of(const Geometry& geometry) const {
  Attributes attributes;
  const auto add = [&](const char* name, const Ints& list) {
    if (!list.empty()) attributes.emplace_back(name, list);
  };
  add("strides", geometry.strides);
  add("dilations", geometry.dilations);
  add("pads", geometry.pads);
  add("output_padding", geometry.output_padding);
  if (!geometry.auto_pad.empty()) attributes.emplace_back("auto_pad", geometry.auto_pad);
  if (geometry.ceil_mode) attributes.emplace_back("ceil_mode", 1);
  if (geometry.count_include_pad) attributes.emplace_back("count_include_pad", 1);
  if (form_.channels_last) attributes.emplace_back("channels_last", 1);
  return attributes;
}

Activation Layers::conv(const Activation& x, const Product& conv) {
  const int64_t channels = channels_of(x);
  const int64_t groups = conv.depth_multiplier > 0 ? channels : conv.groups;
  const Ints& kernel = conv.geometry.kernel;
  Shape shape{conv.depth_multiplier > 0 ? channels * conv.depth_multiplier : rounded(conv.filters),
              channels / groups};
  shape.insert(shape.end(), kernel.begin(), kernel.end());
  Attributes attributes = attributes_of(conv.geometry);
  if (groups > 1) attributes.emplace_back("group", groups);
  return product("Conv", x, conv,
                 {.shape = shape, .depth = static_cast<double>(shape[1] * product_of(kernel))}, attributes);
}

Activation Layers::conv_transpose(const Activation& x, const Product& conv) {
  const Ints& kernel = conv.geometry.kernel;
  Shape shape{channels_of(x), rounded(conv.filters)};
  shape.insert(shape.end(), kernel.begin(), kernel.end());
  const int64_t taps = std::max<int64_t>(product_of(kernel) / product_of(conv.geometry.strides), 1);
  return product("ConvTranspose", x, conv,
                 {.shape = shape, .filter_axis = 1, .depth = static_cast<double>(shape[0] * taps)},
                 attributes_of(conv.geometry));
}

Activation Layers::dense(const Activation& x, const Product& dense) {
  const int64_t depth = shape_of(x).back();
  Factors factors{.shape = {rounded(dense.filters), depth}, .depth = static_cast<double>(depth)};
  Attributes attributes;
  if (dense.transposes_input) attributes.emplace_back("transpose_a", 1);
  if (form_.channels_last) {
    attributes.emplace_back("transpose_b", 1);
  } else {
    std::ranges::reverse(factors.shape);
    factors.filter_axis = 1;
  }
  return product("MatMul", x, dense, factors, attributes);
}

Activation Layers::op(const std::string& op, const std::vector<Activation>& inputs,
                      const Attributes& attributes, const std::optional<Spread>& result,
                      const std::vector<Symbol>& more) {
  std::vector<Symbol> operands;
  operands.reserve(inputs.size() + more.size());
  for (const Activation& input : inputs) operands.push_back(input.symbol);
  operands.insert(operands.end(), more.begin(), more.end());
  const Sample like = result ? next_sample({}, *result, false) : inputs[0].sample;
  return {trial.op(op, operands, attributes, like), like};
}

Activation Layers::pool(const std::string& name, const Activation& x, const Geometry& geometry,
                        const std::optional<Spread>& result) {
  Attributes attributes = attributes_of(geometry);
  attributes.emplace_back("kernel_shape", geometry.kernel);
  return op(name, {x}, attributes, result);
}

Activation Layers::binary(const std::string& name, const Activation& a, const Activation& b,
                          const Spread& result) {
  return op(name, {a, b}, {}, result);
}

Activation Layers::mean(const Activation& x, bool keeps_axes) {
  return op("ReduceMean", {x}, {{"keepdims", keeps_axes ? 1 : 0}}, Spread{.range = kInputRange / 2},
            {trial.integers(form_.channels_last ? Ints{1, 2} : Ints{2, 3})});
}

Symbol Layers::bound_for(const Activation& x, double value) {
  if (!form_.is_quantized()) return trial.scalar(static_cast<float>(value), form_.dtype);
  const float scale = x.sample.quantization.scales[0];
  return trial.scalar(static_cast<float>(std::round(value / scale) * scale));
}

Activation Layers::clamp(const Activation& x, double low, double high) {
  return op("Clip", {x}, {}, {}, {bound_for(x, low), bound_for(x, high)});
}

Activation Layers::bounded(const std::string& op, const Activation& x, int low,
                           const Attributes& attributes) {
  Sample like{.shape = {}, .dtype = form_.dtype};
  if (form_.is_quantized()) {
    const auto [lowest, count] = range_of(form_.dtype);
    const bool is_centred = low < 0 || form_.dtype == DType::kInt16;
    like.quantization = {.scales = {(is_centred ? 2.F : 1.F) / static_cast<float>(count)},
                         .zero_points = {lowest + (is_centred ? count / 2 : 0)},
                         .rounding = form_.rounding};
  }
  return {trial.op(op, {x.symbol}, attributes, like), like};
}

}  // namespace marquet::cli::conformance
