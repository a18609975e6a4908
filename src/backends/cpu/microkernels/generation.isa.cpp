#include "backends/cpu/microkernels/generation.hpp"

#include "backends/cpu/microkernels/double_math.hpp"
#include "ops/geometry/random.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {
namespace {

// Every `step`-th draw from `first` on.
MARQUET_INLINE void draw_block(uint64_t seed, uint64_t first, uint64_t step, double* fractions) {
  uint64_t state = random_state(seed, first);
  MARQUET_FOR_BLOCK(i) {
    fractions[i] = doubles::from_whole(random_bits(state)) * kRandomUnit;
    state += step * kRandomIncrement;
  }
}

void random(const RandomNumbers& given, int64_t count, double* to) {
  const RandomNumbers numbers = given;
  for (int64_t first = 0; first < count; first += kBlockElements, to += kBlockElements) {
    if (!numbers.is_normal) {
      draw_block(numbers.seed, numbers.first_draw + first, 1, to);
      MARQUET_FOR_BLOCK(i) to[i] = numbers.a + (numbers.b - numbers.a) * to[i];
      continue;
    }
    double turns[kBlockElements];
    draw_block(numbers.seed, numbers.first_draw + 2 * first, 2, to);
    draw_block(numbers.seed, numbers.first_draw + 2 * first + 1, 2, turns);
    MARQUET_FOR_BLOCK(i) to[i] = numbers.b * __builtin_sqrt(-2 * doubles::log_of_normal(1 - to[i]));
    MARQUET_FOR_BLOCK(i) to[i] = numbers.a + to[i] * doubles::shifted_sin<1>(kFullTurn * turns[i]);
  }
}

void reals(double start, double delta, int64_t first, int64_t count, double* to) {
  for (int64_t done = 0; done < count; done += kBlockElements) {
    const auto number = static_cast<double>(first + done);
    MARQUET_FOR_BLOCK(i) to[done + i] = start + (number + i) * delta;
  }
}

void integers(uint64_t start, uint64_t delta, int64_t first, int64_t count, uint64_t* to) {
  uint64_t offsets[kBlockElements];
  for (int i = 0; i < kBlockElements; ++i) offsets[i] = i * delta;
  for (int64_t done = 0; done < count; done += kBlockElements) {
    const uint64_t base = start + (first + done) * delta;
    MARQUET_FOR_BLOCK(i) to[done + i] = base + offsets[i];
  }
}

}  // namespace

MARQUET_KERNEL_TABLE(GenerationKernels) = {kIsa, random, reals, integers};

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
