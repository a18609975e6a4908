#include "quantized_trial.hpp"

#include <gtest/gtest.h>

#include <algorithm>

#include "graph/convert.hpp"

namespace marquet::testing {

QuantizedTrial::QuantizedTrial(uint64_t seed)
    : Trial(seed), rounding(pick({Quantization::Rounding::kOnnx, Quantization::Rounding::kTflite})) {}

NodeOptions QuantizedTrial::quantized_as(DType dtype, float width) {
  const int64_t low = lowest_of(dtype);
  const int64_t high = highest_of(dtype);
  const int64_t zero_point = one_in(4) ? pick({low, high}) : between(low, high);
  return {.dtype = dtype,
          .quantization =
              scaled({near(width) / static_cast<float>(high - low)}, {static_cast<int32_t>(zero_point)})};
}

Quantization QuantizedTrial::scaled(std::vector<float> scales, std::vector<int32_t> zero_points,
                                    int64_t axis) const {
  return {std::move(scales), std::move(zero_points), axis, 0, rounding};
}

Tensor QuantizedTrial::stored(DType dtype, const Shape& shape, Spread spread) {
  Tensor tensor(dtype, shape);
  const int64_t low = lowest_of(dtype);
  const int64_t high = highest_of(dtype);
  const int64_t middle = (low + high + 1) / 2;
  const int64_t part = (high - low) / 12 + 1;
  std::vector<int64_t> values(tensor.count());
  for (int64_t& value : values) {
    if (spread == Spread::kExtreme) {
      value = one_in(4) ? low : high;
    } else if (spread == Spread::kEven || one_in(64)) {
      value = between(low, high);
    } else {
      value = middle + between(-part, part) + between(-part, part);
    }
  }
  convert(DType::kInt64, values.data(), dtype, tensor.address(), tensor.count());
  return tensor;
}

Symbol QuantizedTrial::activation(const Shape& shape, const NodeOptions& type) {
  if (one_in(3)) return strided_input(shape, type.dtype, type.quantization);
  if (type.dtype == DType::kFloat32) return input(shape);
  return input(stored(type.dtype, shape, one_in(3) ? Spread::kExtreme : Spread::kEven), type.quantization);
}

void QuantizedTrial::result(Symbol tensor) {
  const int64_t rank = std::ssize(builder.info(tensor).shape);
  rank == 0 || one_in(2) ? output(tensor) : strided_output(tensor, between(0, rank - 1));
}

void try_quantized(int count, const std::set<std::string>& kernels,
                   const std::function<Agreement(QuantizedTrial&)>& build) {
  std::set<std::string> seen;
  for (int seed = 0; seed < count && !::testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    QuantizedTrial trial(seed);
    const Agreement agreement = build(trial);
    for (const std::string& kernel : trial.check(agreement)) {
      EXPECT_FALSE(kernel.starts_with("reference")) << kernel;
      seen.insert(kernel);
    }
  }
  EXPECT_TRUE(std::includes(seen.begin(), seen.end(), kernels.begin(), kernels.end()))
      << ::testing::PrintToString(seen);
}

}  // namespace marquet::testing
