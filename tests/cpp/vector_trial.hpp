#pragma once

// Trials for steps that take operands in any axis order.

#include <gtest/gtest.h>

#include <limits>
#include <numeric>

#include "cpu_trial.hpp"

namespace marquet::testing {

using Ints = std::vector<int64_t>;

class VectorTrial : public Trial {
 public:
  using Trial::Trial;

  Symbol op(const std::string& name, const std::vector<Symbol>& inputs, const Attributes& attributes = {}) {
    return builder.op(name, inputs, attributes);
  }
  Shape shape_of(Symbol tensor) const { return builder.info(tensor).shape; }

  Ints permutation(int64_t rank) {
    Ints axes(rank);
    std::iota(axes.begin(), axes.end(), 0);
    for (int64_t i = 1; i < rank; ++i) std::swap(axes[i], axes[between(0, i)]);
    return axes;
  }

  // Small but for one axis, and now and then large enough for threads.
  Shape any_shape(int64_t rank) {
    Shape shape(rank);
    for (int64_t& size : shape) size = between(1, 4);
    if (rank > 0) shape[between(0, rank - 1)] = near_an_edge(70);
    if (rank > 0 && one_in(16)) {
      const int64_t count = std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
      shape[between(0, rank - 1)] *= 100'000 / count + 1;
    }
    return shape;
  }

  // An input whose axes lie in memory in this order, perhaps with gaps.
  Symbol view(const Shape& shape, const Ints& order, DType dtype = DType::kFloat32) {
    Shape stored;
    Ints back(order.size());
    for (const int64_t axis : order) {
      back[axis] = std::ssize(stored);
      stored.push_back(shape[axis]);
    }
    if (shape.empty()) return input(random(dtype, shape));
    return op("Transpose", {one_in(2) ? strided_input(stored, dtype) : input(random(dtype, stored))},
              {{"perm", back}});
  }
  Symbol any_view(const Shape& shape, DType dtype = DType::kFloat32) {
    return view(shape, permutation(std::ssize(shape)), dtype);
  }

  // Ordinary numbers with a few infinities, NaNs and zeros among them.
  Symbol unusual_input(const Shape& shape, int64_t rarity) {
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    Tensor values = random(DType::kFloat32, shape);
    for (float& value : values.mutable_data<float>()) {
      if (one_in(rarity))
        value = pick({kInfinity, -kInfinity, std::numeric_limits<float>::quiet_NaN(), 0.0F, -0.0F});
    }
    return input(values);
  }

  // An output that is written plainly, in another order, or into a part of a larger one.
  void any_output(Symbol tensor) {
    const TensorInfo info = builder.info(tensor);
    const int64_t rank = std::ssize(info.shape);
    if (rank > 0 && one_in(2)) tensor = op("Transpose", {tensor}, {{"perm", permutation(rank)}});
    rank > 0 && one_in(2) ? strided_output(tensor, between(0, rank - 1)) : output(tensor);
  }

  // Checks the outputs, and that this kernel and no reference kernel made them.
  void expect(const std::string& kernel, const Agreement& agreement = {}) {
    const std::set<std::string> kernels = check(agreement);
    EXPECT_TRUE(kernels.contains(kernel) && !kernels.contains("reference"))
        << ::testing::PrintToString(kernels);
  }
};

// Calls `body(trial)` with this many seeds, up to the first failure.
template <class Body>
void repeat_trials(int count, Body body) {
  for (int seed = 0; seed < count && !::testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    VectorTrial trial(seed);
    body(trial);
  }
}

}  // namespace marquet::testing
