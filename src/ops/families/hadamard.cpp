// The Walsh-Hadamard transform, with which quantisers spread a tensor's outliers.

#include <bit>
#include <cmath>
#include <type_traits>

#include "ops/reference/checks.hpp"
#include "ops/reference/fours.hpp"

namespace marquet {
namespace {

using namespace fours;

// The stage that pairs elements `distance` apart.
template <class T>
void butterflies(float* block, int64_t size, int64_t distance) {
  for (float* low = block; low < block + size; low += distance) {
    for (const float* end = low + distance; low < end; low += std::is_same_v<T, Four> ? 4 : 1) {
      const T a = load<T>(low), b = load<T>(low + distance);
      store(low, a + b);
      store(low + distance, a - b);
    }
  }
}

// That stage and the next in one pass.
void double_butterflies(float* block, int64_t size, int64_t distance) {
  for (float* first = block; first < block + size; first += 3 * distance) {
    for (const float* end = first + distance; first < end; first += 4) {
      const Four a = load<Four>(first), b = load<Four>(first + distance);
      const Four c = load<Four>(first + 2 * distance), d = load<Four>(first + 3 * distance);
      store(first, (a + b) + (c + d));
      store(first + distance, (a - b) + (c - d));
      store(first + 2 * distance, (a + b) - (c + d));
      store(first + 3 * distance, (a - b) - (c - d));
    }
  }
}

void transform(const float* from, float* to, int64_t size, float scale) {
  if (size < 4) {
    for (int64_t i = 0; i < size; ++i) to[i] = from[i] * scale;
    if (size == 2) butterflies<float>(to, size, 1);
    return;
  }
  // The first two stages lie within a vector.
  for (int64_t i = 0; i < size; i += 4) {
    const Four x = load<Four>(from + i) * scale;
    const Four y = __builtin_shufflevector(x, x, 1, 0, 3, 2) + x * Four{1, -1, 1, -1};
    store(to + i, __builtin_shufflevector(y, y, 2, 3, 0, 1) + y * Four{1, 1, -1, -1});
  }
  int64_t distance = 4;
  for (; 4 * distance <= size; distance *= 4) double_butterflies(to, size, distance);
  if (distance < size) butterflies<Four>(to, size, distance);
}

void infer_hadamard(const Inference& rule) {
  expect_dtype(rule, 0, {DType::kFloat32});
  const int64_t size = rule.node.integer("size");
  require(size > 0 && std::has_single_bit<uint64_t>(size), "the size {} is not a power of two", size);
  if (!rule.ranked()) return;
  require(rule.rank(0) > 0 && (rule.shape(0).back() == kUnknown || rule.shape(0).back() % size == 0),
          "the size {} doesn't divide the last axis of {}", size, rule.mention(0));
  rule.set_shape(0, rule.shape(0));
}

void evaluate_hadamard(const Evaluation& call) {
  const int64_t size = call.node.integer("size"), count = call.input(0).count();
  const float scale = 1 / std::sqrt(static_cast<float>(size));
  for (int64_t first = 0; first < count; first += size)
    transform(call.input(0).as<float>() + first, call.output(0).as<float>() + first, size, scale);
}

constexpr OpDef kHadamardOps[] = {
    {.op = Op::kHadamard,
     .summary = "The orthonormal Walsh-Hadamard transform of each block of `size` along the last axis.",
     .attributes = "size:int",
     .flags = kComputesInFloat,
     .infer = infer_hadamard,
     .evaluate = evaluate_hadamard},
};

}  // namespace

std::span<const OpDef> hadamard_ops() { return kHadamardOps; }

}  // namespace marquet
