#include "graph/overlap.hpp"

#include "graph/views.hpp"

namespace marquet {

bool may_overlap(const TensorView& a, const TensorView& b) {
  const auto start = [](const TensorView& view) { return reinterpret_cast<uintptr_t>(view.address()); };
  const auto end = [&](const TensorView& view) { return start(view) + extent_bytes(view); };
  return a.count() > 0 && b.count() > 0 && start(a) < end(b) && start(b) < end(a);
}

}  // namespace marquet
