#include "graph/overlap.hpp"

#include <optional>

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

// Two descriptors may name one file, and each has a mapping of its own.
bool lie_in_one_file(const TensorView& a, const TensorView& b) {
  if (a.descriptor() < 0 || b.descriptor() < 0) return false;
  const auto& file = Storage::of(a)->memory.file;
  return file.second != 0 && file == Storage::of(b)->memory.file;
}

// Bytes from the first element of `a` to that of `b`, if they lie in the same memory.
std::optional<int64_t> distance(const TensorView& a, const TensorView& b) {
  if (lie_in_one_file(a, b)) return b.descriptor_offset() - a.descriptor_offset();
  if (space_of(a) != space_of(b)) return std::nullopt;
  return static_cast<int64_t>(start_of(b) - start_of(a));
}

}  // namespace

bool start_together(const TensorView& a, const TensorView& b) { return distance(a, b) == 0; }

bool may_overlap(const TensorView& a, const TensorView& b) {
  const std::optional<int64_t> apart = a.count() > 0 && b.count() > 0 ? distance(a, b) : std::nullopt;
  return apart && *apart < extent_bytes(a) && *apart > -extent_bytes(b);
}

}  // namespace marquet
