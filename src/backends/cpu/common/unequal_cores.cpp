#include "backends/cpu/common/unequal_cores.hpp"

#include "base/os/locks.hpp"
#include "base/os/topology.hpp"
#include "base/pool/scopes.hpp"

namespace marquet::cpu {

bool has_slow_threads(int threads) {
  // Tests meet both kinds of machine.
  if (SimulatedThreads::active()) return threads > 1 && threads % 2 == 1;
  return threads > made_once([] { return process_topology().most_equal_threads; });
}

}  // namespace marquet::cpu
