// The allocate stage: lifetimes, and offsets in one arena per memory kind.

#include <algorithm>
#include <map>
#include <numeric>

#include "base/interruption.hpp"
#include "compile/select/schedule.hpp"

namespace marquet {
namespace {

int64_t align_up(int64_t offset, int64_t alignment) {
  return checked_add(offset, alignment - 1) / alignment * alignment;
}

void find_blocks(Schedule& schedule, const Compiler& compiler) {
  std::vector<Block>& blocks = schedule.blocks;
  const auto touch = [&](PieceId id, int32_t at) {
    const Piece& piece = schedule.pieces[id];
    Piece& root = schedule.pieces[piece.root];
    if (root.home != Piece::Home::kArena) return;
    if (root.block == kNone) {
      root.block = static_cast<int32_t>(blocks.size());
      blocks.push_back({root.kind, root.value, schedule.type(piece.root).bytes(),
                        compiler.traits(root.kind).alignment, at});
    }
    blocks[root.block].last = at;
  };
  for (int32_t at = 0; at < std::ssize(schedule.events); ++at) {
    const Schedule::Event event = schedule.events[at];
    if (event.is_link) {
      touch(schedule.links[event.index].from, at);
      touch(schedule.links[event.index].to, at);
      continue;
    }
    Task& task = schedule.tasks[event.index];
    for (const PieceId piece : task.pieces) touch(piece, at);
    if (task.step.scratch_bytes == 0) continue;
    const KindId kind = compiler.kinds_of[task.backend][0];
    task.scratch = static_cast<int32_t>(blocks.size());
    blocks.push_back({kind, kNone, task.step.scratch_bytes, compiler.traits(kind).alignment, at, at});
  }
  for (PieceId id = 0; id < std::ssize(schedule.pieces); ++id) {
    const Piece& piece = schedule.pieces[id];
    if (schedule.root_of(id).block == kNone) continue;
    Block& block = blocks[schedule.root_of(id).block];
    block.alignment = std::max(block.alignment, compiler.traits(piece.kind).alignment);
    for (const Need& need : piece.needs) {
      block.alignment = std::max<int64_t>(block.alignment, need.alignment);
      if (need.padding == 0) continue;
      const TensorType& type = schedule.type(id);
      const int64_t end = piece.offset + extent_of(type.shape, piece.strides) * dtype_size(type.dtype);
      block.bytes = std::max(block.bytes, end + need.padding);
    }
  }
}

// The blocks of one kind, in the order in which they come to life.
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

void allocate(Schedule& schedule, const Compiler& compiler) {
  find_blocks(schedule, compiler);
  std::vector<std::vector<Block*>> by_kind(compiler.kinds.size());
  for (Block& block : schedule.blocks) by_kind[block.kind].push_back(&block);
  int64_t total = 0;
  for (std::vector<Block*>& blocks : by_kind) {
    total = checked_add(total, schedule.arena_bytes.emplace_back(Arena(std::move(blocks)).pack()));
  }
  const int64_t packed = compiler.packed_budget.held();
  if (total > compiler.options.limits.memory_bytes - packed) {
    fail(Fault::kLimit, "a run needs ", total, " bytes of working memory beside ", packed,
         " of packed weights, past the memory_bytes limit of ", compiler.options.limits.memory_bytes);
  }
}

}  // namespace marquet
