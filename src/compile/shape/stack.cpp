#include <algorithm>
#include <numeric>

#include "base/os/locks.hpp"
#include "compile/shape/allocate.hpp"

namespace marquet {
namespace {

int64_t sum(const std::vector<int64_t>& bytes) {
  return std::accumulate(bytes.begin(), bytes.end(), int64_t{0}, checked_add);
}

}  // namespace

// One packing's blocks from the bottom up, each with those below it that are live at the same time.
struct BlockStacker::Stack {
  // False if there are so many such pairs that a search is quicker.
  bool learn(const std::vector<Block>& blocks) {
    constexpr size_t kMostNeighbours = 64;
    order.resize(blocks.size());
    std::iota(order.begin(), order.end(), 0);
    const auto place = [&](int32_t id) { return std::tuple(blocks[id].offset, blocks[id].bytes, id); };
    std::ranges::sort(order, {}, place);
    std::vector<std::vector<int32_t>> lower(blocks.size());
    std::vector<int32_t> live;
    size_t pairs = 0;
    for (int32_t id = 0; id < std::ssize(blocks); ++id) {
      std::erase_if(live, [&](int32_t other) { return blocks[other].last < blocks[id].first; });
      if ((pairs += live.size()) > kMostNeighbours * (blocks.size() + kMostNeighbours)) return false;
      for (const int32_t other : live) {
        if (blocks[other].region != blocks[id].region) continue;
        const bool is_above = place(id) > place(other);
        lower[is_above ? id : other].push_back(is_above ? other : id);
      }
      live.push_back(id);
    }
    for (const int32_t id : order) {
      below.insert(below.end(), lower[id].begin(), lower[id].end());
      ends.push_back(static_cast<int32_t>(below.size()));
    }
    return true;
  }

  std::vector<int64_t> apply(std::vector<Block>& blocks, size_t regions) const {
    std::vector<int64_t> bytes(regions);
    int32_t next = 0;
    for (size_t place = 0; place < order.size(); ++place) {
      Block& block = blocks[order[place]];
      int64_t floor = 0;
      for (; next < ends[place]; ++next)
        floor = std::max(floor, blocks[below[next]].offset + blocks[below[next]].bytes);
      block.offset = checked_add(floor, block.alignment - 1) & -block.alignment;
      bytes[block.region] = std::max(bytes[block.region], checked_add(block.offset, block.bytes));
    }
    return bytes;
  }

  std::vector<int32_t> order;
  std::vector<int32_t> below;
  std::vector<int32_t> ends;  // Of each block's part of `below`.
  double slack = 1;           // The search's arenas over the peak of live bytes.
  std::shared_ptr<const Stack> earlier;
  int depth = 1;
};

std::vector<int64_t> BlockStacker::pack(std::vector<Block>& blocks, size_t regions) const {
  // A stack serves while it wastes no more than this beyond what its search did.
  constexpr double kMostWaste = 1.06;
  constexpr int64_t kNegligibleBytes = 64 << 10;
  constexpr int kMostStacks = 8;
  std::shared_ptr<const Stack> known;
  if (const BriefLock lock(this); latest_) known = latest_;
  const auto peak = static_cast<double>(std::max<int64_t>(peak_live_bytes(blocks, regions), 1));
  for (const Stack* stack = known.get(); stack != nullptr; stack = stack->earlier.get()) {
    std::vector<int64_t> bytes = stack->apply(blocks, regions);
    if (static_cast<double>(sum(bytes) - kNegligibleBytes) <= peak * stack->slack * kMostWaste) return bytes;
  }
  std::vector<int64_t> bytes = pack_blocks(blocks, regions);
  const auto stack = std::make_shared<Stack>();
  if (!stack->learn(blocks)) return bytes;
  // Padding to alignments is most of a small arena's slack, and doesn't grow with it.
  stack->slack = std::max(static_cast<double>(sum(bytes) - kNegligibleBytes) / peak, 1.0);
  if (known && known->depth < kMostStacks) {
    stack->earlier = known;
    stack->depth = known->depth + 1;
  }
  const BriefLock lock(this);
  latest_ = stack;
  return bytes;
}

}  // namespace marquet
