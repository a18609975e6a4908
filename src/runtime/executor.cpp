#include "runtime/executor.hpp"

#include <algorithm>
#include <utility>

#include "runtime/abandoned_runs.hpp"
#include "runtime/dispatcher.hpp"
#include "runtime/engine.hpp"

namespace marquet {
namespace {

bool have_owners(std::span<const TensorView* const> tensors) {
  return std::ranges::all_of(
      tensors, [](const TensorView* tensor) { return !tensor || tensor->count() == 0 || tensor->owner(); });
}

std::vector<TensorView> copies_of(std::span<const TensorView* const> tensors) {
  std::vector<TensorView> copies;
  for (const TensorView* tensor : tensors) {
    if (tensor != nullptr) copies.push_back(*tensor);
  }
  return copies;
}

}  // namespace

Executor::Executor(const Engine& engine)
    : engine_(engine),
      compiler_(engine.compiler()),
      arenas_(compiler_.kinds.size()),
      buffers_(compiler_),
      fork_generation_(fork_generation()) {}

Executor::~Executor() {
  if (dispatcher_) dispatcher_->dismiss();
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
  SharedArena& shared = arena.imports[importer];
  if (!shared.buffer) shared = compiler_.sharing.share(kind, arena.buffer, arena.bytes, importer);
  return shared.buffer.get();
}

void Executor::list_descriptors(BoundPlan& bound) const {
  bound.descriptors.clear();
  for (const OpenSlot& open : bound.plan->arena_slots) {
    const bool host_writes = compiler_.sharing.writer_of(open.index) == kHostKind;
    const KindId reader = host_writes ? compiler_.sharing.reader_of(open.index) : kHostKind;
    const int descriptor = arenas_[open.index].imports[reader].descriptor;
    if (descriptor < 0) continue;
    bound.descriptors.push_back({.slot = open.slot,
                                 .descriptor = descriptor,
                                 .writes = host_writes,
                                 .device_imports = open.importer != (host_writes ? kNone : kHostKind)});
  }
}

// A forked child would write the very pages of a descriptor that its parent does.
void Executor::drop_inherited_arenas() {
  fork_generation_ = fork_generation();
  for (Arena& arena : arenas_) {
    if (std::ranges::all_of(arena.imports, [](const SharedArena& shared) { return shared.descriptor < 0; }))
      continue;
    arena.imports.clear();
    arena = {};
    ++generation_;
  }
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
  list_descriptors(bound);
  bound.generation = generation_;
}

void Executor::add_to_profile(BoundPlan& bound, std::vector<StepTime>& profile) const {
  if (bound.labels.empty()) bound.labels = labels_of(*bound.plan);
  for (size_t index = 0; index < bound.labels.size(); ++index) {
    const ActionLabel& label = bound.labels[index];
    const auto [start, seconds] = dispatcher_->times()[index];
    profile.push_back({label.name, std::string(label.op), compiler_.backends[label.backend].name,
                       label.kernel, start, seconds, label.flops});
  }
}

bool Executor::try_to_abandon(std::span<const TensorView* const> inputs,
                              std::span<const TensorView* const> outputs) try {
  if (!have_owners(inputs) || !have_owners(outputs)) return false;
  const auto run = std::make_shared<AbandonedRun>(AbandonedRun{.engine = engine_.shared_from_this(),
                                                               .inputs = copies_of(inputs),
                                                               .outputs = copies_of(outputs),
                                                               .arenas = {},
                                                               .arena_imports = {},
                                                               .buffers = CallerBuffers(compiler_)});
  for (const Arena& arena : arenas_) {
    run->arenas.push_back(arena.buffer);
    for (const SharedArena& shared : arena.imports) run->arena_imports.push_back(shared.buffer);
  }
  abandon(dispatcher_, run);
  buffers_.abandon();
  std::swap(run->buffers, buffers_);
  for (Arena& arena : arenas_) {
    arena.imports.clear();
    arena = {};
  }
  ++generation_;
  dispatcher_ = nullptr;
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

void Executor::execute(BoundPlan& bound, std::span<const TensorView* const> inputs,
                       std::span<const TensorView* const> outputs, const RunControl& control) try {
  await_abandoned_runs(engine_, inputs, outputs);
  if (!dispatcher_) dispatcher_ = std::make_shared<Dispatcher>(compiler_, engine_.threads());
  if (fork_generation_ != fork_generation()) drop_inherited_arenas();
  if (bound.generation != generation_) take_up(bound);
  buffers_.attach(*bound.plan, inputs, outputs, bound.slots);
  descriptors_ = bound.descriptors;
  descriptors_.insert(descriptors_.end(), buffers_.descriptors().begin(), buffers_.descriptors().end());
  const Arena& host = arenas_[kHostKind];
  dispatcher_->run(
      {.plan = bound.plan,
       .slots = bound.slots,
       .locations = buffers_.locations(),
       .descriptors = descriptors_,
       .host_arena = {static_cast<std::byte*>(host.buffer.get()), static_cast<size_t>(host.bytes)}},
      control);
  buffers_.detach();
  if (control.profile) add_to_profile(bound, *control.profile);
} catch (...) {
  if (dispatcher_ && !(dispatcher_->is_busy() && try_to_abandon(inputs, outputs))) dispatcher_->join();
  buffers_.detach();
  throw;
}

}  // namespace marquet
