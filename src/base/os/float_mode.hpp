#pragma once

// The calling thread's floating-point control register.

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace marquet {

#if defined(__x86_64__)
// MXCSR's FTZ and DAZ.
inline constexpr uint64_t kFlushBits = 0x8040;
// Its sticky exception flags, which change no result.
inline constexpr uint64_t kStatusBits = 0x3F;
inline uint64_t float_mode() { return _mm_getcsr(); }
inline void set_float_mode(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
// FPCR's FZ, which covers operands and results.
inline constexpr uint64_t kFlushBits = 1 << 24;
inline constexpr uint64_t kStatusBits = 0;
inline uint64_t float_mode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
inline void set_float_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
inline constexpr uint64_t kFlushBits = 0;
inline constexpr uint64_t kStatusBits = 0;
inline uint64_t float_mode() { return 0; }
inline void set_float_mode(uint64_t) {}
#endif

// While it lives, subnormal operands and results are zeros, on this thread and in the tasks that it hands to
// the pool. A multiplication that meets one otherwise takes about a hundred times as long on Intel's cores.
class SubnormalsAsZeros {
 public:
  SubnormalsAsZeros() { set_float_mode(before_ | kFlushBits); }
  SubnormalsAsZeros(const SubnormalsAsZeros&) = delete;
  SubnormalsAsZeros& operator=(const SubnormalsAsZeros&) = delete;
  ~SubnormalsAsZeros() { set_float_mode(before_); }

 private:
  uint64_t before_ = float_mode();
};

}  // namespace marquet
