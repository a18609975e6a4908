#pragma once

// Under AddressSanitizer, lets the host's arena be touched only where a block is live. Otherwise nothing.

#include <span>

#include "compile/shape/plan.hpp"

namespace marquet {

// Before a run. What lanes share stays open throughout, if they overlap.
void poison_arena(const Plan& plan, std::span<std::byte> arena);
// Before an event. With work still queued, nothing more is closed off.
void poison_dead_blocks(const Plan& plan, std::span<std::byte> arena, int32_t event, bool queued);

}  // namespace marquet
