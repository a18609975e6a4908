// What takes room in the arenas, and for how long.

#include <algorithm>

#include "compile/select/schedule.hpp"

namespace marquet {

void find_blocks(Schedule& schedule, const Compiler& compiler) {
  std::vector<Block>& blocks = schedule.blocks;
  const auto add = [&](KindId kind, ValueId value, int32_t at, Size bytes) {
    blocks.push_back({.kind = kind,
                      .value = value,
                      .first = at,
                      .last = at,
                      .alignment = compiler.traits(kind).alignment});
    schedule.block_bytes.push_back(bytes);
    return static_cast<int32_t>(blocks.size() - 1);
  };
  const auto touch = [&](PieceId id, int32_t at) {
    Piece& root = schedule.pieces[schedule.pieces[id].root];
    if (root.home != Piece::Home::kArena) return;
    if (root.block == kNone)
      root.block = add(root.kind, root.value, at, schedule.selection->bytes_of(root.value));
    blocks[root.block].last = at;
  };
  schedule.scratch.assign(schedule.tasks.size(), kNone);
  for (int32_t at = 0; at < std::ssize(schedule.events); ++at) {
    const Schedule::Event event = schedule.events[at];
    if (event.is_link) {
      touch(schedule.links[event.index].from, at);
      touch(schedule.links[event.index].to, at);
      continue;
    }
    const Task& task = schedule.tasks[event.index];
    for (const PieceId piece : schedule.pieces_of(task)) touch(piece, at);
    if (task.step.scratch_bytes > 0 || !task.is_fixed)
      schedule.scratch[event.index] =
          add(compiler.kinds_of[task.backend][0], kNone, at, task.step.scratch_bytes);
  }
  for (PieceId id = 0; id < std::ssize(schedule.pieces); ++id) {
    const Piece& piece = schedule.pieces[id];
    const int32_t index = schedule.root_of(id).block;
    if (index == kNone) continue;
    Block& block = blocks[index];
    block.alignment = std::max(block.alignment, compiler.traits(piece.kind).alignment);
    const auto reach_to = [&](Size elements, int32_t padding) {
      const Size end = piece.offset + elements * dtype_size(schedule.dtype(id)) + padding;
      schedule.block_bytes[index] = larger(schedule.block_bytes[index], end);
    };
    if (!piece.multiples.empty()) reach_to(extent_of(schedule.shape(id), piece.strides), 0);
    for (const Need& need : piece.needs) {
      block.alignment = std::max<int64_t>(block.alignment, need.alignment);
      if (need.padding == 0 && need.strides == nullptr && need.multiples.empty()) continue;
      reach_to(gaps_of(schedule.shape(id), piece.strides, need.order, need.multiples).reach, need.padding);
    }
  }
}

}  // namespace marquet
