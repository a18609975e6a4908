#include "conformance/trial.hpp"

#include <algorithm>
#include <cmath>

#include "tensors.hpp"
#include "text.hpp"

namespace marquet::cli::conformance {

Tensor random_tensor(const Sample& sample, uint64_t seed) {
  const Tensor reals(DType::kFloat32, sample.shape);
  uint64_t state = (seed + 1) * 0x9e3779b97f4a7c15;
  for (float& element : reals.mutable_data<float>()) {
    state = state * 6364136223846793005 + 1442695040888963407;
    const double value = sample.low + (sample.high - sample.low) * std::ldexp(state >> 40, -24);
    element = static_cast<float>(is_real(sample.dtype) ? value : std::floor(value));
  }
  return sample.dtype == DType::kFloat32 ? reals : cast(reals, sample.dtype);
}

std::string Trial::next_name(std::string_view prefix) { return formatted("{}{}", prefix, names_++); }

Symbol Trial::through_neighbour(Symbol tensor) {
  if (builder.info(tensor).dtype != DType::kFloat32) return tensor;
  has_neighbours = true;
  // It changes no element, but no rewrite can know that.
  return builder.op("Min", {tensor, scalar(3e38F)}, {}, {.name = next_name(kNeighbour)});
}

Symbol Trial::variable(Sample sample) {
  const Shape wanted = sample.shape;
  const bool per_axis = sample.quantization.scales.size() > 1;
  const bool sliced = setting_ == Setting::kWindows && !wanted.empty() && !per_axis;
  for (int64_t& size : sample.shape) size += sliced ? 2 : 0;
  Shape declared = sample.shape;
  if (setting_ == Setting::kOpenShapes && inputs.empty() && !declared.empty()) declared[0] = -1;
  const std::string name = next_name("input");
  inputs.emplace_back(name, sample);
  const Symbol whole = builder.input(name, sample.dtype, declared, sample.quantization);
  if (sliced) return builder.split(whole, {{Shape(wanted.size(), 1), wanted}})[0];
  return setting_ == Setting::kNeighbours ? through_neighbour(whole) : whole;
}

Symbol Trial::fixed(const Sample& sample) {
  constexpr int kFirstSeed = 1000;
  return builder.constant(random_tensor(sample, kFirstSeed + constants_++), sample.quantization);
}

Symbol Trial::input(const Sample& sample) {
  return setting_ == Setting::kSwapped && !inputs.empty() ? fixed(sample) : variable(sample);
}

Symbol Trial::weights(const Sample& sample) {
  return setting_ == Setting::kSwapped ? variable(sample) : fixed(sample);
}

Symbol Trial::integers(const std::vector<int64_t>& values) {
  return builder.constant(TensorView(values, {std::ssize(values)}));
}

Symbol Trial::reals(const std::vector<float>& values) {
  return builder.constant(TensorView(values, {std::ssize(values)}));
}

Symbol Trial::scalar(float value) { return builder.constant(TensorView(DType::kFloat32, &value, {})); }

Symbol Trial::op(const std::string& name, const std::vector<Symbol>& operands, const Attributes& attributes,
                 const Sample& like) {
  const DType dtype = like.quantization.scales.empty() ? DType::kUndefined : like.dtype;
  return builder.op(name, operands, attributes, {next_name(kTested), dtype, like.quantization});
}

std::vector<Symbol> Trial::split(Symbol input, const std::vector<Window>& windows) {
  return builder.split(input, windows, next_name(kTested));
}

void Trial::output(Symbol result) {
  const TensorInfo info = builder.info(result);
  if (setting_ == Setting::kNeighbours) result = through_neighbour(result);
  if (setting_ == Setting::kWindows && !info.shape.empty() &&
      std::count(info.shape.begin(), info.shape.end(), -1) == 0) {
    const Symbol beside = fixed({info.shape, info.dtype, 0, 2, info.quantization});
    const int64_t axis = info.shape.size() > 1 ? 1 : 0;
    result = builder.op("Concat", {beside, result, beside}, {{"axis", axis}});
  }
  builder.output(next_name("output"), result);
}

}  // namespace marquet::cli::conformance
