#pragma once

// Nodes and values in the form that plugins read.

#include <memory>
#include <unordered_map>
#include <vector>

#include "graph/graph.hpp"
#include "marquet/backend.h"

namespace marquet::plugin {

// Describes parts of a graph on demand. All that it returns lasts as long as it does, and the graph may gain
// values meanwhile.
class Description {
 public:
  Description(const Graph& graph, const marquet_backend& reader);
  Description(const Description&) = delete;
  Description& operator=(const Description&) = delete;
  ~Description();

  // Null for kNone.
  const marquet_value* value(ValueId id);
  // The node need not be one of the graph's yet.
  const marquet_node* node(const Node& source);

  // The way back. They throw for a pointer that did not come from here.
  ValueId id_of(const marquet_value* value) const;
  const Node& source_of(const marquet_node* node) const;

  struct OfValue;
  struct OfNode;

 private:
  const Graph& graph_;
  bool keeps_packing_;
  std::unordered_map<ValueId, std::unique_ptr<OfValue>> values_;
  std::unordered_map<const Node*, std::unique_ptr<OfNode>> nodes_;
  std::unordered_map<const marquet_value*, ValueId> ids_;
  std::unordered_map<const marquet_node*, const Node*> sources_;
};

}  // namespace marquet::plugin
