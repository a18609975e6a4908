#pragma once

// Lets a run be cancelled inside a kernel whose time can grow faster than its operands' sizes.

#include <cstdint>

namespace marquet {

// While it lives, count_work() on this thread calls `checker.check()` now and then, which throws to end the
// run.
class Interruption {
 public:
  template <class Checker>
  explicit Interruption(const Checker& checker)
      : Interruption([](const void* self) { static_cast<const Checker*>(self)->check(); }, &checker) {}
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;
  ~Interruption();

 private:
  friend void count_work(int64_t operations);
  Interruption(void (*check)(const void*), const void* checker);

  void (*check_)(const void*);
  const void* checker_;
  Interruption* outer_;
  int64_t unchecked_ = 0;
};

// Notes roughly how many arithmetic operations come next. Never call it in a task of the thread pool.
void count_work(int64_t operations);

}  // namespace marquet
