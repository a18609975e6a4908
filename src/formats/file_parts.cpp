#include "formats/file_parts.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/scratch.hpp"

namespace marquet {
namespace {

// Less than a page can't be given back, and a copy is aligned.
constexpr int64_t kLeastOwned = 4096;

}  // namespace

FileParts::Owners::const_iterator FileParts::first_after(const std::byte* address) const {
  const auto next = owners_.upper_bound(address);
  if (next == owners_.begin()) return next;
  const auto before = std::prev(next);
  return before->first + before->second->size() > address ? before : next;
}

std::shared_ptr<const StoredBytes> FileParts::take(std::span<const std::byte> range) {
  const int64_t size = std::ssize(range);
  const auto next = first_after(range.data());
  const bool overlaps = next != owners_.end() && next->first < range.data() + size;
  if (overlaps && next->first == range.data() && next->second->size() == size) return next->second;
  if (overlaps || sealed_) return std::make_shared<StoredBytes>(copy(range), size, StoredBytes::Origin());
  if (size < kLeastOwned)
    return std::make_shared<StoredBytes>(copy_small(range), size, StoredBytes::Origin());
  // It runs when the owner has been released, or when nothing of the file is read any more.
  const auto discard = [memory = memory_, size](const std::byte* start) mutable {
    discard_pages(start, size);
    memory.reset();
  };
  auto owner =
      std::make_shared<StoredBytes>(StoredBytes::Held(range.data(), discard), size, StoredBytes::Origin());
  return owners_.emplace_hint(next, range.data(), std::move(owner))->second;
}

void FileParts::reserve(std::span<const std::byte> range) {
  if (sealed_ || std::ssize(range) < kLeastOwned) return;
  const auto next = first_after(range.data());
  if (next == owners_.end() || next->first >= range.data() + range.size()) take(range);
}

StoredBytes::Held FileParts::hold(std::span<const std::byte> range) const {
  struct Holder {
    std::shared_ptr<const void> memory;
    std::vector<StoredBytes::Held> parts;
  };
  const auto holder = std::make_shared<Holder>(Holder{memory_, {}});
  const std::byte* end = range.data() + range.size();
  for (auto owner = first_after(range.data()); owner != owners_.end() && owner->first < end; ++owner) {
    if (owner->second->is_released()) return copy(range);
    // Another thread may have released it meanwhile.
    if (holder->parts.emplace_back(owner->second->hold()).get() != owner->first) return copy(range);
  }
  return {holder, range.data()};
}

StoredBytes::Held FileParts::copy_small(std::span<const std::byte> range) {
  constexpr size_t kAlignment = 16;
  constexpr size_t kBlockBytes = size_t{32} << 10;
  const size_t size = (range.size() + kAlignment - 1) / kAlignment * kAlignment;
  if (size > room_.size()) {
    // A tensor that lists its elements is a file of its own, and its only part.
    const size_t bytes = block_ ? kBlockBytes : size;
    block_ = allocate_aligned(static_cast<int64_t>(bytes));
    room_ = {static_cast<std::byte*>(block_.get()), bytes};
  }
  std::copy(range.begin(), range.end(), room_.begin());
  return {block_, std::exchange(room_, room_.subspan(size)).data()};
}

StoredBytes::Held FileParts::copy(std::span<const std::byte> range) const {
  const std::shared_ptr<void> memory = allocate_aligned(std::ssize(range));
  auto* target = static_cast<std::byte*>(memory.get());
  const std::byte* next = range.data();
  const std::byte* end = next + range.size();
  for (auto owner = first_after(next); owner != owners_.end() && owner->first < end; ++owner) {
    const auto& [start, stored] = *owner;
    const std::byte* from = std::max(next, start);
    target = std::copy(next, from, target);
    next = std::min(end, start + stored->size());
    target = std::copy_n(stored->hold().get() + (from - start), next - from, target);
  }
  std::copy(next, end, target);
  return {memory, static_cast<const std::byte*>(memory.get())};
}

}  // namespace marquet
