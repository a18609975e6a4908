#include "runtime/result_memory.hpp"

#include <algorithm>
#include <list>
#include <utility>

#include "base/os/locks.hpp"
#include "base/scratch.hpp"

namespace marquet {
namespace {

struct Allocation {
  std::shared_ptr<void> memory;
  int64_t bytes = 0;
};
// Lists, so that giving one back can't fail, and so that it can be freed outside the lock.
using Allocations = std::list<Allocation>;

}  // namespace

// The spare allocations, from the one that was given back first.
class ResultMemory::Shelf {
 public:
  // The smallest that fits without much waste, or none.
  Allocations take(int64_t bytes) {
    Allocations taken;
    const BriefLock lock(this);
    auto best = spares_.end();
    for (auto spare = spares_.begin(); spare != spares_.end(); ++spare) {
      const bool fits = spare->bytes >= bytes && spare->bytes - bytes <= bytes / 2;
      if (fits && (best == spares_.end() || spare->bytes <= best->bytes)) best = spare;
    }
    if (best != spares_.end()) taken.splice(taken.end(), spares_, best);
    return taken;
  }

  void give_back(Allocations& given) {
    Allocations surplus;
    const BriefLock lock(this);
    if (given.front().bytes <= capacity_) spares_.splice(spares_.end(), given);
    trim(surplus);
  }

  void set_capacity(int64_t bytes) {
    Allocations surplus;
    const BriefLock lock(this);
    capacity_ = bytes;
    trim(surplus);
  }

 private:
  // A Loop takes memory in every turn, which would otherwise make room for any number.
  static constexpr size_t kMostSpares = 32;

  void trim(Allocations& surplus) {
    int64_t bytes = 0;
    for (const Allocation& spare : spares_) bytes += spare.bytes;
    while (bytes > capacity_ || spares_.size() > kMostSpares) {
      bytes -= spares_.front().bytes;
      surplus.splice(surplus.end(), spares_, spares_.begin());
    }
  }

  Allocations spares_;
  int64_t capacity_ = 0;
};

// Owns one allocation for as long as any tensor lies in it.
class ResultMemory::Loan {
 public:
  Loan(Allocations held, const std::shared_ptr<Shelf>& shelf) : held_(std::move(held)), shelf_(shelf) {}
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() {
    if (const std::shared_ptr<Shelf> shelf = shelf_.lock()) shelf->give_back(held_);
  }

 private:
  Allocations held_;
  std::weak_ptr<Shelf> shelf_;
};

Tensor ResultMemory::take(DType dtype, Shape shape, int64_t bytes, int64_t alignment) {
  constexpr int64_t kLeastBytes = 512 << 10;  // The C library reuses smaller blocks well.
  constexpr int64_t kCacheLine = 64;          // Any tensor starts on one.
  const bool is_large = bytes >= kLeastBytes;
  if (!is_large && alignment <= kCacheLine) return {dtype, std::move(shape)};
  std::shared_ptr<void> memory = is_large ? lend(bytes, alignment) : allocate_at_boundary(bytes, alignment);
  return {TensorView(dtype, memory.get(), std::move(shape)), std::move(memory)};
}

std::shared_ptr<void> ResultMemory::lend(int64_t bytes, int64_t alignment) {
  if (!shelf_) shelf_ = std::make_shared<Shelf>();
  Allocations held = shelf_->take(bytes);
  if (held.empty()) held.push_back({.memory = allocate_large(bytes, alignment), .bytes = bytes});
  taken_bytes_ += held.front().bytes;
  void* const start = held.front().memory.get();
  return {std::make_shared<Loan>(std::move(held), shelf_), start};
}

void ResultMemory::end_run(int64_t limit) {
  if (shelf_) shelf_->set_capacity(std::min(std::exchange(taken_bytes_, 0), limit));
}

}  // namespace marquet
