#pragma once

#include <memory>
#include <span>
#include <vector>

#include "compile/shape/plan.hpp"
#include "graph/storage.hpp"
#include "runtime/cpu_brackets.hpp"

namespace marquet {

// A memory kind has refused to import a buffer, so the segment must be planned again with a copy.
struct ImportRefused {
  KindId of_plain_memory = kNone;  // That kind, unless the buffer has a Storage, which remembers it.
};

// What the kind has made of the tensor's storage, which it is asked for only once.
std::shared_ptr<const Storage::Import> import_once(const TensorView& view, KindId importer, Access access,
                                                   const Compiler& compiler);

// Puts a run's inputs and outputs into its plan's slots, and holds what they were imported as.
class CallerBuffers {
 public:
  explicit CallerBuffers(const Compiler& compiler) : compiler_(&compiler) {}

  // May throw ImportRefused. detach() must follow, also after an exception.
  void attach(const Plan& plan, std::span<const TensorView* const> inputs,
              std::span<const TensorView* const> outputs, std::span<void*> slots);
  // The plan's, moved to where each tensor starts in its slot's buffer.
  std::span<const Location> locations() const { return locations_; }
  std::span<const DescriptorSlot> descriptors() const { return descriptors_; }
  // For a run that has ended while a device still uses them: the caller may rewrite them from here on.
  void abandon();
  // Once no device uses them any more.
  void detach();

 private:
  Address place(const Plan& plan, const OpenSlot& open, const TensorView& view);
  Address import_storage(const TensorView& view, KindId importer, Access access, const std::string& name);

  const Compiler* compiler_;
  std::vector<std::shared_ptr<const void>> imports_;
  std::vector<DescriptorSlot> descriptors_;
  std::span<const Location> locations_;
  std::vector<int64_t> starts_;  // Per slot. Empty while all are 0.
  std::vector<Location> moved_;
  const void* reader_ = nullptr;  // Its name among the readers of lasting imports, if it is one.
};

}  // namespace marquet
