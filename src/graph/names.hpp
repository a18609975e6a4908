#pragma once

#include <string>

#include "base/message.hpp"
#include "graph/graph.hpp"

namespace marquet {

// A name for messages and reports, also for a value that the file doesn't name.
inline std::string name_of(const Graph& graph, ValueId value) {
  const std::string& name = graph.values[value].name;
  return name.empty() ? formatted("%{}", value) : name;
}

}  // namespace marquet
