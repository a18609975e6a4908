#include "compile/select/state_moves.hpp"

#include <algorithm>
#include <unordered_map>

#include "compile/select/routes.hpp"

namespace marquet {
namespace {

struct Use {
  const Task* task = nullptr;
  const Operand* operand = nullptr;
};

struct ValueUses {
  Use writer;
  std::vector<Use> readers;
};

// The kind in which the fewest bytes pass to and from the host.
KindId kind_for(const ValueUses& before, const ValueUses& after, const Compiler& compiler) {
  const KindId kind = compiler.kinds_of[after.writer.task->backend][0];
  const MemoryKind::Traits& traits = compiler.traits(kind);
  const auto is_there = [&](const Use& use) { return compiler.can_use(use.task->backend, kind); };
  if (!is_reachable(traits)) return kHostKind;
  // Such a device shares a state in host memory with its other readers, and one in its own with none.
  const bool suits =
      (traits.import_sources & kHostPointer) != 0
          ? std::ranges::all_of(before.readers, is_there) && std::ranges::all_of(after.readers, is_there)
          : before.readers.empty() || std::ranges::any_of(before.readers, is_there);
  return suits ? kind : kHostKind;
}

StateLayout layout_for(const Schedule& schedule, const ValueUses& before, const ValueUses& after, KindId kind,
                       const Compiler& compiler) {
  const auto [writer, output] = after.writer;
  StateLayout layout{.order = output->order,
                     .multiples = output->stride_multiples,
                     .padding = padding_for(schedule, compiler, *writer, *output, kind),
                     .can_append = writer->is_window && compiler.traits(kind).views};
  for (const ValueUses* value : {&before, &after}) {
    for (const auto [reader, input] : value->readers) {
      if (!compiler.can_use(reader->backend, kind)) continue;
      layout.padding =
          std::max<int64_t>(layout.padding, padding_for(schedule, compiler, *reader, *input, kind));
      if (writer->is_window && layout.multiples.empty()) layout.multiples = input->stride_multiples;
    }
  }
  return layout;
}

}  // namespace

std::vector<StateMove> find_state_moves(const Schedule& schedule, const Compiler& compiler) {
  const Graph& graph = schedule.graph;
  std::unordered_map<ValueId, ValueUses> uses;
  for (size_t port = 0; port < schedule.outputs.size(); ++port) {
    const int32_t input = schedule.outputs[port].buffer.follows;
    if (input == kNone) continue;
    uses.try_emplace(graph.inputs[input]);
    uses.try_emplace(graph.outputs[port]);
  }
  if (uses.empty()) return {};
  for (const Task& task : schedule.tasks) {
    for (const Operand& input : task.step.inputs) {
      if (uses.contains(input.value)) uses[input.value].readers.push_back({&task, &input});
    }
    for (const Operand& output : task.step.outputs) {
      if (uses.contains(output.value)) uses[output.value].writer = {&task, &output};
    }
  }
  std::vector<StateMove> moves;
  for (int32_t port = 0; port < std::ssize(schedule.outputs); ++port) {
    const int32_t input = schedule.outputs[port].buffer.follows;
    if (input == kNone) continue;
    const ValueUses& before = uses[graph.inputs[input]];
    const ValueUses& after = uses[graph.outputs[port]];
    const KindId kind = after.writer.task ? kind_for(before, after, compiler) : kHostKind;
    if (kind == schedule.inputs[input].buffer.memory.kind) continue;
    moves.push_back({.port = port, .kind = kind});
    if (kind != kHostKind) moves.back().layout = layout_for(schedule, before, after, kind, compiler);
  }
  return moves;
}

}  // namespace marquet
