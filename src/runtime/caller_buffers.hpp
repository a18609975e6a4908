#pragma once

#include <memory>
#include <span>
#include <vector>

#include "compile/shape/plan.hpp"
#include "runtime/cpu_brackets.hpp"

namespace marquet {

// Puts a run's inputs and outputs into its plan's slots, and holds what they were imported as.
class CallerBuffers {
 public:
  explicit CallerBuffers(const Compiler& compiler) : compiler_(&compiler) {}

  void attach(const Plan& plan, std::span<const TensorView* const> inputs,
              std::span<const TensorView* const> outputs, std::span<void*> slots);
  std::span<const DescriptorSlot> descriptors() const { return descriptors_; }
  // Once no device uses them any more.
  void detach();

 private:
  bool imports_descriptor(const TensorView& view, KindId importer) const;
  void* import_buffer(const TensorView& view, KindId importer, bool read_only);

  const Compiler* compiler_;
  std::vector<std::shared_ptr<void>> imports_;
  std::vector<DescriptorSlot> descriptors_;
};

}  // namespace marquet
