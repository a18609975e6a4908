#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace marquet::cpu {

// The instruction sets that kernels are built for, from least to most capable within an architecture.
// An Isa passed as `cap` allows every set up to and including it that the machine has.
enum class Isa : uint8_t {
  kScalar,  // What every machine of the architecture has.
  kAvx2,    // With FMA and F16C.
  kAvxVnni,
  kAvx512,  // F, BW, DQ and VL.
  kAvx512Vnni,
  kAvx512Bf16,
  kNeon,
  kNeonFp16,
  kNeonDot,
  kNeonI8mm,
};

// The name that MARQUET_ISA, the backend's "isa" option and kernel names use, such as "avx512vnni".
const char* isa_name(Isa isa);
std::optional<Isa> isa_named(std::string_view name);

// Every set of this architecture, and those of them that this machine runs, least capable first.
std::vector<Isa> known_isas();
std::vector<Isa> machine_isas();

// Whether code built for `isa` runs on this machine and is allowed by `cap`.
bool usable(Isa isa, Isa cap);

// Bytes of data cache that one core has to itself.
struct CacheSizes {
  int64_t l1;
  int64_t l2;
};
CacheSizes cache_sizes();

}  // namespace marquet::cpu
