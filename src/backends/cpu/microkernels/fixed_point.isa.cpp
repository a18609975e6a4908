#include "backends/cpu/microkernels/fixed_point.hpp"

#include "backends/cpu/microkernels/simd_integer.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

constexpr int32_t kOne = INT16_MAX;

MARQUET_INLINE I32 within(I32 value, int32_t least, int32_t most) {
  value = value > least ? value : least;
  return value < most ? value : most;
}
MARQUET_INLINE I32 to_int16(I32 value) { return within(value, INT16_MIN, INT16_MAX); }
MARQUET_INLINE I32 magnitude(I32 value) { return value < 0 ? -value : value; }

// Ties round away from zero. A true comparison is -1.
MARQUET_INLINE I32 rounding_shift(I32 value, int count) {
  const auto mask = static_cast<int32_t>((uint32_t{1} << count) - 1);
  return (value >> count) - ((value & mask) > (mask >> 1) - (value < 0));
}

MARQUET_INLINE I32 times(I32 value, Fraction factor) {
#if defined(__aarch64__)
  value = vqrdmulhq_n_s32(value, factor.multiplier);
#elif defined(__AVX2__)
  using U64 = Vector<uint64_t>;
  const auto high = [&](U64 pairs) MARQUET_INLINE_LAMBDA {
    const auto product = MARQUET_X86(mul_epi32)(bits<Native>(pairs), bits<Native>(I32{} + factor.multiplier));
    return (bits<U64>(product) + (1U << 30)) >> 31;
  };
  value = bits<I32>((high(bits<U64>(value)) & UINT32_MAX) | high(bits<U64>(value) >> 32) << 32);
#else
  for (int i = 0; i < kLanes; ++i)
    value[i] = static_cast<int32_t>((int64_t{value[i]} * factor.multiplier + (1 << 30)) >> 31);
#endif
  return rounding_shift(value, factor.shift);
}

// The rest of the LSTM's arithmetic follows ops/reference/fixed_activations.cpp.
consteval int32_t fixed(double real, int fraction_bits = 15) {
  return (static_cast<int32_t>(real * (2 << fraction_bits)) + 1) / 2;
}
template <class Factor>
MARQUET_INLINE I32 product(I32 a, Factor b) {
  return (a * b + (1 << 14)) >> 15;
}

// 2 / (1 + e^-|x|), with 13 fraction bits. Out of line, since its chain is long and its uses are many.
__attribute__((noinline)) I32 doubled_sigmoid(I32 x, int fraction_bits) {
  x = magnitude(x);
  const I32 quarters = (x - 1) >> (fraction_bits - 2);
  const I32 t = fixed(0.125) - ((x - (quarters << (fraction_bits - 2))) << (15 - fraction_bits));
  const I32 square = product(t, t);
  const I32 third_order = rounding_shift(product(square, square), 2) + product(square, t);
  const I32 series = t + rounding_shift(product(third_order, fixed(1.0 / 3)) + square, 1);
  I32 decay = within(fixed(0.8824969026) + product(series, fixed(0.8824969026)), 0, kOne);
  int32_t bit = 1;
  static constexpr int32_t kAtPowersOfTwo[] = {fixed(0.7788007831), fixed(0.6065306597), fixed(0.3678794412),
                                               fixed(0.1353352832), fixed(0.0183156389), fixed(0.0003354626)};
  for (const int32_t factor : kAtPowersOfTwo) {
    decay = (quarters & bit) != 0 ? product(decay, factor) : decay;
    bit *= 2;
  }
  const I32 half = ((quarters >= bit ? 0 : decay) + kOne + 1) >> 1;
  I32 inverse = fixed(48.0 / 17, 13) + product(half, -fixed(32.0 / 17, 13));
  for (int step = 0; step < 3; ++step) inverse += 4 * product(inverse, fixed(1, 13) - product(half, inverse));
  return inverse;
}

MARQUET_INLINE I32 sigmoid(I32 x) {
  const I32 upper = within(2 * doubled_sigmoid(x, 12), 0, kOne);
  return x == 0 ? fixed(0.5) : x > 0 ? upper : kOne - upper;
}

MARQUET_INLINE I32 tanh(I32 x, int fraction_bits) {
  const I32 size = within(4 * (doubled_sigmoid(x, fraction_bits - 1) - fixed(1, 13)), -kOne, kOne);
  return x == 0 ? 0 : x > 0 ? size : -size;
}

void lstm(const IntegerLstmStep& step) {
  for (int64_t at = 0; at < step.size; at += kLanes) {
    const auto sum = [&](int gate) MARQUET_INLINE_LAMBDA {
      const int64_t place = gate * step.size + at;
      const I32 of_input = times(load_as<I32>(step.from_input + place), step.input_factors[gate]);
      const I32 of_hidden = times(load_as<I32>(step.from_hidden + place), step.hidden_factors[gate]);
      return to_int16(to_int16(of_input) + within(of_hidden, 2 * INT16_MIN, -2 * INT16_MIN));
    };
    const I32 forget = sigmoid(sum(1));
    const I32 admitted = (step.coupled ? kOne - forget : sigmoid(sum(0))) * tanh(sum(2), 12);
    const I32 output = sigmoid(sum(3));
    const I32 kept = rounding_shift(forget * load_as<I32>(step.cell + at), 15);
    const I32 cell = within(kept + rounding_shift(admitted, 30 - step.cell_fraction_bits), step.least_cell,
                            step.most_cell);
    store_as(step.cell + at, cell);
    const I32 hidden = times(output * tanh(cell, step.cell_fraction_bits), step.output_factor);
    store_as(step.hidden + at, within(hidden + step.output_zero_point, INT8_MIN, INT8_MAX));
  }
}

// The four bytes at each of these elements.
template <class T>
MARQUET_INLINE I32 gather(const T* table, I32 places) {
  I32 words;
  MARQUET_UNROLL
  for (int i = 0; i < kLanes; ++i) words[i] = load_as<int32_t>(table + places[i]);
  return words;
}

template <class Function>
MARQUET_INLINE void map(const int16_t* from, int64_t count, int16_t* to, Function function) {
  for_each_part(0, count, [&](int64_t i, auto lanes) MARQUET_INLINE_LAMBDA {
    const auto halves = __builtin_convertvector(to_int16(function(widen(from + i, lanes))),
                                                Vector<int16_t, kVectorBytes / 2>);
    store_lanes<2>(reinterpret_cast<uint8_t*>(to + i), &halves, lanes);
  });
}

void squash(const int16_t* from, int64_t count, const Squashing& given, int16_t* to) {
  const Squashing how = given;
  const int between = how.is_tanh ? 8 : 9;
  const int32_t most = (how.is_tanh ? 0xFFFF : 0xFFFE) << between;
  map(from, count, to, [&](I32 x) MARQUET_INLINE_LAMBDA {
    const I32 position = (x * how.multiplier + (1 << how.shift >> 1)) >> how.shift;
    const I32 knot = magnitude(position) >> between;
    const I32 below = gather(how.knots, within(knot, 0, 254));
    const I32 above = gather(how.knots + 1, within(knot, 0, 254));
    const I32 rest = magnitude(position) & ((1 << between) - 1);
    const I32 upper = knot >= 255 ? most : (below << between) + rest * (above - below);
    const I32 whole = position >= 0 ? upper : (65536 << between) - upper - 1;
    return how.is_tanh ? (whole - (1 << 23) + 128) >> 8 : (whole + 512) >> 10;
  });
}

void interpolate(const int16_t* from, int64_t count, const int16_t* knots, int16_t* to) {
  map(from, count, to, [&](I32 x) MARQUET_INLINE_LAMBDA {
    const I32 pairs = gather(knots + 256, x >> 7);
    const I32 below = pairs << 16 >> 16;
    return below + ((((pairs >> 16) - below) * (x & 127) + 64) >> 7);
  });
}

}  // namespace

MARQUET_KERNEL_TABLE(FixedPointKernels) = {kIsa, kLanes, lstm, squash, interpolate};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
