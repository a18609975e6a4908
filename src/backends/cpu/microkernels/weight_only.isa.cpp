#include "backends/cpu/microkernels/weight_only.hpp"

#include "backends/cpu/microkernels/quantized_panel.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

template <int kBits>
constexpr int kPerWord = 32 / kBits;
template <int kBits>
constexpr uint32_t kCodeMask = (1U << kBits) - 1;

MARQUET_INLINE F32 zero_points_of(const QuantizedPanelFormat& format, const uint8_t* block, int v) {
  return format.has_zero_points ? load_zero_points(format, block, v) : splat(format.zero_point);
}

template <int kBits>
MARQUET_INLINE F32 code_at(U32 words, int64_t index) {
  return to_float(bits<I32>(words >> static_cast<uint32_t>(index * kBits) & kCodeMask<kBits>));
}

template <int kBits>
void expand_codes(const QuantizedPanelFormat& given, const uint8_t* block, int64_t columns, Rows<float> to) {
  const QuantizedPanelFormat format = given;
  for (int64_t k = 0; k < format.depth; k += format.block_size, block += format.block_bytes) {
    for (int v = 0; v < kCodeVectors && v * kLanes < columns; ++v) {
      const F32 scales = load_scales(format.scale_type, block, v);
      const F32 zero_points = zero_points_of(format, block, v);
      const uint8_t* row = block + format.header_bytes;
      float* next = to.data + k * to.stride + v * kLanes;
      const auto expand = [&](int64_t index) MARQUET_INLINE_LAMBDA {
        store(next, (code_at<kBits>(load_words(row, v), index) - zero_points) * scales);
        next += to.stride;
      };
      int64_t left = at_most(format.block_size, format.depth - k);
      for (; left >= kPerWord<kBits>; left -= kPerWord<kBits>, row += kWordRowBytes)
        unrolled<kPerWord<kBits>>(expand);
      for (int64_t index = 0; index < left; ++index) expand(index);
    }
  }
}

void expand_panel(const QuantizedPanelFormat& format, const uint8_t* panel, int64_t columns, Rows<float> to) {
  (format.bits == 4 ? expand_codes<4> : expand_codes<8>)(format, panel, columns, to);
}

// Half a word under the exponent of 2^23 is a float, and so is what a mask leaves of it: 2^23 plus one code,
// times the worth of its place. So a mask and a subtraction decode a weight exactly. Each place has its own
// sum, which is divided by that worth at the end.
template <int kBits>
struct Places {
  static constexpr int kCount = kPerWord<kBits> / 2;
  static constexpr float kOrigin = 0x1p23F;
  static constexpr auto kExponent = __builtin_bit_cast(uint32_t, kOrigin);

  static constexpr float worth(int place) { return static_cast<float>(1 << place * kBits); }

  Places() = default;
  MARQUET_INLINE explicit Places(F32 given) : zero_points(given) {
    unrolled<kCount>([&](int place) MARQUET_INLINE_LAMBDA {
      origins[place] = fma(given, splat(worth(place)), splat(kOrigin));
    });
  }

  // Of a word's half, with the exponent's bits set.
  MARQUET_INLINE static U32 half_of(U32 words, int half) {
    // If GCC knew them, it would set them again after each mask.
    uint32_t exponent = kExponent;
    asm("" : "+r"(exponent));
    return (half == 0 ? words : words >> 16) | exponent;
  }
  MARQUET_INLINE F32 decode(U32 half, int place) const {
    return bits<F32>(half & (kExponent | kCodeMask<kBits> << place * kBits)) - origins[place];
  }

  F32 zero_points;
  F32 origins[kCount];
};

// sums = x times a block's codes, less their zero points. `places(v)` is for vector v.
template <int kBits, class PlacesOf>
MARQUET_INLINE void multiply_block(const float* x, int64_t count, const uint8_t* row, PlacesOf places,
                                   F32* sums) {
  using Decoder = Places<kBits>;
  F32 parts[Decoder::kCount][kCodeVectors] = {};
  for (; count >= kPerWord<kBits>; count -= kPerWord<kBits>, x += kPerWord<kBits>, row += kWordRowBytes) {
    prefetch_stream<kWordRowBytes>(row);
    U32 halves[kCodeVectors];
    unrolled<kPerWord<kBits>>([&](int index) MARQUET_INLINE_LAMBDA {
      const int place = index % Decoder::kCount;
      const F32 element = splat(x[index]);
      unrolled<kCodeVectors>([&](int v) MARQUET_INLINE_LAMBDA {
        if (place == 0) halves[v] = Decoder::half_of(load_words(row, v), index / Decoder::kCount);
        accumulate(parts[place][v], element, places(v).decode(halves[v], place));
      });
    });
  }
  unrolled<kCodeVectors>([&](int v) MARQUET_INLINE_LAMBDA {
    sums[v] = parts[0][v];
    unrolled<Decoder::kCount - 1>([&](int place) MARQUET_INLINE_LAMBDA {
      sums[v] = fma(parts[place + 1][v], splat(1 / Decoder::worth(place + 1)), sums[v]);
    });
  });
  for (int64_t index = 0; index < count; ++index) {
    unrolled<kCodeVectors>([&](int v) MARQUET_INLINE_LAMBDA {
      sums[v] =
          fma(splat(x[index]), code_at<kBits>(load_words(row, v), index) - places(v).zero_points, sums[v]);
    });
  }
}

template <int kBits, bool kHasZeroPoints>
void multiply_codes(const QuantizedProduct<Rows<const float>>& product) {
  const QuantizedPanelFormat format = product.format;
  const Places<kBits> common(splat(format.zero_point));
  stream_panels(product, [&](int64_t row, const Streams& streams) MARQUET_INLINE_LAMBDA {
    const float* x = product.a.data + row * product.a.stride;
    for (int64_t k = 0, start = 0; k < format.depth; k += format.block_size, start += format.block_bytes) {
      streams.for_each([&](const uint8_t* panel, F32* totals) MARQUET_INLINE_LAMBDA {
        const uint8_t* block = panel + start;
        Places<kBits> own[kCodeVectors];
        unrolled<kHasZeroPoints ? kCodeVectors : 0>(
            [&](int v) MARQUET_INLINE_LAMBDA { own[v] = Places<kBits>(load_zero_points(format, block, v)); });
        F32 sums[kCodeVectors];
        multiply_block<kBits>(
            x + k, at_most(format.block_size, format.depth - k), block + format.header_bytes,
            [&](int v)
                MARQUET_INLINE_LAMBDA -> const Places<kBits>& { return kHasZeroPoints ? own[v] : common; },
            sums);
        add_scaled(sums, format.scale_type, block, totals);
      });
    }
  });
}

template <int kBits>
void multiply_by(const QuantizedProduct<Rows<const float>>& product) {
  (product.format.has_zero_points ? multiply_codes<kBits, true> : multiply_codes<kBits, false>)(product);
}

void multiply(const QuantizedProduct<Rows<const float>>& product) {
  (product.format.bits == 4 ? multiply_by<4> : multiply_by<8>)(product);
}

}  // namespace

MARQUET_KERNEL_TABLE(WeightOnlyKernels) = {
    .panel = kCodePanel, .expand_panel = expand_panel, .multiply = multiply};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
