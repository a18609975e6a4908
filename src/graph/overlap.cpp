#include "graph/overlap.hpp"

#include "graph/storage.hpp"
#include "graph/views.hpp"

namespace marquet {
namespace {

// Addresses are in one space, and the offsets of each storage that has no address are in another.
const Storage* space_of(const TensorView& view) {
  return view.address() == nullptr ? Storage::of(view).get() : nullptr;
}

uintptr_t start_of(const TensorView& view) {
  return space_of(view) ? Storage::offset_of(view) : reinterpret_cast<uintptr_t>(view.address());
}

}  // namespace

bool start_together(const TensorView& a, const TensorView& b) {
  return space_of(a) == space_of(b) && start_of(a) == start_of(b);
}

bool may_overlap(const TensorView& a, const TensorView& b) {
  const auto end_of = [](const TensorView& view) { return start_of(view) + extent_bytes(view); };
  return a.count() > 0 && b.count() > 0 && space_of(a) == space_of(b) && start_of(a) < end_of(b) &&
         start_of(b) < end_of(a);
}

}  // namespace marquet
