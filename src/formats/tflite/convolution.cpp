// Convolutions, pools, matrix products and resizing.

#include <algorithm>
#include <cstring>
#include <functional>

#include "formats/tflite/call.hpp"
#include "formats/tflite/custom_options.hpp"

namespace marquet::tflite {
namespace {

// The options of every windowed operator start with these.
constexpr Scalar<int8_t> kPadding{0};
constexpr Scalar<int32_t> kStrideWidth{1}, kStrideHeight{2};

struct Window {
  bool same = false;  // Padded so that the size is divided by the stride alone.
  Ints strides{};
  Ints dilations{};

  Attributes attributes() const {
    Attributes result{{"channels_last", 1}, {"strides", strides}};
    if (same) result.emplace_back("auto_pad", "SAME_UPPER");
    if (!dilations.empty()) result.emplace_back("dilations", dilations);
    return result;
  }
};

bool is_same_padding(const Table& options) {
  const int padding = options[kPadding];
  require(padding == 0 || padding == 1, "the padding number {} is neither SAME nor VALID", padding);
  return padding == 0;
}

Window plane_window(const Table& options) {
  return {is_same_padding(options), {options[kStrideHeight], options[kStrideWidth]}};
}

namespace volume {
constexpr Scalar<int8_t> kActivation{4};

Window window(const Table& options) {
  constexpr Scalar<int32_t> kDepth{1}, kWidth{2}, kHeight{3};
  constexpr Scalar<int32_t> kDilationDepth{5, 1}, kDilationWidth{6, 1}, kDilationHeight{7, 1};
  return {is_same_padding(options),
          {options[kDepth], options[kHeight], options[kWidth]},
          {options[kDilationDepth], options[kDilationHeight], options[kDilationWidth]}};
}
}  // namespace volume

// `order` takes the file's weights to output channels, input channels, kernel axes.
void convolve(Call& call, const Window& window, int activation, const Ints& order, bool depthwise) {
  const ValueId input = call.input(0);
  const ValueId weights = call.transpose(weights_for(call, input, call.input(1)), order);
  const int64_t channels = call.size(0, -1);
  const int64_t per_group = call.size(1, order[1]);
  require(per_group > 0 && channels % per_group == 0,
          "the weights have {} input channels, which don't divide the input's {}", per_group, channels);
  // TFLite's kernel for one scale is the only one that quantises a float input symmetrically.
  const QuantizationPtr scaling = call.type(weights).quantization;
  const bool per_channel = scaling && std::adjacent_find(scaling->scales.begin(), scaling->scales.end(),
                                                         std::not_equal_to()) != scaling->scales.end();
  Attributes attributes =
      dynamic_range(call, input, weights, depthwise || per_channel || channels != per_group);
  for (auto& attribute : window.attributes()) attributes.push_back(std::move(attribute));
  attributes.emplace_back("group", channels / per_group);
  const ValueId bias = bias_for(call, input, weights, call.optional(2));
  call.emit_activated(activation, Op::kConv, {input, weights, bias}, std::move(attributes));
}

void conv_2d(Call& call) {
  constexpr Scalar<int8_t> kActivation{3};
  constexpr Scalar<int32_t> kDilationWidth{4, 1}, kDilationHeight{5, 1};
  Window window = plane_window(call.options);
  window.dilations = {call.options[kDilationHeight], call.options[kDilationWidth]};
  convolve(call, window, call.options[kActivation], {0, 3, 1, 2}, false);
}

// The depth multiplier follows from the shapes. Some converters write a wrong one.
void depthwise_conv_2d(Call& call) {
  constexpr Scalar<int8_t> kActivation{4};
  constexpr Scalar<int32_t> kDilationWidth{5, 1}, kDilationHeight{6, 1};
  require(call.size(1, 0) == 1, "the weights' first axis has size {}, not 1", call.size(1, 0));
  Window window = plane_window(call.options);
  window.dilations = {call.options[kDilationHeight], call.options[kDilationWidth]};
  convolve(call, window, call.options[kActivation], {3, 0, 1, 2}, true);
}

void conv_3d(Call& call) {
  convolve(call, volume::window(call.options), call.options[volume::kActivation], {4, 3, 0, 1, 2}, false);
}

// The padding before one axis is that of the convolution which would take the output back to the input.
ValueId transposed_padding(const Call& call, const Window& window, size_t axis, int64_t reach, ValueId size) {
  const auto with = [&](Op op, ValueId a, int64_t b) { return call.op(op, {a, call.ints({b})}); };
  if (!window.same) return call.ints({0});
  const int64_t stride = window.strides[axis];
  const ValueId last_step = with(Op::kMod, with(Op::kSub, size, 1), stride);
  return with(Op::kDiv, with(Op::kMax, call.op(Op::kSub, {call.ints({reach - 1}), last_step}), 0), 2);
}

// `weights` are input channels, output channels, kernel axes, and `sizes` the output's spatial ones.
void convolve_transposed(Call& call, const Window& window, int activation, ValueId input, ValueId weights,
                         ValueId bias, ValueId sizes) {
  const size_t axes = window.strides.size();
  const TensorType data = call.type(input);
  const Shape kernel = call.type(weights).shape;
  require(call.rank(input) == std::ssize(kernel), "the input has shape {} and the weights {}", data.shape,
          kernel);
  if (!call.type(weights).is_static()) unsupported("the weights' shape is known only at run time");
  std::vector<ValueId> before;
  Ints reaches;
  for (size_t axis = 0; axis < axes; ++axis) {
    const int64_t dilation = window.dilations.empty() ? 1 : window.dilations[axis];
    require(window.strides[axis] > 0 && dilation > 0, "strides and dilations must be positive");
    reaches.push_back(checked_mul(kernel[axis + 2] - 1, dilation) + 1);
    before.push_back(
        transposed_padding(call, window, axis, reaches[axis], call.slice(sizes, 0, axis, axis + 1)));
  }
  const ValueId starts = call.join(before);
  const std::optional<Ints> wanted = call.known(sizes);
  const bool settled = wanted && element_count(std::span(data.shape).subspan(1, axes)) != kUnknown;

  Attributes attributes = Window{false, window.strides, window.dilations}.attributes();
  Ints extra(axes);
  if (settled) {
    Ints pads = *call.known(starts);
    for (size_t axis = 0; axis < axes; ++axis) {
      const int64_t full =
          checked_add(checked_mul(data.shape[axis + 1] - 1, window.strides[axis]), reaches[axis]);
      require((*wanted)[axis] > 0, "the output shape has the size {}", (*wanted)[axis]);
      const int64_t after = full - pads[axis] - (*wanted)[axis];
      pads.push_back(std::max<int64_t>(after, 0));
      extra[axis] = std::max<int64_t>(-after, 0);
    }
    attributes.emplace_back("pads", pads);
  } else {
    for (size_t axis = 0; axis < axes; ++axis) extra[axis] = window.strides[axis] - 1;
  }
  attributes.emplace_back("output_padding", extra);
  const ValueId result =
      call.activate(activation, call.builder.op_as(call.declared(), Op::kConvTranspose,
                                                   {input, weights, bias_for(call, input, weights, bias)},
                                                   std::move(attributes)));
  if (settled) {
    call.set(result);
    return;
  }
  const ValueId spatial = call.ints(axes == 2 ? Ints{1, 2} : Ints{1, 2, 3});
  call.set(call.op(Op::kSlice, {result, starts, call.op(Op::kAdd, {starts, sizes}), spatial}));
}

// The inputs are the output's shape, the weights, the data and a bias.
void transposed_to_shape(Call& call, const Window& window, int activation, const Ints& order) {
  const ValueId input = call.input(2);
  ValueId weights = call.transpose(weights_for(call, input, call.input(1)), order);
  if (!call.type(input).quantization) weights = call.real(weights);
  const ValueId shape = call.reshape(call.list(0), call.ints({std::ssize(order)}));
  convolve_transposed(call, window, activation, input, weights, call.optional(3),
                      call.slice(shape, 0, 1, std::ssize(order) - 1));
}

void transpose_conv(Call& call) {
  constexpr Scalar<int8_t> kActivation{3};
  transposed_to_shape(call, plane_window(call.options), call.options[kActivation], {3, 0, 1, 2});
}

void conv_3d_transpose(Call& call) {
  transposed_to_shape(call, volume::window(call.options), call.options[volume::kActivation], {4, 3, 0, 1, 2});
}

// MediaPipe's. Its options are a C struct, and its output has the shape that the file declares, as long as
// its input does.
void convolution_2d_transpose_bias(Call& call) {
  struct {
    int32_t padding, stride_width, stride_height;
  } options{};
  const std::span<const std::byte> bytes = call.source.custom_options;
  require(bytes.size() >= sizeof(options), "its options have {} bytes, not {}", bytes.size(),
          sizeof(options));
  std::memcpy(&options, bytes.data(), sizeof(options));
  if (std::any_of(bytes.begin() + sizeof(options), bytes.end(),
                  [](std::byte b) { return b != std::byte{0}; })) {
    unsupported("options after the strides are not supported");
  }
  require(options.padding == 1 || options.padding == 2, "the padding is neither SAME nor VALID");
  const Window window{options.padding == 1, {options.stride_height, options.stride_width}};
  const ValueId input = call.input(0);
  const ValueId weights = call.transpose(call.input(1), {3, 0, 1, 2});
  const Shape& declared = call.declared().shape;
  ValueId sizes = kNone;
  const auto plane = [](const Shape& shape) { return shape.size() == 4 ? Ints{shape[1], shape[2]} : Ints{}; };
  if (declared.size() == 4 && declared[1] != kUnknown && declared[2] != kUnknown &&
      plane(call.type(input).shape) == plane(call.input_tensor(0).shape)) {
    sizes = call.ints({declared[1], declared[2]});
  } else {
    const ValueId strides = call.ints(window.strides);
    sizes = call.op(Op::kMul, {call.sizes(input, 1, 3), strides});
    if (!window.same)
      sizes = call.op(Op::kAdd, {sizes, call.op(Op::kSub, {call.sizes(weights, 2, 4), strides})});
  }
  convolve_transposed(call, window, kNoActivation, input, weights, call.optional(2), sizes);
}

// Pools work on the stored integers, whatever scale the output declares.
ValueId pooled(const Call& call, ValueId input, const Window& window, const Ints& kernel) {
  Attributes attributes = window.attributes();
  attributes.emplace_back("kernel_shape", kernel);
  const ValueId result =
      call.builder.op_as(call.input_tensor(0).type, call.target, {input}, std::move(attributes));
  return call.relabel(result, call.declared());
}

namespace pool {
constexpr Scalar<int32_t> kWidth{3}, kHeight{4};
constexpr Scalar<int8_t> kActivation{5};

ValueId over(const Call& call, ValueId input) {
  return pooled(call, input, plane_window(call.options), {call.options[kHeight], call.options[kWidth]});
}
}  // namespace pool

void pool_2d(Call& call) {
  call.set(call.activate(call.options[pool::kActivation], pool::over(call, call.input(0))));
}

void l2_pool_2d(Call& call) {
  const ValueId squares = call.op(Op::kMul, {call.input(0), call.input(0)});
  call.emit_activated(call.options[pool::kActivation], Op::kSqrt, {pool::over(call, squares)});
}

void pool_3d(Call& call) {
  Node options;
  options.attributes = custom_attributes(call.source.custom_options);
  const auto text = [&](std::string_view key) {
    const auto* found = std::get_if<std::string>(options.attribute(key));
    return found != nullptr ? *found : "";
  };
  const auto spatial = [&](std::string_view key) {
    const auto* found = std::get_if<Ints>(options.attribute(key));
    require(found != nullptr && found->size() == 5, "option {} must have 5 integers", Quoted{key});
    if (found->front() != 1 || found->back() != 1)
      unsupported("pooling over batches or channels is not supported");
    return Ints(found->begin() + 1, found->end() - 1);
  };
  if (text("data_format") != "NDHWC") unsupported("only the data format NDHWC is supported");
  require(text("padding") == "SAME" || text("padding") == "VALID", "the padding is neither SAME nor VALID");
  call.set(pooled(call, call.input(0), {text("padding") == "SAME", spatial("strides")}, spatial("ksize")));
}

// TFLite quantises a float input of quantised weights row by row. To round exactly as it does takes weights
// of 8 bits with one scale for each channel, so weights in blocks, and large ones of fewer bits, instead
// leave the rounding to the backend and keep their size.
Attributes input_rounding(const Call& call, ValueId input, ValueId weights, bool asymmetric) {
  constexpr int64_t kMostSpreadWeights = int64_t{1} << 16;
  const Constant* stored = call.builder.graph().constant(weights);
  const bool keeps_size =
      call.type(input).dtype == DType::kFloat32 && stored != nullptr &&
      (call.input_tensor(1).in_blocks || (call.type(weights).quantization && stored->stored_bits() < 8 &&
                                          stored->count() > kMostSpreadWeights));
  return keeps_size ? Attributes{{"may_quantize_input", 1}} : dynamic_range(call, input, weights, asymmetric);
}

void fully_connected(Call& call) {
  constexpr Scalar<int8_t> kActivation{0}, kWeightsFormat{1};
  constexpr Scalar<bool> kKeepRank{2}, kAsymmetric{3};
  constexpr List<std::byte> kQuantizationSpec{5};
  if (call.options[kWeightsFormat] != 0) unsupported("shuffled weights are not supported");
  if (!call.options[kQuantizationSpec].empty()) unsupported("a quantisation spec is not supported");
  ValueId input = call.input(0);
  const ValueId weights = weights_for(call, input, call.input(1));
  require(call.rank(weights) == 2, "the weights have shape {}, not two axes", call.type(weights).shape);
  const TensorType data = call.type(input);
  const int64_t depth = call.size(1, 1);
  if (!call.options[kKeepRank] && (data.rank() != 2 || data.shape[1] != depth)) {
    input = call.reshape(input, call.ints({-1, depth}));
  }
  Attributes attributes = input_rounding(call, input, weights, call.options[kAsymmetric]);
  attributes.emplace_back("transpose_b", 1);
  const ValueId bias = bias_for(call, input, weights, call.optional(2));
  // Unlike its convolutions, TFLite's kernel scales the sums in floating point and rounds once.
  TensorType result = call.declared();
  if (result.quantization) {
    auto scaling = std::make_shared<Quantization>(*result.quantization);
    scaling->rounding = Quantization::Rounding::kOnnx;
    result.quantization = std::move(scaling);
  }
  const ValueId product =
      call.builder.op_as(result, Op::kMatMul, {input, weights, bias}, std::move(attributes));
  call.set(call.activate(call.options[kActivation], product));
}

void batch_matmul(Call& call) {
  constexpr Scalar<bool> kTransposeLeft{0}, kTransposeRight{1}, kAsymmetric{2};
  ValueId left = call.input(0);
  ValueId right = call.input(1);
  if (call.type(left).quantization && call.declared().dtype == DType::kInt32) {
    // The sums themselves: multiply the stored integers, less their zero points.
    const auto centred = [&](ValueId value) {
      const QuantizationPtr scaling = call.type(value).quantization;
      const ValueId wide = call.cast(call.stored(value), DType::kInt32);
      return call.op(Op::kSub, {wide, call.number(wide, scaling ? scaling->zero_points[0] : 0)});
    };
    left = centred(left);
    right = centred(right);
  }
  Attributes attributes = dynamic_range(call, left, right, call.options[kAsymmetric]);
  attributes.emplace_back("transpose_a", int64_t{call.options[kTransposeLeft]});
  attributes.emplace_back("transpose_b", int64_t{call.options[kTransposeRight]});
  call.emit(Op::kMatMul, {left, right}, std::move(attributes));
}

void resize(Call& call, bool align_corners, bool half_pixel, Attributes attributes) {
  if (align_corners && half_pixel) unsupported("align_corners and half_pixel_centers can't both be set");
  const ValueId input = call.input(0);
  require(call.rank(input) == 4, "the input has shape {}, not four axes", call.type(input).shape);
  attributes.emplace_back("axes", Ints{1, 2});
  attributes.emplace_back("coordinate_transformation_mode",
                          align_corners ? "align_corners" : (half_pixel ? "half_pixel" : "asymmetric"));
  call.set(call.builder.op_as(call.input_tensor(0).type, Op::kResize, {input, kNone, kNone, call.list(1)},
                              std::move(attributes)));
}

void resize_bilinear(Call& call) {
  constexpr Scalar<bool> kAlignCorners{2}, kHalfPixel{3};
  Attributes attributes{{"mode", "linear"}};
  const DType dtype = call.declared().dtype;
  if (dtype == DType::kInt8 || dtype == DType::kInt16) attributes.emplace_back("positions", "fixed10");
  resize(call, call.options[kAlignCorners], call.options[kHalfPixel], std::move(attributes));
}

void resize_nearest(Call& call) {
  constexpr Scalar<bool> kAlignCorners{0}, kHalfPixel{1};
  const bool centred = call.options[kAlignCorners] || call.options[kHalfPixel];
  resize(call, call.options[kAlignCorners], call.options[kHalfPixel],
         {{"mode", "nearest"},
          {"positions", "float32"},
          {"nearest_mode", centred ? "round_prefer_ceil" : "floor"}});
}

constexpr Operator kConvolutionOperators[] = {
    {1, "AVERAGE_POOL_2D", pool_2d, 5, Op::kAveragePool},
    {3, "CONV_2D", conv_2d, 1},
    {4, "DEPTHWISE_CONV_2D", depthwise_conv_2d, 2},
    {9, "FULLY_CONNECTED", fully_connected, 8},
    {12, "L2_POOL_2D", l2_pool_2d, 5, Op::kAveragePool},
    {17, "MAX_POOL_2D", pool_2d, 5, Op::kMaxPool},
    {23, "RESIZE_BILINEAR", resize_bilinear, 15},
    {67, "TRANSPOSE_CONV", transpose_conv, 49},
    {97, "RESIZE_NEAREST_NEIGHBOR", resize_nearest, 74},
    {126, "BATCH_MATMUL", batch_matmul, 101},
    {132, "CONV_3D", conv_3d, 106},
    {141, "CONV_3D_TRANSPOSE", conv_3d_transpose, 106},
    {kCustomCode, "AveragePool3D", pool_3d, 0, Op::kAveragePool},
    {kCustomCode, "Convolution2DTransposeBias", convolution_2d_transpose_bias},
    {kCustomCode, "MaxPool3D", pool_3d, 0, Op::kMaxPool},
};

}  // namespace

std::span<const Operator> convolution_operators() { return kConvolutionOperators; }

}  // namespace marquet::tflite
