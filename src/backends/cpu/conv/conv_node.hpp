#pragma once

// A convolution node's geometry, as the kernels take it.

#include <optional>

#include "backend_api/backend.hpp"
#include "backends/cpu/conv/convolution.hpp"

namespace marquet::cpu {

// The graph's numbers for an image's axes.
struct ImageAxes {
  int batch = 0;  // In three dimensions, the depth.
  int y = -1;     // Absent in one dimension.
  int x = 0;
  int channel = 0;

  bool operator==(const ImageAxes&) const = default;
  ImageStrides pick(const Dims& strides) const {
    return {strides[batch], y < 0 ? 0 : strides[y], strides[x], strides[channel]};
  }
};

struct ConvNode {
  ConvShape shape;
  std::optional<ConvAxis> depth;
  ImageAxes axes;
  Order order;  // Channels last.
  bool transposed = false;
};

// For a Conv, ConvInteger or ConvTranspose without empty operands. None if it is beyond the kernels' bounds.
std::optional<ConvNode> read_conv_node(const Lowering& lowering, const Node& node);

}  // namespace marquet::cpu
