#include "backends/cpu/microkernels/distance.hpp"

#include "backends/cpu/microkernels/simd.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

// Eight running sums hide the latency of an addition, and leave registers for the operands.
constexpr int kVectors = 2;
constexpr int kRows = 4;

using F64 = double __attribute__((vector_size(sizeof(F32))));

MARQUET_INLINE F32 plus_square(F32 sum, F32 x) { return fma(x, x, sum); }
MARQUET_INLINE F64 plus_square(F64 sum, F64 x) {
#if defined(__FMA__) && !defined(__AVX512F__)
  return _mm256_fmadd_pd(x, x, sum);
#elif defined(__AVX512F__) && !defined(MARQUET_EMULATE_ISA)
  return _mm512_fmadd_pd(x, x, sum);
#else
  return sum + x * x;
#endif
}

MARQUET_INLINE F32 root(F32 x) { return sqrt(x); }
MARQUET_INLINE F64 root(F64 x) {
  MARQUET_UNROLL
  for (int i = 0; i < kLanes / 2; ++i) x[i] = __builtin_sqrt(x[i]);
  return x;
}

template <class T, class Vector, int kTileRows>
MARQUET_INLINE void tile(const Distances<T>& job, int64_t row, int64_t point) {
  constexpr int64_t kCount = sizeof(Vector) / sizeof(T);
  const T* x = job.x + row * job.features;
  const T* panel = job.panels + point * job.features;
  Vector sums[kTileRows][kVectors] = {};
  for (int64_t feature = 0; feature < job.features; ++feature, panel += kVectors * kCount) {
    MARQUET_UNROLL
    for (int i = 0; i < kTileRows * kVectors; ++i) {
      Vector& sum = sums[i / kVectors][i % kVectors];
      sum = plus_square(
          sum, load_as<Vector>(panel + i % kVectors * kCount) - x[i / kVectors * job.features + feature]);
    }
  }
  MARQUET_UNROLL
  for (int i = 0; i < kTileRows * kVectors; ++i) {
    const Vector sum = sums[i / kVectors][i % kVectors];
    const F32 bits = __builtin_bit_cast(F32, job.takes_root ? root(sum) : sum);
    const int64_t first = point + i % kVectors * kCount;
    if (first >= job.points) continue;
    auto* y = reinterpret_cast<float*>(job.y + (row + i / kVectors) * job.y_stride + first);
    if (job.points - first >= kCount) {
      store(y, bits);
    } else {
      store(y, bits, Tail((job.points - first) * (kLanes / kCount)));
    }
  }
}

template <class T, class Vector>
void distances(const Distances<T>& given) {
  constexpr int64_t kPanel = kVectors * sizeof(Vector) / sizeof(T);
  const Distances<T> job = given;
  int64_t row = 0;
  for (; row + kRows <= job.rows; row += kRows) {
    for (int64_t point = 0; point < job.points; point += kPanel) tile<T, Vector, kRows>(job, row, point);
  }
  for (; row < job.rows; ++row) {
    for (int64_t point = 0; point < job.points; point += kPanel) tile<T, Vector, 1>(job, row, point);
  }
}

}  // namespace

MARQUET_KERNEL_TABLE(DistanceKernels) = {kIsa, kVectors * sizeof(F32), distances<float, F32>,
                                         distances<double, F64>};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
