// Convolutions and matrix products.

#include "base/dims.hpp"
#include "formats/armnn/layers/window.hpp"

namespace marquet::armnn {
namespace {

// In 20.08 a layer holds its weights and bias, and in later releases they are its further inputs.
ValueId weights_of(const Site& site, int rank) {
  const ValueId weights = site.inputs.size() > 1 ? site.inputs[1] : site.held("weights");
  site.require_rank(weights, rank, "weights");
  return site.widened(weights);
}

// An integer bias has the scale of the products that it is added to. kNone if there is no bias.
ValueId bias_of(const Site& site, ValueId weights) {
  if (!site.flag("has_bias")) return kNone;
  ValueId bias = site.inputs.size() > 2 ? site.inputs[2] : site.held("bias");
  if (site.rank(bias) != 1) bias = site.reshape(bias, {-1});
  if (site.type(bias).dtype != DType::kInt32) return site.widened(bias);
  const QuantizationPtr input = site.type(site.inputs[0]).quantization;
  require(input && site.type(weights).quantization, "a Signed32 bias needs a quantised input and weights");
  Quantization products = *site.type(weights).quantization;
  for (float& scale : products.scales) scale *= input->scales[0];
  products.zero_points.assign(products.scales.size(), 0);
  products.axis = 0;
  return site.relabel(bias, std::make_shared<const Quantization>(std::move(products)));
}

// The weights are outputs x inputs x the window.
void convolve(Site& site, int axes, ValueId weights, int64_t groups) {
  Attributes attributes = window_attributes(site, window_pads(site, axes), per_axis(site, axes, "stride"));
  attributes.emplace_back("dilations", per_axis(site, axes, "dilation"));
  attributes.emplace_back("group", groups);
  site.finish(Op::kConv, {site.widened(site.inputs[0]), weights, bias_of(site, weights)}, attributes);
}

int64_t channels_of(const Site& site) {
  site.require_rank(site.inputs[0], 4);
  return site.size(site.inputs[0], site.has_channels_last() ? 3 : 1);
}

void convolution(Site& site) {
  const ValueId weights = weights_of(site, 4);
  convolve(site, 2, site.has_channels_last() ? site.transpose(weights, {0, 3, 1, 2}) : weights, 1);
}

// The weights are depth x height x width x inputs x outputs in both layouts.
void convolution_3d(Site& site) {
  convolve(site, 3, site.transpose(weights_of(site, 5), {4, 3, 0, 1, 2}), 1);
}

// Scales per channel are in the outputs' order, which is no axis of the old layout.
ValueId old_depthwise_weights(const Site& site) {
  const Weights& held = site.weights("weights");
  const Shape& sizes = *held.info.shape;
  require(sizes.size() == 4 && sizes[1] == channels_of(site),
          "the weights can't be {}: they are multiplier x channels x height x width", sizes);
  ValueId weights = site.builder.constant(site.constant_of(held));
  weights = site.reshape(site.transpose(weights, {1, 0, 2, 3}),
                         {checked_mul(sizes[0], sizes[1]), 1, sizes[2], sizes[3]});
  Info by_output = held.info;
  by_output.axis = 0;
  return site.widened(site.relabel(weights, type_of(by_output).quantization));
}

void depthwise_convolution(Site& site) {
  if (site.flag("old_layout")) return convolve(site, 2, old_depthwise_weights(site), channels_of(site));
  const ValueId weights = weights_of(site, 4);
  require(site.size(weights, 0) == 1, "the weights can't be {}: they are 1 x height x width x outputs",
          site.type(weights).shape);
  convolve(site, 2, site.transpose(weights, {3, 0, 1, 2}), channels_of(site));
}

// The output's shape decides how much is cut from its ends, or added there, whatever the padding says.
void transposed_convolution(Site& site) {
  const bool is_last = site.has_channels_last();
  const ValueId given = weights_of(site, 4);
  const ValueId weights = site.transpose(given, is_last ? Ints{3, 0, 1, 2} : Ints{1, 0, 2, 3});
  const Ints strides = per_axis(site, 2, "stride");
  const std::optional<Info>& declared = site.layer.outputs[0];
  const Shape wanted = site.flag("has_shape") ? site.list("shape")
                       : declared             ? declared->shape.value_or(Shape())
                                              : Shape();
  // As much is cut or added as at the file's own sizes.
  const Shape usual = site.shape_in_file.value_or(site.type(site.inputs[0]).shape);
  Ints pads = window_pads(site, 2);
  Ints added(2);
  site.require_rank(site.inputs[0], 4);
  for (int i = 0; i < 2 && wanted.size() == 4 && usual.size() == 4; ++i) {
    const int axis = i + (is_last ? 1 : 2);
    if (wanted[axis] == kUnknown) continue;
    const int64_t size = usual[axis] == kUnknown ? site.size(site.inputs[0], axis) : usual[axis];
    const int64_t reach = checked_add(checked_mul(size - 1, strides[i]), site.size(weights, 2 + i));
    const int64_t surplus = reach - pads[i] - wanted[axis];
    pads[2 + i] = std::max<int64_t>(surplus, 0);
    added[i] = std::max<int64_t>(-surplus, 0);
  }
  Attributes attributes = window_attributes(site, pads, strides);
  attributes.emplace_back("output_padding", added);
  site.finish(Op::kConvTranspose, {site.widened(site.inputs[0]), weights, bias_of(site, weights)},
              attributes);
}

void fully_connected(Site& site) {
  const ValueId weights = weights_of(site, 2);
  const int64_t summed_axis = site.flag("transposed") ? 1 : 0;
  const int64_t depth = site.size(weights, summed_axis);
  ValueId x = site.widened(site.inputs[0]);
  // A parser leaves the leading axes where the file keeps them.
  const bool keeps_axes = site.rank(x) >= 2 && site.type(x).shape.back() == depth &&
                          (site.rank(x) == 2 || site.declared[0].rank() == site.rank(x));
  if (!keeps_axes) x = site.reshape(x, {-1, depth});
  site.finish(Op::kMatMul, {x, weights, bias_of(site, weights)}, {{"transpose_b", summed_axis}});
}

// What Arm NN calls the adjoint: the transpose of the cofactors, and not of the matrix itself.
ValueId adjugate(const Site& site, ValueId matrices) {
  constexpr int64_t kLargest = 64;  // The minors take the fourth power of this.
  const int rank = site.rank(matrices);
  const int64_t size = site.size(matrices, -1);
  require(size == site.size(matrices, -2), "only a square matrix has an adjoint, not {}",
          site.type(matrices).shape);
  if (size > kLargest)
    unsupported("the adjoint of a matrix with more than {} rows is not supported", kLargest);
  if (size <= 1) return matrices;
  Ints others;
  Tensor signs(DType::kFloat32, {size, size});
  for (int64_t row = 0; row < size; ++row) {
    for (int64_t column = 0; column < size; ++column) {
      if (column != row) others.push_back(column);
      signs.mutable_data<float>()[row * size + column] = (row + column) % 2 == 0 ? 1 : -1;
    }
  }
  const ValueId kept = site.reshape(site.ints(others), {size, size - 1});
  ValueId minors = site.dequantized(matrices);
  for (const int64_t axis : {-2, -1}) minors = site.op(Op::kGather, {minors, kept}, {{"axis", axis}});
  minors = site.transpose(minors, moving_axis(rank + 2, rank, rank - 2));
  return site.op(Op::kMul, {site.op(Op::kDet, {minors}), site.builder.constant(std::move(signs))});
}

// With the channels last, the matrices lie in the two axes before those.
void batch_matmul(Site& site) {
  const bool is_last = site.has_channels_last("layout_x");
  require(is_last == site.has_channels_last("layout_y"), "its inputs must have the same layout");
  std::vector<ValueId> operands;
  for (const std::string_view adjoint : {"adjoint_x", "adjoint_y"}) {
    ValueId x = site.widened(site.inputs[operands.size()]);
    const int rank = site.rank(x);
    require(rank >= (is_last ? 3 : 2), "an input of shape {} holds no matrices", site.type(x).shape);
    if (is_last) x = site.transpose(x, moving_axis(rank, rank - 1, rank - 3));
    operands.push_back(site.flag(adjoint) ? adjugate(site, x) : x);
  }
  site.finish(Op::kMatMul, operands,
              {{"transpose_a", int64_t{site.flag("transpose_x")}},
               {"transpose_b", int64_t{site.flag("transpose_y")}}});
  const int rank = site.rank(site.outputs[0]);
  if (is_last) site.outputs[0] = site.transpose(site.outputs[0], moving_axis(rank, rank - 3, rank - 1));
}

constexpr Translation kProductLayers[] = {
    {Kind::kBatchMatMul, batch_matmul},       {Kind::kConvolution2d, convolution},
    {Kind::kConvolution3d, convolution_3d},   {Kind::kDepthwiseConvolution2d, depthwise_convolution},
    {Kind::kFullyConnected, fully_connected}, {Kind::kTransposeConvolution2d, transposed_convolution},
};

}  // namespace

std::span<const Translation> product_layers() { return kProductLayers; }

}  // namespace marquet::armnn
