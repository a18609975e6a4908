#include "backends/cpu/microkernels/integer_gemm.hpp"

#include "backends/cpu/microkernels/integer_winograd.hpp"
#include "backends/cpu/microkernels/simd_requantize.hpp"

#if defined(__aarch64__)
#include "backends/cpu/microkernels/integer_tiles_neon.hpp"
#else
#include "backends/cpu/microkernels/integer_tiles_x86.hpp"
#endif

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

constexpr int kVectors = kRegisters / 8;

// Some rows of some panels of a product, and where their results go.
struct Section {
  const int64_t* a_rows;
  int64_t rows;
  int64_t vector;
  int64_t end;                    // Of the vectors.
  const BoundedNarrower* narrow;  // Null if the sums themselves are stored.
  Rows<uint8_t> to;
};

// For a section of whole tiles.
template <class Form, int kRows, int kCount>
__attribute__((noinline)) void multiply_tiles(const IntegerProduct& product, const Section& section) {
  using Walk = PanelWalk<Form, kRows, kCount>;
  constexpr int64_t kBytes = kLanes * Form::kTraits.unit * Form::kTraits.weight_bytes;
  const BoundedNarrower* const narrow = Form::kTraits.narrows ? section.narrow : nullptr;
  const int64_t* const end = section.a_rows + section.rows;
  const int64_t panel_bytes = product.steps * kCount * kBytes;
  const uint8_t* panel = product.b + section.vector * product.steps * kBytes;
  Walk walk(product);
  Rows<uint8_t> to = section.to;
  const int64_t next_top = kCount * (narrow == nullptr ? kVectorBytes : kLanes) - section.rows * to.stride;
  int64_t vector = section.vector;
  do {
    const int32_t* const initial = product.initial + vector * kLanes;
    const int32_t* extras = Form::kTraits.weight_bytes == 1 ? product.extra_starts : nullptr;
    if (extras != nullptr) extras = extras[vector] == extras[vector + kCount] ? nullptr : extras + vector;
    walk.expect(panel + panel_bytes);
    const int64_t* rows = section.a_rows;
    do {
      typename Walk::Tile tile(product.a, rows, initial);
      walk(tile, panel);
      if (extras != nullptr) {
        int64_t extra = extras[0];
        unrolled<kCount>([&](int v) MARQUET_INLINE_LAMBDA {
          for (const int64_t last = extras[v + 1]; extra != last; ++extra) {
            walk.add_step(tile, product.a_offsets[product.extra_steps[extra]],
                          product.extra_weights + extra * kBytes, v);
          }
        });
      }
      if (narrow != nullptr) {
        if constexpr (Form::kTraits.narrows) {
          const float* const scales = product.bytes.scales + vector * kLanes;
          narrow->store_tile<kRows, kCount>(to, [&](int r, int v) MARQUET_INLINE_LAMBDA {
            return to_float(tile.sum(r, v)) * load(scales + v * kLanes);
          });
        }
      } else {
        unrolled<kRows * kCount>([&](int i) MARQUET_INLINE_LAMBDA {
          store_as(to.data + i / kCount * to.stride + i % kCount * kVectorBytes,
                   tile.sum(i / kCount, i % kCount));
        });
      }
      to.data += kRows * to.stride;
      obscure(to.data);
    } while ((rows += kRows) != end);
    panel += panel_bytes;
    to.data += next_top;
  } while ((vector += kCount) != section.end);
}

template <class Form>
void multiply_section(const IntegerProduct& product, const Section& section) {
  constexpr int kRows = Form::kTraits.rows;
  // A last tile of one row would have too few sums to hide the latency, so it shares the one before.
  const bool shares = section.rows % kRows == 1 && section.rows > 1;
  const int64_t rest = section.rows % kRows + (shares ? kRows : 0);
  const int64_t height = shares ? (rest + 1) / 2 : rest;
  // A panel meets tiles of all heights while it is in the cache.
  const bool one_height = rest == 0 || height == section.rows;
  for (Section part = section; part.vector < section.end; part.vector = part.end) {
    const int64_t count = at_most(section.end - part.vector, kVectors);
    part.end =
        part.vector + (one_height && count == kVectors ? (section.end - part.vector) & -kVectors : count);
    uint8_t* const top = section.to.data +
                         (part.vector - section.vector) * (section.narrow == nullptr ? kVectorBytes : kLanes);
    for (int64_t row = 0; row < section.rows; row += part.rows) {
      const int64_t left = section.rows - row;
      part.rows = left > rest ? left - rest : at_most(left, height);
      part.a_rows = section.a_rows + row;
      part.to.data = top + row * section.to.stride;
      with_constant<kVectors>(count, [&]<int kCount>(Constant<kCount>) MARQUET_INLINE_LAMBDA {
        with_constant<kRows>(part.rows, [&]<int kHeight>(Constant<kHeight>) MARQUET_INLINE_LAMBDA {
          multiply_tiles<Form, kHeight, kCount>(product, part);
        });
      });
    }
  }
}

// Tiles store whole vectors, so a last panel that ends within one goes through a buffer.
template <class Form>
void multiply_ragged_panel(const IntegerProduct& product, const BoundedNarrower& narrow, int64_t vector) {
  constexpr int64_t kRows = 12 * Form::kTraits.rows;
  constexpr int kWidth = kVectors * kLanes;
  alignas(kVectorBytes) uint8_t buffer[kRows * kWidth];
  const int64_t columns = product.bytes.columns - vector * kLanes;
  const int64_t stride = product.bytes.to.stride;
  uint8_t* to = product.bytes.to.data + vector * kLanes;
  for (int64_t row = 0; row < product.rows; row += kRows) {
    const int64_t rows = at_most(product.rows - row, kRows);
    multiply_section<Form>(product, {.a_rows = product.a_rows + row,
                                     .rows = rows,
                                     .vector = vector,
                                     .end = product.vectors,
                                     .narrow = &narrow,
                                     .to = {buffer, kWidth}});
    for (const uint8_t* from = buffer; from != buffer + rows * kWidth; from += kWidth, to += stride)
      copy_short<kWidth / 2>(to, from, columns);
  }
}

template <class Form>
void multiply(const IntegerProduct& product) {
  Section section{
      .a_rows = product.a_rows,
      .rows = product.rows,
      .vector = 0,
      .end = product.vectors,
      .narrow = nullptr,
      .to = {reinterpret_cast<uint8_t*>(product.sums.data), product.sums.stride * int64_t{sizeof(int32_t)}}};
  if constexpr (Form::kTraits.narrows) {
    if (product.sums.data == nullptr) {
      const BoundedNarrower narrow(*product.bytes.params);
      const bool ragged = product.bytes.columns % kLanes != 0;
      if (ragged) section.end = (product.vectors - 1) & -kVectors;
      section.narrow = &narrow;
      section.to = product.bytes.to;
      multiply_section<Form>(product, section);
      if (ragged) multiply_ragged_panel<Form>(product, narrow, section.end);
      return;
    }
  }
  multiply_section<Form>(product, section);
}

template <class Form>
constexpr ProductForm describe() {
  if constexpr (requires { Form::kTraits; }) {
    return {Form::kTraits, multiply<Form>};
  } else {
    return {};
  }
}

// With kUnit weights to a word.
template <int kUnit>
bool pack_words(Rows<const uint8_t> b, Storage storage, int32_t zero_point, Extent extent, int32_t least,
                int32_t most, uint8_t* packed, int32_t* weight_sums) {
  constexpr int kBits = 32 / kUnit;
  const int64_t steps = (extent.rows + kUnit - 1) / kUnit;
  const int64_t vectors = (extent.columns + kLanes - 1) / kLanes;
  const I32 flip = I32{} + (storage == Storage::kInt8 ? 128 : 0);
  const I32 zero = flip + zero_point;
  bool fits = true;
  for_each_part(0, extent.columns, [&](int64_t column, auto lanes) MARQUET_INLINE_LAMBDA {
    if (!fits) return;
    const int64_t first = column / kLanes / kVectors * kVectors;
    const int64_t width = vectors - first < kVectors ? vectors - first : kVectors;
    uint8_t* to = packed + (first * steps + column / kLanes - first) * kVectorBytes;
    U32 sums{};
    I32 lowest{};
    I32 highest{};
    for (int64_t k = 0; k < extent.rows; k += kUnit, to += width * kVectorBytes) {
      U32 word{};
      unrolled<kUnit>([&](int i) MARQUET_INLINE_LAMBDA {
        if (i > 0 && k + i >= extent.rows) return;
        const I32 weights = (widen(b.data + (k + i) * b.stride + column, lanes) ^ flip) - zero;
        word |= (bits<U32>(weights) & ((1U << kBits) - 1)) << (i * kBits);
        sums += bits<U32>(weights);
        if constexpr (kBits == 8) {
          lowest = weights < lowest ? weights : lowest;
          highest = weights > highest ? weights : highest;
        }
      });
      store_as(to, word);
    }
    store_as(weight_sums + column, sums);
    for (int64_t i = 0; kBits == 8 && i < at_most(extent.columns - column, kLanes); ++i)
      fits = fits && lowest[i] >= least && highest[i] <= most;
  });
  return fits;
}

void pack_wide(Rows<const uint8_t> b, Storage storage, int32_t zero_point, Extent extent, uint8_t* packed,
               int32_t* weight_sums) {
  pack_words<2>(b, storage, zero_point, extent, INT16_MIN, INT16_MAX, packed, weight_sums);
}

}  // namespace

MARQUET_KERNEL_TABLE(IntegerKernels) = {kIsa,
                                        kLanes,
                                        kVectors* kLanes,
                                        describe<WideForm>(),
                                        describe<MixedForm>(),
                                        describe<ByteForm>(),
                                        describe<PairForm>(),
                                        pack_wide,
                                        pack_words<4>,
                                        transform_inputs,
                                        transform_filters,
                                        transform_outputs};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
