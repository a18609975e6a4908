// The depth is cut into runs, each within one block of the weights, whose products are summed in integers and
// then scaled. Quantised rows lie in tiles. For each run, a tile has its rows' RunHeaders and then its steps.
//
// A few rows are tiles of one, and unpack the codes in registers as they stream in from memory. More rows
// share codes that are unpacked into the first-level cache, a part of a panel at a time.

#include "backends/cpu/microkernels/block_gemm.hpp"

#include "backends/cpu/microkernels/block_sums.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

using Product = QuantizedProduct<const uint8_t*>;

constexpr int64_t kMostStreamedRows = 2;
// The longest part of a row that shares a scale.
constexpr int64_t kLongestSpan = 256;

template <int kBits>
MARQUET_INLINE int64_t run_of(const QuantizedPanelFormat& format) {
  return at_most(format.block_size & -format.block_size, SumForm<kBits>::kLongest);
}

template <int kBits>
MARQUET_INLINE int64_t row_bytes_of(const QuantizedPanelFormat& format) {
  return format.padded_depth + format.padded_depth / run_of<kBits>(format) * int64_t{sizeof(RunHeader)};
}

template <int kBits>
MARQUET_INLINE int64_t tile_height(int64_t rows) {
  return rows <= kMostStreamedRows ? 1 : SumForm<kBits>::kRows;
}

template <int kBits>
int64_t bytes_of_tiles(const QuantizedPanelFormat& format, int64_t rows) {
  const int64_t height = tile_height<kBits>(rows);
  return (rows + height - 1) / height * height * row_bytes_of<kBits>(format);
}

// It compares bits, so that a NaN is the largest and reaches the results.
MARQUET_INLINE float largest_magnitude(const float* x, int64_t count) {
  const auto larger = [](F32 a, F32 b) { return as_float(as_int(a) > as_int(b) ? as_int(a) : as_int(b)); };
  F32 most{};
  for (int64_t k = 0; k < count; k += kShortestRun) {
    unrolled<kShortestRun / kLanes>(
        [&](int v) MARQUET_INLINE_LAMBDA { most = larger(most, abs(load(x + k + v * kLanes))); });
  }
  return reduce(most, larger);
}

using TwoSteps = Vector<uint8_t, 2 * kStepDepth>;

// Rounds the numbers of two steps, and adds them to the sums. A step's bytes are in the order of its codes.
template <int kBits>
MARQUET_INLINE TwoSteps round_two_steps(const float* x, float factor, I32& sums) {
  I32 whole[sizeof(TwoSteps) / kLanes];
  unrolled<sizeof(TwoSteps) / kLanes>([&](int v) MARQUET_INLINE_LAMBDA {
    whole[v] = to_int(load(x + v * kLanes) * factor);
    sums = bits<I32>(bits<U32>(sums) + bits<U32>(whole[v]));
  });
#if defined(__AVX512F__)
  const auto bytes = bits<TwoSteps>(_mm512_cvtepi32_epi8(bits<Native>(whole[0])));
#elif defined(__AVX2__)
  const auto halves =
      bits<Vector<int64_t>>(_mm256_packs_epi32(bits<Native>(whole[0]), bits<Native>(whole[1])));
  const auto bytes =
      bits<TwoSteps>(_mm_packs_epi16(bits<__m128i>(__builtin_shufflevector(halves, halves, 0, 2)),
                                     bits<__m128i>(__builtin_shufflevector(halves, halves, 1, 3))));
#else
  const auto narrow = [&](int v) { return vmovn_s16(vmovn_high_s32(vmovn_s32(whole[v]), whole[v + 1])); };
  const auto bytes = bits<TwoSteps>(vcombine_s8(narrow(0), narrow(2)));
#endif
  if (kBits == 8) return bytes;
  return __builtin_shufflevector(bytes, bytes, 0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15);
}

template <class Form>
MARQUET_INLINE RunHeader header_of(float scale, I32 sums, int32_t zero_point) {
  const auto add = [](F32 a, F32 b) { return bits<F32>(bits<U32>(a) + bits<U32>(b)); };
  const auto sum = bits<int32_t>(reduce(as_float(sums), add));
  const float total = static_cast<float>(sum) * scale;
  if (Form::kOrigin == 0) return {.start = 0, .scale = scale, .offset = total * -zero_point, .total = total};
  // With two bits less, its product with the origin is exact.
  scale = bits<float>((bits<uint32_t>(scale) + 1) & ~3U);
  return {.start = bits<int32_t>(bits<uint32_t>(Form::kOrigin) - bits<uint32_t>(sum) * zero_point),
          .scale = scale,
          .offset = -Form::kOrigin * scale,
          .total = total};
}

// Writes row `r` of a tile.
template <int kBits>
void quantize_row(const QuantizedPanelFormat& given, const float* row, uint8_t* tile, int64_t height,
                  int64_t r) {
  using Form = SumForm<kBits>;
  // Smaller numbers count as zeros: the factor that scales them would overflow.
  constexpr float kLeast = 0x1p-118F;
  constexpr float kMostCode = 127;
  const QuantizedPanelFormat format = given;
  const int64_t run = run_of<kBits>(format);
  const int64_t span = format.block_size <= kLongestSpan ? format.block_size : run;
  const int32_t zero_point = format.has_zero_points ? 0 : format.zero_point - Form::kShift;
  float padded[kLongestSpan];
  for (int64_t first = 0; first < format.padded_depth; first += span) {
    const int64_t count = at_most(span, format.padded_depth - first);
    const float* x = row + first;
    if (first + count > format.depth) {
      for (int64_t k = 0; k < count; ++k) padded[k] = first + k < format.depth ? x[k] : 0;
      x = padded;
    }
    const float most = largest_magnitude(x, count);
    const float factor = most < kLeast ? 0 : kMostCode / most;
    for (const float* end = x + count; x != end;) {
      uint8_t* const header = tile + r * sizeof(RunHeader);
      tile += height * sizeof(RunHeader);
      I32 sums{};
      for (int64_t k = 0; k < run; k += 2 * kStepDepth, x += 2 * kStepDepth) {
        const auto steps = bits<Vector<uint64_t, sizeof(TwoSteps)>>(round_two_steps<kBits>(x, factor, sums));
        unrolled<2>([&](int step) MARQUET_INLINE_LAMBDA {
          store_as<uint64_t>(tile + r * kStepDepth, steps[step]);
          tile += height * kStepDepth;
        });
      }
      store_as(header, header_of<Form>(most / kMostCode, sums, zero_point));
    }
  }
}

// Tiles multiply an even number of rows, so a last odd one is repeated.
template <int kBits>
void quantize_rows(const QuantizedPanelFormat& format, Rows<const float> a, int64_t rows, uint8_t* tile) {
  const int64_t height = tile_height<kBits>(rows);
  const int64_t tile_bytes = height * row_bytes_of<kBits>(format);
  for (int64_t first = 0; first < rows; first += height, tile += tile_bytes) {
    for (int64_t r = 0; r < at_most(height, rows + rows % 2 - first); ++r)
      quantize_row<kBits>(format, a.data + at_most(first + r, rows - 1) * a.stride, tile, height, r);
  }
}

template <int kBits>
constexpr int kStepBytes = kWordRowBytes * kBits / 4;

// Of 4-bit codes, the first half has the even ones.
template <int kBits>
MARQUET_INLINE StepCodes unpack_step(const uint8_t* words) {
  StepCodes codes;
  unrolled<2 * kCodeVectors>([&](int i) MARQUET_INLINE_LAMBDA {
    const int half = i / kCodeVectors;
    const int v = i % kCodeVectors;
    const auto bytes = bits<Bytes>(load_words(words + (kBits == 8 ? half * kWordRowBytes : 0), v));
    constexpr uint8_t kShift = SumForm<kBits>::kShift;
    codes.halves[half][v] = bits<I32>(kBits == 8 ? bytes ^ kShift : half == 0 ? bytes & 15 : bytes >> 4);
  });
  return codes;
}

// What multiplies RunHeader::total.
template <int kBits>
MARQUET_INLINE F32 load_corrections(const QuantizedPanelFormat& format, const uint8_t* block, int v) {
  return static_cast<float>(SumForm<kBits>::kShift) - load_zero_points(format, block, v);
}

// Calls `body(step)` for the steps of a run, whose length is a multiple of kUnit. They are unrolled that far,
// and `step` counts within a unit.
template <class Form, int kUnit, class Body>
MARQUET_INLINE void for_each_step(int64_t run, Body body) {
  do {
    unrolled<kUnit / kStepDepth>(body);
  } while (kUnit > kShortestRun && kUnit < Form::kLongest && (run -= kUnit) > 0);
}

// Adds a run's product to the totals. `block` starts the run's block, and `b` its own codes.
template <int kBits, int kUnit>
MARQUET_INLINE void multiply_run(const QuantizedPanelFormat& format, int64_t run, const uint8_t* a,
                                 const uint8_t* block, const uint8_t* b, F32* totals) {
  using Form = SumForm<kBits>;
  const auto& header = *reinterpret_cast<const RunHeader*>(a);
  a += sizeof(RunHeader);
  SumTile<Form, 1> tile(&header);
  for_each_step<Form, kUnit>(run, [&](int step) MARQUET_INLINE_LAMBDA {
    prefetch_stream<kStepBytes<kBits>>(b);
    tile.step(a, unpack_step<kBits>(b), step == 0);
    a += kStepDepth;
    b += kStepBytes<kBits>;
  });
  F32 sums[kCodeVectors];
  unrolled<kCodeVectors>([&](int v) MARQUET_INLINE_LAMBDA {
    sums[v] = fma(tile.reals(0, v), splat(header.scale), splat(header.offset));
  });
  if (format.has_zero_points) {
    unrolled<kCodeVectors>([&](int v) MARQUET_INLINE_LAMBDA {
      sums[v] = fma(load_corrections<kBits>(format, block, v), splat(header.total), sums[v]);
    });
  }
  add_scaled(sums, format.scale_type, block, totals);
}

template <int kBits, int kUnit>
__attribute__((noinline)) void multiply_streamed(const Product& product) {
  const QuantizedPanelFormat format = product.format;
  const int64_t run = kUnit < SumForm<kBits>::kLongest ? run_of<kBits>(format) : kUnit;
  const int64_t row_bytes = row_bytes_of<kBits>(format);
  stream_panels(product, [&](int64_t row, const Streams& streams) MARQUET_INLINE_LAMBDA {
    const uint8_t* a = product.a + row * row_bytes;
    int64_t block = 0;
    for (int64_t k = 0, block_end = 0, codes = 0; k < format.padded_depth; k += run) {
      if (k == block_end) {
        block = codes;
        codes += format.header_bytes;
        block_end += format.block_size;
      }
      streams.for_each([&](const uint8_t* panel, F32* totals) MARQUET_INLINE_LAMBDA {
        prefetch_stream<1>(panel + block);
        multiply_run<kBits, kUnit>(format, run, a, panel + block, panel + codes, totals);
      });
      a += sizeof(RunHeader) + run;
      codes += run / kStepDepth * kStepBytes<kBits>;
    }
  });
}

// Unpacked, a run of a panel is this and then its steps.
struct RunFactors {
  F32 scales[kCodeVectors];
  F32 corrections[kCodeVectors];
};

// Unpacks a panel from front to back.
template <int kBits>
class Unpacker {
 public:
  Unpacker(const QuantizedPanelFormat& format, const uint8_t* panel) : format_(format), next_(panel) {}

  const uint8_t* next() const { return next_; }

  void unpack(int64_t runs, uint8_t* to) {
    using Tile = SumTile<SumForm<kBits>, SumForm<kBits>::kRows>;
    const QuantizedPanelFormat format = format_;
    const int64_t run = run_of<kBits>(format);
    const uint8_t* words = next_;
    for (; runs > 0; --runs, left_ -= run) {
      if (left_ == 0) {
        block_ = words;
        words += format.header_bytes;
        left_ = format.block_size;
      }
      auto& factors = *reinterpret_cast<RunFactors*>(to);
      unrolled<kCodeVectors>([&](int v) MARQUET_INLINE_LAMBDA {
        factors.scales[v] = load_scales(format.scale_type, block_, v);
        if (format.has_zero_points) factors.corrections[v] = load_corrections<kBits>(format, block_, v);
      });
      to += sizeof(RunFactors);
      for (int64_t k = 0; k < run; k += kStepDepth, words += kStepBytes<kBits>) {
        prefetch_stream<kStepBytes<kBits>>(words);
        const StepCodes codes = Tile::arranged(unpack_step<kBits>(words));
        unrolled<2 * kCodeVectors>([&](int i) MARQUET_INLINE_LAMBDA {
          *reinterpret_cast<I32*>(to) = codes.halves[i / kCodeVectors][i % kCodeVectors];
          to += kVectorBytes;
        });
      }
    }
    next_ = words;
  }

 private:
  const QuantizedPanelFormat& format_;
  const uint8_t* next_;
  const uint8_t* block_ = nullptr;
  int64_t left_ = 0;  // Of the block's depth.
};

// Some runs of an unpacked panel.
struct Pass {
  const uint8_t* unpacked;
  int64_t runs;
  int64_t run;
  bool corrects;
  // Walks through the codes of the next pass, so that memory works while the core does.
  const uint8_t* ahead;
  int64_t ahead_step;
};

// The totals stay in memory, as the sums take all the registers.
template <class Form, int kUnit, int kRows>
__attribute__((noinline)) void multiply_tile(Pass& pass, const uint8_t* a, F32 (*totals)[kCodeVectors]) {
  const uint8_t* b = pass.unpacked;
  const uint8_t* ahead = pass.ahead;
  for (int64_t left = pass.runs; left > 0; --left) {
    const auto* headers = reinterpret_cast<const RunHeader*>(a);
    const auto& factors = *reinterpret_cast<const RunFactors*>(b);
    a += Form::kRows * sizeof(RunHeader);
    b += sizeof(RunFactors);
    SumTile<Form, kRows> tile(headers);
    for_each_step<Form, kUnit>(pass.run, [&](int step) MARQUET_INLINE_LAMBDA {
      if (step == 0) prefetch_to_l2(ahead += pass.ahead_step);
      tile.step(a, *reinterpret_cast<const StepCodes*>(b), step == 0);
      a += Form::kRows * kStepDepth;
      b += sizeof(StepCodes);
    });
    const auto add_to_totals = [&](bool corrects) MARQUET_INLINE_LAMBDA {
      unrolled<kRows>([&](int r) MARQUET_INLINE_LAMBDA {
        const RunHeader header = headers[r];
        unrolled<kCodeVectors>([&](int v) MARQUET_INLINE_LAMBDA {
          F32 sum = fma(tile.reals(r, v), splat(header.scale), splat(header.offset));
          if (corrects) sum = fma(factors.corrections[v], splat(header.total), sum);
          totals[r][v] = fma(sum, factors.scales[v], totals[r][v]);
        });
        // The next row's loads must wait for registers to be free.
        asm volatile("" : : : "memory");
      });
    };
    pass.corrects ? add_to_totals(true) : add_to_totals(false);
  }
  pass.ahead = ahead;
}

// `a` is the first tile's part of the pass.
template <int kBits, int kUnit>
MARQUET_INLINE void multiply_pass(const Product& product, int64_t first_column, Pass pass, const uint8_t* a) {
  using Form = SumForm<kBits>;
  const int64_t tile_bytes = Form::kRows * row_bytes_of<kBits>(product.format);
  for (int64_t row = 0; row < product.rows; row += Form::kRows, a += tile_bytes) {
    const int64_t rows = at_most(Form::kRows, product.rows - row);
    F32 totals[Form::kRows][kCodeVectors];
    unrolled<Form::kRows * kCodeVectors>(
        [&](int i) MARQUET_INLINE_LAMBDA { totals[i / kCodeVectors][i % kCodeVectors] = F32{}; });
    for (int64_t r = 0; r < rows; ++r) {
      __builtin_prefetch(product.c.data + (row + r) * product.c.stride + first_column);
      if (product.addend.data != nullptr)
        __builtin_prefetch(product.addend.data + (row + r) * product.addend.stride + first_column);
    }
    with_constant<Form::kRows / 2>((rows + 1) / 2, [&](auto pairs) MARQUET_INLINE_LAMBDA {
      multiply_tile<Form, kUnit, 2 * decltype(pairs)::value>(pass, a, totals);
    });
    for (int64_t r = 0; r < rows; ++r) store_row(product, row + r, first_column, totals[r]);
  }
}

template <int kBits, int kUnit>
__attribute__((noinline)) void multiply_unpacked(const Product& product) {
  // It shares the first-level cache with a tile of rows.
  constexpr int64_t kRoom = 24 << 10;
  alignas(kLineBytes) uint8_t unpacked[kRoom];
  const QuantizedPanelFormat& format = product.format;
  const int64_t run = run_of<kBits>(format);
  const int64_t runs = format.padded_depth / run;
  const int64_t most_runs = kRoom / (int64_t{sizeof(RunFactors)} + run * kCodePanel);
  const int64_t passes = (runs + most_runs - 1) / most_runs;
  const int64_t pass_runs = (runs + passes - 1) / passes;
  const int64_t run_bytes = SumForm<kBits>::kRows * (int64_t{sizeof(RunHeader)} + run);
  const int64_t units = format.padded_depth / kUnit * (product.rows / SumForm<kBits>::kRows + 1);
  const int64_t ahead_step = at_most(format.panel_bytes / units + 1, kLineBytes);
  Product later = product;
  later.bias = nullptr;
  later.addend = {product.c.data, product.c.stride};
  const uint8_t* panel = product.b;
  for (int64_t n = 0; n < product.columns; n += kCodePanel, panel += format.panel_bytes) {
    Unpacker<kBits> unpacker(format, panel);
    for (int64_t first = 0; first < runs; first += pass_runs) {
      const int64_t count = at_most(pass_runs, runs - first);
      unpacker.unpack(count, unpacked);
      multiply_pass<kBits, kUnit>(first == 0 ? product : later, n,
                                  {.unpacked = unpacked,
                                   .runs = count,
                                   .run = run,
                                   .corrects = format.has_zero_points,
                                   .ahead = unpacker.next(),
                                   .ahead_step = ahead_step},
                                  product.a + first * run_bytes);
    }
  }
}

template <int kBits, int kUnit>
void multiply_units(const Product& product) {
  (product.rows <= kMostStreamedRows ? multiply_streamed<kBits, kUnit>
                                     : multiply_unpacked<kBits, kUnit>)(product);
}

template <int kBits>
void multiply_codes(const Product& product) {
  const bool is_short = run_of<kBits>(product.format) == kShortestRun;
  (is_short ? multiply_units<kBits, kShortestRun> : multiply_units<kBits, 2 * kShortestRun>)(product);
}

int64_t quantized_bytes(const QuantizedPanelFormat& format, int64_t rows) {
  return (format.bits == 4 ? bytes_of_tiles<4> : bytes_of_tiles<8>)(format, rows);
}

void quantize(const QuantizedPanelFormat& format, Rows<const float> a, int64_t rows, uint8_t* quantized) {
  (format.bits == 4 ? quantize_rows<4> : quantize_rows<8>)(format, a, rows, quantized);
}

void multiply(const Product& product) {
  (product.format.bits == 4 ? multiply_codes<4> : multiply_codes<8>)(product);
}

}  // namespace

MARQUET_KERNEL_TABLE(BlockGemmKernels) = {.isa = kIsa,
                                          .lanes = kLanes,
                                          .quantized_bytes = quantized_bytes,
                                          .quantize = quantize,
                                          .multiply = multiply};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
