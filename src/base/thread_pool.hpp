#pragma once

#include <cstdint>
#include <type_traits>

namespace marquet {

// The threads that a model may use: the caller's, plus helpers from one pool that the process shares.
// Helpers spin briefly between jobs and then sleep. Cheap to copy, and safe to use from many threads.
class Threads {
 public:
  explicit Threads(int count = 1) : count_(count) {}

  int count() const { return count_; }

  // Calls `body(task, worker)` once for each task in [0, tasks) and returns when all have ended.
  // `worker` is below count(), and no two calls run at once with the same one, so it can index scratch.
  // Any worker may get any task, so results must not depend on which. `body` must not throw.
  // Allocates nothing once the helpers have started.
  template <class Body>
  void for_each(int64_t tasks, Body&& body) const {
    if (count_ == 1 || tasks <= 1) {
      for (int64_t task = 0; task < tasks; ++task) body(task, 0);
      return;
    }
    using Closure = std::remove_reference_t<Body>;
    const Task call = [](const void* closure, int64_t task, int worker) {
      (*static_cast<const Closure*>(closure))(task, worker);
    };
    dispatch(tasks, call, &body);
  }

 private:
  using Task = void (*)(const void* closure, int64_t task, int worker);
  void dispatch(int64_t tasks, Task call, const void* closure) const;

  int count_;
};

}  // namespace marquet
