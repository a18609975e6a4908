#pragma once

// A convolution or a matrix product, as the convolutions that do it.

#include <optional>
#include <vector>

#include "backend_api/backend.hpp"
#include "backends/cpu/conv/convolution.hpp"
#include "backends/cpu/common/epilogue.hpp"

namespace marquet::cpu {

struct ProductGeometry {
  // As a RowOperand takes them.
  struct Layout {
    Order order;
    int inner = -1;
  };
  // The first rows of the two factors.
  struct Part {
    int64_t input = 0;
    int64_t weights = 0;
  };

  ConvShape shape;  // Of each part. Their results follow each other.
  std::vector<Part> parts{{}};
  bool transposed = false;
  Layout input;
  Layout output;
  // The output's axis of filters, or one past its last if it has none, so that only a single value fits along
  // it.
  int channel_axis = 0;
  // With the filters innermost: for a matrix that is read as an operand.
  Layout weights;
  // Of row-major weights. There is no axis for a single filter.
  int filter_axis = -1;
  int64_t filter_stride = 0;
  int64_t channel_stride = 1;
};

// None for what integer convolutions can't do: three dimensions, and grouped or dilated transposed ones.
std::optional<ProductGeometry> product_geometry(const Lowering& lowering, const Node& node);

// The real numbers of a constant, of which there are `count` or one for all. None for another value.
std::optional<std::vector<double>> reals_by_filter(const Lowering& lowering, ValueId value, int64_t count);

// Extends the chain from a float32 result. A bias that it takes in is added to `bias`.
FusedEpilogue take_float_epilogue(const Lowering& lowering, Chain& chain, const ProductGeometry& geometry,
                                  std::span<float> bias);

}  // namespace marquet::cpu
