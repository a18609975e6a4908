#pragma once

// Questions about a static graph's values that both the fusion pass and backends ask.

#include <optional>

#include "backend_api/activation.hpp"
#include "graph/graph.hpp"

namespace marquet {

// Whether the value is there, and is a plain float32 tensor.
bool is_f32(const Graph& graph, ValueId value);
// Whether all of the node's operands are, and none is empty.
bool is_all_f32(const Graph& graph, const Node& node);

// The value of a float32 constant with one element.
std::optional<float> scalar_constant(const Graph& graph, ValueId value);

// Whether `value`, broadcast to `shape`, has one element for each index of `axis` or one for all.
bool varies_only_along(const Graph& graph, ValueId value, const Shape& shape, int axis);

// What one node does to its first input, in real numbers, if an Activation can say it. Types are not checked.
std::optional<Activation> activation_of(const Graph& graph, const Node& node);

}  // namespace marquet
