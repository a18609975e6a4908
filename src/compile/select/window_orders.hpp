#pragma once

#include <span>

#include "backend_api/step.hpp"

namespace marquet {

// The operands of a window node, with the orders that keep its outputs views, given how each value is
// written.
Step window_step(const Graph& graph, NodeId id, std::span<const Order> orders);

}  // namespace marquet
