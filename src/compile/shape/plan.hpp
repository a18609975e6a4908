#pragma once

// A segment's immutable plan for one set of shapes, and the bind stage that makes it.

#include <memory>
#include <string>
#include <vector>

#include "compile/select/schedule.hpp"

namespace marquet {

struct Action {
  std::unique_ptr<const Kernel> kernel;
  int32_t first_location = 0;
  int32_t input_count = 0;
  int32_t output_count = 0;
  BackendId queue = kNone;  // The backend whose queue it uses; kNone for work that the host does.
  bool hands_over = false;  // It only tells a memory kind that bytes which it sees have changed.
};

// For errors and profiles.
struct ActionLabel {
  std::string name;
  std::string_view op;
  std::string kernel;
  BackendId backend = kNone;
  int32_t event = 0;
  double flops = 0;
};

// A slot that is filled when a context takes up the plan (an arena) or at each run (a caller's buffer).
struct OpenSlot {
  int32_t slot = 0;
  Piece::Home home = Piece::Home::kArena;
  int32_t index = 0;        // The arena's kind, or the port.
  KindId importer = kNone;  // The kind that sees it, if not its own.
};

struct Plan {
  std::vector<Action> actions;
  std::vector<ActionLabel> labels;
  std::vector<Location> locations;
  std::vector<void*> slots;  // With the constants' filled in.
  std::vector<OpenSlot> arena_slots;
  std::vector<OpenSlot> buffer_slots;
  std::vector<std::shared_ptr<const void>> constants;
  std::vector<int64_t> arena_bytes;  // Per kind.
  std::vector<Block> blocks;
  // Types, and the elements of those that were folded, which no action writes.
  std::vector<Value> outputs;
};

Plan bind(Schedule schedule, const PlanRequest& request, Compiler& compiler);

}  // namespace marquet
