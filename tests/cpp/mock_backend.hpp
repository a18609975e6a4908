#pragma once

// Backends and memory kinds with any mix of capabilities, which check that the planner keeps its side.

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "compile/compiler.hpp"

namespace marquet::testing {

// A number that threads may change at once. It orders nothing, and so hides no race from ThreadSanitizer.
class Count {
 public:
  operator int64_t() const { return value_.load(std::memory_order_relaxed); }
  void operator+=(int64_t more) { value_.fetch_add(more, std::memory_order_relaxed); }
  void clear() { value_.store(0, std::memory_order_relaxed); }

 private:
  std::atomic<int64_t> value_ = 0;
};

// What the mock kinds and backends of one model have seen.
struct Meter {
  Count moved_bytes;  // Written by copies, with staging. Blind to copies from a mapping to the host.
  Count queued;       // Steps that have not been waited for.
  Count in_place_steps;
  Count transfers;
  Count imports;
  Count descriptor_imports;
  Count buffers;  // That have been allocated, and not freed.
};

struct MockDriver {
  bool is_coherent = true;  // If not, shared memory has a second copy, which only publish and refresh update.
  bool exports_read_only = false;
  std::function<void(const SharedMemory&)> on_share{};  // At each import and export. It may throw.
};

// Steps for `padded_op` overwrite 16 bytes past their outputs. An addressable kind must be its backend's only
// one.
MemoryKindPtr mock_kind(MemoryKind::Traits traits, std::shared_ptr<Meter> meter, std::string padded_op = {},
                        MockDriver driver = {});

// Runs Neg, Relu, Add and Sub on float32 tensors of one shape, and windows.
struct MockSpec {
  std::string name{};
  std::vector<MemoryKindPtr> kinds{};
  std::vector<std::string> refused_ops{};
  std::vector<std::string> failed_nodes{};  // Accepted, and then failed in lowering.
  bool is_host = false;                     // It shares the caller's thread, as cpu does.
  bool deferred = false;                    // Does nothing until it is waited for.
  bool channels_last = false;
  bool has_copy_kernel = false;
  bool fuses_add_relu = false;
  AxisMask strided = 0;
  std::vector<int64_t> stride_multiples{};  // By place in memory, for all operands. Steps overwrite the gaps.
  std::function<void(const std::string& node)> on_step{};
  std::function<void(const std::string& node)> on_work{};  // When a step computes, which may be deferred.
  std::function<void()> on_wait{};                         // Of a deferred backend, before it does its work.
};
ChosenBackend mock_backend(MockSpec spec, std::shared_ptr<Meter> meter);

}  // namespace marquet::testing
