#pragma once

// A segment's immutable plan for one set of shapes.

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "compile/select/schedule.hpp"

namespace marquet {

class SizeClass;

struct Action {
  const Kernel* kernel = nullptr;
  int32_t first_location = 0;
  int32_t input_count = 0;
  int32_t output_count = 0;
  int32_t event = 0;
  BackendId queue = kNone;  // The backend whose queue it uses; kNone for work that the host does.
  bool hands_over = false;  // It only tells a memory kind that bytes which it sees have changed.
};

// A slot that is filled when a context takes up the plan (an arena) or at each run (a caller's buffer).
struct OpenSlot {
  int32_t slot = 0;
  Piece::Home home = Piece::Home::kArena;
  int32_t index = 0;        // The arena's kind, or the port.
  KindId importer = kNone;  // The kind that sees it, if not its own.
};

struct Plan {
  struct Result {
    TensorType type;
    ConstantPtr constant;  // For one that was folded, which no action writes.
  };

  std::shared_ptr<const SizeClass> size_class;  // Owns all that its shapes share.
  const Schedule* schedule = nullptr;
  std::vector<int64_t> values;  // Of the schedule's trace.

  std::vector<Action> actions;
  std::vector<Location> locations;
  std::vector<void*> slots;  // With the constants' filled in.
  std::span<const OpenSlot> arena_slots;
  std::span<const OpenSlot> buffer_slots;
  std::vector<int64_t> arena_bytes;  // Per kind.
  std::vector<Block> blocks;
  std::vector<Result> outputs;
  // Outputs that can't share their input's memory after all. If there are any, the plan must not be run.
  std::span<const int32_t> conflicts;

  // What is this shape's alone.
  std::vector<std::unique_ptr<Kernel>> kernels;
  std::vector<std::shared_ptr<const void>> constants;
  std::map<int32_t, std::string> kernel_names;  // By task, where they are not the selection's.
};

// For errors, profiles and reports.
struct ActionLabel {
  std::string name;
  std::string_view op;
  std::string kernel;
  BackendId backend = kNone;
  bool is_reference = false;  // Its errors name their node.
  double flops = 0;
};

// Without its flops.
ActionLabel label_of(const Plan& plan, const Action& action);
std::vector<ActionLabel> labels_of(const Plan& plan);
const std::string& kernel_name_of(const Plan& plan, int32_t task);
// The selection's graph, at the plan's shapes.
Graph graph_of(const Plan& plan);

}  // namespace marquet
