#pragma once

// Part of integer_gemm.isa.cpp: x86's forms of the integer product, and their tiles of sums. Each step of a
// row of `a` is a word, which is broadcast. Architectures without forms of their own use these, in plain
// vectors.

#include "backends/cpu/microkernels/integer_gemm.hpp"
#include "backends/cpu/microkernels/simd_dots.hpp"
#include "backends/cpu/microkernels/tile.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

#if defined(MARQUET_VNNI)
inline constexpr bool kHasVnni = true;
#else
inline constexpr bool kHasVnni = false;
#endif

// add_dot_halves for two sums. Zen 3 spreads the work over its pipes 4% better if both products come first.
MARQUET_INLINE void add_two_dots(I32& first, I32& second, I32 a, I32 first_b, I32 second_b) {
#if defined(MARQUET_X86_ASSEMBLY) && !defined(MARQUET_VNNI)
  I32 product;
  asm volatile("vpmaddwd %4, %2, %3\n\tvpmaddwd %5, %2, %2\n\tvpaddd %3, %0, %0\n\tvpaddd %2, %1, %1"
               : "+v"(first), "+v"(second), "+&v"(a), "=&v"(product)
               : "v"(first_b), "v"(second_b));
#else
  add_dot_halves(first, a, first_b);
  add_dot_halves(second, a, second_b);
#endif
}

// Two int16 to a word: pmaddwd or vpdpwssd.
struct WideForm {
  static constexpr ProductTraits kTraits{
      .input = Storage::kInt16, .unit = 2, .weight_bytes = 2, .rows = kTileRows};

  MARQUET_INLINE static I32 load_weights(const uint8_t* from) { return load_as<I32>(from); }

  MARQUET_INLINE static void add(I32& sum, I32 a, I32 b) { add_dot_halves(sum, a, b); }
};

// The same, from weights that take half the memory. Without VNNI, it multiplies many layers of bytes too.
struct MixedForm : WideForm {
  static constexpr ProductTraits kTraits{
      .input = Storage::kInt16, .unit = 2, .weight_bytes = 1, .rows = kTileRows, .narrows = !kHasVnni};

  MARQUET_INLINE static I32 load_weights(const uint8_t* from) {
    return bits<I32>(widen_to_halves(reinterpret_cast<const int8_t*>(from)));
  }
};

#if defined(MARQUET_VNNI)
// Four bytes to a word: vpdpbusd.
struct ByteForm {
  static constexpr ProductTraits kTraits{
      .input = Storage::kUint8, .unit = 4, .weight_bytes = 1, .rows = kTileRows, .narrows = true};

  MARQUET_INLINE static I32 load_weights(const uint8_t* from) { return load_as<I32>(from); }
  MARQUET_INLINE static void add(I32& sum, I32 a, I32 b) { add_dot_bytes(sum, a, b); }
};
using PairForm = void;
#elif defined(__AVX2__)
// vpmaddubsw, on weights that are packed so that it can't saturate. Adding two steps in 16 bits before they
// are widened makes three multiplications do the work of the wide form's four.
struct ByteForm {
  static constexpr ProductTraits kTraits{.input = Storage::kUint8,
                                         .unit = 4,
                                         .weight_bytes = 1,
                                         .rows = 4,
                                         .short_sums = true,
                                         .joins_steps = true,
                                         .narrows = true};

  MARQUET_INLINE static I32 load_weights(const uint8_t* from) { return load_as<I32>(from); }

  MARQUET_INLINE static void add(I32& sum, I32 a, I32 b) { add_halves(sum, dot_byte_pairs(a, b)); }
  MARQUET_INLINE static void add(I32& sum, I32 a, I32 b, I32 next_a, I32 next_b) {
    add_halves(sum, dot_byte_pairs(a, b) + dot_byte_pairs(next_a, next_b));
  }

 private:
  MARQUET_INLINE static void add_halves(I32& sum, I16 halves) {
    static constexpr I16 kOnes = I16{} + 1;
    WideForm::add(sum, bits<I32>(kOnes), bits<I32>(halves));
  }
};

// Widens each step's sums, so it takes any weights of 7 bits. It has as many multiplications as the wide
// form, but half the additions.
struct PairForm : ByteForm {
  static constexpr ProductTraits kTraits{
      .input = Storage::kUint8, .unit = 4, .weight_bytes = 1, .rows = 4, .short_sums = true, .narrows = true};
};
#else
using ByteForm = void;
using PairForm = void;
#endif

// kRows rows of kCount vectors of sums.
template <class Form, int kRows, int kCount>
class RegisterTile {
 public:
  static constexpr int kBytes = kLanes * Form::kTraits.unit * Form::kTraits.weight_bytes;

  MARQUET_INLINE RegisterTile(const uint8_t* a, const int64_t* rows, const int32_t* initial) {
    unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA {
      rows_[r] = a + rows[r];
      unrolled<kCount>([&](int v) MARQUET_INLINE_LAMBDA {
        sums_[0][r][v] = load_as<I32>(initial + v * kLanes);
        if (kSets > 1) sums_[kSets - 1][r][v] = I32{};
      });
    });
  }

  // One step for kWidth vectors from `first` on.
  template <int kWidth, int kSet = 0>
  MARQUET_INLINE void step(int64_t offset, const uint8_t* b, int first) {
    I32 weights[kWidth];
    unrolled<kWidth>([&](int v) MARQUET_INLINE_LAMBDA { weights[v] = Form::load_weights(b + v * kBytes); });
    unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA {
      const I32 a = load_word(rows_[r] + offset);
      if constexpr (kWidth == 2 && Form::kTraits.input == Storage::kInt16) {
        add_two_dots(sums_[kSet][r][first], sums_[kSet][r][first + 1], a, weights[0], weights[1]);
      } else {
        unrolled<kWidth>([&](int v)
                             MARQUET_INLINE_LAMBDA { Form::add(sums_[kSet][r][first + v], a, weights[v]); });
      }
    });
  }

  MARQUET_INLINE void two_steps(const int64_t* offsets, const uint8_t* b) {
    if constexpr (Form::kTraits.joins_steps) {
      I32 weights[2 * kCount];
      unrolled<2 * kCount>([&](int v)
                               MARQUET_INLINE_LAMBDA { weights[v] = Form::load_weights(b + v * kBytes); });
      unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA {
        const I32 a = load_word(rows_[r] + offsets[0]);
        const I32 next_a = load_word(rows_[r] + offsets[1]);
        unrolled<kCount>([&](int v) MARQUET_INLINE_LAMBDA {
          Form::add(sums_[0][r][v], a, weights[v], next_a, weights[kCount + v]);
        });
      });
    } else {
      step<kCount>(offsets[0], b, 0);
      step<kCount, kSets - 1>(offsets[1], b + kCount * kBytes, 0);
    }
  }

  MARQUET_INLINE I32 sum(int r, int v) const {
    return kSets == 1 ? sums_[0][r][v]
                      : bits<I32>(bits<U32>(sums_[0][r][v]) + bits<U32>(sums_[kSets - 1][r][v]));
  }

 private:
  // VNNI's instructions take several cycles to add to a sum, so a small tile has other sums for odd steps.
  static constexpr int kSets = kHasVnni && kRows * kCount <= 4 ? 2 : 1;

  const uint8_t* rows_[kRows];
  I32 sums_[kSets][kRows][kCount];
};

// Takes a tile through all the steps of a panel, two at a time.
template <class Form, int kRows, int kCount>
class PanelWalk {
 public:
  using Tile = RegisterTile<Form, kRows, kCount>;

  MARQUET_INLINE explicit PanelWalk(const IntegerProduct& product)
      : product_(product), paired_end_(product.a_offsets + (product.steps & -2)) {}

  MARQUET_INLINE void expect(const uint8_t* next_panel) { ahead_ = bits<uintptr_t>(next_panel); }

  MARQUET_INLINE void operator()(Tile& tile, const uint8_t* b) {
    // The next panel is fetched a part at a time while this one's tiles go by.
    constexpr int64_t kAhead = kStepBytes / 2 < kLineBytes ? kStepBytes / 2 : kLineBytes;
    for (const int64_t* offsets = product_.a_offsets; offsets != paired_end_; offsets += 2) {
      tile.two_steps(offsets, b);
      b += 2 * kStepBytes;
      if constexpr (kRows == Form::kTraits.rows && Form::kTraits.weight_bytes == 1)
        prefetch_to_l2(bits<const void*>(ahead_ += kAhead));
    }
    if ((product_.steps & 1) != 0) tile.template step<kCount>(*paired_end_, b, 0);
  }

  // One step for one vector.
  MARQUET_INLINE void add_step(Tile& tile, int64_t offset, const uint8_t* b, int vector) const {
    tile.template step<1>(offset, b, vector);
  }

 private:
  static constexpr int64_t kStepBytes = kCount * Tile::kBytes;

  const IntegerProduct& product_;
  const int64_t* paired_end_;
  uintptr_t ahead_ = 0;
};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
