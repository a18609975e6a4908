#pragma once

// The planner's view of what a plugin hands over. Each function checks what it is given, and throws
// BackendError if that breaks the rules of marquet/backend.h.

#include "backend_api/backend.hpp"
#include "backends/plugin_host/boundary.hpp"
#include "ops/op.hpp"

namespace marquet::plugin {

MemoryKindPtr adapt_memory_kind(const InstancePtr& instance, const marquet_memory_kind* given);

// Takes over the kernel, also when it throws. `kept` lives as long as the result.
std::unique_ptr<Kernel> adapt_kernel(const InstancePtr& instance, const marquet_kernel* given,
                                     bool has_scratch = false, std::shared_ptr<const void> kept = nullptr);

// Null if the backend has no queues.
std::unique_ptr<Queue> make_plugin_queue(const InstancePtr& instance);

std::shared_ptr<const OpDef> adapt_operator(const InstancePtr& instance, const marquet_operator* given);

// As Float16Storage::float16_values, for a table that has takes_float16.
std::vector<ValueId> float16_values(const marquet_backend& table, const Lowering& lowering);

// No operand may ask for more than `alignment`.
void lower_with_plugin(const InstancePtr& instance, Lowering& lowering, std::span<const MemoryKindPtr> kinds,
                       int64_t alignment);

}  // namespace marquet::plugin
