#include "backends/cpu/microkernels/float16.hpp"

#include "backends/cpu/microkernels/depthwise_rows.hpp"
#include "backends/cpu/microkernels/float16_product.hpp"
#include "backends/cpu/microkernels/map_rows.hpp"
#include "backends/cpu/microkernels/panel_product.hpp"
#include "backends/cpu/microkernels/sampling_rows.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

// Vectors that share the instructions of a loop.
constexpr int kBand = 4;

MARQUET_INLINE F16 halves(float value) { return Elements<Half>::all(value); }
MARQUET_INLINE F16 within(F16 x, float low, float high) { return min(halves(high), max(halves(low), x)); }

// Calls `body(Constant<vectors>{}, first, lanes)` for bands that cover `count` halves once.
template <class Body>
MARQUET_INLINE void for_each_band(int64_t count, Body body) {
  int64_t first = 0;
  for (; first + kBand * kHalfLanes <= count; first += kBand * kHalfLanes)
    body(Constant<kBand>{}, first, Whole{});
  for_each_vector_of<Half>(count - first, [&](int64_t n, auto lanes) MARQUET_INLINE_LAMBDA {
    body(Constant<1>{}, first + n, lanes);
  });
}

// Writes each vector of the rows through `function_for(column, lanes)`, which is asked once for each column.
template <class FunctionFor>
MARQUET_INLINE void map_columns(Rows<const Half> from, Rows<Half> to, int64_t rows, int64_t columns,
                                FunctionFor function_for) {
  for_each_band(columns, [&](auto vectors, int64_t first, auto lanes) MARQUET_INLINE_LAMBDA {
    [&]<int... kIndex>(LaneList<kIndex...>) MARQUET_INLINE_LAMBDA {
      const decltype(function_for(first, lanes)) functions[] = {
          function_for(first + kIndex * kHalfLanes, lanes)...};
      const Half* x = from.data + first;
      Half* y = to.data + first;
      for (int64_t r = 0; r < rows; ++r, x += from.stride, y += to.stride) {
        const F16 results[] = {functions[kIndex](load(x + kIndex * kHalfLanes, lanes))...};
        (store(y + kIndex * kHalfLanes, results[kIndex], lanes), ...);
      }
    }(list_lanes<decltype(vectors)::value>());
  });
}

void stage_floats(Rows<const float> from, Rows<Half> to, int64_t rows, int64_t columns,
                  const Affine& affine) {
  if (affine.scale == nullptr && from.stride == columns && to.stride == columns) {
    columns *= rows;
    rows = 1;
  }
  with_affine(affine, [&](auto read) MARQUET_INLINE_LAMBDA {
    for (; rows > 0; --rows, from.data += from.stride, to.data += to.stride) {
      int64_t n = 0;
      _Pragma("GCC unroll 2") for (; n + kHalfLanes <= columns; n += kHalfLanes)
          store(to.data + n, narrowed({read(from.data, n, Whole{}), read(from.data, n + kLanes, Whole{})}));
      for (; n < columns; n += kLanes) {
        const Tail lanes(at_most(columns - n, kLanes));
        store(to.data + n, narrowed({read(from.data, n, lanes), F32{}}), lanes);
      }
    }
  });
}

void stage_halves(Rows<const Half> from, Rows<Half> to, int64_t rows, int64_t columns, const Affine& affine) {
  if (affine.scale == nullptr && from.stride == columns && to.stride == columns) {
    __builtin_memcpy(to.data, from.data, rows * columns * sizeof(Half));
    return;
  }
  const auto list = [](const float* numbers, int64_t n, auto lanes)
                        MARQUET_INLINE_LAMBDA { return Elements<Half>::from_floats(numbers + n, lanes); };
  if (affine.scale == nullptr) {
    return map_columns(from, to, rows, columns, [](int64_t, auto) { return [](F16 x) { return x; }; });
  }
  if (affine.shift == nullptr && !affine.bounds.has_low && !affine.bounds.has_high) {
    return map_columns(from, to, rows, columns, [&](int64_t n, auto lanes) MARQUET_INLINE_LAMBDA {
      return [scale = list(affine.scale, n, lanes)](F16 x) { return x * scale; };
    });
  }
  const Clamp<Half> clamp(affine.bounds);
  map_columns(from, to, rows, columns, [&](int64_t n, auto lanes) MARQUET_INLINE_LAMBDA {
    return [&clamp, scale = list(affine.scale, n, lanes),
            shift = affine.shift == nullptr ? F16{} : list(affine.shift, n, lanes)](F16 x) {
      return min(clamp.high, max(clamp.low, fma(x, scale, shift)));
    };
  });
}

MARQUET_INLINE F16 leaky(F16 x, F16 slope) { return vbslq_f16(vcltzq_f16(x), x * slope, x); }

void leak(Rows<Half> x, int64_t rows, int64_t columns, const float* slopes) {
  map_columns({x.data, x.stride}, x, rows, columns, [&](int64_t n, auto lanes) MARQUET_INLINE_LAMBDA {
    return
        [slope = Elements<Half>::from_floats(slopes + n, lanes)](F16 value) { return leaky(value, slope); };
  });
}

// 1 + e^-x, which is infinite from about -10.7 down.
MARQUET_INLINE F16 one_plus_decay(F16 x) {
  constexpr int kFractionBits = 10;
  constexpr float kBias = 15;
  // The sum's last bits are the exponent field of the nearest power of two.
  const F16 rounder = halves(0x1.8p10F + kBias);
  const F16 t = within(x * halves(-kLog2E), -kBias, kBias + 1);
  const F16 rounded = t + rounder;
  const F16 rest = t - (rounded - rounder);
  const F16 scale = vreinterpretq_f16_u16(vshlq_n_u16(vreinterpretq_u16_f16(rounded), kFractionBits));
  const F16 slope = fma(fma(halves(0.0551F), rest, halves(0.2422F)), rest, halves(0.6933F));
  return fma(fma(slope, rest, halves(1)), scale, halves(1));
}

void activate(const MappingOf<Half>& mapping) {
  using Kind = Activation::Kind;
  const auto apply = [&](auto function) { map_rows<1, kBand>(mapping, function); };
  const F16 alpha = halves(mapping.activation.alpha);
  const F16 beta = halves(mapping.activation.beta);
  const auto gate = [=](F16 x) { return within(x * alpha + beta, 0, 1); };
  // These would lose most of their bits near zero or in a tail.
  const auto in_floats = [&](auto function) {
    map_rows<1, 2>(mapping, [=](F16 x) MARQUET_INLINE_LAMBDA {
      return narrowed({function(widened(x).low), function(widened(x).high)});
    });
  };
  switch (mapping.activation.kind) {
    case Kind::kNone:
      return apply([](F16 x) { return x; });
    case Kind::kClamp:
      return apply([=](F16 x) { return min(beta, max(alpha, x)); });
    case Kind::kLeakyRelu:
      return apply([=](F16 x) { return leaky(x, alpha); });
    case Kind::kSigmoid:
      return apply([](F16 x) MARQUET_INLINE_LAMBDA { return halves(1) / one_plus_decay(x); });
    case Kind::kSilu:
      return apply([](F16 x) MARQUET_INLINE_LAMBDA { return x / one_plus_decay(x); });
    case Kind::kHardSigmoid:
      return apply(gate);
    case Kind::kHardSwish:
      return apply([=](F16 x) { return x * gate(x); });
    case Kind::kTanh:
      return in_floats([](F32 x) MARQUET_INLINE_LAMBDA { return tanh(x); });
    case Kind::kGelu:
      return in_floats([](F32 x) MARQUET_INLINE_LAMBDA { return gelu(x); });
    case Kind::kGeluTanh:
      return in_floats([](F32 x) MARQUET_INLINE_LAMBDA { return gelu_tanh(x); });
  }
}

void map(const MappingOf<Half>& mapping) {
  const auto binary = [&](auto function) { map_rows<2, kBand>(mapping, function); };
  switch (mapping.operation) {
    case Operation::kAdd:
      return binary([](F16 a, F16 b) { return a + b; });
    case Operation::kSubtract:
      return binary([](F16 a, F16 b) { return a - b; });
    case Operation::kMultiply:
      return binary([](F16 a, F16 b) { return a * b; });
    case Operation::kMin:
      return binary([](F16 a, F16 b) { return min(a, b); });
    case Operation::kMax:
      return binary([](F16 a, F16 b) { return max(a, b); });
    case Operation::kMultiplyAdd:
      return map_rows<3, kBand>(mapping, [](F16 a, F16 b, F16 c) { return fma(a, b, c); });
    default:
      if (mapping.operands[1].data == nullptr) return activate(mapping);
      return binary([](F16 x, F16 slope) { return leaky(x, slope); });
  }
}

void finish(Rows<Half> c, int64_t rows, int64_t columns, const HalfEpilogue& epilogue) {
  const auto apply = [&](Operation operation, Rows<const Half> other) {
    const bool is_one_run = c.stride == columns && (other.data == nullptr || other.stride == columns);
    map({.operation = operation,
         .activation = epilogue.activation,
         .operands = {{c.data, c.stride}, {other.data, other.stride}},
         .result = c,
         .rows = is_one_run ? 1 : rows,
         .columns = is_one_run ? rows * columns : columns});
  };
  if (epilogue.residual.data != nullptr) apply(Operation::kAdd, epilogue.residual);
  if (epilogue.slopes != nullptr) {
    leak(c, rows, columns, epilogue.slopes);
  } else if (epilogue.activation.kind != Activation::Kind::kNone) {
    apply(Operation::kActivate, {});
  }
  if (epilogue.late_residual.data != nullptr) apply(Operation::kAdd, epilogue.late_residual);
}

MARQUET_INLINE void add_to(Widened& total, F16 term) {
  total.low += widened(term).low;
  total.high += widened(term).high;
}

void sum_rows(const HalfSums& job) {
  // A float32 total starts afresh after this many terms, which bounds the error of long ones.
  constexpr int64_t kRun = 4096;
  for (int64_t row = 0; row < job.rows; ++row) {
    float sum = job.continues ? job.results[row] : 0;
    for (int64_t first = 0; first < job.columns; first += kRun) {
      const Half* x = job.x.data + row * job.x.stride + first;
      Widened total{};
      for_each_vector_of<Half>(at_most(job.columns - first, kRun),
                               [&](int64_t n, auto lanes)
                                   MARQUET_INLINE_LAMBDA { add_to(total, load(x + n, lanes)); });
      sum += reduce_add(total.low + total.high);
    }
    job.results[row] = sum / job.divisor;
  }
}

void sum_columns(const HalfSums& given) {
  // Few rows at a time, so that memory is read nearly in order.
  constexpr int64_t kRun = 64;
  // Widening costs more than adding, so this many are first added as halves.
  constexpr int kHalfTerms = 4;
  const HalfSums job = given;
  for (int64_t top = 0; top < job.rows; top += kRun) {
    const int64_t rows = at_most(job.rows - top, kRun);
    for_each_band(job.columns, [&](auto vectors, int64_t first, auto lanes) MARQUET_INLINE_LAMBDA {
      constexpr int kVectors = decltype(vectors)::value;
      Widened totals[kVectors] = {};
      const Half* x = job.x.data + top * job.x.stride + first;
      const auto add_rows = [&](auto count) MARQUET_INLINE_LAMBDA {
        F16 terms[kVectors];
        unrolled<decltype(count)::value>([&](int r) MARQUET_INLINE_LAMBDA {
          unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA {
            terms[v] = r == 0 ? load(x + v * kHalfLanes, lanes) : terms[v] + load(x + v * kHalfLanes, lanes);
          });
          x += job.x.stride;
        });
        unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA { add_to(totals[v], terms[v]); });
      };
      for (int64_t r = 0; r < rows / kHalfTerms; ++r) add_rows(Constant<kHalfTerms>{});
      for (int64_t r = 0; r < rows % kHalfTerms; ++r) add_rows(Constant<1>{});
      unrolled<kVectors>([&](int v) MARQUET_INLINE_LAMBDA {
        float* results = job.results + first + v * kHalfLanes;
        const Widened before = job.continues || top > 0 ? load_widened(results, lanes) : Widened{};
        Widened total{before.low + totals[v].low, before.high + totals[v].high};
        if (top + rows == job.rows && job.divisor != 1)
          total = {total.low / job.divisor, total.high / job.divisor};
        store(results, total, lanes);
      });
    });
  }
}

// A large window is summed in float32, for a part of the channels at a time.
void pool_average(const PoolRun<Half>& run) {
  constexpr int64_t kMostHalfTaps = 16;
  constexpr int64_t kPart = 256;
  if (run.tap_rows * run.tap_columns <= kMostHalfTaps) return sampling::pool<false>(run);
  float means[kPart];
  for (int64_t pixel = 0; pixel < run.pixels; ++pixel) {
    for (int64_t first = 0; first < run.channels; first += kPart) {
      const int64_t channels = at_most(run.channels - first, kPart);
      const Half* window = run.x + pixel * run.window_stride + first;
      for (int64_t row = 0; row < run.tap_rows; ++row) {
        sum_columns({.x = {window + row * run.tap_row_stride, run.tap_column_stride},
                     .rows = run.tap_columns,
                     .columns = channels,
                     .results = means,
                     .continues = row > 0,
                     .divisor = row + 1 == run.tap_rows ? run.divisor : 1});
      }
      stage_floats({means}, {run.y.data + pixel * run.y.stride + first}, 1, channels, {});
    }
  }
}

}  // namespace

MARQUET_KERNEL_TABLE(Float16Kernels) = {.isa = kIsa,
                                        .multiply = products::multiply,
                                        .multiply_to_floats = products::multiply_to_floats,
                                        .transform_patches = products::transform_patches,
                                        .transform_tiles = products::transform_tiles,
                                        .convolve_depthwise_row = depthwise::convolve_row<Half>,
                                        .widen = products::widen,
                                        .stage_floats = stage_floats,
                                        .stage_halves = stage_halves,
                                        .map = map,
                                        .finish = finish,
                                        .pool_max = sampling::pool<true, Half>,
                                        .pool_average = pool_average,
                                        .blend = sampling::blend<Half>,
                                        .sum_rows = sum_rows,
                                        .sum_columns = sum_columns};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
