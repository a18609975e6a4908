#pragma once

// The allocate stage: an offset for each block in its kind's arena.

#include <memory>
#include <vector>

#include "compile/select/schedule.hpp"

namespace marquet {

// Searches for a tight packing of blocks that are in the order in which they come to life. Returns each
// region's bytes, and leaves offsets within the regions.
std::vector<int64_t> pack_blocks(std::vector<Block>& blocks, size_t regions);

// Puts the packed regions one after another in their arenas, and returns each kind's bytes.
std::vector<int64_t> join_regions(std::vector<Block>& blocks, std::span<const Region> regions,
                                  std::span<const int64_t> region_bytes, size_t kinds);

// The most bytes that are live at once, in each region, added up.
int64_t peak_live_bytes(const std::vector<Block>& blocks, size_t regions);

// Packs the blocks of one size class for each shape. A search takes as long as a small model's run, so it
// remembers which block lay above which, and stacks them so again while that stays tight. Thread-safe.
class BlockStacker {
 public:
  // As pack_blocks(). The blocks differ from call to call in their bytes alone.
  std::vector<int64_t> pack(std::vector<Block>& blocks, size_t regions) const;

 private:
  struct Stack;
  mutable std::shared_ptr<const Stack> latest_;
};

}  // namespace marquet
