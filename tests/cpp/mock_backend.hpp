#pragma once

// Backends and memory kinds with any mix of capabilities, which check that the planner keeps its side.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "compile/compiler.hpp"

namespace marquet::testing {

// What the mock kinds and backends of one model have seen.
struct Meter {
  int64_t moved_bytes = 0;  // Written by copies, with staging. Blind to copies from a mapping to the host.
  int64_t queued = 0;       // Steps that have not been waited for.
  int64_t in_place_steps = 0;
  int64_t imports = 0;
  int64_t descriptor_imports = 0;
  std::vector<std::span<const std::byte>> mappings;
};

// Steps for `padded_op` overwrite 16 bytes past their outputs.
MemoryKindPtr mock_kind(MemoryKind::Traits traits, std::shared_ptr<Meter> meter, std::string padded_op = {});

// Runs Neg, Relu, Add and Sub on float32 tensors of one shape, and windows.
struct MockSpec {
  std::string name{};
  std::vector<MemoryKindPtr> kinds{};
  std::vector<std::string> refused_ops{};
  std::vector<std::string> failed_nodes{};  // Accepted, and then failed in lowering.
  bool deferred = false;                    // Does nothing until it is waited for.
  bool channels_last = false;
  bool has_copy_kernel = false;
  bool fuses_add_relu = false;
  AxisMask strided = 0;
  std::function<void(const std::string& node)> on_step{};
  int wait_microseconds = 0;  // What each wait for a deferred backend takes.
};
ChosenBackend mock_backend(MockSpec spec, std::shared_ptr<Meter> meter);

}  // namespace marquet::testing
