#include "runtime/buffer_memory.hpp"

#include <algorithm>

#include "backend_api/kind_details.hpp"
#include "compile/lasting_imports.hpp"
#include "runtime/device_tensor.hpp"

namespace marquet {
namespace {

int64_t lowest_bit(uint64_t bits) { return static_cast<int64_t>(bits & ~(bits - 1)); }

// For a buffer of a kind that the model lacks, such as another instance's.
bool may_share(const MemoryKind& owner, const MemoryKind::Traits& importer, Access access) {
  const bool is_barred = owner.traits.import_barred_at_boundary || importer.import_barred_at_boundary;
  return (!is_barred || owner.traits.id == importer.id) && (access == Access::kRead || is_coherent(owner));
}

}  // namespace

KindId kind_like(const MemoryKind& kind, const Compiler& compiler) {
  const MemoryKind::Traits& own = kind.traits;
  for (KindId id = 0; id < std::ssize(compiler.kinds); ++id) {
    const MemoryKind::Traits& other = compiler.traits(id);
    if (compiler.kinds[id].get() == &kind ||
        (!own.device.empty() && own.device == other.device && own.id == other.id &&
         own.alignment >= other.alignment && own.addressable == other.addressable)) {
      return id;
    }
  }
  return kNone;
}

int64_t alignment_of(const TensorView& view, int64_t useful) {
  if (const DeviceStorage* device = DeviceStorage::of(view); device && &device->kind() != host_memory().get())
    useful = std::max(useful, device->kind().traits.alignment);
  return lowest_bit(
      useful | (is_opaque(view) ? Storage::offset_of(view) : reinterpret_cast<uintptr_t>(view.address())));
}

BufferMemory memory_of(const TensorView& view, Access access, const Compiler& compiler) {
  const Storage& storage = *Storage::of(view);
  const DeviceStorage* device = DeviceStorage::of(view);
  const KindId own = device ? kind_like(device->kind(), compiler) : kNone;
  if (own != kNone && own != kHostKind)
    return {.kind = own, .sources = 0, .spare_bytes = device->spare_bytes(view)};

  const bool is_foreign = device != nullptr && own == kNone;
  BufferMemory memory{.sources = 0,
                      .import_alignment = lowest_bit(reinterpret_cast<uintptr_t>(storage.memory.address) |
                                                     compiler.import_alignment)};
  if (!is_opaque(view)) memory.sources |= kHostPointer;
  if (view.descriptor() >= 0) memory.sources |= kDescriptor;
  if (is_foreign) {
    memory.sources |= device->kind().traits.export_sources;
    memory.import_alignment = std::min(memory.import_alignment, device->kind().traits.alignment);
  }
  if (device != nullptr) memory.spare_bytes = device->spare_bytes(view);
  for (KindId kind = kHostKind + 1; kind < std::ssize(compiler.kinds); ++kind) {
    if ((compiler.traits(kind).import_sources & memory.sources) == 0) continue;
    // Where copies are forbidden, the run reports the refusal in the driver's words.
    const LastingImports::ImportPtr import = compiler.options.zero_copy == ZeroCopy::kPrefer
                                                 ? compiler.imports->find(storage, kind, access)
                                                 : nullptr;
    if ((import && !import->refusal.empty()) ||
        (is_foreign && !may_share(device->kind(), compiler.traits(kind), access))) {
      memory.refused |= BufferMemory::bit_of(kind);
    }
  }
  return memory;
}

const Action* host_use_of(const Plan& plan, const OpenSlot& open) {
  const auto& buffers = open.home == Piece::Home::kInput ? plan.schedule->inputs : plan.schedule->outputs;
  if (open.importer != kNone || buffers[open.index].buffer.memory.kind != kHostKind) return nullptr;
  for (const Action& action : plan.actions) {
    const auto operands =
        std::span(plan.locations).subspan(action.first_location, action.input_count + action.output_count);
    if (!action.hands_over && std::ranges::count(operands, open.slot, &Location::slot) != 0) return &action;
  }
  return nullptr;
}

}  // namespace marquet
