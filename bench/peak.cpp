// Prints one core's peak rates: float32 and int8 operations a second, then bytes read from memory a second.
// bench/machine.py compiles it for the machine at hand.
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <cstring>
#include <vector>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace {

using Clock = std::chrono::steady_clock;

// Makes the compiler hold the value in a vector register and forget what it knows of it.
template <typename Vector>
void conceal(Vector& value) {
#if defined(__x86_64__)
  asm volatile("" : "+v"(value));
#else
  asm volatile("" : "+w"(value));
#endif
}

// `kChains` independent sums cover the instruction's latency on every pipe and still fit in the registers.
// `dot` is the widest exact int8 product: without a dot-product instruction, operands are widened to 16 bits.
#if defined(__AVX512BW__)
constexpr int kChains = 24;
using Floats = float __attribute__((vector_size(64)));
using Sums = __m512i;
#if defined(__AVX512VNNI__)
constexpr int kProducts = 64;
Sums dot(Sums sum, Sums x) { return _mm512_dpbusd_epi32(sum, x, x); }
#else
constexpr int kProducts = 32;
Sums dot(Sums sum, Sums x) { return _mm512_add_epi32(sum, _mm512_madd_epi16(x, x)); }
#endif
#elif defined(__AVX2__)
constexpr int kChains = 12;
using Floats = float __attribute__((vector_size(32)));
using Sums = __m256i;
#if defined(__AVXVNNI__)
constexpr int kProducts = 32;
Sums dot(Sums sum, Sums x) { return _mm256_dpbusd_avx_epi32(sum, x, x); }
#else
constexpr int kProducts = 16;
Sums dot(Sums sum, Sums x) { return _mm256_add_epi32(sum, _mm256_madd_epi16(x, x)); }
#endif
#elif defined(__x86_64__)
constexpr int kChains = 12;
using Floats = float __attribute__((vector_size(16)));
using Sums = __m128i;
constexpr int kProducts = 8;
Sums dot(Sums sum, Sums x) { return _mm_add_epi32(sum, _mm_madd_epi16(x, x)); }
#else
constexpr int kChains = 24;
using Floats = float32x4_t;
using Sums = int32x4_t;
#if defined(__ARM_FEATURE_MATMUL_INT8)
constexpr int kProducts = 32;
Sums dot(Sums sum, Sums x) { return vmmlaq_s32(sum, vreinterpretq_s8_s32(x), vreinterpretq_s8_s32(x)); }
#elif defined(__ARM_FEATURE_DOTPROD)
constexpr int kProducts = 16;
Sums dot(Sums sum, Sums x) { return vdotq_s32(sum, vreinterpretq_s8_s32(x), vreinterpretq_s8_s32(x)); }
#else
constexpr int kProducts = 4;
Sums dot(Sums sum, Sums x) { return vmlal_high_s16(sum, vreinterpretq_s16_s32(x), vreinterpretq_s16_s32(x)); }
#endif
#endif

// Each sum is an argument of its own, because the compiler would keep an array in memory.
template <typename Vector, typename Step, typename... Chain>
void accumulate(int iterations, Step step, Chain... sums) {
  if constexpr (sizeof...(sums) < kChains) {
    accumulate<Vector>(iterations, step, sums..., Vector{});
  } else {
    Vector operand{};
    for (int i = 0; i < iterations; ++i) {
      ((conceal(operand), sums = step(sums, operand), conceal(sums)), ...);
    }
  }
}

template <typename Vector, typename Step>
double operations_per_second(int products, Step step) {
  constexpr int kIterations = 1'000'000;
  const auto end = Clock::now() + std::chrono::milliseconds(150);
  double best = 0;
  for (auto start = Clock::now(); start < end; start = Clock::now()) {
    accumulate<Vector>(kIterations, step);
    const std::chrono::duration<double> elapsed = Clock::now() - start;
    best = std::max(best, 2.0 * products * kChains * kIterations / elapsed.count());
  }
  return best;
}

// The median pass, since the best might be one that no other copy of this program overlapped.
double bytes_per_second() {
  constexpr std::size_t kBytes = std::size_t{512} << 20;  // Far beyond a core's share of any cache.
  constexpr std::size_t kStreams = 8;                     // One alone leaves the prefetchers underused.
  // Streams that lie a power of two apart would compete for the same banks of memory and sets of the caches.
  constexpr std::size_t kLength = (kBytes / kStreams - 1'234'560) / sizeof(Floats);
  constexpr std::size_t kPasses = 15;
  void* pages = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return 0;
  madvise(pages, kBytes, MADV_HUGEPAGE);  // As Marquet does for its weights.
  const auto* memory = static_cast<const Floats*>(std::memset(pages, 0, kBytes));
  std::vector<double> rates;
  while (rates.size() < kPasses) {
    const auto start = Clock::now();
    for (std::size_t i = 0; i < kLength; ++i) {
      Floats sum = memory[i];
      for (std::size_t stream = 1; stream < kStreams; ++stream) sum += memory[(stream * kLength) + i];
      conceal(sum);
    }
    const std::chrono::duration<double> elapsed = Clock::now() - start;
    rates.push_back(kStreams * kLength * sizeof(Floats) / elapsed.count());
  }
  std::ranges::sort(rates);
  return rates[kPasses / 2];
}

}  // namespace

int main() {
  constexpr int kLanes = sizeof(Floats) / sizeof(float);
  const double f32 =
      operations_per_second<Floats>(kLanes, [](Floats sum, Floats x) { return sum + (x * x); });
  const double int8 = operations_per_second<Sums>(kProducts, [](Sums sum, Sums x) { return dot(sum, x); });
  std::printf("%g %g %g\n", f32, int8, bytes_per_second());
}
