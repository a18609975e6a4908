#pragma once

// Runs that ended, for a timeout or a hung device, while a device was still at work.

#include <memory>
#include <span>
#include <vector>

#include "runtime/caller_buffers.hpp"
#include "runtime/dispatcher.hpp"

namespace marquet {

class Engine;

// All that the device may still touch.
struct AbandonedRun {
  std::shared_ptr<const Engine> engine;
  std::vector<TensorView> inputs;
  std::vector<TensorView> outputs;
  std::vector<std::shared_ptr<void>> arenas;
  std::vector<std::shared_ptr<void>> arena_imports;
  CallerBuffers buffers;
};

// The dispatcher keeps the run until its devices are done, and then frees both. If it throws, nothing
// changed.
void abandon(const std::shared_ptr<Dispatcher>& dispatcher, const std::shared_ptr<const AbandonedRun>& run);

// Waits for the abandoned runs of this model, and for any that may still write one of these tensors. Throws
// as Dispatcher::await_devices() does.
void await_abandoned_runs(const Engine& engine, std::span<const TensorView* const> inputs,
                          std::span<const TensorView* const> outputs);
// Only for the latter.
void await_abandoned_writes(std::span<const TensorView* const> tensors);

}  // namespace marquet
