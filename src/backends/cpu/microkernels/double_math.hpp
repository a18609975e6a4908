#pragma once

// Transcendental functions of one double, without branches, for the loops of typed_loops.hpp. Each is within
// a few ulps (tests/python/exact_functions.py has the bounds). kTerms is the length of a power series, and
// fewer than the default serve a result that is then rounded to float32.

#include "backends/cpu/microkernels/typed_loops.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE::doubles {

#if defined(__FMA__) || defined(__aarch64__)
inline constexpr bool kHasFma = true;
#else
inline constexpr bool kHasFma = false;
#endif

MARQUET_INLINE double fma(double a, double b, double c) {
  return kHasFma ? __builtin_fma(a, b, c) : a * b + c;
}

// A NaN comes through.
MARQUET_INLINE double clamp(double x, double low, double high) {
  x = low > x ? low : x;
  return high < x ? high : x;
}

// Adding this rounds a number below 2^51 to a whole one, which is then in the sum's low bits.
inline constexpr double kRounder = 0x1.8p52;

// A whole number below 2^52.
MARQUET_INLINE double from_whole(uint64_t whole) {
  return bits_as<double>(whole | bits_as<uint64_t>(0x1p52)) - 0x1p52;
}

// Every second term of a polynomial, from the one numbered kFirst.
template <auto kCoefficient, int kFirst, int kTerms>
MARQUET_INLINE double alternate_terms([[maybe_unused]] double square) {
  constexpr double kOwn = kCoefficient(kFirst);
  if constexpr (kFirst + 2 >= kTerms) {
    return kOwn;
  } else {
    return fma(alternate_terms<kCoefficient, kFirst + 2, kTerms>(square), square, kOwn);
  }
}

// The sum of kCoefficient(n) * x^n, in two chains that run side by side.
template <auto kCoefficient, int kTerms>
MARQUET_INLINE double polynomial(double x) {
  const double square = x * x;
  return fma(alternate_terms<kCoefficient, 1, kTerms>(square), x,
             alternate_terms<kCoefficient, 0, kTerms>(square));
}

constexpr double factorial(int n) {
  double product = 1;
  for (; n > 1; --n) product *= n;
  return product;
}
constexpr double exp_term(int n) { return 1 / factorial(n + 2); }
constexpr double log_term(int n) { return -2.0 / (2 * n + 3); }
constexpr double sin_term(int n) { return (n % 2 == 0 ? -1 : 1) / factorial(2 * n + 3); }
constexpr double cos_term(int n) { return (n % 2 == 0 ? -1 : 1) / factorial(2 * n + 2); }

// ln 2 in two parts, the first short enough for its product with an exponent to be exact.
inline constexpr double kLn2High = 0x1.62e42feep-1;
inline constexpr double kLn2Low = 0x1.a39ef35793c76p-33;

// For a whole power within [-1022, 1023]; any other is rounded to one.
MARQUET_INLINE double two_to(double power) {
  return bits_as<double>(bits_as<uint64_t>(power + (kRounder + 1023)) << 52);
}

// e^x = 2^power * (1 + growth)
struct ExpParts {
  double power;
  double growth;
};

template <int kTerms = 12>
MARQUET_INLINE ExpParts exp_parts(double x) {
  const double power = fma(x, 0x1.71547652b82fep0, kRounder) - kRounder;
  const double rest = fma(power, -kLn2Low, fma(power, -kLn2High, x));
  return {power, fma(rest * rest, polynomial<exp_term, kTerms>(rest), rest)};
}

// For |x| <= 700.
template <int kTerms = 12>
MARQUET_INLINE double exp_of_moderate(double x) {
  const ExpParts parts = exp_parts<kTerms>(x);
  const double scale = two_to(parts.power);
  return fma(parts.growth, scale, scale);
}

MARQUET_INLINE double exp(double x) {
  const ExpParts parts = exp_parts(clamp(x, -750, 710));
  const double half = fma(parts.power, 0.5, kRounder) - kRounder;
  const double scale = two_to(half);
  return fma(parts.growth, scale, scale) * two_to(parts.power - half);
}

MARQUET_INLINE double sigmoid(double x) { return 1 / (1 + exp(-x)); }

// From e^2x - 1, which keeps its precision near zero.
MARQUET_INLINE double tanh(double x) {
  const ExpParts parts = exp_parts(2 * clamp(size_of(x), 0, 20));
  const double scale = two_to(parts.power);
  const double growth = fma(parts.growth, scale, scale - 1);
  return __builtin_copysign(growth / (growth + 2), x);
}

// For a finite, positive and normal x. With x = 2^power * (1 + rest), it sums 2 atanh(rest / (2 + rest)).
template <int kTerms = 10>
MARQUET_INLINE double log_of_normal(double x) {
  constexpr uint64_t kRootHalf = 0x3FE6A09E667F3BCD;
  const uint64_t bits = bits_as<uint64_t>(x) + (bits_as<uint64_t>(1.0) - kRootHalf);
  const double power = from_whole(bits >> 52) - 1023;
  const double rest = bits_as<double>((bits & 0xFFFFFFFFFFFFF) + kRootHalf) - 1;
  const double ratio = rest / (rest + 2);
  const double square = ratio * ratio;
  const double excess = fma(square, polynomial<log_term, kTerms>(square), rest);
  return fma(power, kLn2High, rest - fma(ratio, excess, power * -kLn2Low));
}

// Up to here, the products of whole quarter turns with the first three parts of pi / 2 are exact.
inline constexpr double kLargestAngle = 1e6;

// sin(x + kQuarters * pi / 2), for |x| <= kLargestAngle.
template <int kQuarters>
MARQUET_INLINE double shifted_sin(double x) {
  const double rounded = fma(x, 0x1.45f306dc9c883p-1, kRounder);
  const double turns = rounded - kRounder;
  double rest = fma(turns, -0x1.0b4611a6p-34, fma(turns, -0x1.921fb544p0, x));
  rest = fma(turns, -0x1.b839a252049c1p-104, fma(turns, -0x1.3198a2ep-69, rest));
  const double square = rest * rest;
  const double sine = rest * fma(square, polynomial<sin_term, 8>(square), 1);
  const double cosine = fma(square, polynomial<cos_term, 8>(square), 1);
  const uint64_t quadrant = bits_as<uint64_t>(rounded) + kQuarters;
  const uint64_t odd = -(quadrant & 1);
  const uint64_t chosen = (bits_as<uint64_t>(cosine) & odd) | (bits_as<uint64_t>(sine) & ~odd);
  return bits_as<double>(chosen ^ (quadrant >> 1 << 63));
}

// Chebyshev fits of erf(x) / x in x^2, up to x = 1, and of erfc(x) * e^(x^2) in (x - 3) / (x + 3), from there
// to 6.
constexpr double erf_term(int n) {
  constexpr double kTerms[] = {1.1283791670955126,     -0.37612638903183543,    0.11283791670945006,
                               -0.02686617064323777,   0.0052239776071164225,   -0.0008548325975389692,
                               0.00012055294904839707, -1.4924736907419654e-05, 1.6447424703317288e-06,
                               -1.620848380187118e-07, 1.3720064546775592e-08,  -7.795898826998504e-10};
  return kTerms[n];
}
constexpr double erfc_term(int n) {
  constexpr double kTerms[] = {
      0.17900115118138996,    -0.3262335600430372,    0.24560380171233487,    -0.15011593650077898,
      0.07166583719747308,    -0.024392499318915004,  0.004269136356961225,   0.0007077464666941425,
      -0.0005970624964924544, 4.525434558991009e-05,  6.406279226046039e-05,  -1.2845780030775907e-05,
      -8.00978093907608e-06,  2.0135111426447427e-06, 1.2755818949624478e-06, 3.381355142042904e-09};
  return kTerms[n];
}

MARQUET_INLINE double erf(double x) {
  const double size = clamp(size_of(x), 0, 6);
  const double near = size * polynomial<erf_term, 12>(size * size);
  const double far =
      fma(-exp_of_moderate(-size * size), polynomial<erfc_term, 16>((size - 3) / (size + 3)), 1);
  return __builtin_copysign(size < 1 ? near : far, x);
}

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE::doubles
