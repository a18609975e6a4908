#include "backends/cpu/common/isa.hpp"

#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

#include <algorithm>

#include "base/os/locks.hpp"
#include "base/os/topology.hpp"

namespace marquet::cpu {
namespace {

constexpr const char* kNames[] = {"scalar",     "avx2", "avxvnni",  "avx512",  "avx512vnni",
                                  "avx512bf16", "neon", "neonfp16", "neondot", "neoni8mm"};

constexpr unsigned bit(Isa isa) { return 1U << static_cast<unsigned>(isa); }

#if defined(__x86_64__)

constexpr Isa kKnown[] = {Isa::kScalar, Isa::kAvx2,       Isa::kAvxVnni,
                          Isa::kAvx512, Isa::kAvx512Vnni, Isa::kAvx512Bf16};

struct Cpuid {
  Cpuid(unsigned leaf, unsigned subleaf) { __get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx); }
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

// The compiler's checks also ask whether the operating system saves the wide registers.
unsigned detect() {
  unsigned found = bit(Isa::kScalar);
  const bool f16c = (Cpuid(1, 0).ecx & bit_F16C) != 0;
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !f16c) return found;
  found |= bit(Isa::kAvx2);
#ifdef MARQUET_EMULATE_ISA
  for (const Isa isa : kKnown) found |= bit(isa);
#endif
  constexpr unsigned kAvxVnniBit = 1U << 4;
  if ((Cpuid(7, 1).eax & kAvxVnniBit) != 0) found |= bit(Isa::kAvxVnni);
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl")) {
    return found;
  }
  found |= bit(Isa::kAvx512);
  if (!__builtin_cpu_supports("avx512vnni")) return found;
  found |= bit(Isa::kAvx512Vnni);
  if (__builtin_cpu_supports("avx512bf16")) found |= bit(Isa::kAvx512Bf16);
  return found;
}

#elif defined(__aarch64__)

constexpr Isa kKnown[] = {Isa::kScalar, Isa::kNeon, Isa::kNeonFp16, Isa::kNeonDot, Isa::kNeonI8mm};

unsigned detect() {
  unsigned found = bit(Isa::kScalar) | bit(Isa::kNeon);
  const unsigned long features = getauxval(AT_HWCAP);
  if ((features & HWCAP_ASIMDHP) != 0) found |= bit(Isa::kNeonFp16);
  if ((features & HWCAP_ASIMDDP) == 0) return found;
  found |= bit(Isa::kNeonDot);
  if ((getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0) found |= bit(Isa::kNeonI8mm);
  return found;
}

#else

constexpr Isa kKnown[] = {Isa::kScalar};

unsigned detect() { return bit(Isa::kScalar); }

#endif

bool machine_has(Isa isa) {
  return (made_once([] { return detect(); }) & bit(isa)) != 0;
}

// A container may hide sysfs, and the C library knows no sizes on most Arm machines. A virtual machine may
// claim that all its cores share one cache, which would leave each far less than any real core has.
int64_t cache_size(int64_t in_sysfs, int sysconf_name, int64_t usual) {
  const int64_t size = in_sysfs > 0 ? in_sysfs : sysconf(sysconf_name);
  return size > 0 ? std::max(size, usual / 4) : usual;
}

}  // namespace

const char* isa_name(Isa isa) { return kNames[static_cast<unsigned>(isa)]; }

std::optional<Isa> isa_named(std::string_view name) {
  for (const Isa isa : kKnown) {
    if (name == isa_name(isa)) return isa;
  }
  return std::nullopt;
}

std::vector<Isa> known_isas() { return {std::begin(kKnown), std::end(kKnown)}; }

std::vector<Isa> machine_isas() {
  std::vector<Isa> isas = known_isas();
  std::erase_if(isas, [](Isa isa) { return !machine_has(isa); });
  return isas;
}

bool usable(Isa isa, Isa cap) { return isa <= cap && machine_has(isa); }

CacheSizes cache_sizes() {
  return made_once([] {
    const Topology topology = process_topology();
    return CacheSizes{.l1 = cache_size(topology.l1_bytes, _SC_LEVEL1_DCACHE_SIZE, 32 << 10),
                      .l2 = cache_size(topology.l2_bytes, _SC_LEVEL2_CACHE_SIZE, 512 << 10)};
  });
}

}  // namespace marquet::cpu
