#include "graph/convert.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/dims.hpp"
#include "base/message.hpp"

namespace marquet {
namespace {

constexpr int64_t kChunk = 256;
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// A float of sign, exponent and mantissa. Codes are magnitudes, without the sign bit.
struct Minifloat {
  int bits;
  int mantissa_bits;
  int bias;
  uint32_t largest;
  uint32_t overflow;  // Infinity, or else NaN, or else the largest.
  uint32_t nan;       // The sign bit alone in the formats that have one zero.

  uint32_t sign_bit() const { return 1U << (bits - 1); }

  float decode(uint32_t code) const {
    const bool negative = (code & sign_bit()) != 0;
    const uint32_t magnitude = code & (sign_bit() - 1);
    if (negative && magnitude == 0 && nan == sign_bit()) return kNan;
    const uint32_t exponent = magnitude >> mantissa_bits;
    const uint32_t units = exponent == 0 ? magnitude : magnitude - ((exponent - 1) << mantissa_bits);
    const auto unit = std::bit_cast<float>((std::max(exponent, 1U) + 127 - bias - mantissa_bits) << 23);
    float value = static_cast<float>(units) * unit;
    if (magnitude > largest) value = magnitude == overflow && overflow != nan ? kInfinity : kNan;
    return negative ? -value : value;
  }

  uint32_t encode(double value, bool saturate) const {
    const auto pattern = std::bit_cast<uint64_t>(value);
    const uint32_t sign = std::signbit(value) ? sign_bit() : 0;
    // A format with no NaN takes the zero of the other sign for it, as ONNX's reference does.
    if (std::isnan(value)) return nan == 0 ? sign ^ sign_bit() : sign | nan;
    const int exponent = static_cast<int>(pattern >> 52 & 0x7FF) - 1023 + bias;
    const uint64_t mantissa = (pattern & ((uint64_t{1} << 52) - 1)) | uint64_t{1} << 52;
    const int dropped = std::min(52 - mantissa_bits + std::max(1 - exponent, 0), 62);
    const uint64_t half = (uint64_t{1} << (dropped - 1)) - 1 + (mantissa >> dropped & 1);
    uint32_t code = ((mantissa + half) >> dropped) + (std::max(exponent - 1, 0) << mantissa_bits);
    if (code > largest) code = saturate ? largest : overflow;
    return code == 0 && nan == sign_bit() ? 0 : sign | code;
  }
};

constexpr Minifloat kHalf{16, 10, 15, 0x7BFF, 0x7C00, 0x7E00};
constexpr Minifloat kBrain{16, 7, 127, 0x7F7F, 0x7F80, 0x7FC0};

Minifloat byte_float(DType dtype) {
  if (dtype == DType::kFloat8E4M3Fn) return {8, 3, 7, 0x7E, 0x7F, 0x7F};
  if (dtype == DType::kFloat8E4M3Fnuz) return {8, 3, 8, 0x7F, 0x80, 0x80};
  if (dtype == DType::kFloat8E5M2) return {8, 2, 15, 0x7B, 0x7C, 0x7E};
  if (dtype == DType::kFloat8E5M2Fnuz) return {8, 2, 16, 0x7F, 0x80, 0x80};
  if (dtype == DType::kFloat4E2M1) return {4, 1, 1, 7, 7, 0};
  invalid("there is no conversion to or from {}", dtype);
}

// Has no branch, and makes no subnormal float32, on which some processors are slow.
float decode_half(uint16_t code) {
  const uint32_t magnitude = code & 0x7FFFU;
  const uint32_t special = -static_cast<uint32_t>(magnitude >= 0x7C00);
  const uint32_t small = -static_cast<uint32_t>(magnitude < 0x400);
  const uint32_t normal = (magnitude << 13) + (112U << 23) + (special & 112U << 23);
  const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
  return std::bit_cast<float>((small & subnormal) | (~small & normal) | (code & 0x8000U) << 16);
}

uint32_t undo_decode_half(uint32_t bits) {
  const uint32_t magnitude = bits & 0x7FFFFFFFU;
  const uint32_t sign = bits >> 16 & 0x8000U;
  if (magnitude >= 0x7F800000U) return sign | (magnitude >> 13 & 0x7FFFU);
  if (magnitude >= 113U << 23) return sign | ((magnitude >> 13) - (112U << 10));
  return sign | static_cast<uint32_t>(std::bit_cast<float>(magnitude) * 0x1p24F);
}

float decode_power(uint8_t code) { return code == 0xFF ? kNan : std::ldexp(1.0F, code - 127); }

// Rounds up, which is Cast's default for float8_e8m0.
uint8_t encode_power(double value, bool saturate) {
  const double size = std::fabs(value);
  if (std::isnan(size) || (!saturate && (size < 0x1p-127 || size > 0x1p127))) return 0xFF;
  int exponent = 0;
  const double fraction = std::frexp(std::clamp(size, 0x1p-127, 0x1p127), &exponent);
  return exponent + (fraction == 0.5 ? 126 : 127);
}

template <class To>
To truncate(double value) {
  using Range = std::numeric_limits<To>;
  if (value >= static_cast<double>(Range::max())) return Range::max();
  if (value <= static_cast<double>(Range::min())) return Range::min();
  return std::isnan(value) ? 0 : static_cast<To>(value);
}

// Keeps the low bits of an integer narrower than a byte.
int8_t wrap(int64_t value, DType dtype) {
  const int64_t lowest = lowest_of(dtype);
  return ((static_cast<uint64_t>(value) - lowest) & (highest_of(dtype) - lowest)) + lowest;
}

// A run of elements on its way from one type to another.
struct Run {
  const void* source;
  void* target;
  int64_t count;

  template <class From, class To, class Function>
  void map(Function function) const {
    const auto* from = static_cast<const std::byte*>(source);
    auto* to = static_cast<std::byte*>(target);
    for (int64_t i = 0, end = count; i < end; ++i) {
      From element;
      std::memcpy(&element, from + i * sizeof(From), sizeof(From));
      const auto result = static_cast<To>(function(element));
      std::memcpy(to + i * sizeof(To), &result, sizeof(To));
    }
  }
  template <class From, class To>
  void cast() const {
    map<From, To>([](From element) { return element; });
  }
};

template <class Wide>
void load_integers(DType from, const Run& run) {
  const bool sign = is_signed(from);
  if (from == DType::kBool) return run.map<uint8_t, Wide>([](uint8_t flag) { return flag != 0; });
  switch (dtype_size(from)) {
    case 1:
      return sign ? run.cast<int8_t, Wide>() : run.cast<uint8_t, Wide>();
    case 2:
      return sign ? run.cast<int16_t, Wide>() : run.cast<uint16_t, Wide>();
    case 4:
      return sign ? run.cast<int32_t, Wide>() : run.cast<uint32_t, Wide>();
    default:
      return sign ? run.cast<int64_t, Wide>() : run.cast<uint64_t, Wide>();
  }
}

bool is_whole(DType dtype) { return is_integer(dtype) || dtype == DType::kBool; }

struct Complex {
  float real;
  float imaginary;
};

template <class Wide>
void load_reals(DType from, const Run& run) {
  if (is_whole(from)) return load_integers<Wide>(from, run);
  switch (from) {
    case DType::kFloat32:
      return run.cast<float, Wide>();
    case DType::kFloat64:
      return run.cast<double, Wide>();
    case DType::kFloat16:
      return run.map<uint16_t, Wide>([](uint16_t code) { return decode_half(code); });
    case DType::kBfloat16:
      return run.map<uint16_t, Wide>([](uint32_t code) { return std::bit_cast<float>(code << 16); });
    case DType::kComplex64:
      return run.map<Complex, Wide>([](Complex number) { return number.real; });
    case DType::kFloat8E8M0:
      return run.map<uint8_t, Wide>(decode_power);
    default:
      return run.map<uint8_t, Wide>(
          [format = byte_float(from)](uint8_t code) { return format.decode(code); });
  }
}

void store_integers(DType to, const Run& run) {
  if (to == DType::kBool) return run.map<int64_t, uint8_t>([](int64_t value) { return value != 0; });
  switch (dtype_bits(to)) {
    case 8:
      return run.cast<int64_t, uint8_t>();
    case 16:
      return run.cast<int64_t, uint16_t>();
    case 32:
      return run.cast<int64_t, uint32_t>();
    case 64:
      return run.cast<int64_t, uint64_t>();
    default:
      return run.map<int64_t, int8_t>([to](int64_t value) { return wrap(value, to); });
  }
}

template <class To>
void store_truncated(const Run& run) {
  run.map<double, To>([](double value) { return truncate<To>(value); });
}

void store_reals_as_integers(DType to, const Run& run) {
  const bool sign = is_signed(to);
  switch (dtype_bits(to)) {
    case 8:
      return sign ? store_truncated<int8_t>(run) : store_truncated<uint8_t>(run);
    case 16:
      return sign ? store_truncated<int16_t>(run) : store_truncated<uint16_t>(run);
    case 32:
      return sign ? store_truncated<int32_t>(run) : store_truncated<uint32_t>(run);
    case 64:
      return sign ? store_truncated<int64_t>(run) : store_truncated<uint64_t>(run);
    default:
      return run.map<double, int8_t>([to](double value) { return wrap(truncate<int64_t>(value), to); });
  }
}

void store_reals(DType to, const Run& run, bool saturate) {
  if (is_integer(to)) return store_reals_as_integers(to, run);
  switch (to) {
    case DType::kFloat32:
      return run.cast<double, float>();
    case DType::kBool:
      return run.map<double, uint8_t>([](double value) { return value != 0; });
    case DType::kFloat16:
    case DType::kBfloat16:
      return run.map<double, uint16_t>(
          [format = to == DType::kFloat16 ? kHalf : kBrain](double x) { return format.encode(x, false); });
    case DType::kComplex64:
      return run.map<double, Complex>([](double value) { return Complex{static_cast<float>(value), 0}; });
    case DType::kFloat8E8M0:
      return run.map<double, uint8_t>([saturate](double value) { return encode_power(value, saturate); });
    default:
      return run.map<double, uint8_t>(
          [format = byte_float(to), saturate](double value) { return format.encode(value, saturate); });
  }
}

// Steps through the scales and zero points of a tensor's elements, in row-major order.
class ScaleWalk {
 public:
  explicit ScaleWalk(const TensorType& type, int64_t first = 0) : quantization_(*type.quantization) {
    if (quantization_.scales.size() == 1) return;
    const std::span<const int64_t> shape = type.shape;
    length_ = shape[quantization_.axis];
    inner_ = element_count(shape.subspan(quantization_.axis + 1));
    if (first == 0) return;
    const int64_t line = first / inner_;
    within_ = first % inner_;
    along_ = line % length_;
    if (const int64_t block = quantization_.block_size; block > 0) {
      in_block_ = along_ % block;
      block_start_ = (line / length_ * ((length_ - 1) / block + 1) + along_ / block) * inner_;
    }
  }

  // Calls `body(i, scale, zero_point)` for each of the next `count` elements.
  template <class Body>
  void take(int64_t count, Body body) {
    const bool blocked = quantization_.block_size > 0 && quantization_.scales.size() > 1;
    for (int64_t done = 0; done < count;) {
      const int64_t run = std::min(count - done, inner_ - within_);
      const float* scales = quantization_.scales.data() + (blocked ? block_start_ + within_ : along_);
      const int32_t* zeros = quantization_.zero_points.data() + (scales - quantization_.scales.data());
      for (int64_t i = 0; i < run; ++i) body(done + i, scales[blocked ? i : 0], zeros[blocked ? i : 0]);
      done += run;
      within_ += run;
      if (within_ < inner_) break;
      within_ = 0;
      if (++along_ == length_) along_ = 0;
      if (blocked && (++in_block_ == quantization_.block_size || along_ == 0)) {
        in_block_ = 0;
        block_start_ += inner_;
      }
    }
  }

 private:
  const Quantization& quantization_;
  int64_t length_ = 1;
  int64_t inner_ = INT64_MAX;
  int64_t along_ = 0;
  int64_t within_ = 0;
  int64_t in_block_ = 0;
  int64_t block_start_ = 0;
};

}  // namespace

void convert(DType from, const void* source, DType to, void* target, int64_t count, bool saturate) {
  if (count == 0) return;
  const Run whole{source, target, count};
  const bool exact = is_whole(from) && is_whole(to);
  if (from == to) {
    std::memmove(target, source, count * dtype_size(to));
  } else if (from == DType::kString || to == DType::kString) {
    invalid("strings can't stand in the place of numbers");
  } else if (to == DType::kFloat32 && from != DType::kFloat64) {
    load_reals<float>(from, whole);
  } else if (to == DType::kFloat64) {
    load_reals<double>(from, whole);
  } else if (from == DType::kFloat64) {
    store_reals(to, whole, saturate);
  } else if (exact && to == DType::kInt64) {
    load_integers<int64_t>(from, whole);
  } else if (exact && from == DType::kInt64) {
    store_integers(to, whole);
  } else {
    const DType wide = exact ? DType::kInt64 : DType::kFloat64;
    std::byte chunk[kChunk * sizeof(double)];
    for (int64_t done = 0; done < count; done += kChunk) {
      const int64_t run = std::min(kChunk, count - done);
      convert(from, static_cast<const std::byte*>(source) + done * dtype_size(from), wide, chunk, run);
      convert(wide, chunk, to, static_cast<std::byte*>(target) + done * dtype_size(to), run, saturate);
    }
  }
}

void to_real(const TensorRef& source, float* target) {
  convert(source.dtype(), source.data, DType::kFloat32, target, source.count());
  if (source.quantization()) dequantize(*source.type, 0, source.count(), target);
}

void dequantize(const TensorType& type, int64_t first, int64_t count, float* numbers) {
  ScaleWalk(type, first).take(count, [&](int64_t i, float scale, int32_t zero) {
    numbers[i] = (numbers[i] - static_cast<float>(zero)) * scale;
  });
}

void read_real_range(const ConstantReader& reader, const TensorType& type, int64_t first, int64_t count,
                     float* target) {
  reader.read_floats(first, count, target);
  if (type.quantization) dequantize(type, first, count, target);
}

void unpack_narrow(const std::byte* packed, DType dtype, int64_t first, int64_t count, void* target) {
  const int bits = dtype_bits(dtype);
  const int mask = (1 << bits) - 1;
  const int sign = is_integer(dtype) && is_signed(dtype) ? 1 << (bits - 1) : 0;
  int64_t i = 0;
  if (bits == 4 && first % 2 == 0) {
    // Runs of a fixed length, which compilers vectorise.
    constexpr int64_t kRun = 16;
    for (; i + 2 * kRun <= count; i += 2 * kRun) {
      uint8_t bytes[kRun];
      uint8_t elements[2 * kRun];
      std::memcpy(bytes, packed + (first + i) / 2, kRun);
      for (int64_t j = 0; j < kRun; ++j) {
        elements[2 * j] = static_cast<uint8_t>(((bytes[j] & 15) ^ sign) - sign);
        elements[2 * j + 1] = static_cast<uint8_t>(((bytes[j] >> 4) ^ sign) - sign);
      }
      std::memcpy(static_cast<std::byte*>(target) + i, elements, 2 * kRun);
    }
  }
  for (; i < count; ++i) {
    const int64_t bit = (first + i) * bits;
    const int element = std::to_integer<int>(packed[bit >> 3]) >> (bit & 7) & mask;
    static_cast<std::byte*>(target)[i] = static_cast<std::byte>((element ^ sign) - sign);
  }
}

void narrow_exactly(const float* source, DType to, uint16_t* target, int64_t count) {
  const Run run{source, target, count};
  if (to == DType::kBfloat16) return run.map<uint32_t, uint16_t>([](uint32_t bits) { return bits >> 16; });
  run.map<uint32_t, uint16_t>([](uint32_t bits) { return undo_decode_half(bits); });
}

void from_real(const float* source, const TensorRef& target) {
  const DType dtype = target.dtype();
  const int64_t count = target.count();
  if (!target.quantization()) return convert(DType::kFloat32, source, dtype, target.data, count);
  const bool ties_away = target.quantization()->rounding == Quantization::Rounding::kTflite;
  const auto lowest = static_cast<double>(lowest_of(dtype));
  const auto highest = static_cast<double>(highest_of(dtype));
  ScaleWalk walk(*target.type);
  double chunk[kChunk];
  for (int64_t done = 0; done < count; done += kChunk) {
    const int64_t run = std::min(kChunk, count - done);
    walk.take(run, [&](int64_t i, float scale, int32_t zero) {
      const float steps = source[done + i] / scale;
      const double rounded = ties_away ? std::round(steps) : std::rint(steps);
      chunk[i] = std::isnan(steps) ? zero : std::clamp(rounded + zero, lowest, highest);
    });
    convert(DType::kFloat64, chunk, dtype, target.as<std::byte>() + done * dtype_size(dtype), run);
  }
}

std::vector<int64_t> integers_of(const Constant& constant) {
  std::vector<int64_t> values(constant.count());
  convert(constant.dtype(), constant.bytes(), DType::kInt64, values.data(), constant.count());
  return values;
}

std::vector<float> floats_of(const Constant& constant) {
  std::vector<float> values(constant.count());
  ConstantReader(constant).read_floats(0, constant.count(), values.data());
  return values;
}

bool are_finite(const Constant& constant) {
  const ConstantReader reader(constant);
  float numbers[kChunk] = {};
  for (int64_t done = 0; done < constant.count(); done += kChunk) {
    reader.read_floats(done, std::min(kChunk, constant.count() - done), numbers);
    // A loop of a fixed length and without an exit is done in vectors.
    int faults = 0;
    for (const float number : numbers) faults += std::isfinite(number) ? 0 : 1;
    if (faults != 0) return false;
  }
  return true;
}

std::optional<double> scalar_of(const Constant* constant) {
  if (constant == nullptr || constant->count() != 1 || constant->dtype() == DType::kString)
    return std::nullopt;
  double value = 0;
  convert(constant->dtype(), constant->bytes(), DType::kFloat64, &value, 1);
  return value;
}

}  // namespace marquet
