#include "backends/cpu/common/quantization.hpp"

#include <cmath>

#include "ops/geometry/requantize.hpp"

namespace marquet::cpu {

std::optional<QuantParams> plain_params(DType dtype) {
  if (!is_integer(dtype) || dtype_size(dtype) > 2) return std::nullopt;
  const Storage bytes = is_signed(dtype) ? Storage::kInt8 : Storage::kUint8;
  const Storage halves = is_signed(dtype) ? Storage::kInt16 : Storage::kUint16;
  return QuantParams{.storage = dtype_size(dtype) == 1 ? bytes : halves,
                     .low = static_cast<int32_t>(lowest_of(dtype)),
                     .high = static_cast<int32_t>(highest_of(dtype))};
}

std::optional<QuantParams> quant_params_of(const Lowering& lowering, ValueId value) {
  if (value == kNone) return std::nullopt;
  const TensorType& type = lowering.type(value);
  if (!type.is_tensor() || type.count() <= 0) return std::nullopt;
  if (!type.quantization) return type.dtype == DType::kFloat32 ? std::optional(QuantParams{}) : std::nullopt;
  const Quantization& quantization = *type.quantization;
  std::optional<QuantParams> params = plain_params(type.dtype);
  if (!params || quantization.scales.size() != 1) return std::nullopt;
  params->scale = quantization.scales[0];
  params->zero_point = quantization.zero_points[0];
  params->ties_away = quantization.rounding == Quantization::Rounding::kTflite;
  return params->zero_point >= params->low && params->zero_point <= params->high ? params : std::nullopt;
}

std::optional<QuantParams> integer_params_of(const Lowering& lowering, ValueId value) {
  return value != kNone && lowering.type(value).quantization ? quant_params_of(lowering, value)
                                                             : std::nullopt;
}

int32_t shift_between(Storage from, Storage to) {
  if (from == to || size_of(from) != size_of(to)) return 0;
  const int32_t half = size_of(from) == 1 ? 128 : 32768;
  return from == Storage::kInt8 || from == Storage::kInt16 ? half : -half;
}

float product_scale(float input, float weights, const QuantParams& output) {
  if (!output.ties_away || size_of(output.storage) != 2) return input * weights / output.scale;
  // TFLite's 16-bit kernels keep 15 bits of it, which moves large results by a whole step.
  const FixedPoint factor = fixed_point_of(double{input} * weights / output.scale);
  const int64_t kept = std::min<int64_t>((int64_t{factor.multiplier} + (1 << 15)) >> 16, INT16_MAX);
  return std::ldexp(static_cast<float>(kept), factor.shift - 15);
}

namespace {

constexpr double kFixedOne = 1 << FixedSum::kBits;

int32_t value_of(FixedSum::Factor factor) { return factor.first * factor.second; }

// The nearest product of a byte and 16 bits, if it is within a few units.
std::optional<FixedSum::Factor> fixed_factor(double real) {
  double least_error = 4;
  std::optional<FixedSum::Factor> best;
  for (uint8_t first = 1; first <= INT8_MAX; ++first) {
    const double second = std::rint(real * kFixedOne / first);
    const double error = std::abs(second * first - real * kFixedOne);
    if (std::abs(second) > INT16_MAX || error >= least_error) continue;
    least_error = error;
    best = {.first = first, .second = static_cast<int16_t>(second)};
  }
  return best;
}

FixedSum fixed_sum(double a_factor, int32_t a_zero_point, double b_factor, int32_t b_zero_point) {
  // 32 bits hold 2048 steps, and operands and zero points each span 255.
  constexpr double kLargestFactors = 7;
  const std::optional<FixedSum::Factor> a = fixed_factor(a_factor);
  const std::optional<FixedSum::Factor> b = fixed_factor(b_factor);
  if (!a || !b || a_factor + std::abs(b_factor) > kLargestFactors) return {};
  // Fixed point rounds ties up. Factors that are short binary fractions make so many that it would show.
  constexpr int32_t kShortFraction = 1 << (FixedSum::kBits - 8);
  const int32_t fractions = (value_of(*a) | value_of(*b)) & ((1 << FixedSum::kBits) - 1);
  return {.exists = fractions == 0 || fractions % kShortFraction != 0,
          .a = *a,
          .b = *b,
          .offset = -value_of(*a) * a_zero_point - value_of(*b) * b_zero_point};
}

}  // namespace

std::optional<ByteArithmetic> byte_arithmetic(Op op, const QuantParams& a, const QuantParams& b,
                                              const QuantParams& output) {
  if (!is_bytes(a) || !is_bytes(output) || a.storage != b.storage) return std::nullopt;
  if (op == Op::kMin || op == Op::kMax) {
    const auto is_alike = [&](const QuantParams& input) {
      return input.storage == output.storage && input.scale == output.scale &&
             input.zero_point == output.zero_point;
    };
    if (!is_alike(a) || !is_alike(b)) return std::nullopt;
    return ByteArithmetic{.storage = a.storage,
                          .output = output,
                          .picks = op == Op::kMin ? Arithmetic::kMin : Arithmetic::kMax};
  }
  constexpr float kLargestFactor = 256;
  if (op == Op::kMul) {
    const float factor = a.scale * b.scale / output.scale;
    if (!(factor <= kLargestFactor)) return std::nullopt;
    return ByteArithmetic{
        a.storage, true,  static_cast<float>(-a.zero_point), static_cast<float>(-b.zero_point),
        factor,    output};
  }
  const float a_factor = a.scale / output.scale;
  const float b_factor = (op == Op::kSub ? -b.scale : b.scale) / output.scale;
  if ((op != Op::kAdd && op != Op::kSub) || a_factor + std::abs(b_factor) > kLargestFactor)
    return std::nullopt;
  const auto offset = static_cast<float>(-double{a_factor} * a.zero_point - double{b_factor} * b.zero_point);
  return ByteArithmetic{.storage = a.storage,
                        .a_term = a_factor,
                        .b_term = b_factor,
                        .last_term = offset,
                        .output = output,
                        .fixed = fixed_sum(a_factor, a.zero_point, b_factor, b.zero_point)};
}

RowOperand::RowOperand(const Lowering& lowering, std::vector<Operand>& operands, ValueId value, Order order,
                       int inner) {
  if (value == kNone) return;
  const TensorType& type = lowering.type(value);
  for (int place = 0; place < type.rank(); ++place) {
    if (order[place] != inner && type.shape[order[place]] > 1) row_axis_ = order[place];
  }
  index_ = static_cast<int>(operands.size());
  element_bytes_ = dtype_size(type.dtype);
  stride_ = (inner < 0 ? 1 : type.shape[inner]) * element_bytes_;
  operands.push_back({value, order, row_axis_ < 0 ? 0 : AxisMask{1} << row_axis_});
}

RowOperand RowOperand::input(const Lowering& lowering, Step& step, ValueId value, Order order, int inner) {
  return {lowering, step.inputs, value, order, inner};
}

RowOperand RowOperand::output(const Lowering& lowering, Step& step, ValueId value, Order order, int inner) {
  RowOperand operand(lowering, step.outputs, value, order, inner);
  operand.is_output_ = true;
  return operand;
}

void RowOperand::bind(std::span<const Dims> inputs, std::span<const Dims> outputs) {
  if (row_axis_ >= 0) stride_ = (is_output_ ? outputs : inputs)[index_][row_axis_] * element_bytes_;
}

}  // namespace marquet::cpu
