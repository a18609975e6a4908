#include "runtime/arena_poison.hpp"

#ifdef MARQUET_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#endif

namespace marquet {

#ifdef MARQUET_ADDRESS_SANITIZER

void poison_arena(const Plan& plan, std::span<std::byte> arena) {
  ASAN_POISON_MEMORY_REGION(arena.data(), arena.size());
  const Schedule& schedule = *plan.schedule;
  for (const Block& block : plan.blocks) {
    if (schedule.timeline.overlaps && schedule.regions[block.region] == Region() && !arena.empty())
      ASAN_UNPOISON_MEMORY_REGION(arena.data() + block.offset, block.bytes);
  }
}

void poison_dead_blocks(const Plan& plan, std::span<std::byte> arena, int32_t event, bool queued) {
  if (arena.empty()) return;
  const Timeline& timeline = plan.schedule->timeline;
  const Region own{.lane = timeline.overlaps ? timeline.lanes[event] : kNone};
  const auto is_own = [&](const Block& block) { return plan.schedule->regions[block.region] == own; };
  for (const Block& block : plan.blocks) {
    if (!queued && is_own(block)) ASAN_POISON_MEMORY_REGION(arena.data() + block.offset, block.bytes);
  }
  for (const Block& block : plan.blocks) {
    if (is_own(block) && block.first <= event && event <= block.last)
      ASAN_UNPOISON_MEMORY_REGION(arena.data() + block.offset, block.bytes);
  }
}

#else

void poison_arena(const Plan& /*plan*/, std::span<std::byte> /*arena*/) {}
void poison_dead_blocks(const Plan& /*plan*/, std::span<std::byte> /*arena*/, int32_t /*event*/,
                        bool /*queued*/) {}

#endif

}  // namespace marquet
