#include "runtime/caller_buffers.hpp"

#include "graph/views.hpp"

namespace marquet {

bool CallerBuffers::imports_descriptor(const TensorView& view, KindId importer) const {
  return importer != kNone && view.descriptor() >= 0 &&
         (compiler_->traits(importer).import_sources & kDescriptor) != 0;
}

void* CallerBuffers::import_buffer(const TensorView& view, KindId importer, bool read_only) {
  if (view.count() == 0) return nullptr;
  const SharedMemory memory{imports_descriptor(view, importer) ? kDescriptor : kHostPointer,
                            view.address(),
                            view.descriptor(),
                            view.descriptor_offset(),
                            extent_bytes(view),
                            read_only};
  return imports_.emplace_back(compiler_->kinds[importer]->import_buffer(memory)).get();
}

void CallerBuffers::attach(const Plan& plan, std::span<const TensorView* const> inputs,
                           std::span<const TensorView* const> outputs, std::span<void*> slots) {
  for (const OpenSlot& open : plan.buffer_slots) {
    const bool is_input = open.home == Piece::Home::kInput;
    const TensorView& view = *(is_input ? inputs : outputs)[open.index];
    slots[open.slot] = open.importer == kNone ? view.address() : import_buffer(view, open.importer, is_input);
    if (view.descriptor() < 0) continue;
    descriptors_.push_back({.slot = open.slot,
                            .descriptor = view.descriptor(),
                            .writes = !is_input,
                            .device_imports = imports_descriptor(view, open.importer)});
  }
}

void CallerBuffers::detach() {
  descriptors_.clear();
  imports_.clear();
}

}  // namespace marquet
