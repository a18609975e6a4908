#pragma once

// How a model can use the memory that a tensor lies in.

#include "compile/shape/plan.hpp"

namespace marquet {

// The model's kind that can use the buffers of this one, which may be another model's. kNone if there is
// none.
KindId kind_like(const MemoryKind& kind, const Compiler& compiler);

// The alignment of the tensor's first element, up to `useful` or that of its own kind's buffers.
int64_t alignment_of(const TensorView& view, int64_t useful);

// For a tensor that has a Storage.
BufferMemory memory_of(const TensorView& view, Access access, const Compiler& compiler);

// The first action that needs the host to address the input or output in this slot, or null.
const Action* host_use_of(const Plan& plan, const OpenSlot& open);

}  // namespace marquet
