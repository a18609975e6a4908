#pragma once

// The cores that this process may use.

#include <sched.h>

#include <cstdint>
#include <string>

namespace marquet {

// Those of the main thread and of the calling one. Affinity belongs to threads, and an application that pins
// one of them doesn't mean to confine the rest.
cpu_set_t process_cores();

// Whole cores allowed by the tightest CPU quota on the process's control group and those above it, in either
// version of cgroups; INT32_MAX if there is none. `root` is put before every path.
int64_t cores_in_quota(const std::string& root = {});

// How many of the threads asked for can run at once. For 0, one for each strong core (see topology.hpp)
// that affinity and quota allow.
int usable_threads(int asked);

}  // namespace marquet
