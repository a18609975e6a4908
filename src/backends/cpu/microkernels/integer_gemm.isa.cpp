#include "backends/cpu/microkernels/integer_gemm.hpp"

#include "backends/cpu/microkernels/integer_winograd.hpp"
#include "backends/cpu/microkernels/simd_dots.hpp"
#include "backends/cpu/microkernels/tile.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

constexpr int kVectors = kRegisters / 8;

// Two int16 to a word: pmaddwd, vpdpwssd or smlal.
struct WideForm {
  static constexpr Storage kInput = Storage::kInt16;
  static constexpr int kUnit = 2;
  static constexpr int kWeightBytes = 2;
  static constexpr int kRows = kTileRows;
  static constexpr bool kShortSums = false;

  MARQUET_INLINE static I32 load_weights(const uint8_t* from) { return arranged(load_as<I16>(from)); }

#if defined(__aarch64__)
  // Arm multiplies halves of a vector, so the pairs' first members go in one and their second in the other.
  MARQUET_INLINE static I32 arranged(I16 pairs) {
    return bits<I32>(__builtin_shufflevector(pairs, pairs, 0, 2, 4, 6, 1, 3, 5, 7));
  }
  MARQUET_INLINE static void add(I32& sum, float a, I32 b) {
    asm volatile("smlal %0.4s, %1.4h, %2.h[0]\n\tsmlal2 %0.4s, %1.8h, %2.h[1]"
                 : "+w"(sum)
                 : "w"(b), "x"(a)
                 : "memory");
  }
#else
  MARQUET_INLINE static I32 arranged(I16 pairs) { return bits<I32>(pairs); }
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

// The same, from weights that take half the memory.
struct MixedForm : WideForm {
  static constexpr int kWeightBytes = 1;

  MARQUET_INLINE static I32 load_weights(const uint8_t* from) {
    return arranged(widen_to_halves(reinterpret_cast<const int8_t*>(from)));
  }
};

#if defined(MARQUET_VNNI) || defined(__ARM_FEATURE_DOTPROD)
// Four bytes to a word: vpdpbusd or sdot.
struct ByteForm {
  static constexpr int kUnit = 4;
  static constexpr int kWeightBytes = 1;
  static constexpr int kRows = kTileRows;
  static constexpr bool kShortSums = false;

  MARQUET_INLINE static I32 load_weights(const uint8_t* from) { return load_as<I32>(from); }

#if defined(__aarch64__)
  static constexpr Storage kInput = Storage::kInt8;
  MARQUET_INLINE static void add(I32& sum, float a, I32 b) { add_dot_bytes(sum, b, a); }
#else
  static constexpr Storage kInput = Storage::kUint8;
  MARQUET_INLINE static void add(I32& sum, I32 a, I32 b) { add_dot_bytes(sum, a, b); }
#endif
};
#elif defined(__AVX2__)
// vpmaddubsw, on weights that are packed so that it can't saturate. Adding two steps in 16 bits before they
// are widened makes three multiplications do the work of the wide form's four.
struct ByteForm {
  static constexpr Storage kInput = Storage::kUint8;
  static constexpr int kUnit = 4;
  static constexpr int kWeightBytes = 1;
  static constexpr int kRows = 4;
  static constexpr bool kShortSums = true;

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
#endif

// kRows rows of kCount vectors of sums.
template <class Form, int kRows, int kCount>
class RegisterTile {
 public:
  MARQUET_INLINE RegisterTile(const uint8_t* const* rows, const int32_t* initial) {
    unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA {
      rows_[r] = rows[r];
      unrolled<kCount>([&](int v)
                           MARQUET_INLINE_LAMBDA { sums_[r][v] = load_as<I32>(initial + v * kLanes); });
    });
  }

  // One step for kWidth vectors from `first` on.
  template <int kWidth>
  MARQUET_INLINE void step(int64_t offset, const uint8_t* b, int first) {
    I32 weights[kWidth];
    unrolled<kWidth>([&](int v) MARQUET_INLINE_LAMBDA { weights[v] = Form::load_weights(b + v * kBytes); });
    unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA {
      const auto a = load_word(rows_[r] + offset);
      unrolled<kWidth>([&](int v) MARQUET_INLINE_LAMBDA { Form::add(sums_[r][first + v], a, weights[v]); });
    });
  }

  MARQUET_INLINE void two_steps(const int64_t* offsets, const uint8_t* b) {
    if constexpr (Form::kShortSums) {
      I32 weights[2 * kCount];
      unrolled<2 * kCount>([&](int v)
                               MARQUET_INLINE_LAMBDA { weights[v] = Form::load_weights(b + v * kBytes); });
      unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA {
        const I32 a = load_word(rows_[r] + offsets[0]);
        const I32 next_a = load_word(rows_[r] + offsets[1]);
        unrolled<kCount>([&](int v) MARQUET_INLINE_LAMBDA {
          Form::add(sums_[r][v], a, weights[v], next_a, weights[kCount + v]);
        });
      });
    } else {
      step<kCount>(offsets[0], b, 0);
      step<kCount>(offsets[1], b + kCount * kBytes, 0);
    }
  }

  MARQUET_INLINE void store(int32_t* to, int64_t stride) const {
    unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA {
      unrolled<kCount>([&](int v) MARQUET_INLINE_LAMBDA { store_as(to + v * kLanes, sums_[r][v]); });
      to += stride;
    });
  }

 private:
  static constexpr int kBytes = kLanes * Form::kUnit * Form::kWeightBytes;

  const uint8_t* rows_[kRows];
  I32 sums_[kRows][kCount];
};

#if defined(__ARM_FEATURE_MATMUL_INT8)
// smmla multiplies two rows by two columns, eight deep.
struct MatrixForm : ByteForm {
  static constexpr int kUnit = 8;
};

template <int kRows, int kCount>
class RegisterTile<MatrixForm, kRows, kCount> {
 public:
  MARQUET_INLINE RegisterTile(const uint8_t* const* rows, const int32_t* initial) {
    unrolled<2 * kPairs>([&](int r) MARQUET_INLINE_LAMBDA { rows_[r] = rows[r < kRows ? r : kRows - 1]; });
    unrolled<2 * kCount>([&](int half) MARQUET_INLINE_LAMBDA {
      const I32 twice = bits<I32>(vdupq_n_s64(load_as<int64_t>(initial + 2 * half)));
      unrolled<kPairs>([&](int pair) MARQUET_INLINE_LAMBDA { sums_[pair][half] = twice; });
    });
  }

  template <int kWidth>
  MARQUET_INLINE void step(int64_t offset, const uint8_t* b, int first) {
    uint8x16_t a[kPairs];
    unrolled<kPairs>([&](int pair) MARQUET_INLINE_LAMBDA {
      a[pair] = vcombine_u8(vld1_u8(rows_[2 * pair] + offset), vld1_u8(rows_[2 * pair + 1] + offset));
    });
    unrolled<2 * kWidth>([&](int half) MARQUET_INLINE_LAMBDA {
      const uint8x16_t weights = vld1q_u8(b + 16 * half);
      unrolled<kPairs>([&](int pair) MARQUET_INLINE_LAMBDA {
        add_matrix_product(sums_[pair][2 * first + half], bits<I32>(a[pair]), bits<I32>(weights));
      });
    });
  }

  MARQUET_INLINE void two_steps(const int64_t* offsets, const uint8_t* b) {
    step<kCount>(offsets[0], b, 0);
    step<kCount>(offsets[1], b + kCount * 32, 0);
  }

  MARQUET_INLINE void store(int32_t* to, int64_t stride) const {
    unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA {
      unrolled<kCount>([&](int v) MARQUET_INLINE_LAMBDA {
        const auto left = bits<int64x2_t>(sums_[r / 2][2 * v]);
        const auto right = bits<int64x2_t>(sums_[r / 2][2 * v + 1]);
        store_as(to + v * kLanes, r % 2 == 0 ? vzip1q_s64(left, right) : vzip2q_s64(left, right));
      });
      to += stride;
    });
  }

 private:
  static constexpr int kPairs = (kRows + 1) / 2;

  const uint8_t* rows_[2 * kPairs];
  I32 sums_[kPairs][2 * kCount];
};
#endif

// `tiles` tiles from `row` on, in the panel that starts at `vector`.
template <class Form, int kRows, int kCount>
__attribute__((noinline)) void multiply_tiles(const IntegerProduct& product, int64_t vector, int64_t row,
                                              int64_t tiles) {
  constexpr int64_t kBytes = kLanes * Form::kUnit * Form::kWeightBytes;
  const uint8_t* const panel = product.b + vector * product.steps * kBytes;
  const int64_t* const paired_end = product.a_offsets + (product.steps & -2);
  const int32_t* const extras = product.extra_starts == nullptr ? nullptr : product.extra_starts + vector;
  // The next panel is fetched a part at a time while this one's tiles go by.
  constexpr int64_t kAhead = kCount * kBytes / 2 < 64 ? kCount * kBytes / 2 : 64;
  auto ahead = reinterpret_cast<uintptr_t>(panel + product.steps * kCount * kBytes);
  for (; tiles > 0; --tiles, row += kRows) {
    RegisterTile<Form, kRows, kCount> tile(product.a_rows + row, product.initial + vector * kLanes);
    const uint8_t* b = panel;
    for (const int64_t* offsets = product.a_offsets; offsets != paired_end; offsets += 2) {
      tile.two_steps(offsets, b);
      b += 2 * kCount * kBytes;
      if constexpr (kRows == Form::kRows && Form::kWeightBytes == 1)
        prefetch_to_l2(bits<const void*>(ahead += kAhead));
    }
    if (product.steps % 2 != 0) tile.template step<kCount>(*paired_end, b, 0);
    if (Form::kWeightBytes == 1 && extras != nullptr) {
      unrolled<kCount>([&](int v) MARQUET_INLINE_LAMBDA {
        for (int64_t extra = extras[v]; extra < extras[v + 1]; ++extra) {
          tile.template step<1>(product.a_offsets[product.extra_steps[extra]],
                                product.extra_weights + extra * kBytes, v);
        }
      });
    }
    tile.store(product.sums.data + row * product.sums.stride + vector * kLanes, product.sums.stride);
  }
}

template <class Form>
void multiply(const IntegerProduct& product) {
  // A last tile of one row would have too few sums to hide the latency, so it shares the one before.
  const bool shares = product.rows % Form::kRows == 1 && product.rows > 1;
  const int64_t tiles = product.rows / Form::kRows - (shares ? 1 : 0);
  const int64_t rest = product.rows - tiles * Form::kRows;
  const int64_t height = shares ? (rest + 1) / 2 : rest;
  for (int64_t vector = 0; vector < product.vectors; vector += kVectors) {
    with_constant<kVectors>(
        product.vectors - vector, [&]<int kCount>(Constant<kCount>) MARQUET_INLINE_LAMBDA {
          if (tiles > 0) multiply_tiles<Form, Form::kRows, kCount>(product, vector, 0, tiles);
          for (int64_t left = rest; left > 0; left -= height) {
            with_constant<Form::kRows - 1>(
                left < height ? left : height, [&]<int kRows>(Constant<kRows>) MARQUET_INLINE_LAMBDA {
                  multiply_tiles<Form, kRows, kCount>(product, vector, product.rows - left, 1);
                });
          }
        });
  }
}

template <class Form>
constexpr ProductForm describe() {
  return {multiply<Form>, Form::kInput, Form::kUnit, Form::kWeightBytes, Form::kShortSums};
}

#if defined(__ARM_FEATURE_MATMUL_INT8)
constexpr ProductForm kByteForm = describe<MatrixForm>();
#elif defined(__AVX2__) || defined(__ARM_FEATURE_DOTPROD)
constexpr ProductForm kByteForm = describe<ByteForm>();
#else
constexpr ProductForm kByteForm = {};
#endif

void pack_wide(Rows<const uint8_t> b, Storage storage, int32_t zero_point, Extent extent, uint8_t* packed,
               int32_t* weight_sums) {
  const int64_t steps = (extent.rows + 1) / 2;
  const int64_t vectors = (extent.columns + kLanes - 1) / kLanes;
  const I32 flip = I32{} + (storage == Storage::kInt8 ? 128 : 0);
  const I32 zero = flip + zero_point;
  for_each_part(0, extent.columns, [&](int64_t column, auto lanes) MARQUET_INLINE_LAMBDA {
    const int64_t first = column / kLanes / kVectors * kVectors;
    const int64_t width = vectors - first < kVectors ? vectors - first : kVectors;
    uint8_t* to = packed + (first * steps + column / kLanes - first) * kVectorBytes;
    const auto row = [&](int64_t k) MARQUET_INLINE_LAMBDA {
      return k < extent.rows ? (widen(b.data + k * b.stride + column, lanes) ^ flip) - zero : I32{};
    };
    U32 sums{};
    for (int64_t k = 0; k < extent.rows; k += 2, to += width * kVectorBytes) {
      const U32 even = bits<U32>(row(k));
      const U32 odd = bits<U32>(row(k + 1));
      store_as(to, (even & 0xFFFF) | odd << 16);
      sums += even + odd;
    }
    store_as(weight_sums + column, sums);
  });
}

}  // namespace

MARQUET_KERNEL_TABLE(IntegerKernels) = {
    kIsa,      kLanes,    kVectors* kLanes, describe<WideForm>(), describe<MixedForm>(),
    kByteForm, pack_wide, transform_inputs, transform_filters,    transform_outputs};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
