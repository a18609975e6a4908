#include "ops/geometry/matmul.hpp"

#include <algorithm>

namespace marquet {

MatMulShape matmul_shape_of(const Graph& graph, const Node& node) {
  return matmul_shape_of(node, graph.type(node.inputs[0]).shape, graph.type(node.inputs[1]).shape);
}

MatMulShape matmul_shape_of(const Node& node, std::span<const int64_t> a, std::span<const int64_t> b) {
  require(!a.empty() && !b.empty(), "an operand is a scalar");
  MatMulShape shape;
  shape.transpose_a = a.size() > 1 && node.integer("transpose_a") != 0;
  shape.transpose_b = b.size() > 1 && node.integer("transpose_b") != 0;
  const int64_t a_depth = a[a.size() - (shape.transpose_a ? 2 : 1)];
  const int64_t b_depth = b[b.size() - (shape.transpose_b || b.size() == 1 ? 1 : 2)];
  require(a_depth == b_depth || a_depth == kUnknown || b_depth == kUnknown,
          "the first operand (shape {}) has rows of {} elements, but the second (shape {}) has columns of {}",
          a, a_depth, b, b_depth);
  shape.k = std::max(a_depth, b_depth);
  if (a.size() > 1) shape.m = a[a.size() - (shape.transpose_a ? 1 : 2)];
  if (b.size() > 1) shape.n = b[b.size() - (shape.transpose_b ? 2 : 1)];

  const auto a_batch = a.first(std::max<size_t>(a.size(), 2) - 2);
  const auto b_batch = b.first(std::max<size_t>(b.size(), 2) - 2);
  const size_t rank = std::max(a_batch.size(), b_batch.size());
  for (size_t left = rank; left > 0; --left) {
    const int64_t x = left <= a_batch.size() ? a_batch[a_batch.size() - left] : 1;
    const int64_t y = left <= b_batch.size() ? b_batch[b_batch.size() - left] : 1;
    require(x == y || x == 1 || y == 1 || x == kUnknown || y == kUnknown,
            "the batch axes of shapes {} and {} don't broadcast", a, b);
    shape.batch.push_back(x == 1 || (x == kUnknown && y != 1) ? y : x);
  }
  shape.a_batch_strides = broadcast_strides(a_batch, rank);
  shape.b_batch_strides = broadcast_strides(b_batch, rank);
  return shape;
}

}  // namespace marquet
