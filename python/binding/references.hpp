// References to Python objects that the library's threads may let go of.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>

namespace marquet::python {

// Keeps objects alive for as long as it lives, or any copy of what keep() returned. Its own members need the
// GIL. The copies don't: they can be dropped on any thread, also while the interpreter exits or after it has.
class References {
 public:
  References() = default;
  References(const References&) = delete;
  References& operator=(const References&) = delete;
  ~References();

  // Call once, before the rest.
  static void watch_exit();

  std::shared_ptr<const void> keep(nanobind::handle object);

  struct List;

 private:
  std::shared_ptr<List> list_;
};

}  // namespace marquet::python
