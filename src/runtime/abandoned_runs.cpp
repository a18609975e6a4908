#include "runtime/abandoned_runs.hpp"

#include <algorithm>

#include "base/os/locks.hpp"
#include "graph/overlap.hpp"

namespace marquet {
namespace {

struct Entry {
  std::weak_ptr<const AbandonedRun> run;
  std::weak_ptr<const Dispatcher> dispatcher;
};

constinit std::atomic<bool> has_entries = false;

// Under its BriefLock.
std::vector<Entry>& entries() {
  return *made_once([] { return std::make_unique<std::vector<Entry>>(); });
}

bool may_write(const AbandonedRun& run, std::span<const TensorView* const> tensors) {
  return std::ranges::any_of(tensors, [&](const TensorView* tensor) {
    return tensor != nullptr && std::ranges::any_of(run.outputs, [&](const TensorView& output) {
             return may_overlap(output, *tensor);
           });
  });
}

void await_runs(const Engine* engine, std::span<const TensorView* const> inputs,
                std::span<const TensorView* const> outputs) {
  if (!has_entries) return;
  std::vector<Entry>& all = entries();
  std::vector<Entry> known;
  {
    const BriefLock lock(&all);
    std::erase_if(all, [](const Entry& entry) { return entry.dispatcher.expired(); });
    has_entries = !all.empty();
    known = all;
  }
  for (const Entry& entry : known) {
    const std::shared_ptr<const Dispatcher> dispatcher = entry.dispatcher.lock();
    const std::shared_ptr<const AbandonedRun> run = entry.run.lock();
    if (dispatcher && run &&
        (run->engine.get() == engine || may_write(*run, inputs) || may_write(*run, outputs))) {
      dispatcher->await_devices();
    }
  }
}

}  // namespace

void abandon(const std::shared_ptr<Dispatcher>& dispatcher, const std::shared_ptr<const AbandonedRun>& run) {
  std::vector<Entry>& all = entries();
  {
    const BriefLock lock(&all);
    all.push_back({run, dispatcher});
    has_entries = true;
  }
  dispatcher->abandon(run);
}

void await_abandoned_runs(const Engine& engine, std::span<const TensorView* const> inputs,
                          std::span<const TensorView* const> outputs) {
  await_runs(&engine, inputs, outputs);
}

void await_abandoned_writes(std::span<const TensorView* const> tensors) { await_runs(nullptr, tensors, {}); }

}  // namespace marquet
