#include "ops/geometry/general_lstm.hpp"

namespace marquet::general_lstm {

Sizes sizes_of(const Node& node, const Shape& x, const Shape& hidden, const Shape& cell) {
  const bool time_major = node.integer("time_major") != 0;
  return {x[time_major ? 0 : 1],       x[time_major ? 1 : 0], x[2], cell[1], hidden[1], time_major,
          node.integer("reverse") != 0};
}

int cell_exponent(const TensorType& cell) {
  return static_cast<int>(std::lround(std::log2(cell.quantization->scales[0])));
}

bool has_cell_scale(const TensorType& cell) {
  const int exponent = cell_exponent(cell);
  const double error = std::log2(cell.quantization->scales[0]) - exponent;
  return std::abs(error) < 1e-3 && exponent >= -15 && exponent <= -9;
}

IntegerScaling::IntegerScaling(const Node& node, const std::function<const TensorType*(int input)>& type_of)
    : inner_zero(static_cast<int32_t>(node.integer("inner_zero_point"))),
      exponent(cell_exponent(*type_of(kCell))) {
  const auto scale = [&](int input) -> double {
    return type_of(input) ? type_of(input)->quantization->scales[0] : 1;
  };
  const auto factor = [](double real) { return fixed_point_of(static_cast<float>(std::min(real, 1e30))); };
  const auto limit = [&](std::string_view attribute, int input, float most) {
    const float steps = static_cast<float>(node.real(attribute)) / static_cast<float>(scale(input));
    return static_cast<int16_t>(steps > 0 ? std::min(steps, most) : 0);
  };
  const std::span<const double> scales = node.reals("inner_scales");
  for (int gate = 0; gate < kGates; ++gate) {
    const double unit = type_of(kNormalization + 1) ? scales[gate] : 0x1p-12;
    gates[gate] = {factor(scale(kWeights + gate) * scale(kX) / unit),
                   factor(scale(kRecurrence + gate) * scale(kHidden) / unit),
                   factor(std::ldexp(scale(peephole_of(gate)), exponent) / unit),
                   factor(scale(kNormalization + gate) * 0x1p12)};
  }
  inner = factor(0x1p-30 / scales[kGates]);
  projection = factor(scale(kProjection) * scales[kGates] / scale(kHidden));
  cell_clip = limit("cell_clip", kCell, INT16_MAX);
  projection_clip = limit("projection_clip", kHidden, INT8_MAX);
}

}  // namespace marquet::general_lstm
