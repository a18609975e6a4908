#pragma once

// The vector layer's integer dot products, in which each lane sums the products of its own narrow elements.
// They are inline assembly for the reason given in tile.hpp.

#include "backends/cpu/microkernels/simd_integer.hpp"

#if defined(__AVX2__) && !defined(MARQUET_EMULATE_ISA)
#define MARQUET_X86_ASSEMBLY
#endif
#if defined(__AVX512VNNI__)
#define MARQUET_VNNI(name) #name
#elif defined(__AVXVNNI__)
#define MARQUET_VNNI(name) "%{vex%} " #name
#endif

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

// Four bytes of a row of `a`, as the multiply-adds want them. Arm's read a lane, and x86's a whole vector.
MARQUET_INLINE auto load_word(const uint8_t* from) {
#if defined(__aarch64__)
  return load_as<float>(from);
#else
  return I32{} + load_as<int32_t>(from);
#endif
}

#if !defined(__aarch64__)
// Each lane holds two int16. The first operand may stay in memory.
MARQUET_INLINE void add_dot_halves(I32& sum, I32 a, I32 b) {
#if defined(MARQUET_X86_ASSEMBLY) && defined(MARQUET_VNNI)
  asm volatile(MARQUET_VNNI(vpdpwssd) " %1, %2, %0" : "+v"(sum) : "vm"(a), "v"(b));
#elif defined(MARQUET_X86_ASSEMBLY)
  I32 product;
  asm volatile("vpmaddwd %2, %3, %1\n\tvpaddd %1, %0, %0" : "+v"(sum), "=v"(product) : "vm"(a), "v"(b));
#elif defined(MARQUET_EMULATE_ISA)
  sum = emulated::dot_halves(sum, a, b);
#elif defined(MARQUET_X86)
  sum = bits<I32>(bits<U32>(sum) + bits<U32>(MARQUET_X86(madd_epi16)(bits<Native>(a), bits<Native>(b))));
#else
  sum = bits<I32>(bits<U32>(sum) + bits<U32>((a << 16 >> 16) * (b << 16 >> 16)) +
                  bits<U32>((a >> 16) * (b >> 16)));
#endif
}
#endif

#if defined(__AVX2__)
// The sums of pairs of products, saturated to 16 bits.
MARQUET_INLINE I16 dot_byte_pairs(I32 unsigned_bytes, I32 signed_bytes) {
#if defined(MARQUET_X86_ASSEMBLY)
  I16 halves;
  asm volatile("vpmaddubsw %2, %1, %0" : "=v"(halves) : "v"(unsigned_bytes), "v"(signed_bytes));
  return halves;
#else
  return bits<I16>(emulated::saturating_pairs(unsigned_bytes, signed_bytes));
#endif
}
#endif

#if defined(MARQUET_VNNI)
MARQUET_INLINE void add_dot_bytes(I32& sum, I32 unsigned_bytes, I32 signed_bytes) {
#if defined(MARQUET_X86_ASSEMBLY)
  asm volatile(MARQUET_VNNI(vpdpbusd) " %2, %1, %0" : "+v"(sum) : "v"(unsigned_bytes), "v"(signed_bytes));
#else
  sum = emulated::dot_bytes(sum, unsigned_bytes, signed_bytes);
#endif
}
#elif defined(__ARM_FEATURE_DOTPROD)
// Both are signed.
MARQUET_INLINE void add_dot_bytes(I32& sum, I32 bytes, float word) {
  asm volatile("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sum) : "w"(bytes), "w"(word) : "memory");
}
#endif

#if defined(__ARM_FEATURE_MATMUL_INT8)
// Two rows times two columns of eight signed bytes each. The sums are row-major.
MARQUET_INLINE void add_matrix_product(I32& sums, I32 rows, I32 columns) {
  asm volatile("smmla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(rows), "w"(columns) : "memory");
}
#endif

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
