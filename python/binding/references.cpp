// A thread without the GIL never waits for it here, since the GIL's holder may be waiting for that thread. It
// leaves its list among the orphans, which Python's main thread or the next call frees.

#include "references.hpp"

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <utility>
#include <vector>

namespace marquet::python {

namespace nb = nanobind;

struct References::List {
  std::vector<nb::object> objects;
  List* next = nullptr;  // Among the orphans.
};

namespace {

using List = References::List;

constinit std::atomic<List*> orphans{nullptr};
// The interpreter doesn't go on to exit while any thread is between reading `exiting` and calling it.
constinit std::atomic<bool> exiting{false};
constinit std::atomic<int> callers{0};

int free_orphans(void* /*unused*/) {
  for (List* list = orphans.exchange(nullptr); list != nullptr;) delete std::exchange(list, list->next);
  return 0;
}

void drop(List* list) {
  if (list->objects.empty()) {
    delete list;
    return;
  }
  List* earlier = orphans.load();
  do {
    list->next = earlier;
  } while (!orphans.compare_exchange_weak(earlier, list));
  if (earlier != nullptr) return;
  ++callers;
  if (!exiting) Py_AddPendingCall(free_orphans, nullptr);
  --callers;
}

}  // namespace

void References::watch_exit() {
  pthread_atfork(nullptr, nullptr, [] { callers = 0; });
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([] {
    exiting = true;
    while (callers != 0) sched_yield();
  }));
}

References::~References() {
  if (list_.use_count() == 1) list_->objects.clear();
  list_.reset();
  if (orphans.load(std::memory_order_relaxed) != nullptr) free_orphans(nullptr);
}

std::shared_ptr<const void> References::keep(nb::handle object) {
  if (!list_) list_ = {new List, drop};
  list_->objects.push_back(nb::borrow(object));
  return list_;
}

}  // namespace marquet::python
