#include "backend_api/backend.hpp"

#include "ops/op.hpp"

namespace marquet {

void Kernel::bind(std::span<const Dims> /*inputs*/, std::span<const Dims> /*outputs*/) {}

std::vector<MemoryKindPtr> Backend::memory_kinds() const { return {}; }
std::vector<ValueId> Backend::rewrite(GraphBuilder& /*builder*/, const Node& /*node*/) const { return {}; }
bool Backend::accepts(const Graph& /*graph*/, const Group& /*group*/) const { return false; }
std::unique_ptr<Kernel> Backend::copy_kernel(const StridedCopy& /*copy*/) { return nullptr; }
std::unique_ptr<Queue> Backend::make_queue() { return nullptr; }
const OpDef* Backend::custom_op(std::string_view /*name*/) const { return nullptr; }

std::string reference_refusal(const Graph& /*graph*/, const Node& node) {
  return node.def->evaluate || node.def->evaluate_dynamic ? "" : "it is a plugin's own operator";
}

}  // namespace marquet
