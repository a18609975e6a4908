// Names for the values that a file doesn't name, as messages and reports show them. Each is called after the
// file's node whose work it serves: "lstm (Transpose)", and then "lstm (Transpose 2)".
#pragma once

#include <string>
#include <vector>

#include "base/message.hpp"
#include "graph/graph.hpp"

namespace marquet {

// For each value, its own name, or else one that no other has. Empty for one that the graph doesn't use.
std::vector<std::string> value_names(const Graph& graph);
// Gives the values those names.
void name_values(Graph& graph);

// For one message. It searches the graph if the value has no name.
std::string name_of(const Graph& graph, ValueId value);

// `count` is 1 for the first of a node's values in that role.
std::string made_name(std::string_view node, std::string_view role, int64_t count);

}  // namespace marquet
