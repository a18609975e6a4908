// Giving up the GIL safely.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

namespace marquet::python {

// For a call that may give up the GIL and take it again. Before 3.14, Python ends a daemon thread that asks
// for the GIL at exit by unwinding its stack, which aborts the process in C++ frames. This parks the thread
// instead, as later versions do.
template <class Call>
auto parking_at_exit(Call call) {
  try {
    return call();
  } catch (abi::__forced_unwind&) {
    for (;;) pause();
  }
}

class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    parking_at_exit([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

}  // namespace marquet::python
