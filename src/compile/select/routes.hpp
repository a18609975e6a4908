#pragma once

// How a tensor in one memory kind reaches the steps that read it: directly, by import or by a copy.

#include <span>
#include <string>

#include "compile/select/schedule.hpp"

namespace marquet {

// One operand that reads a value.
struct Demand {
  int32_t task = kNone;
  int32_t operand = 0;

  enum class Way : uint8_t { kDirect, kImport, kCopy, kNoWay };
  Way way = Way::kDirect;
  KindId kind = kHostKind;
  // Of the piece that it reads.
  Order order{};
  Multiples multiples{};
};

struct Source {
  ValueId value = kNone;
  KindId kind = kHostKind;
  const Task* producer = nullptr;    // Null for a caller's buffer.
  const Boundary* buffer = nullptr;  // Null for what a task makes.
  Multiples multiples{};
};

// Bytes that the task may touch past an operand in this kind.
int32_t padding_for(const Schedule& schedule, const Compiler& compiler, const Task& task,
                    const Operand& operand, KindId kind);

// Whether the host can read and write memory of this kind at all.
bool is_reachable(const MemoryKind::Traits& traits);

// The stride multiples in which a task writes an output: its own, or those of a reader if it accepts them and
// more readers are then spared a copy.
Multiples choose_multiples(const Schedule& schedule, const Task& producer, const Operand& output,
                           std::span<const Demand> demands, bool is_graph_output);

// Fills in each demand's way, with the fewest bytes copied, and returns how many times over the tensor moves.
int64_t route(const Schedule& schedule, const Compiler& compiler, const Source& source,
              std::span<Demand> demands);

// For a demand that route() gave a copy.
std::string why_copied(const Schedule& schedule, const Compiler& compiler, const Source& source,
                       const Demand& demand);

}  // namespace marquet
