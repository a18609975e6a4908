#pragma once

// For block_gemm.isa.cpp: the ways in which instruction sets sum the products of codes and int8 inputs.
//
// A form sums one run of the depth, four steps at a time, in a Sum with a lane for each column. It has:
//
//   kLongest                      the longest run that can't overflow
//   kRows                         of a tile whose sums fill the registers
//   kShift                        what it takes off each code, to make it signed
//   kOrigin                       see RunHeader
//   start(header)                 an empty sum
//   add(sum, codes, word, first)  `first` says that the sum is empty
//   reals(sum)                    kOrigin plus the sum

#include "backends/cpu/microkernels/quantized_panel.hpp"
#include "backends/cpu/microkernels/simd_dots.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

// What a run of one row has beside its bytes. Its product with the codes, less any zero point that all the
// columns share, is reals(sum) * scale + offset.
struct RunHeader {
  int32_t start;  // For forms with an origin.
  float scale;
  float offset;
  float total;  // Of the row's rounded numbers, which zero points by column multiply.
};

#if defined(MARQUET_VNNI) || defined(__ARM_FEATURE_DOTPROD)
// vpdpbusd or sdot. A sum that starts at the bits of the float 1.5 * 2^23 and moves by less than 2^22 is a
// float all along, which saves converting it.
template <int kBits>
struct SumForm {
  using Sum = I32;
  static constexpr int kLongest = kLongestRun;
  static constexpr int kRows = kTileRows;
#if defined(__aarch64__)
  static constexpr int kShift = kBits == 8 ? 128 : 0;
#else
  static constexpr int kShift = 0;
#endif
  static constexpr float kOrigin = 0x1.8p23F;
  static_assert(kLongest * 255 * 127 < 1 << 22);

  MARQUET_INLINE static Sum start(const RunHeader& header) { return I32{} + header.start; }
  MARQUET_INLINE static void add(Sum& sum, I32 codes, auto word, bool) { add_dot_bytes(sum, codes, word); }
  MARQUET_INLINE static F32 reals(Sum sum) { return as_float(sum); }
};
#else
MARQUET_INLINE I32 add_pairs(I16 halves) {
  const I16 ones = I16{} + 1;
#if defined(MARQUET_EMULATE_ISA)
  return emulated::dot_halves(I32{}, bits<I32>(halves), bits<I32>(ones));
#else
  return bits<I32>(MARQUET_X86(madd_epi16)(bits<Native>(halves), bits<Native>(ones)));
#endif
}

// Keeps the compiler from regrouping a chain of additions, for which it would run out of registers.
MARQUET_INLINE void settle([[maybe_unused]] auto& sum) {
#if defined(MARQUET_X86_ASSEMBLY)
  asm volatile("" : "+v"(sum));
#endif
}

template <int kBits>
struct SumForm;

// vpmaddubsw, whose 16-bit sums hold a whole run of such small products.
template <>
struct SumForm<4> {
  using Sum = I16;
  static constexpr int kLongest = 32;
  static constexpr int kRows = kTileRows;
  static constexpr int kShift = 0;
  static constexpr float kOrigin = 0;
  static_assert(kLongest / 2 * 15 * 127 <= INT16_MAX);

  MARQUET_INLINE static Sum start(const RunHeader&) { return Sum{}; }
  MARQUET_INLINE static void add(Sum& sum, I32 codes, I32 word, bool first) {
    const I16 pairs = dot_byte_pairs(codes, word);
    sum = first ? pairs : sum + pairs;
    settle(sum);
  }
  MARQUET_INLINE static F32 reals(Sum sum) { return to_float(add_pairs(sum)); }
};

// vpmaddubsw on the codes' magnitudes, with their signs moved to the input, so that no pair saturates.
template <>
struct SumForm<8> {
  using Sum = I32;
  static constexpr int kLongest = kLongestRun;
  static constexpr int kRows = kRegisters > 16 ? kTileRows : 4;
  static constexpr int kShift = 128;
  static constexpr float kOrigin = 0;

  MARQUET_INLINE static Sum start(const RunHeader&) { return Sum{}; }
  MARQUET_INLINE static void add(Sum& sum, I32 codes, I32 word, bool) {
    sum += add_pairs(dot_byte_pairs(with_signs(codes, codes), with_signs(word, codes)));
    settle(sum);
  }
  MARQUET_INLINE static F32 reals(Sum sum) { return to_float(sum); }

 private:
  MARQUET_INLINE static I32 with_signs(I32 bytes, I32 signs) {
#if defined(__AVX512F__)
    return bits<I32>(bits<Vector<int8_t> >(signs) < 0 ? -bits<Bytes>(bytes) : bits<Bytes>(bytes));
#else
    return bits<I32>(_mm256_sign_epi8(bits<Native>(bytes), bits<Native>(signs)));
#endif
  }
};
#endif

// The depth of a step, which is a word of 4-bit codes.
inline constexpr int kStepDepth = 8;

// A panel's codes for one step, as bytes.
struct StepCodes {
  I32 halves[2][kCodeVectors];
};

// The sums of kRows rows of a panel. The rows' bytes for one step lie one after another.
template <class Form, int kRows>
class SumTile {
 public:
  MARQUET_INLINE explicit SumTile(const RunHeader* headers) {
    unrolled<kRows * kCodeVectors>([&](int i) MARQUET_INLINE_LAMBDA {
      sums_[i / kCodeVectors][i % kCodeVectors] = Form::start(headers[i / kCodeVectors]);
    });
  }

  // The codes as `step` reads them.
  MARQUET_INLINE static StepCodes arranged(const StepCodes& codes) { return codes; }

  MARQUET_INLINE void step(const uint8_t* a, const StepCodes& codes, bool first) {
    unrolled<2>([&](int half) MARQUET_INLINE_LAMBDA {
      I32 held[kCodeVectors];
      unrolled<kCodeVectors>([&](int v) MARQUET_INLINE_LAMBDA { held[v] = codes.halves[half][v]; });
      unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA {
        const auto word = load_word(a + r * kStepDepth + half * sizeof(int32_t));
        unrolled<kCodeVectors>(
            [&](int v) MARQUET_INLINE_LAMBDA { Form::add(sums_[r][v], held[v], word, first && half == 0); });
      });
    });
  }

  MARQUET_INLINE F32 reals(int r, int v) const { return Form::reals(sums_[r][v]); }

 private:
  typename Form::Sum sums_[kRows][kCodeVectors];
};

#if defined(__ARM_FEATURE_MATMUL_INT8)
// Pairs of rows use smmla. Half h of a vector's codes or sums is for its columns 2h and 2h + 1.
template <class Form, int kRows>
  requires(kRows % 2 == 0)
class SumTile<Form, kRows> {
 public:
  MARQUET_INLINE explicit SumTile(const RunHeader* headers) {
    unrolled<kPairs>([&](int pair) MARQUET_INLINE_LAMBDA {
      const int32_t upper = headers[2 * pair].start;
      const int32_t lower = headers[2 * pair + 1].start;
      unrolled<2 * kCodeVectors>(
          [&](int i) MARQUET_INLINE_LAMBDA { sums_[pair][i % 2][i / 2] = I32{upper, upper, lower, lower}; });
    });
  }

  MARQUET_INLINE static StepCodes arranged(const StepCodes& codes) {
    StepCodes paired;
    unrolled<kCodeVectors>([&](int v) MARQUET_INLINE_LAMBDA {
      paired.halves[0][v] = __builtin_shufflevector(codes.halves[0][v], codes.halves[1][v], 0, 4, 1, 5);
      paired.halves[1][v] = __builtin_shufflevector(codes.halves[0][v], codes.halves[1][v], 2, 6, 3, 7);
    });
    return paired;
  }

  MARQUET_INLINE void step(const uint8_t* a, const StepCodes& codes, bool) {
    I32 rows[kPairs];
    unrolled<kPairs>([&](int pair)
                         MARQUET_INLINE_LAMBDA { rows[pair] = load_as<I32>(a + pair * kVectorBytes); });
    unrolled<2 * kCodeVectors>([&](int i) MARQUET_INLINE_LAMBDA {
      const I32 columns = codes.halves[i % 2][i / 2];
      unrolled<kPairs>([&](int pair) MARQUET_INLINE_LAMBDA {
        add_matrix_product(sums_[pair][i % 2][i / 2], rows[pair], columns);
      });
    });
  }

  MARQUET_INLINE F32 reals(int r, int v) const {
    const I32 left = sums_[r / 2][0][v];
    const I32 right = sums_[r / 2][1][v];
    return Form::reals(r % 2 == 0 ? __builtin_shufflevector(left, right, 0, 1, 4, 5)
                                  : __builtin_shufflevector(left, right, 2, 3, 6, 7));
  }

 private:
  static constexpr int kPairs = kRows / 2;

  I32 sums_[kPairs][2][kCodeVectors];
};
#endif

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
