#pragma once

// Div, FloorDiv and Mod of integers, for which no instruction set has vector instructions.

#include "backends/cpu/microkernels/typed_loops.hpp"

namespace marquet::cpu::MARQUET_ISA_NAMESPACE {

enum class Division : uint8_t { kQuotient, kFloorQuotient, kRemainder, kFloorRemainder };

template <class T>
MARQUET_INLINE bool is_negative(T x) {
  if constexpr (std::is_signed_v<T>) return x < 0;
  return false;
}

template <class T>
MARQUET_INLINE WordFor<T> magnitude_of(T x) {
  return is_negative(x) ? -static_cast<WordFor<T>>(x) : x;
}

// Divides by a number above 0 with one wide multiplication (Granlund and Montgomery, 1994).
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(uint64_t divisor) {
    const int bits = divisor == 1 ? 0 : 64 - __builtin_clzll(divisor - 1);
    factor_ = static_cast<uint64_t>((((Wide{1} << bits) - divisor) << 64) / divisor) + 1;
    first_shift_ = bits > 0 ? 1 : 0;
    second_shift_ = bits - first_shift_;
  }

  MARQUET_INLINE uint64_t divide(uint64_t x) const {
    const auto high = static_cast<uint64_t>(Wide{factor_} * x >> 64);
    return (high + ((x - high) >> first_shift_)) >> second_shift_;
  }

 private:
  using Wide = __uint128_t;

  uint64_t factor_ = 0;
  int first_shift_ = 0;
  int second_shift_ = 0;
};

// Gives a block's quotients, rounded towards zero. Those of numbers that fit int32 are exact in doubles.
template <class T>
class Quotients {
 public:
  explicit Quotients(const TypedRun& run) : fault_(run.divides_by_zero) {
    const T first = *static_cast<const T*>(run.operands[1]);
    // The lowest integer over -1 overflows, which only the general ways allow for.
    is_shared_ =
        run.masks[1] == 0 && first != 0 && first != static_cast<T>(-1) && run.count >= kBlockElements;
    if (!is_shared_) return;
    // Raised enough for exact multiples to reach their quotient, and too little for others to reach the next.
    reciprocal_ = (1 + 0x1p-40) / static_cast<double>(first);
    if constexpr (sizeof(T) == 8) divisor_ = Divisor(magnitude_of(first));
  }

  __attribute__((noinline)) void operator()(int64_t count, T* to, const T* a, const T* b) const {
    using Word = WordFor<T>;
    Word unusual = 0;
    if (is_shared_) {
      if constexpr (sizeof(T) == 8) MARQUET_FOR_BLOCK(i) unusual |= beyond_int32(a[i]);
      if (unusual == 0) {
        const double reciprocal = reciprocal_;
        MARQUET_FOR_BLOCK(i) to[i] = static_cast<int32_t>(static_cast<int32_t>(a[i]) * reciprocal);
        return;
      }
      const Divisor divisor = divisor_;
      for (int64_t i = 0; i < count; ++i) to[i] = with_sign(divisor.divide(magnitude_of(a[i])), a[i], b[i]);
      return;
    }
    MARQUET_FOR_BLOCK(i) {
      if constexpr (sizeof(T) == 8) unusual |= beyond_int32(a[i]) | beyond_int32(b[i]);
      unusual |= b[i] == 0 ? Word{1} : Word{0};
      unusual |= a[i] == static_cast<T>(INT32_MIN) ? Word{1} : Word{0};
    }
    if (unusual == 0) {
      MARQUET_FOR_BLOCK(i) {
        to[i] = static_cast<int32_t>(static_cast<double>(static_cast<int32_t>(a[i])) /
                                     static_cast<int32_t>(b[i]));
      }
      return;
    }
    for (int64_t i = 0; i < count; ++i) {
      if (b[i] == 0) {
        *fault_ = true;
        to[i] = 0;
      } else {
        to[i] = is_negative(b[i]) && b[i] == static_cast<T>(-1) ? -static_cast<Word>(a[i]) : a[i] / b[i];
      }
    }
  }

  // For hashes: large numbers that are not negative, over one positive divisor. False for any other block.
  bool find_hash_remainders(int64_t count, T* to, const T* a, const T* b) const {
    if (sizeof(T) < 8 || !is_shared_) return false;
    WordFor<T> bits = b[0];
    MARQUET_FOR_BLOCK(i) bits |= a[i];
    if (is_negative<T>(bits) || bits <= INT32_MAX) return false;
    const Divisor divisor = divisor_;
    const WordFor<T> size = b[0];
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; ++i) to[i] = a[i] - divisor.divide(a[i]) * size;
    return true;
  }

 private:
  static MARQUET_INLINE T with_sign(WordFor<T> size, T a, T b) {
    const WordFor<T> flip = -WordFor<T>{is_negative<T>(a ^ b)};
    return (size ^ flip) - flip;
  }

  bool* fault_;
  bool is_shared_;
  double reciprocal_ = 0;
  Divisor divisor_;
};

template <Division kKind, class T>
void divide(const TypedRun& run) {
  using Word = WordFor<T>;
  const Quotients<T> find(run);
  T quotients[kBlockElements] = {};
  Signature<T, T, T>::for_each_block(run, [&](int64_t count, T* to, const T* a,
                                              const T* b) MARQUET_INLINE_LAMBDA {
    if constexpr (kKind == Division::kQuotient) return find(count, to, a, b);
    if (kKind != Division::kFloorQuotient && find.find_hash_remainders(count, to, a, b)) return;
    find(count, quotients, a, b);
    MARQUET_FOR_BLOCK(i) {
      const Word rest = static_cast<Word>(a[i]) - static_cast<Word>(quotients[i]) * static_cast<Word>(b[i]);
      // All ones if the floor is one less than the quotient.
      const Word lower = (rest != 0 ? ~Word{0} : 0) & (is_negative<T>(rest ^ b[i]) ? ~Word{0} : 0);
      to[i] = kKind == Division::kRemainder        ? rest
              : kKind == Division::kFloorRemainder ? rest + (lower & b[i])
                                                   : quotients[i] + lower;
    }
  });
}

template <Division kKind, class T>
constexpr TypedFunction division() {
  return Signature<T, T, T>::of(divide<kKind, T>, 4);
}

}  // namespace marquet::cpu::MARQUET_ISA_NAMESPACE
