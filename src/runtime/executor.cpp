#include "runtime/executor.hpp"

#include <algorithm>
#include <utility>

#include "base/interruption.hpp"
#include "graph/views.hpp"

#ifdef MARQUET_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#endif

namespace marquet {
namespace {

// Under AddressSanitizer, lets the host's arena be touched only where a block is live at this event.
// With work still queued, nothing more is closed off.
void poison_dead_ranges([[maybe_unused]] const Plan& plan, [[maybe_unused]] size_t action,
                        [[maybe_unused]] void* arena, [[maybe_unused]] int64_t bytes,
                        [[maybe_unused]] bool queued) {
#ifdef MARQUET_ADDRESS_SANITIZER
  if (arena == nullptr) return;
  if (!queued) ASAN_POISON_MEMORY_REGION(arena, bytes);
  const int32_t event = plan.actions[action].event;
  for (const Block& block : plan.blocks) {
    if (block.kind == kHostKind && block.first <= event && event <= block.last) {
      ASAN_UNPOISON_MEMORY_REGION(static_cast<std::byte*>(arena) + block.offset, block.bytes);
    }
  }
#endif
}

uint32_t lowest_bit(uint32_t bits) { return bits & ~(bits - 1); }

// Data that a kernel finds wrong, such as an index, came from the caller.
[[noreturn]] void blame_action(const ActionLabel& label, const Error& error) {
  const Fault fault = fault_of(error) == Fault::kInvalidModel ? Fault::kInvalidInput : fault_of(error);
  if (label.is_reference) fail(fault, "{}", error.what());
  fail(fault, "{} {}: {}", label.op, Quoted{label.name}, error.what());
}

}  // namespace

Executor::Executor(const Compiler& compiler, int threads)
    : compiler_(compiler),
      threads_(threads),
      arenas_(compiler.kinds.size()),
      buffers_(compiler),
      unplanned_(compiler.options.limits.memory_bytes) {
  for (const ChosenBackend& chosen : compiler.backends) {
    queues_.push_back(chosen.backend ? chosen.backend->make_queue() : nullptr);
  }
}

void Executor::grow(KindId kind, int64_t bytes) {
  Arena& arena = arenas_[kind];
  // A decoder needs a little more with every token.
  bytes = std::max(
      {bytes, std::min(arena.bytes + arena.bytes / 4, compiler_.options.limits.memory_bytes), int64_t{1}});
  ++generation_;
  arena.imports.clear();
  arena.imports.resize(arenas_.size());
  arena.buffer.reset();
  arena.bytes = 0;
  constexpr int64_t kPage = 4096;
  arena.buffer = kind == kHostKind ? allocate_large(bytes, std::max(compiler_.import_alignment, kPage))
                                   : compiler_.kinds[kind]->allocate(bytes);
  arena.bytes = bytes;
}

void* Executor::arena_as(KindId kind, KindId importer) {
  Arena& arena = arenas_[kind];
  if (importer == kNone) return arena.buffer.get();
  if (!arena.imports[importer]) {
    const uint32_t source =
        lowest_bit(compiler_.traits(kind).export_sources & compiler_.traits(importer).import_sources);
    arena.imports[importer] = compiler_.kinds[importer]->import_buffer(
        compiler_.kinds[kind]->export_buffer(arena.buffer.get(), arena.bytes, source));
  }
  return arena.imports[importer].get();
}

void Executor::take_up(BoundPlan& bound) {
  const Plan& plan = *bound.plan;
  for (const OpenSlot& open : plan.arena_slots) {
    const Arena& arena = arenas_[open.index];
    if (!arena.buffer || arena.bytes < plan.arena_bytes[open.index])
      grow(open.index, plan.arena_bytes[open.index]);
  }
  bound.slots = plan.slots;
  for (const OpenSlot& open : plan.arena_slots) bound.slots[open.slot] = arena_as(open.index, open.importer);
  bound.generation = generation_;
}

void Executor::wait() {
  if (pending_ != nullptr) std::exchange(pending_, nullptr)->wait();
}

void Executor::bracket(const Plan& plan, const Action& action) {
  const auto operands =
      std::span(plan.locations).subspan(action.first_location, action.input_count + action.output_count);
  if (brackets_.must_close_for(operands)) {
    wait();
    brackets_.close();
  }
  if (!action.hands_over) brackets_.open_for(operands, action.queue == kNone);
}

void Executor::run_actions(const BoundPlan& bound, Frame& frame, const RunControl& control) {
  const Plan& plan = *bound.plan;
  for (size_t index = 0; index < plan.actions.size(); ++index) {
    const Action& action = plan.actions[index];
    check_interruption();
    frame.queue = action.queue == kNone ? nullptr : queues_[action.queue].get();
    // Only one queue has work at a time, and it keeps its order, so the plan's lifetimes hold as they are.
    if (pending_ != frame.queue) wait();
    if (!brackets_.empty()) bracket(plan, action);
    poison_dead_ranges(plan, index, arenas_[kHostKind].buffer.get(), arenas_[kHostKind].bytes,
                       pending_ != nullptr);
    pending_ = frame.queue;
    frame.operands = plan.locations.data() + action.first_location;
    frame.input_count = action.input_count;
    frame.output_count = action.output_count;
    const double start = control.profile ? control.elapsed() : 0;
    try {
      action.kernel->run(frame);
    } catch (const Error& error) {
      blame_action(label_of(plan, action), error);
    }
    if (control.profile == nullptr) continue;
    wait();
    const double seconds = control.elapsed() - start;
    const ActionLabel& label = bound.labels[index];
    control.profile->push_back({label.name, std::string(label.op), compiler_.backends[label.backend].name,
                                label.kernel, start, seconds, label.flops});
  }
  wait();
}

void Executor::execute(BoundPlan& bound, std::span<const TensorView* const> inputs,
                       std::span<const TensorView* const> outputs, const RunControl& control) try {
  if (bound.generation != generation_) take_up(bound);
  const Plan& plan = *bound.plan;
  buffers_.attach(plan, inputs, outputs, bound.slots);
  for (const DescriptorSlot& slot : buffers_.descriptors()) brackets_.add(slot);
  Frame frame{.slots = bound.slots.data(), .threads = threads_, .unplanned = &unplanned_};
  if (control.profile && bound.labels.empty()) bound.labels = labels_of(plan);
  run_actions(bound, frame, control);
  brackets_.clear();
  buffers_.detach();
} catch (...) {
  try {
    wait();
  } catch (...) {  // NOLINT(bugprone-empty-catch): the first error is the one to report.
  }
  brackets_.clear();
  buffers_.detach();
  throw;
}

}  // namespace marquet
