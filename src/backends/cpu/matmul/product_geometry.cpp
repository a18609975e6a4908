#include "backends/cpu/matmul/product_geometry.hpp"

#include <numeric>

#include "backends/cpu/conv/conv_node.hpp"
#include "graph/convert.hpp"
#include "ops/geometry/matmul.hpp"

namespace marquet::cpu {
namespace {

std::optional<ProductGeometry> convolution_geometry(const Lowering& lowering, const Node& node) {
  const std::optional<ConvNode> conv = read_conv_node(lowering, node);
  if (!conv || conv->depth) return std::nullopt;
  const ConvShape& shape = conv->shape;
  ProductGeometry geometry;
  geometry.shape = shape;
  geometry.transposed = conv->transposed;
  geometry.input = geometry.output = {conv->order, conv->axes.channel};
  geometry.channel_axis = conv->axes.channel;
  geometry.filter_axis = conv->transposed ? 1 : 0;
  geometry.filter_stride = shape.taps() * (conv->transposed ? 1 : shape.channels / shape.groups);
  geometry.channel_stride = shape.taps() * (conv->transposed ? shape.filters : 1);
  if (!conv->transposed) return geometry;
  constexpr int64_t kMostPhases = 64;
  const bool plain = shape.groups == 1 && shape.y.stride * shape.x.stride <= kMostPhases &&
                     shape.y.dilation == 1 && shape.x.dilation == 1;
  return plain ? std::optional(geometry) : std::nullopt;
}

ProductGeometry::Layout matrix_layout(int rank, bool transposed) {
  Dims axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  if (transposed) std::swap(axes[rank - 2], axes[rank - 1]);
  return {Order(axes), static_cast<int>(axes.back())};
}

ProductGeometry matmul_geometry(const Lowering& lowering, const Node& node) {
  const MatMulShape matmul = matmul_shape_of(lowering.graph(), node);
  const TensorType& b = lowering.type(node.inputs[1]);
  ProductGeometry geometry;
  geometry.input = matrix_layout(lowering.type(node.inputs[0]).rank(), matmul.transpose_a);
  geometry.channel_axis = lowering.type(node.outputs[0]).rank();
  if (b.rank() > 1) {
    geometry.weights = matrix_layout(b.rank(), matmul.transpose_b);
    geometry.output.inner = --geometry.channel_axis;
  }
  geometry.filter_axis = geometry.weights.inner;
  geometry.filter_stride = matmul.transpose_b ? matmul.k : 1;
  geometry.channel_stride = matmul.transpose_b ? 1 : matmul.n;
  int64_t rows = matmul.m;
  if (b.count() == matmul.k * matmul.n) {
    rows *= matmul.batches();
  } else {
    for (Dims index(matmul.batch.size()); next_index(index, matmul.batch);) {
      geometry.parts.push_back({offset_of(index, matmul.a_batch_strides) * matmul.m,
                                offset_of(index, matmul.b_batch_strides) * matmul.k});
    }
  }
  geometry.shape = {.y = {}, .x = {rows, rows}, .channels = matmul.k, .filters = matmul.n};
  return geometry;
}

}  // namespace

std::optional<ProductGeometry> product_geometry(const Lowering& lowering, const Node& node) {
  if (lowering.type(node.inputs[0]).count() == 0 || lowering.type(node.inputs[1]).count() == 0)
    return std::nullopt;
  return !is_one_of(node.op, {Op::kMatMul, Op::kMatMulInteger}) ? convolution_geometry(lowering, node)
                                                                : matmul_geometry(lowering, node);
}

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
  for (int64_t i = 0; quantization != nullptr && i < type.count(); ++i) {
    const size_t entry = quantization->scales.size() == 1 ? 0 : i;
    reals[i] = (reals[i] - quantization->zero_points[entry]) * quantization->scales[entry];
  }
  std::fill(reals.begin() + type.count(), reals.end(), reals[0]);
  return reals;
}

FusedEpilogue take_float_epilogue(const Lowering& lowering, Chain& chain, const ProductGeometry& geometry,
                                  std::span<float> bias) {
  FusedEpilogue epilogue;
  epilogue.take(lowering, chain, geometry.channel_axis);
  if (epilogue.bias != kNone) {
    const std::vector<float> addend = floats_of(*lowering.constant(epilogue.bias));
    for (size_t n = 0; n < bias.size(); ++n) bias[n] += addend[addend.size() == 1 ? 0 : n];
  }
  return epilogue;
}

}  // namespace marquet::cpu
