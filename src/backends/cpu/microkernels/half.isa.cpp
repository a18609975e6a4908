#include "backends/cpu/microkernels/half.hpp"

#include "backends/cpu/microkernels/panel_product.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

struct PairAccumulator {
  static MARQUET_INLINE void add(F32& sum, float a, F32 b) {
#ifdef MARQUET_EMULATE_ISA
    sum = _mm512_dpbf16_ps(sum, __builtin_bit_cast(__m512bh, splat(a)), __builtin_bit_cast(__m512bh, b));
#else
    asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(splat(a)), "v"(b));
#endif
  }
};

MARQUET_INLINE F32 to_words(F32 first, F32 second) {
  return __builtin_bit_cast(F32, _mm512_cvtne2ps_pbh(second, first));
}

void stage(Rows<const float> from, Rows<float> to, int64_t rows, int64_t columns, const Affine& affine) {
  with_affine(affine, [&](auto read) MARQUET_INLINE_LAMBDA {
    for (; rows > 0; --rows, from.data += from.stride, to.data += to.stride) {
      int64_t n = 0;
      for (; n + 2 * kLanes <= columns; n += 2 * kLanes) {
        store(to.data + n / 2, to_words(read(from.data, n, Whole{}), read(from.data, n + kLanes, Whole{})));
      }
      for (; n < columns; n += kLanes) {
        const int64_t count = columns - n < kLanes ? columns - n : kLanes;
        store(to.data + n / 2, to_words(read(from.data, n, Tail(count)), F32{}), Tail(count / 2));
      }
    }
  });
}

void pair_rows(const float* panel, int64_t rows, int64_t width, float* words) {
  for (; rows > 0; rows -= 2, panel += 2 * width, words += width) {
    for (int64_t n = 0; n < width; n += kLanes) {
      const F32 even = load(panel + n);
      const F32 odd = load(panel + width + n);
      store(words + n, to_words(zip_low(even, odd), zip_high(even, odd)));
    }
  }
}

}  // namespace

MARQUET_KERNEL_TABLE(HalfKernels) = {kIsa, multiply_panel<PairAccumulator>, stage, pair_rows};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
