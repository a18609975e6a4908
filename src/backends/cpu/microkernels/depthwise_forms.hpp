#pragma once

// Part of integer_depthwise.isa.cpp: the ways to multiply a block of channels. A form reads a pixel's block
// as a Row, interleaves kUnit of those into kWords vectors, and multiplies them into kSums vectors.

#include "backends/cpu/microkernels/simd_dots.hpp"
#include "backends/cpu/microkernels/tile.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

#if defined(MARQUET_VNNI) || defined(__ARM_FEATURE_DOTPROD)
#define MARQUET_BYTE_FORM
#endif
#if defined(__aarch64__)
using DotByte = int8_t;
#else
using DotByte = uint8_t;
#endif

// Whether elements are moved by half their range, to be what the byte form multiplies.
#if defined(MARQUET_BYTE_FORM)
template <class T>
constexpr bool kFlips = sizeof(T) == 1 && (T(-1) < 0) != (DotByte(-1) < 0);
#else
template <class T>
constexpr bool kFlips = false;
#endif

template <int kCount>
struct Vectors {
  I32 at[kCount];

  MARQUET_INLINE static Vectors from(const void* memory) {
    Vectors vectors;
    unrolled<kCount>([&](int v) MARQUET_INLINE_LAMBDA {
      vectors.at[v] = load_as<I32>(static_cast<const uint8_t*>(memory) + v * kVectorBytes);
    });
    return vectors;
  }

  // On Arm these two load in pairs and stay where they are. GCC would start single loads early until sums
  // spill.
  MARQUET_INLINE static Vectors from_anew(const void* memory) {
#if defined(__aarch64__)
    if constexpr (kCount > 1) {
      Vectors v;
      asm volatile("ldp %q0, %q1, [%2]" : "=w"(v.at[0]), "=w"(v.at[1]) : "r"(memory) : "memory");
      if constexpr (kCount == 4)
        asm volatile("ldp %q0, %q1, [%2, 32]" : "=w"(v.at[2]), "=w"(v.at[3]) : "r"(memory) : "memory");
      return v;
    }
#endif
    return from(memory);
  }
  MARQUET_INLINE static Vectors from_next(const uint8_t*& memory) {
#if defined(__aarch64__)
    if constexpr (kCount == 4) {
      Vectors v;
      asm volatile("ldp %q2, %q3, [%4, 32]\n\tldp %q0, %q1, [%4], 64"
                   : "=w"(v.at[0]), "=w"(v.at[1]), "=w"(v.at[2]), "=w"(v.at[3]), "+r"(memory)
                   :
                   : "memory");
      return v;
    }
#endif
    memory += sizeof(Vectors);
    return from(memory - sizeof(Vectors));
  }

  MARQUET_INLINE void store(uint8_t* to) const {
    unrolled<kCount>([&](int v) MARQUET_INLINE_LAMBDA { store_as(to + v * kVectorBytes, at[v]); });
  }
};

// Reads at `pixels`, and moves it on. The compilers would take two instructions for that on Arm.
template <class Value>
MARQUET_INLINE Value load_next(Rows<const uint8_t>& pixels) {
  Value value;
#if defined(__aarch64__)
  if (__builtin_constant_p(pixels.stride) && pixels.stride == 0) return load_as<Value>(pixels.data);
  if constexpr (sizeof(Value) == 8) {  // NOLINT(bugprone-branch-clone): the assembly differs.
    asm volatile("ld1 {%0.8b}, [%1], %2" : "=w"(value), "+r"(pixels.data) : "r"(pixels.stride) : "memory");
  } else {
    asm volatile("ld1 {%0.16b}, [%1], %2" : "=w"(value), "+r"(pixels.data) : "r"(pixels.stride) : "memory");
  }
#else
  value = load_as<Value>(pixels.data);
  pixels.data += pixels.stride;
#endif
  return value;
}

// The elements of two vectors in turn, from the low and then the high half of each 128 bits.
MARQUET_INLINE Vectors<2> unpack_halves(I32 a, I32 b) {
#if defined(MARQUET_X86)
  return {bits<I32>(MARQUET_X86(unpacklo_epi16)(bits<Native>(a), bits<Native>(b))),
          bits<I32>(MARQUET_X86(unpackhi_epi16)(bits<Native>(a), bits<Native>(b)))};
#else
  return {bits<I32>(__builtin_shufflevector(bits<I16>(a), bits<I16>(b), 0, 8, 1, 9, 2, 10, 3, 11)),
          bits<I32>(__builtin_shufflevector(bits<I16>(a), bits<I16>(b), 4, 12, 5, 13, 6, 14, 7, 15))};
#endif
}

// Two taps to a word for pmaddwd and vpdpwssd. Arm's smlal takes one, so nothing is interleaved there.
struct WideForm {
  static constexpr int kSums = 2;
  static constexpr int kWeightBytes = 2;
  static constexpr int kPixels = kRegisters == 16 ? 6 : 8;

  template <class T>
  MARQUET_INLINE static I32 read(Rows<const uint8_t>& pixels) {
    if constexpr (sizeof(T) == 2) {
      return load_next<I32>(pixels);
    } else {
#if defined(__aarch64__)
      const auto bytes = load_next<uint8x8_t>(pixels);
      if constexpr (kFlips<T>) return bits<I32>(vsubl_u8(bytes, vdup_n_u8(128)));
      return T(-1) < 0 ? bits<I32>(vmovl_s8(bits<int8x8_t>(bytes))) : bits<I32>(vmovl_u8(bytes));
#else
      const I16 halves = widen_to_halves(reinterpret_cast<const T*>(pixels.data));
      pixels.data += pixels.stride;
      return bits<I32>(kFlips<T> ? halves + 128 : halves);
#endif
    }
  }

#if defined(__aarch64__)
  static constexpr int kUnit = 1;
  static constexpr int kWords = 1;

  MARQUET_INLINE static Vectors<1> interleave(const I32* rows) { return {rows[0]}; }
  MARQUET_INLINE static void add(Vectors<2>& sums, Vectors<1> words, Vectors<1> weights) {
    asm volatile("smlal %0.4s, %2.4h, %3.4h\n\tsmlal2 %1.4s, %2.8h, %3.8h"
                 : "+&w"(sums.at[0]), "+w"(sums.at[1])
                 : "w"(words.at[0]), "w"(weights.at[0]));
  }
#else
  static constexpr int kUnit = 2;
  static constexpr int kWords = 2;

  MARQUET_INLINE static Vectors<2> interleave(const I32* rows) { return unpack_halves(rows[0], rows[1]); }
  MARQUET_INLINE static void add(Vectors<2>& sums, Vectors<2> words, Vectors<2> weights) {
    add_dot_halves(sums.at[0], weights.at[0], words.at[0]);
    add_dot_halves(sums.at[1], weights.at[1], words.at[1]);
  }
#endif
};

#if defined(MARQUET_BYTE_FORM)
// Four taps to a word: vpdpbusd or sdot.
struct ByteForm {
  static constexpr int kSums = 4;
  static constexpr int kWeightBytes = 1;
  static constexpr int kPixels = kRegisters == 16 ? 2 : 5;
  static constexpr int kUnit = 4;
  static constexpr int kWords = 4;

  template <class T>
  MARQUET_INLINE static I32 read(Rows<const uint8_t>& pixels) {
    const auto bytes = load_next<Bytes>(pixels);
    return bits<I32>(kFlips<T> ? bytes ^ 128 : bytes);
  }

  MARQUET_INLINE static Vectors<4> interleave(const I32* rows) {
    const Vectors<2> upper = unpack_bytes(rows[0], rows[1]);
    const Vectors<2> lower = unpack_bytes(rows[2], rows[3]);
    const Vectors<2> low = unpack_halves(upper.at[0], lower.at[0]);
    const Vectors<2> high = unpack_halves(upper.at[1], lower.at[1]);
    return {low.at[0], low.at[1], high.at[0], high.at[1]};
  }

  MARQUET_INLINE static void add(Vectors<4>& sums, Vectors<4> words, Vectors<4> weights) {
    unrolled<4>([&](int v) MARQUET_INLINE_LAMBDA {
#if defined(__aarch64__)
      asm volatile("sdot %0.4s, %1.16b, %2.16b" : "+w"(sums.at[v]) : "w"(words.at[v]), "w"(weights.at[v]));
#else
      add_dot_bytes(sums.at[v], words.at[v], weights.at[v]);
#endif
    });
  }

 private:
  MARQUET_INLINE static Vectors<2> unpack_bytes(I32 a, I32 b) {
#if defined(__aarch64__)
    return {bits<I32>(vzip1q_u8(bits<Bytes>(a), bits<Bytes>(b))),
            bits<I32>(vzip2q_u8(bits<Bytes>(a), bits<Bytes>(b)))};
#else
    return {bits<I32>(MARQUET_X86(unpacklo_epi8)(bits<Native>(a), bits<Native>(b))),
            bits<I32>(MARQUET_X86(unpackhi_epi8)(bits<Native>(a), bits<Native>(b)))};
#endif
  }
};
#endif

// Shuffles of pieces of 128 bits, given those of lanes.
template <auto kSource>
constexpr int lane_in_piece(int lane) {
  return kSource(lane / 4) * 4 + lane % 4;
}
constexpr int piece_zipped_low(int piece) { return piece / 2 + piece % 2 * (kLanes / 4); }
constexpr int piece_zipped_high(int piece) { return piece_zipped_low(piece + kLanes / 4); }

template <auto kSource>
MARQUET_INLINE I32 shuffle_pieces(I32 a, I32 b) {
  return as_int(shuffle<lane_in_piece<kSource>>(as_float(a), as_float(b)));
}

// From the order of channels to the one that unpacking leaves them in, or back.
template <bool kUnpacks, int kCount>
MARQUET_INLINE Vectors<kCount> reordered(Vectors<kCount> vectors) {
  if constexpr (kLanes > 4) {
    unrolled<kCount / 2>([&](int) MARQUET_INLINE_LAMBDA {
      const Vectors<kCount> from = vectors;
      unrolled<kCount / 2>([&](int v) MARQUET_INLINE_LAMBDA {
        const int far = v + kCount / 2;
        if constexpr (kUnpacks) {
          vectors.at[v] = shuffle_pieces<lane_even>(from.at[2 * v], from.at[2 * v + 1]);
          vectors.at[far] = shuffle_pieces<lane_odd>(from.at[2 * v], from.at[2 * v + 1]);
        } else {
          vectors.at[2 * v] = shuffle_pieces<piece_zipped_low>(from.at[v], from.at[far]);
          vectors.at[2 * v + 1] = shuffle_pieces<piece_zipped_high>(from.at[v], from.at[far]);
        }
      });
    });
  }
  return vectors;
}

}  // namespace
}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
