#include "compile/shape/allocate.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/interruption.hpp"

namespace marquet {
namespace {

int64_t align_up(int64_t offset, int64_t alignment) {
  return checked_add(offset, alignment - 1) / alignment * alignment;
}

// The blocks of one region, in the order in which they come to life.
class Arena {
 public:
  explicit Arena(std::vector<Block*> blocks) : blocks_(std::move(blocks)) {}

  int64_t pack() {
    if (!find_neighbours()) return pack_by_time();
    // No one order suits all graphs, so a few are tried until one is within 2% of what is live at once.
    std::vector<int32_t> order(blocks_.size());
    std::vector<int64_t> best;
    int64_t least = INT64_MAX;
    constexpr int kTries = 16;
    for (int attempt = 0; attempt < kTries && least - peak_ > peak_ / 50; ++attempt) {
      check_interruption();
      arrange(attempt, order);
      const int64_t size = pack_in_order(order);
      if (size >= least) continue;
      least = size;
      best = offsets_;
    }
    for (size_t i = 0; i < best.size(); ++i) blocks_[i]->offset = best[i];
    return least;
  }

 private:
  // Lists the blocks that live beside each one, unless there are so many that packing would take quadratic
  // time.
  bool find_neighbours() {
    int64_t budget = 64 * std::ssize(blocks_) + 100'000;
    neighbours_.resize(blocks_.size());
    crowd_.resize(blocks_.size());
    std::vector<int32_t> live;
    for (int32_t id = 0; id < std::ssize(blocks_); ++id) {
      std::erase_if(live, [&](int32_t other) { return blocks_[other]->last < blocks_[id]->first; });
      if ((budget -= std::ssize(live)) < 0) return false;
      neighbours_[id] = live;
      for (const int32_t other : live) neighbours_[other].push_back(id);
      live.push_back(id);
      int64_t bytes = 0;
      for (const int32_t other : live) bytes = checked_add(bytes, blocks_[other]->bytes);
      for (const int32_t other : live) crowd_[other] = std::max(crowd_[other], bytes);
      peak_ = std::max(peak_, bytes);
    }
    return true;
  }

  // Largest first; those of the fullest moments first; by time; and largest first again. Each of the last two
  // is repeated with whatever stuck out of it moved to the front.
  void arrange(int attempt, std::vector<int32_t>& order) const {
    if (attempt > 2 && attempt != 9) {
      std::stable_partition(order.begin(), order.end(), [&](int32_t id) {
        return offsets_[id] + blocks_[id]->bytes > peak_ + peak_ / 50;
      });
      return;
    }
    std::iota(order.begin(), order.end(), 0);
    if (attempt == 2) return;
    const auto rank = [&](int32_t id) {
      return std::pair(attempt == 1 ? crowd_[id] : 0, blocks_[id]->bytes);
    };
    std::stable_sort(order.begin(), order.end(), [&](int32_t a, int32_t b) { return rank(a) > rank(b); });
  }

  // Puts each block in the lowest gap between its neighbours that holds it.
  int64_t pack_in_order(const std::vector<int32_t>& order) {
    offsets_.assign(blocks_.size(), kNone);
    std::vector<std::pair<int64_t, int64_t>> taken;
    int64_t size = 0;
    for (const int32_t id : order) {
      taken.clear();
      for (const int32_t other : neighbours_[id]) {
        if (offsets_[other] != kNone)
          taken.emplace_back(offsets_[other], offsets_[other] + blocks_[other]->bytes);
      }
      std::sort(taken.begin(), taken.end());
      int64_t offset = 0;
      for (const auto& [start, end] : taken) {
        if (offset + blocks_[id]->bytes <= start) break;
        offset = std::max(offset, align_up(end, blocks_[id]->alignment));
      }
      offsets_[id] = offset;
      size = std::max(size, checked_add(offset, blocks_[id]->bytes));
    }
    return size;
  }

  // For very wide graphs: each block takes the smallest dead range that holds it, or new room.
  int64_t pack_by_time() {
    int64_t alignment = 1;
    for (const Block* block : blocks_) alignment = std::max(alignment, block->alignment);
    std::multimap<int64_t, int64_t> dead;                      // Size to offset.
    std::multimap<int32_t, std::pair<int64_t, int64_t>> live;  // Last event to size and offset.
    int64_t size = 0;
    for (Block* block : blocks_) {
      for (; !live.empty() && live.begin()->first < block->first; live.erase(live.begin()))
        dead.insert(live.begin()->second);
      std::pair range(align_up(block->bytes, alignment), size);
      if (const auto found = dead.lower_bound(range.first); found != dead.end()) {
        range = *found;
        dead.erase(found);
      } else {
        size = checked_add(size, range.first);
      }
      block->offset = range.second;
      live.emplace(block->last, range);
    }
    return size;
  }

  std::vector<Block*> blocks_;
  std::vector<std::vector<int32_t>> neighbours_;
  std::vector<int64_t> crowd_;  // The most bytes that are live at once during each block's life.
  std::vector<int64_t> offsets_;
  int64_t peak_ = 0;
};

}  // namespace

std::vector<int64_t> pack_blocks(std::vector<Block>& blocks, size_t regions) {
  std::vector<std::vector<Block*>> by_region(regions);
  for (Block& block : blocks) by_region[block.region].push_back(&block);
  std::vector<int64_t> bytes;
  bytes.reserve(regions);
  for (std::vector<Block*>& own : by_region) bytes.push_back(Arena(std::move(own)).pack());
  return bytes;
}

std::vector<int64_t> join_regions(std::vector<Block>& blocks, std::span<const Region> regions,
                                  std::span<const int64_t> region_bytes, size_t kinds) {
  // Two lanes never write one cache line.
  constexpr int64_t kLineBytes = 128;
  int64_t alignment = kLineBytes;
  for (const Block& block : blocks) alignment = std::max(alignment, block.alignment);
  std::vector<int64_t> bytes(kinds);
  std::vector<int64_t> starts(regions.size());
  for (size_t region = 0; region < regions.size(); ++region) {
    int64_t& end = bytes[regions[region].kind];
    starts[region] = align_up(end, alignment);
    end = checked_add(starts[region], region_bytes[region]);
  }
  for (Block& block : blocks) block.offset += starts[block.region];
  return bytes;
}

int64_t peak_live_bytes(const std::vector<Block>& blocks, size_t regions) {
  int32_t last = 0;
  for (const Block& block : blocks) last = std::max(last, block.last);
  std::vector<int64_t> ending(last + 1);
  int64_t total = 0;
  for (size_t region = 0; region < regions; ++region) {
    std::ranges::fill(ending, 0);
    int64_t live = 0;
    int64_t peak = 0;
    int32_t now = 0;
    for (const Block& block : blocks) {
      if (block.region != region) continue;
      for (; now < block.first; ++now) live -= ending[now];
      live = checked_add(live, block.bytes);
      ending[block.last] += block.bytes;
      peak = std::max(peak, live);
    }
    total = checked_add(total, peak);
  }
  return total;
}

}  // namespace marquet
