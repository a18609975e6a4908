#include "conformance/trial.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "tensors.hpp"
#include "text.hpp"

namespace marquet::cli::conformance {
namespace {

// Its type must be float32 or of whole numbers. The machine is little-endian.
void store(const Tensor& tensor, int64_t index, double value) {
  if (tensor.dtype() == DType::kFloat32) {
    static_cast<float*>(tensor.address())[index] = static_cast<float>(value);
    return;
  }
  const auto whole = static_cast<int64_t>(std::floor(value));
  const int64_t bytes = dtype_size(tensor.dtype());
  std::memcpy(static_cast<char*>(tensor.address()) + index * bytes, &whole, bytes);
}

bool only_picks_elements(std::string_view op) {
  constexpr std::string_view kOps[] = {"MaxPool", "Relu",    "Clip",      "Concat",
                                       "Pad",     "Reshape", "Transpose", "Slice"};
  return std::ranges::count(kOps, op) > 0;
}

}  // namespace

Tensor random_tensor(const Sample& sample, uint64_t seed) {
  constexpr uint32_t kBfloat16Bits = 0xffff0000;
  const Tensor drawn(is_real(sample.dtype) ? DType::kFloat32 : sample.dtype, sample.shape);
  const bool coarse = sample.coarse && is_real(sample.dtype);
  uint64_t state = (seed + 1) * 0x9e3779b97f4a7c15;
  for (int64_t i = 0; i < drawn.count(); ++i) {
    state = state * 6364136223846793005 + 1442695040888963407;
    double value = sample.low + (sample.high - sample.low) * 0x1p-24 * static_cast<double>(state >> 40);
    if (coarse)
      value = std::bit_cast<float>(std::bit_cast<uint32_t>(static_cast<float>(value)) & kBfloat16Bits);
    store(drawn, i, value);
  }
  return cast(drawn, sample.dtype);
}

std::pair<int32_t, int32_t> range_of(DType dtype) {
  const int32_t count = 1 << (8 * dtype_size(dtype));
  return {dtype == DType::kUint8 ? 0 : -count / 2, count};
}

std::string Trial::next_name(std::string_view prefix) { return formatted("{}{}", prefix, names_++); }

// It changes no element, but no rewrite can know that.
Symbol Trial::through_neighbour(Symbol tensor) {
  const TensorInfo info = builder.info(tensor);
  const bool has_one_scale = info.quantization.scales.size() == 1 && dtype_size(info.dtype) <= 2;
  if (info.dtype != DType::kFloat32 && !has_one_scale) return tensor;
  has_neighbours = true;
  return builder.op("Min", {tensor, scalar(3e38F)}, {},
                    {.name = next_name(kNeighbour),
                     .dtype = has_one_scale ? info.dtype : DType::kUndefined,
                     .quantization = info.quantization});
}

Symbol Trial::variable(Sample sample) {
  const Setting setting = recipe.setting;
  const Shape wanted = sample.shape;
  const bool per_axis = sample.quantization.scales.size() > 1;
  const bool sliced = setting == Setting::kWindows && !wanted.empty() && !per_axis;
  for (int64_t& size : sample.shape) size += sliced ? 2 : 0;
  Shape declared = sample.shape;
  if (setting == Setting::kOpenShapes && inputs.empty() && !declared.empty())
    declared[std::max(sample.growing_axis, 0)] = -1;
  sample.coarse = recipe.coarse;
  const std::string name = next_name("input");
  inputs.emplace_back(name, sample);
  Symbol tensor = builder.input(name, sample.dtype, declared, sample.quantization);
  if (sliced) tensor = builder.split(tensor, {{Shape(wanted.size(), 1), wanted}})[0];
  return wants_neighbours() ? through_neighbour(tensor) : tensor;
}

Tensor Trial::next_constant(Sample sample, bool twisted) {
  constexpr int kFirstSeed = 1000;
  sample.coarse = recipe.coarse;
  return random_tensor(sample, (twisted ? 2 : 1) * kFirstSeed + constants_++);
}

Symbol Trial::fixed(const Sample& sample) {
  return builder.constant(next_constant(sample, false), sample.quantization);
}

Symbol Trial::input(const Sample& sample) {
  return recipe.setting == Setting::kSwapped && !inputs.empty() ? fixed(sample) : variable(sample);
}

Symbol Trial::weights(const Sample& sample, Twist changed_by) {
  if (recipe.setting == Setting::kSwapped) return variable(sample);
  Tensor elements = next_constant(sample, recipe.twist == changed_by);
  if (recipe.twist == Twist::kLastWeight && changed_by == Twist::kWeights) {
    // It goes to the far end of the range, so that it shows.
    const bool is_high = numbers_of(elements).back() > (sample.low + sample.high) / 2;
    if (is_real(sample.dtype)) elements = cast(elements, DType::kFloat32);
    store(elements, elements.count() - 1, is_high ? sample.low : std::nextafter(sample.high, sample.low));
    elements = cast(elements, sample.dtype);
  }
  return builder.constant(elements, sample.quantization);
}

Symbol Trial::integers(const std::vector<int64_t>& values) {
  return builder.constant(TensorView(values, {std::ssize(values)}));
}

Symbol Trial::reals(const std::vector<float>& values) {
  return builder.constant(TensorView(values, {std::ssize(values)}));
}

Symbol Trial::scalar(float value, DType dtype) {
  return builder.constant(cast(Tensor::copy_of(TensorView(DType::kFloat32, &value, {})), dtype));
}

Symbol Trial::op(const std::string& name, const std::vector<Symbol>& operands, const Attributes& attributes,
                 const Sample& like) {
  return op_with_outputs(1, name, operands, attributes, like)[0];
}

std::vector<Symbol> Trial::op_with_outputs(int outputs, const std::string& name, std::vector<Symbol> operands,
                                           const Attributes& attributes, const Sample& like) {
  bool rounds = !only_picks_elements(name);
  for (Symbol& operand : operands) {
    if (operand.id < 0) continue;
    const TensorInfo info = builder.info(operand);
    if (!is_quantized(info)) continue;
    rounds |= !like.quantization.scales.empty() && info.quantization != like.quantization;
    if (recipe.setting == Setting::kUnrounded) operand = builder.op("Requantize", {operand});
  }
  roundings += rounds;
  NodeOptions options{.name = next_name(kTested)};
  if (!like.quantization.scales.empty() && recipe.setting != Setting::kUnrounded) {
    options.dtype = like.dtype;
    options.quantization = like.quantization;
  }
  return builder.op_with_outputs(outputs, name, operands, attributes, options);
}

std::vector<Symbol> Trial::split(Symbol input, const std::vector<Window>& windows) {
  return builder.split(input, windows, next_name(kTested));
}

void Trial::output(Symbol result) {
  const TensorInfo info = builder.info(result);
  if (wants_neighbours()) result = through_neighbour(result);
  if (recipe.setting == Setting::kWindows && !info.shape.empty() &&
      std::count(info.shape.begin(), info.shape.end(), -1) == 0) {
    const Symbol beside = fixed({info.shape, info.dtype, 0, 2, info.quantization});
    const int64_t axis = info.shape.size() > 1 ? 1 : 0;
    result = builder.op("Concat", {beside, result, beside}, {{"axis", axis}});
  }
  builder.output(next_name("output"), result);
}

}  // namespace marquet::cli::conformance
