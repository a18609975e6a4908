#pragma once

// The kinds of core that a machine has, as Linux describes them in sysfs.

#include <sched.h>

#include <cstdint>
#include <string>

namespace marquet {

// It describes the strong cores among some CPUs: those with at least half the capacity of the best. A little
// core would add less than it costs to wait for its last task.
struct Topology {
  // The hardware threads of one core count once, since they share its vector units and caches.
  int cores = 0;
  // The least data cache that one of them has, with a cluster's cache divided among its cores. 0 if not
  // known.
  int64_t l1_bytes = 0;
  int64_t l2_bytes = 0;
  // With more threads than this, some must run on cores that are clearly slower than the best.
  int most_equal_threads = INT32_MAX;
};

// `root` is put before every path. CPUs of which sysfs says nothing count as equal cores.
Topology read_topology(const cpu_set_t& cpus, const std::string& root = {});

// That of process_cores(). It is read once, unless they change.
Topology process_topology();

}  // namespace marquet
