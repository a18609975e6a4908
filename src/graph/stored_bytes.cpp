#include "graph/stored_bytes.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "base/os/locks.hpp"

namespace marquet {

StoredBytes::Held StoredBytes::held(Tensor tensor) {
  const auto owner = std::make_shared<const Tensor>(std::move(tensor));
  return {owner, static_cast<const std::byte*>(owner->address())};
}

StoredBytes::Held StoredBytes::hold() const {
  {
    const BriefLock lock(this);
    if (!restore_) return resident_;
    if (Held shared = in_use_.lock()) return shared;
  }
  Tensor memory(DType::kUint8, {size_});
  (*restore_)(static_cast<std::byte*>(memory.address()));
  Held restored = held(std::move(memory));
  const BriefLock lock(this);
  in_use_ = restored;
  return restored;
}

bool StoredBytes::is_released() const {
  const BriefLock lock(this);
  return restore_ != nullptr;
}

bool StoredBytes::can_release() const {
  constexpr int64_t kWorthReleasing = int64_t{16} << 10;
  return size_ >= kWorthReleasing && !origin_.mapped && !is_released();
}

void StoredBytes::release(Restore restore) const {
  if (!can_release()) return;
  auto kept = std::make_unique<const Restore>(std::move(restore));
  Held freed_after_lock;
  const BriefLock lock(this);
  if (restore_) return;
  restore_ = std::move(kept);
  in_use_ = resident_;
  freed_after_lock = std::move(resident_);
}

void StoredBytes::drop_pages() const {
  constexpr int64_t kWorthACall = int64_t{64} << 10;
  if (origin_.mapped && size_ >= kWorthACall) discard_pages(resident_.get(), size_);
}

void discard_pages(const std::byte* start, int64_t size) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const auto lead = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(start) % page);
  const int64_t whole = (size - lead) / page * page;
  if (whole > 0) madvise(const_cast<std::byte*>(start) + lead, whole, MADV_DONTNEED);
}

}  // namespace marquet
