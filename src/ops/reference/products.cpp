#include "ops/reference/products.hpp"

#include "graph/convert.hpp"
#include "ops/geometry/requantize.hpp"
#include "ops/reference/checks.hpp"

namespace marquet {
namespace {

enum class InputQuantization : uint8_t { kNone, kSymmetric, kAsymmetric };

InputQuantization input_quantization_of(const Node& node) {
  if (node.text("quantize_input").empty()) return InputQuantization::kNone;
  return choice_of(node, "quantize_input", {"symmetric", "asymmetric"}) == 0 ? InputQuantization::kSymmetric
                                                                             : InputQuantization::kAsymmetric;
}

bool is_per_tensor(const Quantization& quantization) { return quantization.scales.size() == 1; }

// The entry of a quantisation that is not blocked, for each element.
struct Entries {
  explicit Entries(const TensorRef& tensor) : count(std::ssize(tensor.quantization()->scales)) {
    if (count > 1)
      run = row_major_strides(tensor.shape())[normalize_axis(tensor.quantization()->axis, tensor.rank())];
  }
  int64_t operator()(int64_t element) const { return count == 1 ? 0 : element / run % count; }

  int64_t count;
  int64_t run = 1;
};

// Calls visit(sum, bias element) for each of the sums, with their offsets.
template <class Visit>
void for_each_bias(const TensorRef& bias, std::span<const int64_t> shape, const Visit& visit) {
  const Dims strides = broadcast_strides(bias.shape(), shape.size());
  const auto rows = shape.first(shape.empty() ? 0 : shape.size() - 1);
  const int64_t length = shape.empty() ? 1 : shape.back();
  const int64_t step = shape.empty() ? 0 : strides.back();
  Dims index(rows.size());
  int64_t sum = 0;
  do {
    const int64_t start = offset_of(index, strides);
    for (int64_t i = 0; i < length; ++i) visit(sum++, start + i * step);
  } while (next_index(index, rows));
}

// Adds the bias in units of the sums. TFLite takes a quantised bias to be in them, whatever its scale says.
void add_integer_bias(const Evaluation& call, Doubles sums, std::span<const int64_t> shape, Doubles units) {
  const TensorRef bias = call.input(2);
  const Quantization* scaling = bias.quantization();
  const Doubles reals = read_reals(bias, call.scratch);
  if (scaling == nullptr || scaling->block_size != 0) {
    for_each_bias(bias, shape, [&](int64_t sum, int64_t i) {
      sums[sum] += std::nearbyint(reals[i] / units[sum % units.size()]);
    });
    return;
  }
  const bool trusted = call.output(0).quantization()->rounding == Quantization::Rounding::kTflite;
  const Doubles centered = read_centered(bias, call.scratch);
  const Entries entry(bias);
  for_each_bias(bias, shape, [&](int64_t sum, int64_t i) {
    const double ratio = scaling->scales[entry(i)] / units[sum % units.size()];
    sums[sum] += trusted || std::abs(ratio - 1) < 1e-6 ? centered[i] : std::nearbyint(centered[i] * ratio);
  });
}

int64_t whole(double sum) {
  return std::isnan(sum) ? 0 : static_cast<int64_t>(std::clamp(sum, -0x1p62, 0x1p62));
}

}  // namespace

void expect_product_operands(const Inference& rule) {
  rule.require_same_dtype({0, 1, 2});
  if (input_quantization_of(rule.node) != InputQuantization::kNone) {
    require(!rule.type(0).quantization && rule.dtype(0) == DType::kFloat32,
            "quantize_input needs a float32 input");
  }
}

void expect_integer_product_operands(const Inference& rule) {
  rule.set_dtype(0, DType::kInt32);
  expect_dtype(rule, 0, {DType::kInt8, DType::kUint8});
  expect_dtype(rule, 1, {DType::kInt8, DType::kUint8});
  rule.require_same_dtype({0, 2});
  rule.require_same_dtype({1, 3});
}

bool sums_integers(const Evaluation& call, int filter_axis) {
  const Quantization* data = call.input(0).quantization();
  const Quantization* weights = call.input(1).quantization();
  const Quantization* output = call.output(0).quantization();
  if (data == nullptr || weights == nullptr || (output != nullptr && !is_per_tensor(*output))) return false;
  if (dtype_size(call.input(0).dtype()) > 2 || dtype_size(call.input(1).dtype()) > 2) return false;
  return is_per_tensor(*data) &&
         (is_per_tensor(*weights) || (weights->block_size == 0 && !weights->scales.empty() &&
                                      normalize_axis(weights->axis, call.input(1).rank()) == filter_axis));
}

void subtract_zero_points(const TensorRef& tensor, std::span<float> stored) {
  const Entries entry(tensor);
  const std::vector<int32_t>& zero_points = tensor.quantization()->zero_points;
  for (int64_t i = 0; i < std::ssize(stored); ++i) stored[i] -= static_cast<float>(zero_points[entry(i)]);
}

Doubles read_centered(const TensorRef& tensor, Scratch& scratch) {
  const Doubles values = read_stored(tensor, scratch);
  const Entries entry(tensor);
  const std::vector<int32_t>& zero_points = tensor.quantization()->zero_points;
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] -= zero_points[entry(i)];
  return values;
}

void finish_integer_sums(const Evaluation& call, Doubles sums, std::span<const int64_t> shape) {
  const float data_scale = call.input(0).quantization()->scales[0];
  const std::vector<float>& weight_scales = call.input(1).quantization()->scales;
  const size_t count = weight_scales.size();
  const Doubles units = call.scratch.take<double>(static_cast<int64_t>(count));
  for (size_t i = 0; i < count; ++i) units[i] = double{data_scale} * weight_scales[i];
  if (!call.output(0).quantization()) {
    for (size_t i = 0; i < sums.size(); ++i) sums[i] *= units[i % count];
    add_bias(call, sums, shape);
    return;
  }
  if (call.input(2)) add_integer_bias(call, sums, shape, units);
  const std::span<Requantizer> requantizers = call.scratch.take<Requantizer>(static_cast<int64_t>(count));
  for (size_t i = 0; i < count; ++i) {
    requantizers[i] = Requantizer(data_scale, weight_scales[i], *call.output(0).type);
  }
  for (size_t i = 0; i < sums.size(); ++i)
    sums[i] = static_cast<double>(requantizers[i % count](whole(sums[i])));
}

void add_bias(const Evaluation& call, Doubles sums, std::span<const int64_t> shape) {
  if (!call.input(2)) return;
  const Doubles bias = read_reals(call.input(2), call.scratch);
  for_each_bias(call.input(2), shape, [&](int64_t sum, int64_t i) { sums[sum] += bias[i]; });
}

void snap_rows(const Evaluation& call, Doubles data, int64_t row_length) {
  const InputQuantization kind = input_quantization_of(call.node);
  if (kind == InputQuantization::kNone || data.empty()) return;
  const std::span<float> row = call.scratch.take<float>(row_length);
  const std::span<int8_t> stored = call.scratch.take<int8_t>(row_length);
  for (double* values = data.data(); values != data.data() + data.size(); values += row_length) {
    convert(DType::kFloat64, values, DType::kFloat32, row.data(), row_length);
    const RowQuantization params = quantize_row(row, kind == InputQuantization::kSymmetric, stored.data());
    for (int64_t i = 0; i < row_length; ++i)
      values[i] = (stored[i] - params.zero_point) * double{params.scale};
  }
}

void write_wrapped(Doubles sums, const TensorRef& output) {
  std::transform(sums.begin(), sums.end(), output.as<int32_t>(),
                 [](double sum) { return static_cast<int32_t>(whole(sum)); });
}

}  // namespace marquet
