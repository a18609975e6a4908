#include "net.hpp"

#include <cmath>
#include <numbers>

#include "text/format.hpp"

namespace gpu_check {
namespace {

using marquet::DType;
using marquet::formatted;

constexpr float kBiasDeviation = 0.1F;

int64_t count_of(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

std::string listed(const Shape& numbers) {
  std::string text;
  for (const int64_t number : numbers) text += formatted("{}, ", number);
  return text;
}

}  // namespace

Tensor with_channels_last(const Tensor& image) {
  const Shape& sizes = image.shape();
  const int64_t pixels = sizes[2] * sizes[3];
  return Tensor::copy_of({DType::kFloat32,
                          image.address(),
                          {1, sizes[2], sizes[3], sizes[1]},
                          {image.count(), sizes[3], 1, pixels}});
}

// From -1 to 1, by Marsaglia's xorshift, which is quick enough for a board to make 100 MB of weights.
float Net::random() {
  seed_ ^= seed_ << 13;
  seed_ ^= seed_ >> 17;
  seed_ ^= seed_ << 5;
  return static_cast<float>(static_cast<int32_t>(seed_)) * 0x1p-31F;
}

Tensor Net::noise(const Shape& shape, float deviation, float mean) {
  Tensor values(DType::kFloat32, shape);
  for (float& value : values.mutable_data<float>())
    value = mean + random() * deviation * std::numbers::sqrt3_v<float>;
  return values;
}

Net::Term Net::named(marquet::Symbol symbol) {
  return {.symbol = symbol, .name = formatted("t{}", terms_++), .shape = builder.info(symbol).shape};
}

Net::Term Net::input(const Shape& shape) {
  const Tensor values = noise(shape, 1);
  feeds.push_back({.name = formatted("x{}", feeds.size()), .tensor = values});
  Term term = named(builder.input(feeds.back().name, DType::kFloat32, shape));
  arrays.push_back({.name = term.name, .values = values});
  return term;
}

Net::Term Net::image(int64_t channels, int64_t side) {
  const Tensor values = noise({1, channels, side, side}, 1);
  const Tensor turned = with_channels_last(values);
  feeds.push_back({.name = "image", .tensor = turned});
  const marquet::Symbol given = builder.input("image", DType::kFloat32, turned.shape());
  Term term = named(builder.op("Transpose", {given}, {{"perm", Shape{0, 3, 1, 2}}}));
  arrays.push_back({.name = term.name, .values = values});
  return term;
}

void Net::finish(const Term& result) {
  builder.output("y", result.symbol);
  result_shape = result.shape;
  pytorch_source += formatted("return {}", result.name);
}

void Net::finish_image(const Term& result) {
  Term turned = result;
  turned.symbol = builder.op("Transpose", {result.symbol}, {{"perm", Shape{0, 2, 3, 1}}});
  gives_image = true;
  finish(turned);
}

Net::Term Net::constant(const Shape& shape, float deviation, float mean) {
  const Tensor values = noise(shape, deviation, mean);
  Term term = named(builder.constant(values));
  arrays.push_back({.name = term.name, .values = values});
  return term;
}

Net::Term Net::sizes(const Shape& numbers) {
  return named(builder.constant(marquet::TensorView(numbers, {std::ssize(numbers)})));
}

Net::Term Net::op(const std::string& op, const std::vector<Term>& operands,
                  const marquet::Attributes& attributes, const std::string& pytorch) {
  std::vector<marquet::Symbol> symbols;
  std::string expression = pytorch;
  for (const Term& operand : operands) {
    const std::string field = "{" + std::to_string(symbols.size()) + "}";
    if (const size_t at = expression.find(field); at != std::string::npos)
      expression.replace(at, field.size(), operand.name);
    symbols.push_back(operand.symbol);
  }
  Term term = named(builder.op(op, symbols, attributes));
  pytorch_source += formatted("{} = {}; ", term.name, expression);
  return term;
}

Net::Term Net::convolve(const Term& x, const Convolution& layer, float gain, bool has_bias) {
  const Shape filter{layer.filters, x.shape[1] / layer.groups, layer.taps, layer.taps};
  const auto depth = static_cast<float>(filter[1] * layer.taps * layer.taps);
  std::vector<Term> operands{x, constant(filter, gain / std::sqrt(depth))};
  if (has_bias) operands.push_back(constant({layer.filters}, kBiasDeviation));
  const int64_t pad = layer.taps / 2;
  Term y = op("Conv", operands,
              {{"pads", Shape(4, pad)}, {"strides", Shape(2, layer.stride)}, {"group", layer.groups}},
              formatted("F.conv2d({{0}}, {{1}}, {}, {}, {}, 1, {})", has_bias ? "{2}" : "None", layer.stride,
                        pad, layer.groups));
  flops += 2.0 * depth * count_of(y.shape);
  return y;
}

Net::Term Net::four_bit_weights(int64_t depth, int64_t width) {
  constexpr int64_t kBlock = 32;
  constexpr float kLargestCode = 7;
  constexpr float kCodeDeviation = 4;
  const Tensor codes(DType::kInt4, {depth, width});
  for (int8_t& code : std::span(static_cast<int8_t*>(codes.address()), codes.count()))
    code = static_cast<int8_t>(std::lrint(random() * kLargestCode));
  const float step = 1 / (kCodeDeviation * std::sqrt(static_cast<float>(depth)));
  const Tensor scales = noise({depth / kBlock, width}, step / 4, step);
  const std::span<const float> each = scales.data<float>();
  return named(builder.constant(codes, {.scales = {each.begin(), each.end()},
                                        .zero_points = std::vector<int32_t>(each.size()),
                                        .axis = 0,
                                        .block_size = kBlock}));
}

Net::Term Net::project(const Term& x, int64_t width, bool has_bias) {
  const int64_t depth = x.shape.back();
  if (four_bit) return multiply(x, four_bit_weights(depth, width));
  std::vector<Term> operands{x, constant({width, depth}, 1 / std::sqrt(static_cast<float>(depth)))};
  if (has_bias) operands.push_back(constant({width}, kBiasDeviation));
  flops += 2.0 * width * count_of(x.shape);
  return op("MatMul", operands, {{"transpose_b", int64_t{1}}},
            has_bias ? "F.linear({0}, {1}, {2})" : "F.linear({0}, {1})");
}

Net::Term Net::multiply(const Term& x, const Term& y) {
  flops += 2.0 * y.shape.back() * count_of(x.shape);
  return op("MatMul", {x, y}, {}, "{0} @ {1}");
}

Net::Term Net::add(const Term& x, const Term& y) { return op("Add", {x, y}, {}, "{0} + {1}"); }

Net::Term Net::reshape(const Term& x, const Shape& shape) {
  return op("Reshape", {x, sizes(shape)}, {}, "{0}.reshape(" + listed(shape) + ")");
}

Net::Term Net::transpose(const Term& x, const Shape& order) {
  return op("Transpose", {x}, {{"perm", order}}, "{0}.permute(" + listed(order) + ")");
}

}  // namespace gpu_check
