#include "backends/cpu/conv/conv_node.hpp"

#include "ops/geometry/spatial.hpp"

namespace marquet::cpu {
namespace {

// Padding is laid out in memory, which bounds it. No real network comes near.
bool within_bounds(const ConvAxis& axis, bool transposed) {
  constexpr int64_t kMostPadding = 1 << 14;
  constexpr int64_t kMostStride = 1 << 20;
  if (axis.pad > kMostPadding) return false;
  if (transposed) return axis.stride <= kMostStride && axis.dilation <= kMostPadding / axis.kernel;
  return axis.reach(axis.output) <= axis.input + kMostPadding;
}

}  // namespace

std::optional<ConvNode> read_conv_node(const Lowering& lowering, const Node& node) {
  const int rank = lowering.type(node.inputs[0]).rank();
  if (rank > 5) return std::nullopt;
  const Spatial spatial = spatial_of(lowering.graph(), node);
  ConvNode conv;
  conv.transposed = node.op == Op::kConvTranspose;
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

}  // namespace marquet::cpu
