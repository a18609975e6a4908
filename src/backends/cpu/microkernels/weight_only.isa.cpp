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

// x times vector `v` of a block's codes, less their zero points.
//
// Half a word under the exponent of 2^23 is a float, and so is what a mask leaves of it: 2^23 plus one code,
// times the worth of its place. So a mask and a subtraction decode a weight exactly. Each place has its own
// sum, which is divided by that worth at the end.
template <int kBits>
MARQUET_INLINE F32 multiply_block(const float* x, int64_t count, const uint8_t* row, int v, F32 zero_points) {
  constexpr int kPlaces = kPerWord<kBits> / 2;
  constexpr float kOrigin = 0x1p23F;
  constexpr auto kExponent = __builtin_bit_cast(uint32_t, kOrigin);
  constexpr auto worth = [](int place) { return static_cast<float>(1 << place * kBits); };
  F32 origins[kPlaces];
  F32 sums[kPlaces] = {};
  unrolled<kPlaces>([&](int place) MARQUET_INLINE_LAMBDA {
    origins[place] = fma(zero_points, splat(worth(place)), splat(kOrigin));
  });
  for (; count >= kPerWord<kBits>; count -= kPerWord<kBits>, x += kPerWord<kBits>, row += kWordRowBytes) {
    if (v == 0) prefetch_stream<kWordRowBytes>(row);
    const U32 words = load_words(row, v);
    U32 halves[] = {words | 0xFFFF0000, words >> 16 | kExponent};
    unrolled<kPerWord<kBits>>([&](int index) MARQUET_INLINE_LAMBDA {
      const int place = index % kPlaces;
      const F32 masked = bits<F32>(halves[index / kPlaces] & (kExponent | kCodeMask<kBits> << place * kBits));
      accumulate(sums[place], splat(x[index]), masked - origins[place]);
    });
  }
  for (int64_t index = 0; index < count; ++index)
    sums[0] = fma(splat(x[index]), code_at<kBits>(load_words(row, v), index) - zero_points, sums[0]);
  unrolled<kPlaces - 1>([&](int place) MARQUET_INLINE_LAMBDA {
    sums[0] = fma(sums[place + 1], splat(1 / worth(place + 1)), sums[0]);
  });
  return sums[0];
}

template <int kBits>
void multiply_codes(const QuantizedProduct<Rows<const float>>& product) {
  const QuantizedPanelFormat format = product.format;
  stream_panels(product, [&](int64_t row, const Streams& streams) MARQUET_INLINE_LAMBDA {
    const float* x = product.a.data + row * product.a.stride;
    for (int64_t k = 0, start = 0; k < format.depth; k += format.block_size, start += format.block_bytes) {
      streams.for_each([&](const uint8_t* panel, F32* totals) MARQUET_INLINE_LAMBDA {
        const uint8_t* block = panel + start;
        F32 sums[kCodeVectors];
        unrolled<kCodeVectors>([&](int v) MARQUET_INLINE_LAMBDA {
          sums[v] = multiply_block<kBits>(x + k, at_most(format.block_size, format.depth - k),
                                          block + format.header_bytes, v, zero_points_of(format, block, v));
        });
        add_scaled(sums, format.scale_type, block, totals);
      });
    }
  });
}

void multiply(const QuantizedProduct<Rows<const float>>& product) {
  (product.format.bits == 4 ? multiply_codes<4> : multiply_codes<8>)(product);
}

}  // namespace

MARQUET_KERNEL_TABLE(WeightOnlyKernels) = {
    .panel = kCodePanel, .expand_panel = expand_panel, .multiply = multiply};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
