#pragma once

#include <algorithm>

#include "base/interruption.hpp"
#include "base/thread_pool.hpp"

namespace marquet {

// Calls `body(first, end, worker)` for ranges of at most `each` that cover [0, count), on all the threads,
// and checks for an interruption now and then. `body` must not throw.
template <class Body>
void for_each_range(const Threads& threads, int64_t count, int64_t each, const Body& body) {
  const int64_t between_checks = 64 * each * threads.count();
  for (int64_t start = 0; start < count; start += between_checks) {
    if (start > 0) check_interruption();
    const int64_t end = std::min(count, start + between_checks);
    threads.for_each((end - start + each - 1) / each, [&](int64_t task, int worker) {
      const int64_t first = start + task * each;
      body(first, std::min(end, first + each), worker);
    });
  }
}

}  // namespace marquet
