#pragma once

// Part of integer_gemm.isa.cpp: Arm's forms of the integer product, and their tiles of sums.
//
// Arm multiplies by a lane of a register, so a tile loads several steps of each row of `a` at once, and four
// vectors of `b` with one instruction. Five rows by four vectors leave registers for both. The arithmetic is
// inline assembly for the reason given in tile.hpp.

#include "backends/cpu/microkernels/integer_gemm.hpp"
#include "backends/cpu/microkernels/simd_dots.hpp"
#include "backends/cpu/microkernels/simd_requantize.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

// Calls `body(Constant<i>{})` for each i below kCount, so that `i` can name a lane in an instruction.
template <int kCount, class Body>
MARQUET_INLINE void for_each_lane(Body body) {
  if constexpr (kCount > 0) {
    for_each_lane<kCount - 1>(body);
    body(Constant<kCount - 1>{});
  }
}

// Into the low end of a vector register.
template <int kBytes>
MARQUET_INLINE auto load_low(const uint8_t* from) {
  if constexpr (kBytes == 2) {
    return vdup_n_u16(load_as<uint16_t>(from));
  } else if constexpr (kBytes == 4) {
    return load_as<float>(from);
  } else {
    return load_as<Vector<int32_t, kBytes>>(from);
  }
}

template <int kCount>
MARQUET_INLINE void load_vectors(const void* from, I32 (&to)[kCount]) {
  const auto* words = static_cast<const int32_t*>(from);
  if constexpr (kCount == 4) {
    const int32x4x4_t four = vld1q_s32_x4(words);
    unrolled<4>([&](int v) MARQUET_INLINE_LAMBDA { to[v] = four.val[v]; });
  } else {
    unrolled<kCount>([&](int v) MARQUET_INLINE_LAMBDA { to[v] = load_as<I32>(words + v * kLanes); });
  }
}

// A form's add<kSteps, kWidth>(a, b, sum) takes kSteps steps from each row's register in `a`, and as many of
// kWidth vectors from `b`, which it moves past them. `sum(row, vector)` is where they go.

// Two int16 to a step: smlal. With kWeights of 1, from weights that take half the memory.
template <int kWeights>
struct HalvesForm {
  static constexpr ProductTraits kTraits{
      .input = Storage::kInt16, .unit = 2, .weight_bytes = kWeights, .rows = 5};
  static constexpr int kStepsAtOnce = 4;

  template <int kSteps, int kWidth, int kRows, class Row, class Sum>
  MARQUET_INLINE static void add(const Row (&a)[kRows], const uint8_t*& b, Sum sum) {
    for_each_lane<kSteps>([&]<int kStep>(Constant<kStep>) MARQUET_INLINE_LAMBDA {
      for_each_lane<(kWidth + 1) / 2>([&]<int kPair>(Constant<kPair>) MARQUET_INLINE_LAMBDA {
        constexpr bool kBoth = 2 * kPair + 1 < kWidth;
        const int16x8x2_t weights = load_members<kBoth>(b);
        b += (kBoth ? 2 : 1) * kLanes * 2 * kWeights;
        for_each_lane<2>([&]<int kMember>(Constant<kMember>) MARQUET_INLINE_LAMBDA {
          unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA {
            add_low<2 * kStep + kMember>(sum(r, 2 * kPair), weights.val[kMember], a[r]);
            if (kBoth) add_high<2 * kStep + kMember>(sum(r, 2 * kPair + 1), weights.val[kMember], a[r]);
          });
        });
      });
    });
  }

 private:
  // The first members of the pairs of one vector or two, and their second members.
  template <bool kBoth>
  MARQUET_INLINE static int16x8x2_t load_members(const uint8_t* from) {
    const auto* bytes = reinterpret_cast<const int8_t*>(from);
    if constexpr (!kBoth) {
      const I16 pairs = kWeights == 1 ? widen_to_halves(bytes) : load_as<I16>(from);
      return vuzpq_s16(pairs, pairs);
    } else if constexpr (kWeights == 1) {
      const int8x8x2_t members = vld2_s8(bytes);
      return {vmovl_s8(members.val[0]), vmovl_s8(members.val[1])};
    } else {
      return vld2q_s16(reinterpret_cast<const int16_t*>(from));
    }
  }
  template <int kLane, class Row>
  MARQUET_INLINE static void add_low(I32& sum, int16x8_t weights, Row a) {
    asm volatile("smlal %0.4s, %1.4h, %2.h[%c3]" : "+&w"(sum) : "w"(weights), "x"(a), "i"(kLane) : "memory");
  }
  template <int kLane, class Row>
  MARQUET_INLINE static void add_high(I32& sum, int16x8_t weights, Row a) {
    asm volatile("smlal2 %0.4s, %1.8h, %2.h[%c3]" : "+&w"(sum) : "w"(weights), "x"(a), "i"(kLane) : "memory");
  }
};
using WideForm = HalvesForm<2>;
using MixedForm = HalvesForm<1>;

using PairForm = void;

#if defined(__ARM_FEATURE_MATMUL_INT8)
// smmla multiplies two rows by two columns, eight deep. Its tile is below.
struct ByteForm {
  static constexpr ProductTraits kTraits{
      .input = Storage::kInt8, .unit = 8, .weight_bytes = 1, .rows = 4, .narrows = true};
  static constexpr int kStepsAtOnce = 2;
};
#elif defined(__ARM_FEATURE_DOTPROD)
// Four bytes to a step: sdot.
struct ByteForm {
  static constexpr ProductTraits kTraits{
      .input = Storage::kInt8, .unit = 4, .weight_bytes = 1, .rows = 5, .narrows = true};
  static constexpr int kStepsAtOnce = 4;

  template <int kSteps, int kWidth, int kRows, class Row, class Sum>
  MARQUET_INLINE static void add(const Row (&a)[kRows], const uint8_t*& b, Sum sum) {
    for_each_lane<kSteps>([&]<int kStep>(Constant<kStep>) MARQUET_INLINE_LAMBDA {
      I32 weights[kWidth];
      load_vectors(b, weights);
      b += sizeof(weights);
      if constexpr (kWidth == 4 && kStep + 1 < kSteps) obscure(b);
      unrolled<kWidth>([&](int v) MARQUET_INLINE_LAMBDA {
        unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA { add_dot<kStep>(sum(r, v), weights[v], a[r]); });
      });
    });
  }

 private:
  template <int kLane, class Row>
  MARQUET_INLINE static void add_dot(I32& sum, I32 weights, Row a) {
    asm volatile("sdot %0.4s, %1.16b, %2.4b[%c3]" : "+&w"(sum) : "w"(weights), "w"(a), "i"(kLane) : "memory");
  }
};
#else
// Two bytes to a step. smull and smlal each make eight products, and those of two steps meet in 16 bits
// before sadalp widens them. Only -128 times -128, twice, would not fit.
struct ByteForm {
  static constexpr ProductTraits kTraits{.input = Storage::kInt8,
                                         .unit = 2,
                                         .weight_bytes = 1,
                                         .rows = 4,
                                         .least_weight = -INT8_MAX,
                                         .narrows = true};
  static constexpr int kStepsAtOnce = 4;

  template <int kSteps, int kWidth, int kRows, class Row, class Sum>
  MARQUET_INLINE static void add(const Row (&a)[kRows], const uint8_t*& b, Sum sum) {
    constexpr int kMeeting = kSteps == 1 ? 1 : 2;
    // A vector's step is half a register.
    constexpr int kHalves = kMeeting * kWidth;
    for_each_lane<kSteps / kMeeting>([&]<int kPair>(Constant<kPair>) MARQUET_INLINE_LAMBDA {
      I32 weights[(kHalves + 1) / 2];
      if constexpr (kHalves % 2 == 0) {
        load_vectors(b, weights);
      } else {
        if (kHalves > 1) weights[0] = load_as<I32>(b);
        weights[kHalves / 2] = bits<I32>(vdupq_n_u64(load_as<uint64_t>(b + kHalves / 2 * kVectorBytes)));
      }
      b += kHalves * kVectorBytes / 2;
      if constexpr (kHalves == 8 && kPair + 1 < kSteps / kMeeting) obscure(b);
      unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA {
        I16 products[kWidth];
        for_each_lane<kMeeting>([&]<int kStep>(Constant<kStep>) MARQUET_INLINE_LAMBDA {
          const I32 pairs = spread<2 * kPair + kStep>(a[r]);
          for_each_lane<kWidth>([&]<int kVector>(Constant<kVector>) MARQUET_INLINE_LAMBDA {
            constexpr int kHalf = kStep * kWidth + kVector;
            multiply<kStep == 1, kHalf % 2 == 1>(products[kVector], weights[kHalf / 2], pairs);
          });
        });
        unrolled<kWidth>([&](int v) MARQUET_INLINE_LAMBDA { add_pairs(sum(r, v), products[v]); });
      });
    });
  }

 private:
  template <int kLane, class Row>
  MARQUET_INLINE static I32 spread(Row a) {
    I32 pairs;
    asm volatile("dup %0.8h, %1.h[%c2]" : "=w"(pairs) : "w"(a), "i"(kLane));
    return pairs;
  }
  template <bool kAdds, bool kHigh>
  MARQUET_INLINE static void multiply(I16& products, I32 a, I32 b) {
    if constexpr (kAdds && kHigh) {
      asm volatile("smlal2 %0.8h, %1.16b, %2.16b" : "+&w"(products) : "w"(a), "w"(b));
    } else if constexpr (kAdds) {
      asm volatile("smlal %0.8h, %1.8b, %2.8b" : "+&w"(products) : "w"(a), "w"(b));
    } else if constexpr (kHigh) {
      asm volatile("smull2 %0.8h, %1.16b, %2.16b" : "=w"(products) : "w"(a), "w"(b));
    } else {
      asm volatile("smull %0.8h, %1.8b, %2.8b" : "=w"(products) : "w"(a), "w"(b));
    }
  }
  MARQUET_INLINE static void add_pairs(I32& sum, I16 products) {
    asm volatile("sadalp %0.4s, %1.8h" : "+&w"(sum) : "w"(products) : "memory");
  }
};
#endif

template <class Form>
inline constexpr int kStepBytes = Form::kTraits.unit * size_of(Form::kTraits.input);

// kRows rows of kCount vectors of sums.
template <class Form, int kRows, int kCount>
class RegisterTile {
 public:
  MARQUET_INLINE RegisterTile(const uint8_t* /*a*/, const int64_t* rows, const int32_t* initial) {
    unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA { rows_[r] = rows[r]; });
    unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA {
      if (kCount > 1) obscure(initial);
      unrolled<kCount>([&](int v)
                           MARQUET_INLINE_LAMBDA { sums_[r][v] = load_as<I32>(initial + v * kLanes); });
    });
  }

  // For kWidth vectors from `first` on.
  template <int kSteps, int kWidth>
  MARQUET_INLINE void add(const uint8_t* a, const uint8_t*& b, int first) {
    constexpr int kBytes = kSteps * kStepBytes<Form>;
    decltype(load_low<kBytes>(a)) rows[kRows];
    unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA { rows[r] = load_low<kBytes>(a + rows_[r]); });
    const auto sum = [&](int r, int v) MARQUET_INLINE_LAMBDA -> I32& { return sums_[r][first + v]; };
    Form::template add<kSteps, kWidth>(rows, b, sum);
  }

  MARQUET_INLINE I32 sum(int r, int v) const { return sums_[r][v]; }

 private:
  int64_t rows_[kRows];
  I32 sums_[kRows][kCount];
};

#if defined(__ARM_FEATURE_MATMUL_INT8)
// An odd last row is paired with itself.
template <int kRows, int kCount>
class RegisterTile<ByteForm, kRows, kCount> {
 public:
  MARQUET_INLINE RegisterTile(const uint8_t* /*a*/, const int64_t* rows, const int32_t* initial) {
    unrolled<2 * kPairs>([&](int r) MARQUET_INLINE_LAMBDA { rows_[r] = rows[r < kRows ? r : kRows - 1]; });
    unrolled<2 * kCount>([&](int half) MARQUET_INLINE_LAMBDA {
      const I32 columns = load_as<I32>(initial + half / 2 * kLanes);
      unrolled<kPairs>([&](int pair)
                           MARQUET_INLINE_LAMBDA { sums_[pair][half] = zip(half % 2, columns, columns); });
    });
  }

  template <int kSteps, int kWidth>
  MARQUET_INLINE void add(const uint8_t* a, const uint8_t*& b, int first) {
    I32 rows[kSteps][kPairs];
    unrolled<kPairs>([&](int pair) MARQUET_INLINE_LAMBDA {
      const uint8_t* const upper = a + rows_[2 * pair];
      const uint8_t* const lower = a + rows_[2 * pair + 1];
      if constexpr (kSteps == 1) {
        rows[0][pair] = bits<I32>(vcombine_u8(vld1_u8(upper), vld1_u8(lower)));
      } else {
        rows[0][pair] = zip(0, load_as<I32>(upper), load_as<I32>(lower));
        rows[1][pair] = zip(1, load_as<I32>(upper), load_as<I32>(lower));
      }
    });
    constexpr int kAtOnce = kWidth % 2 == 0 ? 4 : 2;
    unrolled<kSteps>([&](int step) MARQUET_INLINE_LAMBDA {
      unrolled<2 * kWidth / kAtOnce>([&](int part) MARQUET_INLINE_LAMBDA {
        I32 weights[kAtOnce];
        load_vectors(b, weights);
        b += sizeof(weights);
        if (kAtOnce == 4 && (step + 1 < kSteps || (part + 1) * kAtOnce < 2 * kWidth)) obscure(b);
        unrolled<kAtOnce * kPairs>([&](int i) MARQUET_INLINE_LAMBDA {
          add_square(sums_[i % kPairs][2 * first + part * kAtOnce + i / kPairs], rows[step][i % kPairs],
                     weights[i / kPairs]);
        });
      });
    });
  }

  MARQUET_INLINE I32 sum(int r, int v) const {
    return zip(r % 2, sums_[r / 2][2 * v], sums_[r / 2][2 * v + 1]);
  }

 private:
  static constexpr int kPairs = (kRows + 1) / 2;

  MARQUET_INLINE static void add_square(I32& sums, I32 rows, I32 columns) {
    asm volatile("smmla %0.4s, %1.16b, %2.16b" : "+&w"(sums) : "w"(rows), "w"(columns) : "memory");
  }
  // That half of each.
  MARQUET_INLINE static I32 zip(int half, I32 a, I32 b) {
    return half == 0 ? __builtin_shufflevector(a, b, 0, 1, 4, 5) : __builtin_shufflevector(a, b, 2, 3, 6, 7);
  }

  int64_t rows_[2 * kPairs];
  I32 sums_[kPairs][2 * kCount];
};
#endif

// Takes a tile through all the steps of a panel, a run at a time.
template <class Form, int kRows, int kCount>
class PanelWalk {
 public:
  using Tile = RegisterTile<Form, kRows, kCount>;

  MARQUET_INLINE explicit PanelWalk(const IntegerProduct& product)
      : a_(product.a),
        offsets_(product.a_offsets),
        end_(product.a_offsets + product.steps),
        run_(product.run),
        whole_bytes_((run_ & -Form::kStepsAtOnce) * kStepBytes<Form>),
        ahead_(product.steps * kCount * kLanes * Form::kTraits.unit * Form::kTraits.weight_bytes) {}

  MARQUET_INLINE void expect(const uint8_t* /*next_panel*/) {}

  MARQUET_INLINE void operator()(Tile& tile, const uint8_t* b) {
    constexpr int kAtOnce = Form::kStepsAtOnce;
    const int64_t* offsets = offsets_;
    do {
      const uint8_t* a = a_ + *offsets;
      for (const uint8_t* const last = a + whole_bytes_; a != last;) {
        if constexpr (kFetches) prefetch_to_l2(bits<const void*>(bits<uintptr_t>(b) + ahead_));
        tile.template add<kAtOnce, kCount>(a, b, 0);
        a += kAtOnce * kStepBytes<Form>;
        obscure(a);
      }
      if (run_ % kAtOnce == 0) continue;
      if (kAtOnce > 2 && (run_ & 2) != 0) {
        tile.template add<2, kCount>(a, b, 0);
        a += 2 * kStepBytes<Form>;
        obscure(a);
      }
      if ((run_ & 1) != 0) tile.template add<1, kCount>(a, b, 0);
    } while ((offsets += run_) != end_);
    // Each tile fetches other lines of the next panel.
    if constexpr (kFetches) ahead_ = (ahead_ & -kTurnBytes) | ((ahead_ + kLineBytes) & (kTurnBytes - 1));
  }

  // One step for one vector.
  MARQUET_INLINE void add_step(Tile& tile, int64_t offset, const uint8_t* b, int vector) const {
    const uint8_t* a = a_ + offset;
    obscure(a);
    tile.template add<1, 1>(a, b, vector);
  }

 private:
  static constexpr bool kFetches =
      kRows == Form::kTraits.rows && kCount == 4 && Form::kTraits.weight_bytes == 1;
  // Of b, in one turn of the loop.
  static constexpr int64_t kTurnBytes = Form::kStepsAtOnce * kCount * kLanes * Form::kTraits.unit;

  const uint8_t* a_;
  const int64_t* offsets_;
  const int64_t* end_;
  uint64_t run_;
  int64_t whole_bytes_;  // Of a run, in whole turns.
  int64_t ahead_;
};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
