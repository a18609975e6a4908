#pragma once

// A state lies in the memory kind of the backend that uses it. A plan says when it doesn't yet.

#include <vector>

#include "compile/compiler.hpp"
#include "graph/layout.hpp"

namespace marquet {

struct Schedule;

// How a device's steps would have a state.
struct StateLayout {
  Order order{};
  std::vector<int64_t> multiples{};
  int64_t padding = 0;
  bool can_append = false;  // Its next value is a Concat that the planner may make a view.
};

struct StateMove {
  int32_t port = kNone;  // The output that is its next value.
  KindId kind = kHostKind;
  StateLayout layout{};
};

// It depends on the steps alone, so the plan that follows the moves has none.
std::vector<StateMove> find_state_moves(const Schedule& schedule, const Compiler& compiler);

}  // namespace marquet
