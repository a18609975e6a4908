#include "backends/cpu/microkernels/integer_depthwise.hpp"

#include "backends/cpu/microkernels/simd_dots.hpp"
#include "backends/cpu/microkernels/tile.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

// Two int16 to a word: pmaddwd, vpdpwssd or smlal.
struct WideForm {
  MARQUET_INLINE static I32 load_weights(const uint8_t* from) { return arranged(load_as<I16>(from)); }

#if defined(__aarch64__)
  // Arm multiplies halves of a vector, so the pairs' first members go in one and their second in the other.
  MARQUET_INLINE static I32 arranged(I16 pairs) {
    return bits<I32>(__builtin_shufflevector(pairs, pairs, 0, 2, 4, 6, 1, 3, 5, 7));
  }
  MARQUET_INLINE static I32 paired(I32 first, I32 second) {
    return bits<I32>(vuzp1q_s16(bits<int16x8_t>(first), bits<int16x8_t>(second)));
  }
  MARQUET_INLINE static void add(I32& sum, I32 a, I32 b) {
    const auto x = bits<int16x8_t>(a);
    const auto y = bits<int16x8_t>(b);
    sum = vmlal_high_s16(vmlal_s16(sum, vget_low_s16(x), vget_low_s16(y)), x, y);
  }
#else
  MARQUET_INLINE static I32 arranged(I16 pairs) { return bits<I32>(pairs); }
  MARQUET_INLINE static I32 paired(I32 first, I32 second) {
    return bits<I32>((bits<U32>(first) & 0xFFFF) | bits<U32>(second) << 16);
  }
  MARQUET_INLINE static void add(I32& sum, I32 a, I32 b) {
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
};

template <class T>
void pair_row_of(const PairedRow& given) {
  const PairedRow row = given;
  // The positions whose two pixels are both there.
  const int64_t before = row.first < 0 ? (row.step - 1 - row.first) / row.step : 0;
  const int64_t room = row.width - row.gap - row.first;
  const int64_t inside = room > 0 ? (room + row.step - 1) / row.step : 0;
  const int64_t begin = before < row.positions ? before : row.positions;
  const int64_t end = inside < begin ? begin : inside < row.positions ? inside : row.positions;
  const I32 outside = I32{} + row.outside;
  const int64_t step = row.step * row.pixels.stride;
  const int64_t gap = row.gap * row.pixels.stride;
  for_each_part(0, row.channels, [&](int64_t channel, auto lanes) MARQUET_INLINE_LAMBDA {
    const uint8_t* const pixels = row.pixels.data + channel * sizeof(T);
    int32_t* const words = row.words + channel * row.positions;
    const auto read = [&](const uint8_t* pixel)
                          MARQUET_INLINE_LAMBDA { return widen(reinterpret_cast<const T*>(pixel), lanes); };
    const auto pair_edge = [&](int64_t position) MARQUET_INLINE_LAMBDA {
      const auto at = [&](int64_t x) MARQUET_INLINE_LAMBDA {
        return x >= 0 && x < row.width ? read(pixels + x * row.pixels.stride) : outside;
      };
      const int64_t x = row.first + position * row.step;
      store_as(words + position * kLanes, WideForm::paired(at(x), at(x + row.gap)));
    };
    for (int64_t position = 0; position < begin; ++position) pair_edge(position);
    for (int64_t position = end; position < row.positions; ++position) pair_edge(position);
    if (begin == end) return;
    const uint8_t* pixel = pixels + (row.first + begin * row.step) * row.pixels.stride;
    int32_t* const last = words + end * kLanes;
    if (step == gap) {
      I32 first = read(pixel);
      for (int32_t* word = words + begin * kLanes; word != last; word += kLanes) {
        const I32 second = read(pixel += step);
        store_as(word, WideForm::paired(first, second));
        first = second;
      }
    } else {
      for (int32_t* word = words + begin * kLanes; word != last; word += kLanes, pixel += step)
        store_as(word, WideForm::paired(read(pixel), read(pixel + gap)));
    }
  });
}

void pair_row(const PairedRow& row) {
  with_storage(row.storage, [&]<class T>(T) { pair_row_of<T>(row); });
}

template <int kPixels>
void multiply_depthwise_tiles(const DepthwiseProduct& given, int64_t first, int64_t end) {
  const DepthwiseProduct product = given;
  for (int64_t v = 0; v < product.vectors; ++v) {
    const auto* weights =
        reinterpret_cast<const uint8_t*>(product.weights) + v * product.tap_count * kVectorBytes;
    const I32 initial = load_as<I32>(product.initial + v * kLanes);
    int32_t* to = product.sums.data + first * product.sums.stride + v * kLanes;
    for (int64_t x = first; x < end; x += kPixels) {
      I32 sums[kPixels];
      unrolled<kPixels>([&](int p) MARQUET_INLINE_LAMBDA { sums[p] = initial; });
      for (int64_t tap = 0; tap < product.tap_count; ++tap) {
        const I32 weight = WideForm::load_weights(weights + tap * kVectorBytes);
        const auto* words = reinterpret_cast<const I32*>(product.taps[tap]) + v * product.positions + x;
        unrolled<kPixels>([&](int p) MARQUET_INLINE_LAMBDA { WideForm::add(sums[p], words[p], weight); });
      }
      unrolled<kPixels>([&](int p) MARQUET_INLINE_LAMBDA {
        store_as(to, sums[p]);
        to += product.sums.stride;
      });
    }
  }
}

void multiply_depthwise(const DepthwiseProduct& product) {
  constexpr int kPixels = 8;
  const int64_t whole = product.pixels & -kPixels;
  if (whole > 0) multiply_depthwise_tiles<kPixels>(product, 0, whole);
  if (whole == product.pixels) return;
  with_constant<kPixels - 1>(product.pixels - whole, [&]<int kRest>(Constant<kRest>) MARQUET_INLINE_LAMBDA {
    multiply_depthwise_tiles<kRest>(product, whole, product.pixels);
  });
}

}  // namespace

MARQUET_KERNEL_TABLE(IntegerDepthwiseKernels) = {kIsa, kLanes, pair_row, multiply_depthwise};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
