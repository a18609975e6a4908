#include "backends/cpu/microkernels/quantize.hpp"

#include "backends/cpu/microkernels/simd_byte_sum.hpp"
#include "backends/cpu/microkernels/simd_integer.hpp"
#include "backends/cpu/microkernels/simd_math.hpp"
#include "backends/cpu/microkernels/tile.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

template <class T>
MARQUET_INLINE T* row_of(Rows<T> rows, int64_t row) {
  return rows.data + row * rows.stride;
}
template <class T>
MARQUET_INLINE const T* row_as(Rows<const uint8_t> rows, int64_t row) {
  return reinterpret_cast<const T*>(row_of(rows, row));
}

// Rows that follow each other in every operand are one long row. `strides` count elements.
template <class... Strides>
MARQUET_INLINE Extent joined(Extent extent, Strides... strides) {
  return ((strides == extent.columns) && ...) ? Extent{1, extent.rows * extent.columns} : extent;
}

// Stores `function` of each vector of a row of `inputs`, which may be the very memory of `to`.
template <class Function, class... Inputs>
MARQUET_INLINE void map_bytes(uint8_t* to, int64_t count, const Function& function, Inputs... inputs) {
  if (count < kVectorBytes) {
    const auto staged = [&](const uint8_t* from) MARQUET_INLINE_LAMBDA {
      uint8_t bytes[kVectorBytes] = {};
      copy_short<kVectorBytes / 2>(bytes, from, count);
      return load_as<Bytes>(bytes);
    };
    const Bytes bytes = function(staged(inputs)...);
    return copy_short<kVectorBytes / 2>(to, reinterpret_cast<const uint8_t*>(&bytes), count);
  }
  // The last vector may overlap the one before, and so is read first.
  const int64_t last = count - kVectorBytes;
  const Bytes ending = function(load_as<Bytes>(inputs + last)...);
  for (int64_t i = 0; i < last; i += kVectorBytes) store_as(to + i, function(load_as<Bytes>(inputs + i)...));
  store_as(to + last, ending);
}

MARQUET_INLINE void copy_bytes(uint8_t* to, const uint8_t* from, int64_t count, Bytes flip) {
  int64_t i = 0;
  for (; i < (count & (-4 * kVectorBytes)); i += 4 * kVectorBytes) {
    Bytes bytes[4];
    unrolled<4>([&](int v) MARQUET_INLINE_LAMBDA { bytes[v] = load_as<Bytes>(from + i + v * kVectorBytes); });
    unrolled<4>([&](int v) MARQUET_INLINE_LAMBDA { store_as(to + i + v * kVectorBytes, bytes[v] ^ flip); });
  }
  for (; i < (count & -kVectorBytes); i += kVectorBytes) store_as(to + i, load_as<Bytes>(from + i) ^ flip);
  if (i == count) return;
  if (i > 0) return store_as(to + count - kVectorBytes, load_as<Bytes>(from + count - kVectorBytes) ^ flip);
  for (; i + 8 <= count; i += 8) store_as(to + i, load_as<uint64_t>(from + i) ^ load_as<uint64_t>(&flip));
  for (; i < count; ++i) to[i] = from[i] ^ flip[i % 2];
}

void decode(Rows<const uint8_t> from, const QuantParams& params, Extent extent, Rows<float> to) {
  extent = joined(extent, from.stride / size_of(params.storage), to.stride);
  if (params.storage == Storage::kFloat32) {
    for (int64_t r = 0; r < extent.rows; ++r)
      copy_bytes(reinterpret_cast<uint8_t*>(row_of(to, r)), row_of(from, r), extent.columns * 4, Bytes{});
    return;
  }
  const I32 zero_point = I32{} + params.zero_point;
  const F32 scale = splat(params.scale);
  with_storage(params.storage, [&]<class T>(T) MARQUET_INLINE_LAMBDA {
    for (int64_t r = 0; r < extent.rows; ++r) {
      for_each_part(0, extent.columns, [&](int64_t i, auto lanes) MARQUET_INLINE_LAMBDA {
        store(row_of(to, r) + i, to_float(widen(row_as<T>(from, r) + i, lanes) - zero_point) * scale, lanes);
      });
    }
  });
}

// As store_steps(), for 16 bits.
template <class Steps>
MARQUET_INLINE void store_wide_steps(uint8_t* to, int64_t count, const QuantParams& params, Steps steps) {
  const F32 least = splat(static_cast<float>(params.low - params.zero_point));
  const F32 most = splat(static_cast<float>(params.high - params.zero_point));
  const int32_t zero_point = params.zero_point;
  for_each_part(0, count, [&](int64_t i, auto lanes) MARQUET_INLINE_LAMBDA {
    const I32 stored = to_int(clamp(steps(i, lanes), least, most)) + zero_point;
    const auto halves = __builtin_convertvector(stored, Vector<int16_t, kVectorBytes / 2>);
    store_lanes<2>(to + 2 * i, &halves, lanes);
  });
}

// A number that rounds to the same integer, but for a tie, which goes away from zero.
MARQUET_INLINE F32 untied(F32 steps) {
#if defined(__aarch64__)
  return vrndaq_f32(steps);
#else
  return abs(steps - round(steps)) == 0.5F ? as_float(as_int(steps) + 1) : steps;
#endif
}

template <bool kTiesAway>
void encode_rows(Rows<const float> from, Extent extent, const QuantParams& params, Rows<uint8_t> to) {
  const F32 scale = splat(params.scale);
  ByteNarrower narrow(params);
  for (int64_t r = 0; r < extent.rows; ++r) {
    const float* reals = row_of(from, r);
    const auto steps = [&](int64_t i, auto lanes) MARQUET_INLINE_LAMBDA {
      const F32 quotient = load(reals + i, lanes) / scale;
      const F32 number = ByteNarrower::kSaturates ? quotient : quotient <= kInfinity ? quotient : F32{};
      return kTiesAway ? untied(number) : number;
    };
    if (size_of(params.storage) == 1) {
      store_steps(row_of(to, r), extent.columns, narrow, steps);
    } else {
      store_wide_steps(row_of(to, r), extent.columns, params, steps);
    }
  }
}

void encode(Rows<const float> from, Extent extent, const QuantParams& params, Rows<uint8_t> to) {
  if (params.storage == Storage::kFloat32) {
    return decode({reinterpret_cast<const uint8_t*>(from.data), from.stride * 4}, params, extent,
                  {reinterpret_cast<float*>(to.data), to.stride / 4});
  }
  extent = joined(extent, from.stride, to.stride / size_of(params.storage));
  params.ties_away ? encode_rows<true>(from, extent, params, to)
                   : encode_rows<false>(from, extent, params, to);
}

// Narrowing takes four vectors at once: neighbours in a row while there are that many, then one of four rows.
void requantize_bytes(const Sums& sums, const QuantParams& params, Rows<uint8_t> to) {
  ByteNarrower narrow(params);
  const int64_t rows = sums.extent.rows;
  const int64_t columns = sums.extent.columns;
  const int64_t stride = sums.values.stride;
  int64_t n = 0;
  for (; n + 4 * kLanes <= columns; n += 4 * kLanes) {
    F32 scales[4];
    F32 shifts[4];
    unrolled<4>([&](int v) MARQUET_INLINE_LAMBDA {
      scales[v] = load(sums.scales + n + v * kLanes);
      shifts[v] = load(sums.shifts + n + v * kLanes);
    });
    const int32_t* from = sums.values.data + n;
    uint8_t* stored = to.data + n;
    for (int64_t r = 0; r < rows; ++r, from += stride, stored += to.stride) {
      const auto steps = [&](int v) MARQUET_INLINE_LAMBDA {
        return fma(to_float(load_as<I32>(from + v * kLanes)), scales[v], shifts[v]);
      };
      store_as(stored, narrow(steps(0), steps(1), steps(2), steps(3)));
    }
  }
  for_each_part(n, columns, [&](int64_t column, auto lanes) MARQUET_INLINE_LAMBDA {
    const F32 scale = load(sums.scales + column);
    const F32 shift = load(sums.shifts + column);
    const int32_t* from = sums.values.data + column;
    uint8_t* stored = to.data + column;
    const auto steps = [&](int64_t r) MARQUET_INLINE_LAMBDA {
      return fma(to_float(load_as<I32>(from + r * stride)), scale, shift);
    };
    int64_t left = rows;
    for (; left >= 4; left -= 4, from += 4 * stride, stored += 4 * to.stride) {
      const Bytes bytes = narrow(steps(0), steps(1), steps(2), steps(3));
      unrolled<4>([&](int r) MARQUET_INLINE_LAMBDA {
        store_lanes<1>(stored + r * to.stride, reinterpret_cast<const uint8_t*>(&bytes) + r * kLanes, lanes);
      });
    }
    for (int64_t r = 0; r < left; ++r) {
      const Bytes bytes = narrow(steps(r), steps(r), steps(r), steps(r));
      store_lanes<1>(stored + r * to.stride, &bytes, lanes);
    }
  });
}

void requantize(const Sums& sums, const QuantParams& params, Rows<uint8_t> to) {
  if (size_of(params.storage) == 1) return requantize_bytes(sums, params, to);
  const Sums given = sums;
  for (int64_t r = 0; r < given.extent.rows; ++r) {
    const int32_t* from = row_of(given.values, r);
    const auto steps = [&](int64_t i, auto) MARQUET_INLINE_LAMBDA {
      return fma(to_float(load_as<I32>(from + i)), load(given.scales + i), load(given.shifts + i));
    };
    if (params.storage != Storage::kFloat32) {
      store_wide_steps(row_of(to, r), given.extent.columns, params, steps);
      continue;
    }
    for_each_part(0, given.extent.columns, [&](int64_t i, auto lanes) MARQUET_INLINE_LAMBDA {
      store(reinterpret_cast<float*>(row_of(to, r)) + i, steps(i, lanes), lanes);
    });
  }
}

// kVectors vectors of columns at a time, whose constants stay in registers.
template <int kVectors, class Lanes>
MARQUET_INLINE void correct_columns(const Sums& sums, const int32_t* weight_sums,
                                    Rows<const RowQuantParams> params, Rows<uint8_t> to, int64_t column,
                                    Lanes lanes) {
  const bool scaled = sums.scales != nullptr;
  U32 totals[kVectors];
  F32 scales[kVectors];
  F32 shifts[kVectors];
  unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA {
    totals[v] = load_as<U32>(weight_sums + column + v * kLanes);
    scales[v] = scaled ? load(sums.scales + column + v * kLanes) : F32{};
    shifts[v] = scaled ? load(sums.shifts + column + v * kLanes) : F32{};
  });
  Rows<const int32_t> from{sums.values.data + column, sums.values.stride};
  to.data += column * sizeof(float);
  for (int64_t left = sums.extent.rows; left > 0; --left) {
    const U32 zero_point = U32{} + static_cast<uint32_t>(params.data->zero_point);
    const F32 scale = splat(params.data->scale);
    F32 results[kVectors];
    unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA {
      results[v] = bits<F32>(load_as<U32>(from.data + v * kLanes) - zero_point * totals[v]);
    });
    if (scaled) {
      unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA {
        results[v] = to_float(as_int(results[v])) * (scale * scales[v]) + shifts[v];
      });
    }
    unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA {
      store(reinterpret_cast<float*>(to.data) + v * kLanes, results[v], lanes);
    });
    from.data += from.stride;
    params.data += params.stride;
    to.data += to.stride;
  }
}

void correct(const Sums& sums, const int32_t* weight_sums, Rows<const RowQuantParams> params,
             Rows<uint8_t> to) {
  constexpr int kVectors = kRegisters / 8;
  const Sums given = sums;
  int64_t column = 0;
  for (; column + kVectors * kLanes <= given.extent.columns; column += kVectors * kLanes)
    correct_columns<kVectors>(given, weight_sums, params, to, column, Whole{});
  for_each_part(column, given.extent.columns, [&](int64_t rest, auto lanes) MARQUET_INLINE_LAMBDA {
    correct_columns<1>(given, weight_sums, params, to, rest, lanes);
  });
}

template <class T>
void widen_rows(Rows<const uint8_t> from, Extent extent, Rows<uint8_t> to) {
  constexpr int64_t kCount = kVectorBytes / 2;
  const int64_t count = extent.columns;
  for (int64_t r = 0; r < extent.rows; ++r) {
    const T* narrow = row_as<T>(from, r);
    auto* wide = reinterpret_cast<int16_t*>(row_of(to, r));
    if (count < kCount) {
      for (int64_t i = 0; i < count; ++i) wide[i] = narrow[i];
      continue;
    }
    for (int64_t i = 0; i + kCount < count; i += kCount) store_as(wide + i, widen_to_halves(narrow + i));
    store_as(wide + count - kCount, widen_to_halves(narrow + count - kCount));
  }
}

void restore(Rows<const uint8_t> from, Storage from_storage, Extent extent, Storage to_storage,
             Rows<uint8_t> to) {
  const int64_t size = size_of(from_storage);
  extent = joined(extent, from.stride / size, to.stride / size_of(to_storage));
  if (size < size_of(to_storage)) {
    return from_storage == Storage::kInt8 ? widen_rows<int8_t>(from, extent, to)
                                          : widen_rows<uint8_t>(from, extent, to);
  }
  const uint32_t signs = from_storage == to_storage ? 0 : size == 1 ? 0x80808080 : 0x80008000;
  for (int64_t r = 0; r < extent.rows; ++r)
    copy_bytes(row_of(to, r), row_of(from, r), extent.columns * size, bits<Bytes>(U32{} + signs));
}

template <class T, bool kMultiplies>
void combine_rows(Rows<const uint8_t> a, Rows<const uint8_t> b, Extent extent,
                  const ByteArithmetic& arithmetic, Rows<uint8_t> to) {
#if defined(__aarch64__)
  const auto map_rows = [&](auto operation) MARQUET_INLINE_LAMBDA {
    for (int64_t r = 0; r < extent.rows; ++r)
      map_bytes(row_of(to, r), extent.columns, operation, row_of(a, r), row_of(b, r));
  };
  if (kMultiplies) return map_rows(ByteMultiplier<T>(arithmetic));
  if (arithmetic.fixed.exists) return map_rows(ByteAdder<T>(arithmetic));
#endif
  ByteNarrower narrow(arithmetic.output);
  const F32 a_term = splat(arithmetic.a_term);
  const F32 b_term = splat(arithmetic.b_term);
  const F32 last_term = splat(arithmetic.last_term);
  for (int64_t r = 0; r < extent.rows; ++r) {
    store_steps(row_of(to, r), extent.columns, narrow, [&](int64_t i, auto lanes) MARQUET_INLINE_LAMBDA {
      const F32 x = to_float(widen(row_as<T>(a, r) + i, lanes));
      const F32 y = to_float(widen(row_as<T>(b, r) + i, lanes));
      return kMultiplies ? (x + a_term) * (y + b_term) * last_term
                         : fma(x, a_term, fma(y, b_term, last_term));
    });
  }
}

// Bytes are compared as unsigned, once `flip` has put them in that order. It reverses the order for a
// minimum.
void pick_rows(Rows<const uint8_t> a, Rows<const uint8_t> b, Extent extent, const ByteArithmetic& arithmetic,
               Rows<uint8_t> to) {
  using Vector = uint8_t __attribute__((vector_size(16)));
  const bool reverses = arithmetic.picks == Arithmetic::kMin;
  const uint8_t flip = (arithmetic.storage == Storage::kInt8 ? 0x80 : 0) ^ (reverses ? 0xFF : 0);
  const uint8_t low = (reverses ? arithmetic.output.high : arithmetic.output.low) ^ flip;
  const uint8_t high = (reverses ? arithmetic.output.low : arithmetic.output.high) ^ flip;
  const auto pick = [&]<class V>(V x, V y) MARQUET_INLINE_LAMBDA {
    const V least = V{} + low, most = V{} + high;
    x ^= flip;
    y ^= flip;
    x = x > y ? x : y;
    x = x > least ? x : least;
    return static_cast<V>((x < most ? x : most) ^ flip);
  };
  for (int64_t r = 0; r < extent.rows; ++r) {
    const uint8_t *x = row_of(a, r), *y = row_of(b, r);
    uint8_t* result = row_of(to, r);
    int64_t i = 0;
    for (; i + int64_t{sizeof(Vector)} <= extent.columns; i += sizeof(Vector))
      store_as(result + i, pick(load_as<Vector>(x + i), load_as<Vector>(y + i)));
    for (; i < extent.columns; ++i) result[i] = pick(x[i], y[i]);
  }
}

void combine_bytes(Rows<const uint8_t> a, Rows<const uint8_t> b, Extent extent,
                   const ByteArithmetic& arithmetic, Rows<uint8_t> to) {
  const bool is_signed = arithmetic.storage == Storage::kInt8;
  const auto rows = arithmetic.picks != Arithmetic::kAdd ? pick_rows
                    : arithmetic.multiplies
                        ? is_signed ? combine_rows<int8_t, true> : combine_rows<uint8_t, true>
                    : is_signed ? combine_rows<int8_t, false>
                                : combine_rows<uint8_t, false>;
  rows(a, b, joined(extent, a.stride, b.stride, to.stride), arithmetic, to);
}

void combine(float* a, const float* b, int64_t count, Arithmetic arithmetic) {
  const auto apply = [&](auto operation) MARQUET_INLINE_LAMBDA {
    for_each_vector(count, [&](int64_t i, auto lanes) MARQUET_INLINE_LAMBDA {
      store(a + i, operation(load(a + i, lanes), load(b + i, lanes)), lanes);
    });
  };
  switch (arithmetic) {
    case Arithmetic::kAdd:
      return apply([](F32 x, F32 y) { return x + y; });
    case Arithmetic::kSub:
      return apply([](F32 x, F32 y) { return x - y; });
    case Arithmetic::kMul:
      return apply([](F32 x, F32 y) { return x * y; });
    case Arithmetic::kDiv:
      return apply([](F32 x, F32 y) { return x / y; });
    case Arithmetic::kMin:
      return apply([](F32 x, F32 y) { return min(x, y); });
    case Arithmetic::kMax:
      return apply([](F32 x, F32 y) { return max(x, y); });
  }
}

#if defined(__AVX2__)
// A byte shuffle looks among 16 entries, and gives zero for an index with its top bit set. Taking 16 from the
// index at each part of a half of the table leaves the parts up to the wanted one, so each holds its
// difference from the one before.
class VectorTable {
 public:
  MARQUET_INLINE explicit VectorTable(const uint8_t* table) {
    for (int part = 0; part < 16; ++part) {
      auto entries = load_as<__m128i>(table + 16 * part);
      if (part % 8 != 0) entries ^= load_as<__m128i>(table + 16 * (part - 1));
#if defined(__AVX512F__)
      parts_[part] = _mm512_broadcast_i32x4(entries);
#else
      parts_[part] = _mm256_broadcastsi128_si256(entries);
#endif
    }
  }

  MARQUET_INLINE Bytes operator()(Bytes bytes) const {
    Bytes index = bytes & 127;
    Native halves[2] = {};
    unrolled<8>([&](int part) MARQUET_INLINE_LAMBDA {
      halves[0] ^= MARQUET_X86(shuffle_epi8)(parts_[part], bits<Native>(index));
      halves[1] ^= MARQUET_X86(shuffle_epi8)(parts_[part + 8], bits<Native>(index));
      index -= 16;
    });
    return bits<Vector<int8_t>>(bytes) < 0 ? bits<Bytes>(halves[1]) : bits<Bytes>(halves[0]);
  }

 private:
  Native parts_[16];
};
#elif defined(__aarch64__)
class VectorTable {
 public:
  MARQUET_INLINE explicit VectorTable(const uint8_t* table)
      : first_(vld1q_u8_x4(table)),
        second_(vld1q_u8_x4(table + 64)),
        third_(vld1q_u8_x4(table + 128)),
        fourth_(vld1q_u8_x4(table + 192)) {}

  MARQUET_INLINE Bytes operator()(Bytes bytes) const {
    return vqtbl4q_u8(first_, bytes) | vqtbl4q_u8(second_, bytes - 64) | vqtbl4q_u8(third_, bytes - 128) |
           vqtbl4q_u8(fourth_, bytes - 192);
  }

 private:
  uint8x16x4_t first_, second_, third_, fourth_;  // GCC would keep an array of these in memory.
};
#endif

void look_up(Rows<const uint8_t> from, Extent extent, const uint8_t* table, Rows<uint8_t> to) {
  extent = joined(extent, from.stride, to.stride);
#if defined(__AVX2__) || defined(__aarch64__)
  if (extent.columns >= kVectorBytes) {
    VectorTable entries(table);
    for (int64_t r = 0; r < extent.rows; ++r)
      map_bytes(row_of(to, r), extent.columns, entries, row_of(from, r));
    return;
  }
#endif
  for (int64_t r = 0; r < extent.rows; ++r) {
    for (int64_t i = 0; i < extent.columns; ++i) row_of(to, r)[i] = table[row_of(from, r)[i]];
  }
}

// In the widest vectors that a pixel fills, the last of which may overlap the one before.
template <class T, int kBytes>
void pool_maximum_of(Rows<const uint8_t> from, const int64_t* taps, int64_t tap_count, Extent extent,
                     Rows<uint8_t> to) {
  const int64_t bytes = extent.columns * sizeof(T);
  if constexpr (kBytes > sizeof(T)) {
    constexpr int kNarrower = kBytes > 8 ? kBytes / 2 : sizeof(T);
    if (bytes < kBytes) return pool_maximum_of<T, kNarrower>(from, taps, tap_count, extent, to);
  }
  const auto pool = [&]<int kPixels>(Constant<kPixels>, int64_t first) MARQUET_INLINE_LAMBDA {
    for (int64_t next = 0; next < bytes; next += kBytes) {
      const int64_t i = at_most(next, bytes - kBytes);
      const auto read = [&](int p, int64_t tap) MARQUET_INLINE_LAMBDA {
        return load_as<Vector<T, kBytes>>(row_of(from, first + p) + i + taps[tap]);
      };
      Vector<T, kBytes> most[kPixels];
      unrolled<kPixels>([&](int p) MARQUET_INLINE_LAMBDA { most[p] = read(p, 0); });
      for (int64_t tap = 1; tap < tap_count; ++tap) {
        unrolled<kPixels>([&](int p) MARQUET_INLINE_LAMBDA {
          const Vector<T, kBytes> other = read(p, tap);
          const Vector<T, kBytes> held = most[p];
          most[p] = held > other ? held : other;
        });
      }
      unrolled<kPixels>([&](int p) MARQUET_INLINE_LAMBDA { store_as(row_of(to, first + p) + i, most[p]); });
    }
  };
  int64_t r = 0;
  for (; r + 4 <= extent.rows; r += 4) pool(Constant<4>{}, r);
  for (; r < extent.rows; ++r) pool(Constant<1>{}, r);
}

void pool_maximum(Rows<const uint8_t> from, Storage storage, const int64_t* taps, int64_t tap_count,
                  Extent extent, Rows<uint8_t> to) {
  with_storage(storage,
               [&]<class T>(T) { pool_maximum_of<T, kVectorBytes>(from, taps, tap_count, extent, to); });
}

// One vector of bytes, whose sums stay in 16 bits for as long as they fit.
template <class T>
MARQUET_INLINE void sum_bytes(const uint8_t* window, const int64_t* taps, int64_t tap_count, I32 start,
                              float* to) {
  constexpr int64_t kStretch = 128;
  I32 sums[4] = {start, start, start, start};
  for (int64_t first = 0; first < tap_count; first += kStretch) {
    I16 halves[2] = {};
    for (int64_t tap = first; tap < at_most(first + kStretch, tap_count); ++tap) {
      const T* pixel = reinterpret_cast<const T*>(window + taps[tap]);
#if defined(__aarch64__)
      const auto bytes = load_as<Vector<T>>(pixel);
      if constexpr (T(-1) < 0) {
        halves[0] = vaddw_s8(halves[0], vget_low_s8(bytes));
        halves[1] = vaddw_high_s8(halves[1], bytes);
      } else {
        halves[0] = bits<I16>(vaddw_u8(bits<uint16x8_t>(halves[0]), vget_low_u8(bytes)));
        halves[1] = bits<I16>(vaddw_high_u8(bits<uint16x8_t>(halves[1]), bytes));
      }
#else
      halves[0] += widen_to_halves(pixel);
      halves[1] += widen_to_halves(pixel + 2 * kLanes);
#endif
    }
    int16_t stored[4 * kLanes];
    store_as(stored, halves[0]);
    store_as(stored + 2 * kLanes, halves[1]);
    unrolled<4>([&](int v) MARQUET_INLINE_LAMBDA { sums[v] += widen(stored + v * kLanes); });
  }
  unrolled<4>([&](int v) MARQUET_INLINE_LAMBDA { store(to + v * kLanes, to_float(sums[v])); });
}

void pool_sum(Rows<const uint8_t> from, Storage storage, int32_t zero_point, const int64_t* taps,
              int64_t tap_count, Extent extent, Rows<float> to) {
  const I32 start = I32{} - static_cast<int32_t>(zero_point * tap_count);
  with_storage(storage, [&]<class T>(T) MARQUET_INLINE_LAMBDA {
    for (int64_t r = 0; r < extent.rows; ++r) {
      const auto sum = [&]<int kVectors>(Constant<kVectors>, int64_t i, auto lanes) MARQUET_INLINE_LAMBDA {
        I32 sums[kVectors];
        unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA { sums[v] = start; });
        for (int64_t tap = 0; tap < tap_count; ++tap) {
          const T* pixel = reinterpret_cast<const T*>(row_of(from, r) + taps[tap]) + i;
          unrolled<kVectors>([&](int v)
                                 MARQUET_INLINE_LAMBDA { sums[v] += widen(pixel + v * kLanes, lanes); });
        }
        unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA {
          store(row_of(to, r) + i + v * kLanes, to_float(sums[v]), lanes);
        });
      };
      int64_t i = 0;
      for (; i + 4 * kLanes <= extent.columns; i += 4 * kLanes) {
        if constexpr (sizeof(T) == 1) {
          sum_bytes<T>(row_of(from, r) + i, taps, tap_count, start, row_of(to, r) + i);
        } else {
          sum(Constant<4>{}, i, Whole{});
        }
      }
      for_each_part(i, extent.columns, [&](int64_t offset, auto lanes) MARQUET_INLINE_LAMBDA {
        sum(Constant<1>{}, offset, lanes);
      });
    }
  });
}

#if defined(__AVX2__) || defined(__aarch64__)
// For rows of 16 to 256 bytes. Each byte's complement goes above its index, so that one minimum finds both.
void find_maximum_in_short_rows(Rows<const uint8_t> from, Storage storage, Extent extent, int64_t* to) {
  using Piece = Vector<uint8_t, 16>;
  using Keys = Vector<uint16_t, 16>;
  const Piece flip = storage == Storage::kInt8 ? Piece{} + 127 : Piece{} + 255;
  const auto lesser = [](Keys a, Keys b) MARQUET_INLINE_LAMBDA { return a < b ? a : b; };
  const auto keys = [&](const uint8_t* piece, Piece indices) MARQUET_INLINE_LAMBDA {
    const Piece bytes = load_as<Piece>(piece) ^ flip;
    return lesser(bits<Keys>(__builtin_shufflevector(indices, bytes, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21,
                                                     6, 22, 7, 23)),
                  bits<Keys>(__builtin_shufflevector(indices, bytes, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13,
                                                     29, 14, 30, 15, 31)));
  };
  const Piece first{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const int64_t last = extent.columns - 16;
  for (int64_t r = 0; r < extent.rows; ++r, from.data += from.stride) {
    Keys best = lesser(keys(from.data, first), keys(from.data + last, first + static_cast<uint8_t>(last)));
    for (int64_t i = 16; i < last; i += 16)
      best = lesser(best, keys(from.data + i, first + static_cast<uint8_t>(i)));
#if defined(__aarch64__)
    to[r] = vminvq_u16(best) & UINT8_MAX;
#else
    to[r] = bits<Piece>(_mm_minpos_epu16(bits<__m128i>(best)))[0];
#endif
  }
}
#endif

// Each byte goes above its index's complement, so that one maximum finds both.
void find_maximum(Rows<const uint8_t> from, Storage storage, Extent extent, int64_t* to) {
#if defined(__AVX2__) || defined(__aarch64__)
  if (extent.columns >= 16 && extent.columns <= 256)
    return find_maximum_in_short_rows(from, storage, extent, to);
#endif
  constexpr int32_t kIndices = (1 << 23) - 1;
  const int32_t flip = storage == Storage::kInt8 ? 128 << 23 : 0;
  const auto greater = [](I32 a, I32 b) MARQUET_INLINE_LAMBDA { return a > b ? a : b; };
  const auto count = static_cast<int32_t>(extent.columns);
  for (int64_t r = 0; r < extent.rows; ++r) {
    const auto keys = [&](int32_t i, auto lanes) MARQUET_INLINE_LAMBDA {
      return widen(row_of(from, r) + i, lanes) << 23 ^ (lane_numbers() + i) ^ (kIndices | flip);
    };
    I32 best =
        count >= kLanes ? keys(count - kLanes, Whole{}) : keys(0, Part{count}) & (lane_numbers() < count);
    for (int32_t i = 0; i + kLanes < count; i += kLanes) best = greater(best, keys(i, Whole{}));
    const float key =
        reduce(as_float(best), [&](F32 a, F32 b) { return as_float(greater(as_int(a), as_int(b))); });
    to[r] = ~bits<int32_t>(key) & kIndices;
  }
}

void blend(const float* a, float a_weight, const float* b, float b_weight, int64_t count, float* to) {
  for_each_vector(count, [&](int64_t i, auto lanes) MARQUET_INLINE_LAMBDA {
    store(to + i, load(a + i, lanes) * a_weight + load(b + i, lanes) * b_weight, lanes);
  });
}

void blend_to_bytes(const float* a, float a_weight, const float* b, float b_weight, int64_t count,
                    const QuantParams& params, uint8_t* to) {
  store_steps(to, count, ByteNarrower(params), [&](int64_t i, auto lanes) MARQUET_INLINE_LAMBDA {
    return fma(load(a + i, lanes), splat(a_weight), load(b + i, lanes) * b_weight);
  });
}

void softmax(float* values, int64_t count) {
  const int64_t whole = count & -kLanes;
  const F32 last = load_or(values + whole, count - whole, splat(-kInfinity));
  F32 most = last;
  for (int64_t i = 0; i < whole; i += kLanes) most = max(most, load(values + i));
  const float peak = reduce_max(most);
  F32 sums = exp(last - peak);
  store(values + whole, sums, Tail(count - whole));
  for (int64_t i = 0; i < whole; i += kLanes) {
    const F32 power = exp(load(values + i) - peak);
    store(values + i, power);
    sums += power;
  }
  blend(values, 1 / reduce_add(sums), values, 0, count, values);
}

Span span(const float* values, int64_t count) {
  F32 least[4] = {};
  F32 most[4] = {};
  const auto meet = [&](int v, F32 value) MARQUET_INLINE_LAMBDA {
    least[v] = value < least[v] ? value : least[v];
    most[v] = value > most[v] ? value : most[v];
  };
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes)
    unrolled<4>([&](int v) MARQUET_INLINE_LAMBDA { meet(v, load(values + i + v * kLanes)); });
  for_each_part(i, count, [&](int64_t offset, auto lanes) MARQUET_INLINE_LAMBDA {
    meet(0, load(values + offset, lanes));
  });
  return {reduce_min(min(min(least[0], least[1]), min(least[2], least[3]))),
          reduce_max(max(max(most[0], most[1]), max(most[2], most[3])))};
}

}  // namespace

MARQUET_KERNEL_TABLE(QuantizeKernels) = {kIsa,         kLanes,   decode,        encode,  requantize,
                                         correct,      restore,  combine_bytes, combine, look_up,
                                         pool_maximum, pool_sum, find_maximum,  blend,   blend_to_bytes,
                                         softmax,      span};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
