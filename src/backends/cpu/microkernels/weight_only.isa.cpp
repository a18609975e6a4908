#include "backends/cpu/microkernels/weight_only.hpp"

#include "backends/cpu/microkernels/simd_float16.hpp"
#include "backends/cpu/microkernels/tile.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

// Reads a panel from front to back.
template <bool kNibbles>
class PanelReader {
 public:
  MARQUET_INLINE PanelReader(const QuantizedPanelFormat& format, const uint8_t* panel)
      : format_(format), at_(panel) {}

  MARQUET_INLINE void start_block() {
    unrolled<kPanelVectors>([&](int v) MARQUET_INLINE_LAMBDA {
      scales_[v] = format_.float16_scales ? load(reinterpret_cast<const Float16*>(at_) + v * kLanes)
                                          : load(reinterpret_cast<const float*>(at_) + v * kLanes);
    });
    at_ += kPanel * (format_.float16_scales ? sizeof(Float16) : sizeof(float));
    unrolled<kPanelVectors>([&](int v) MARQUET_INLINE_LAMBDA {
      zero_points_[v] =
          format_.has_zero_points ? to_float(widen(at_ + v * kLanes)) : splat(format_.zero_point);
    });
    if (format_.has_zero_points) at_ += kPanel;
  }

  // Calls `body(v, even, odd)` with each vector's codes in the next two rows, less their zero points.
  template <class Body>
  MARQUET_INLINE void read_two_rows(Body body) {
    unrolled<kPanelVectors>([&](int v) MARQUET_INLINE_LAMBDA {
      const I32 first = widen(at_ + v * kLanes);
      body(v, to_float(kNibbles ? first & 15 : first) - zero_points_[v],
           to_float(kNibbles ? first >> 4 : widen(at_ + kPanel + v * kLanes)) - zero_points_[v]);
    });
    at_ += kNibbles ? kPanel : 2 * kPanel;
  }

  MARQUET_INLINE F32 scale(int v) const { return scales_[v]; }
  MARQUET_INLINE int64_t block_end(int64_t first_row) const {
    return first_row + format_.block_size < format_.depth ? first_row + format_.block_size : format_.depth;
  }

 private:
  QuantizedPanelFormat format_;
  const uint8_t* at_;
  F32 scales_[kPanelVectors];
  F32 zero_points_[kPanelVectors];
};

template <bool kNibbles, int kVectors>
void expand_vectors(const QuantizedPanelFormat& format, const uint8_t* panel, float* to) {
  constexpr int kWidth = kVectors * kLanes;
  PanelReader<kNibbles> reader(format, panel);
  for (int64_t k = 0, depth = format.depth; k < depth;) {
    reader.start_block();
    for (const int64_t end = reader.block_end(k); k < end; k += 2, to += 2 * kWidth) {
      reader.read_two_rows([&](int v, F32 even, F32 odd) MARQUET_INLINE_LAMBDA {
        if (v >= kVectors) return;
        store(to + v * kLanes, even * reader.scale(v));
        if (k + 1 < end) store(to + kWidth + v * kLanes, odd * reader.scale(v));
      });
    }
  }
}

void expand_panel(const QuantizedPanelFormat& format, const uint8_t* panel, int64_t columns, float* to) {
  with_constant<kPanelVectors>((columns + kLanes - 1) / kLanes, [&]<int kVectors>(Constant<kVectors>) {
    (format.nibbles ? expand_vectors<true, kVectors> : expand_vectors<false, kVectors>)(format, panel, to);
  });
}

template <bool kNibbles>
void multiply_row_by(const QuantizedPanelFormat& format, const uint8_t* panel, int64_t columns,
                     const float* x, const float* addend, float* y) {
  PanelReader<kNibbles> reader(format, panel);
  F32 totals[kPanelVectors] = {};
  for (int64_t k = 0; k < format.depth;) {
    reader.start_block();
    F32 sums[kPanelVectors][2] = {};
    for (const int64_t end = reader.block_end(k); k < end; k += 2) {
      const F32 even_x = splat(x[k]);
      const F32 odd_x = splat(k + 1 < end ? x[k + 1] : 0);
      reader.read_two_rows([&](int v, F32 even, F32 odd) MARQUET_INLINE_LAMBDA {
        sums[v][0] = fma(even_x, even, sums[v][0]);
        sums[v][1] = fma(odd_x, odd, sums[v][1]);
      });
    }
    unrolled<kPanelVectors>([&](int v) MARQUET_INLINE_LAMBDA {
      totals[v] = fma(sums[v][0] + sums[v][1], reader.scale(v), totals[v]);
    });
  }
  for_each_vector(columns, [&](int64_t n, auto lanes) MARQUET_INLINE_LAMBDA {
    store(y + n, addend == nullptr ? totals[n / kLanes] : totals[n / kLanes] + load(addend + n, lanes),
          lanes);
  });
}

void multiply_row(const QuantizedPanelFormat& format, const uint8_t* panel, int64_t columns, const float* x,
                  const float* addend, float* y) {
  (format.nibbles ? multiply_row_by<true> : multiply_row_by<false>)(format, panel, columns, x, addend, y);
}

}  // namespace

MARQUET_KERNEL_TABLE(WeightOnlyKernels) = {.expand_panel = expand_panel, .multiply_row = multiply_row};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
