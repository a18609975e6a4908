#pragma once

#include "graph/graph.hpp"

namespace marquet {

// A node in a graph of its own, so that its rule or reference kernel can be applied to other shapes. Each
// operand that is there has a value to itself: the inputs in order, then the outputs.
struct LoneNode {
  LoneNode(const Graph& owner, const Node& original) : node(original) {
    const auto adopt = [&](ValueId& value) {
      if (value == kNone) return;
      graph.values.push_back({{}, owner.type(value), owner.values[value].constant});
      sources.push_back(std::exchange(value, static_cast<ValueId>(sources.size())));
    };
    for (ValueId& input : node.inputs) adopt(input);
    for (ValueId& output : node.outputs) adopt(output);
    node.sources.clear();
  }

  Graph graph;
  Node node;
  std::vector<ValueId> sources;  // Each value's id in the graph that it came from.
};

}  // namespace marquet
