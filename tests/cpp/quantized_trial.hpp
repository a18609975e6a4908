#pragma once

// Random quantised tensors for trials.

#include <functional>

#include "cpu_trial.hpp"

namespace marquet::testing {

class QuantizedTrial : public Trial {
 public:
  explicit QuantizedTrial(uint64_t seed);

  // All tensors of a trial follow one format.
  Quantization::Rounding rounding;

  DType byte_type() { return pick({DType::kInt8, DType::kUint8}); }
  float near(float scale) { return scale * static_cast<float>(between(700, 1400)) / 1000; }
  // Any zero point, and a scale with which the type's range is about `width` wide.
  NodeOptions quantized_as(DType dtype, float width);
  Quantization scaled(std::vector<float> scales, std::vector<int32_t> zero_points, int64_t axis = 0) const;

  // Random integers: over the whole range, at its two ends, or bell-shaped as trained weights are.
  enum class Spread : uint8_t { kEven, kExtreme, kBell };
  Tensor stored(DType dtype, const Shape& shape, Spread spread);
  Spread any_spread() { return pick({Spread::kEven, Spread::kExtreme, Spread::kBell, Spread::kBell}); }

  // An input, dense or strided.
  Symbol activation(const Shape& shape, const NodeOptions& type);
  // An output, dense or strided.
  void result(Symbol tensor);
};

// Checks the graphs that `build` makes from `count` seeds. All of `kernels` must run, and no reference
// kernel. `build` returns how closely the graph must agree.
void try_quantized(int count, const std::set<std::string>& kernels,
                   const std::function<Agreement(QuantizedTrial&)>& build);

}  // namespace marquet::testing
