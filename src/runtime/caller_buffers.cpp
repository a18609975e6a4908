#include "runtime/caller_buffers.hpp"

#include <bit>
#include <utility>

#include "compile/lasting_imports.hpp"
#include "graph/views.hpp"
#include "runtime/device_tensor.hpp"

namespace marquet {
namespace {

using Writers = Storage::Writers;

bool imports_descriptor(const TensorView& view, const MemoryKind& importer) {
  return view.descriptor() >= 0 && (importer.traits.import_sources & kDescriptor) != 0;
}

// Imports the bytes of a tensor's storage between two offsets, and any before them that alignment calls for.
Storage::Import import_range(const TensorView& view, MemoryKind& importer, int64_t begin, int64_t end,
                             bool read_only) {
  const DeviceStorage* device = DeviceStorage::of(view);
  const bool is_in_backend = device != nullptr && &device->kind() != host_memory().get();
  const uint32_t exported =
      is_in_backend ? device->kind().traits.export_sources & importer.traits.import_sources : 0;
  if (exported != 0) {
    return {.buffer = importer.import_buffer(
                device->kind().export_buffer(device->buffer(), end, 1U << std::countr_zero(exported)))};
  }
  const Storage::Memory& memory = Storage::of(view)->memory;
  const int64_t start = begin - begin % importer.traits.alignment;
  return {.buffer = importer.import_buffer(
              {.source = imports_descriptor(view, importer) ? kDescriptor : kHostPointer,
               .pointer = memory.address == nullptr ? nullptr : memory.address + start,
               .descriptor = memory.descriptor,
               .offset = memory.descriptor < 0 ? 0 : start,
               .bytes = end - start,
               .read_only = read_only}),
          .start = start};
}

// A kind that is not told `read_only` may ask to write the memory, and that promise can't be made for longer
// than a run if others write it. A descriptor then fails to import, but read-only pages would fault.
Storage::Import import_whole(const TensorView& view, MemoryKind& importer) {
  const Storage::Memory& memory = Storage::of(view)->memory;
  if (memory.writers == Writers::kOthers && !imports_descriptor(view, importer)) return {};
  try {
    return import_range(view, importer, memory.begin, memory.end, memory.writers == Writers::kNone);
  } catch (const Error& error) {
    return {.refusal = memory.writers == Writers::kOthers ? "" : error.what()};
  }
}

[[noreturn]] void refuse(ImportRefused refused, const std::string& name, std::string_view reason,
                         const Options& options) {
  if (options.zero_copy == ZeroCopy::kPrefer) throw refused;
  fail(Fault::kInvalidInput, "zero_copy is required, but the buffer for {} can't be imported: {}",
       Quoted{name}, reason);
}

}  // namespace

std::shared_ptr<const Storage::Import> import_once(const TensorView& view, KindId importer, Access access,
                                                   const Compiler& compiler) {
  const std::shared_ptr<Storage>& storage = Storage::of(view);
  if (LastingImports::ImportPtr known = compiler.imports->find(*storage, importer, access)) return known;
  return compiler.imports->replace(storage, importer, access, nullptr,
                                   [&] { return import_whole(view, *compiler.kinds[importer]); });
}

Address CallerBuffers::import_storage(const TensorView& view, KindId importer, Access access,
                                      const std::string& name) {
  const std::shared_ptr<Storage>& storage = Storage::of(view);
  const int64_t offset = Storage::offset_of(view);
  MemoryKind& kind = *compiler_->kinds[importer];
  LastingImports& lasting = *compiler_->imports;
  LastingImports::ImportPtr import = import_once(view, importer, access, *compiler_);
  if (!import->buffer && import->refusal.empty()) {
    try {
      const Storage::Import brief = import_range(view, kind, offset, offset + extent_bytes(view), true);
      imports_.push_back(brief.buffer);
      return {brief.buffer.get(), offset - brief.start};
    } catch (const Error& error) {
      import = lasting.replace(storage, importer, access, import,
                               [&] { return Storage::Import{.refusal = error.what()}; });
    }
  }
  if (!import->buffer) refuse({}, name, import->refusal, compiler_->options);
  imports_.push_back(import);
  const Address address{import->buffer.get(), offset - import->start};
  if (access == Access::kWrite) return address;
  // No plan knows another model's kind, which may have written the buffer.
  if (const DeviceStorage* device = DeviceStorage::of(view))
    device->kind().publish({device->buffer(), offset}, extent_bytes(view));
  reader_ = this;
  lasting.begin_reading(reader_, kind, address, extent_bytes(view));
  return address;
}

Address CallerBuffers::place(const Plan& plan, const OpenSlot& open, const TensorView& view) {
  const bool is_input = open.home == Piece::Home::kInput;
  if (open.importer == kNone) {
    const DeviceStorage* device = is_opaque(view) ? DeviceStorage::of(view) : nullptr;
    return device ? Address{device->buffer(), Storage::offset_of(view)} : Address{view.address(), 0};
  }
  if (view.count() == 0) return {};
  const Graph& graph = plan.schedule->graph;
  const std::string& name = graph.values[(is_input ? graph.inputs : graph.outputs)[open.index]].name;
  if (Storage::of(view))
    return import_storage(view, open.importer, is_input ? Access::kRead : Access::kWrite, name);
  try {
    const std::shared_ptr<void> buffer =
        compiler_->kinds[open.importer]->import_buffer({.source = kHostPointer,
                                                        .pointer = view.address(),
                                                        .bytes = extent_bytes(view),
                                                        .read_only = is_input});
    imports_.push_back(buffer);
    return {buffer.get(), 0};
  } catch (const Error& error) {
    refuse({.of_plain_memory = open.importer}, name, error.what(), compiler_->options);
  }
}

void CallerBuffers::attach(const Plan& plan, std::span<const TensorView* const> inputs,
                           std::span<const TensorView* const> outputs, std::span<void*> slots) {
  starts_.clear();
  for (const OpenSlot& open : plan.buffer_slots) {
    const bool is_input = open.home == Piece::Home::kInput;
    const TensorView& view = *(is_input ? inputs : outputs)[open.index];
    const Address address = place(plan, open, view);
    slots[open.slot] = address.buffer;
    if (address.offset != 0) {
      starts_.resize(slots.size());
      starts_[open.slot] = address.offset;
    }
    if (view.descriptor() < 0 || is_opaque(view)) continue;
    descriptors_.push_back({.slot = open.slot,
                            .descriptor = view.descriptor(),
                            .writes = !is_input,
                            .device_imports = open.importer != kNone &&
                                              imports_descriptor(view, *compiler_->kinds[open.importer])});
  }
  locations_ = plan.locations;
  if (starts_.empty()) return;
  moved_ = plan.locations;
  for (Location& location : moved_) location.offset += starts_[location.slot];
  locations_ = moved_;
}

void CallerBuffers::abandon() {
  if (reader_ != nullptr) compiler_->imports->end_reading(std::exchange(reader_, nullptr));
}

void CallerBuffers::detach() {
  abandon();
  descriptors_.clear();
  imports_.clear();
}

}  // namespace marquet
