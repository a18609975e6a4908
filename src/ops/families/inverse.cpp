// The inverses of square matrices.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/interruption.hpp"
#include "ops/reference/checks.hpp"
#include "ops/reference/doubles.hpp"

namespace marquet {
namespace {

void infer_inverse(const Inference& rule) {
  expect_reals(rule, {0});
  if (!rule.ranked()) return;
  const Shape& shape = rule.shape(0);
  if (shape.size() < 2 || !sizes_agree(shape.back(), shape[shape.size() - 2]))
    invalid("{} doesn't hold square matrices", rule.mention(0));
  rule.set_shape(0, shape);
}

// row -= factor * pivots, in runs of a fixed length, which compilers vectorise.
template <class T>
void eliminate(T factor, const T* __restrict pivots, int64_t size, T* __restrict row) {
  constexpr int64_t kRun = 16;
  int64_t i = 0;
  for (; i + kRun <= size; i += kRun) {
#pragma GCC unroll 16
    for (int64_t j = 0; j < kRun; ++j) row[i + j] -= factor * pivots[i + j];
  }
  add_multiple(-factor, pivots + i, size - i, row + i);
}

// Gauss-Jordan elimination in place, on the largest pivot of each column.
template <class T>
void invert(T* matrix, std::span<int64_t> swaps) {
  const int64_t size = std::ssize(swaps);
  for (int64_t k = 0; k < size; ++k) {
    int64_t best = k;
    for (int64_t i = k + 1; i < size; ++i) {
      if (std::abs(matrix[i * size + k]) > std::abs(matrix[best * size + k])) best = i;
    }
    swaps[k] = best;
    T* const pivots = matrix + k * size;
    if (best != k) std::swap_ranges(pivots, pivots + size, matrix + best * size);
    const T scale = 1 / pivots[k];
    for (int64_t j = 0; j < size; ++j) pivots[j] *= scale;
    for (int64_t i = 0; i < size; ++i) {
      if (i == k) continue;
      T* const row = matrix + i * size;
      const T factor = row[k];
      eliminate(factor, pivots, size, row);
      row[k] = -factor * scale;
    }
    pivots[k] = scale;
    count_work(size * size);
  }
  for (int64_t k = size; k-- > 0;) {
    for (int64_t i = 0; swaps[k] != k && i < size; ++i)
      std::swap(matrix[i * size + k], matrix[i * size + swaps[k]]);
  }
}

template <class T>
void invert_all(const Evaluation& call) {
  const int64_t size = call.input(0).shape().back();
  const std::span<T> matrices(call.output(0).as<T>(), call.output(0).count());
  std::memcpy(matrices.data(), call.input(0).data, matrices.size_bytes());
  const std::span<int64_t> swaps = call.scratch.take<int64_t>(size);
  for (int64_t first = 0; first < std::ssize(matrices); first += size * size) invert(&matrices[first], swaps);
}

void evaluate_inverse(const Evaluation& call) {
  (call.input(0).dtype() == DType::kFloat64 ? invert_all<double> : invert_all<float>)(call);
}

constexpr OpDef kInverseOps[] = {
    {.op = Op::kInverse,
     .summary = "The inverse of each matrix in the last two axes. A singular one gives infinities or NaN.",
     .flags = kComputesInFloat,
     .infer = infer_inverse,
     .evaluate = evaluate_inverse,
     .flops =
         [](const Graph& graph, const Node& node) {
           const TensorType& type = graph.type(node.inputs[0]);
           return 2.0 * type.count() * type.shape.back();
         }},
};

}  // namespace

std::span<const OpDef> inverse_ops() { return kInverseOps; }

}  // namespace marquet
