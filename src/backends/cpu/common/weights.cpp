#include "backends/cpu/common/weights.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <new>

#include "base/memory_budget.hpp"
#include "base/message.hpp"
#include "base/os/locks.hpp"
#include "graph/convert.hpp"

namespace marquet::cpu {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

// Address space that is handed out from front to back, and returned when the last of its weights has gone.
class Slab {
 public:
  explicit Slab(size_t bytes)
      : size_(bytes),
        start_(mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
        next_(start_),
        room_(size_) {
    if (start_ == MAP_FAILED) throw std::bad_alloc();
    madvise(start_, size_, MADV_HUGEPAGE);
  }
  Slab(const Slab&) = delete;
  Slab& operator=(const Slab&) = delete;
  ~Slab() { munmap(start_, size_); }

  // Null if there is no room.
  void* take(size_t bytes) {
    void* taken = std::align(64, bytes, next_, room_);
    if (taken == nullptr) return nullptr;
    next_ = static_cast<std::byte*>(taken) + bytes;
    room_ -= bytes;
    return taken;
  }

  // Numbers the huge pages from the one that has the slab's start. Those up to what has been taken, and
  // perhaps more for a multiple of `together`, are then the caller's to populate.
  std::pair<size_t, size_t> claim_pages(size_t together) {
    const size_t first = claimed_pages_;
    const size_t needed = (lead() + size_ - room_ + kHugePage - 1) / kHugePage;
    if (needed > first) claimed_pages_ += (needed - first + together - 1) / together * together;
    return {first, claimed_pages_};
  }

  // It is only a hint, and changes no byte.
  void populate([[maybe_unused]] size_t page) const {
#ifdef MADV_POPULATE_WRITE
    const size_t begin = std::max(page * kHugePage, lead()) - lead();
    const size_t end = std::min((page + 1) * kHugePage - lead(), size_);
    if (begin + kHugePage == end)
      madvise(static_cast<std::byte*>(start_) + begin, kHugePage, MADV_POPULATE_WRITE);
#endif
  }

 private:
  size_t lead() const { return reinterpret_cast<uintptr_t>(start_) % kHugePage; }

  size_t size_;
  void* start_;
  void* next_;
  size_t room_;
  size_t claimed_pages_ = 0;
};

std::shared_ptr<void> take_memory(int64_t bytes, Threads threads) {
  constexpr int64_t kLeastBytes = 32 << 10;
  // Pages that are populated early may never be used.
  constexpr int kMostTogether = 4;
  if (bytes < kLeastBytes) return allocate_aligned(bytes);
  std::weak_ptr<Slab>& current = *made_once([] { return std::make_unique<std::weak_ptr<Slab>>(); });
  std::shared_ptr<Slab> slab;
  void* taken = nullptr;
  std::pair<size_t, size_t> pages;
  {
    const BriefLock lock(&current);
    slab = current.lock();
    taken = slab == nullptr ? nullptr : slab->take(bytes);
    if (taken == nullptr) {
      // The first is too small for a huge page, which a small model would not fill.
      current = slab =
          std::make_shared<Slab>(std::max<size_t>(bytes, slab == nullptr ? kHugePage / 2 : 16 * kHugePage));
      taken = slab->take(bytes);
    }
    pages = slab->claim_pages(std::min(threads.count(), kMostTogether));
  }
  // Threads that pack one layer would all wait for the same page, so they get one each instead.
  if (threads.count() > 1) {
    threads.for_each(static_cast<int64_t>(pages.second - pages.first),
                     [&](int64_t index, int) { slab->populate(pages.first + index); });
  }
  return {slab, taken};
}

}  // namespace

std::shared_ptr<void> allocate_weights(int64_t bytes, Threads threads) {
  std::shared_ptr<void> charge = MemoryBudget::charge(bytes);
  const auto owner = std::make_shared<std::pair<std::shared_ptr<void>, std::shared_ptr<void>>>(
      take_memory(bytes, threads), std::move(charge));
  return {owner, owner->first.get()};
}

Weights pack_weights(Lowering& lowering, const std::vector<ValueId>& constants, std::string_view tag,
                     int64_t count, const std::function<void(float*)>& fill) {
  return lowering.packed<float>(constants, tag, [&] {
    const auto packed = std::static_pointer_cast<float>(allocate_weights(checked_mul(count, sizeof(float))));
    fill(packed.get());
    for (const ValueId value : constants) {
      if (value != kNone) lowering.constant(value)->drop_pages();
    }
    return packed;
  });
}

Weights pack_floats(Lowering& lowering, ValueId constant, std::string_view tag, int64_t count,
                    const FloatPacker& pack, const PackOptions& options) {
  return lowering.packed<float>({constant}, tag, [&] {
    const Constant& source = *lowering.constant(constant);
    const bool is_float32 = lowering.type(constant).dtype == DType::kFloat32;
    const ConstantReader reader(source);
    std::vector<float> decoded(is_float32 && source.encoding() == Encoding::kPlain ? 0 : source.count());
    read_real_range(reader, lowering.type(constant), 0, std::ssize(decoded), decoded.data());
    const auto* weights = decoded.empty() ? reinterpret_cast<const float*>(reader.stored()) : decoded.data();
    const bool halves = options.keeps_float16 && source.encoding() == Encoding::kFloat16;
    const std::shared_ptr<void> packed =
        allocate_weights(checked_mul(count, halves ? sizeof(uint16_t) : sizeof(float)));
    std::vector<float> wide(halves ? count : 0);
    pack(weights, halves ? wide.data() : static_cast<float*>(packed.get()));
    if (halves) narrow_exactly(wide.data(), DType::kFloat16, static_cast<uint16_t*>(packed.get()), count);
    if (options.is_permutation && is_float32) {
      release_permuted(source, {.packed = packed,
                                .dtype = halves ? DType::kFloat16 : DType::kFloat32,
                                .count = count,
                                .first_copy = options.first_copy,
                                .pack = pack});
    }
    source.drop_pages();
    return std::static_pointer_cast<float>(packed);
  });
}

std::string quantization_tag(const TensorType& type) {
  const Quantization* given = type.quantization.get();
  if (given == nullptr) return {};
  return formatted(" {} {} {} {}", given->axis, given->block_size, hash_of(given->scales),
                   hash_of(given->zero_points));
}

Weights spread_weights(Lowering& lowering, ValueId constant, int64_t count) {
  if (constant == kNone) return nullptr;
  const Constant& stored = *lowering.constant(constant);
  const bool repeats = stored.count() != count;
  return pack_weights(lowering, {constant}, repeats ? formatted("spread {}", count) : "floats", count,
                      [&](float* to) {
                        ConstantReader(stored).read(0, stored.count(), to);
                        if (repeats) std::fill_n(to + 1, count - 1, to[0]);
                      });
}

}  // namespace marquet::cpu
