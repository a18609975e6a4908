#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "api/model.hpp"
#include "compile/select/partition.hpp"

namespace marquet {

struct Subgraph::Impl {
  // What all subgraphs of a graph share.
  struct Whole {
    std::shared_ptr<const Graph> graph;
    Uses uses;
    std::vector<std::string> names;
  };

  Impl(std::shared_ptr<const Whole> shared, std::vector<NodeId> members)
      : whole(std::move(shared)), ids(std::move(members)) {
    const auto& [graph, uses, names] = *whole;
    const auto is_outside = [&](NodeId id) { return !std::binary_search(ids.begin(), ids.end(), id); };
    std::unordered_set<ValueId> listed;
    for (const NodeId id : ids) {
      const Node& node = graph->nodes[id];
      NodeInfo& info = nodes.emplace_back(NodeInfo{node.name, std::string(node.op_name()), {}, {}});
      for (const ValueId input : node.inputs) {
        info.inputs.push_back(input == kNone ? "" : names[input]);
        if (input != kNone && !graph->constant(input) && is_outside(uses.producer(input)) &&
            listed.insert(input).second) {
          inputs.push_back(info.inputs.back());
        }
      }
      for (const ValueId output : node.outputs) {
        info.outputs.push_back(names[output]);
        const std::span<const NodeId> readers = uses.consumers(output);
        if (uses.is_output(output) || std::any_of(readers.begin(), readers.end(), is_outside)) {
          outputs.push_back(info.outputs.back());
        }
      }
    }
  }

  std::shared_ptr<const Whole> whole;
  std::vector<NodeId> ids;  // Ascending.
  std::vector<NodeInfo> nodes;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
};

Subgraph whole_graph(std::shared_ptr<const Graph> graph) {
  std::vector<NodeId> all(graph->nodes.size());
  std::iota(all.begin(), all.end(), 0);
  using Whole = Subgraph::Impl::Whole;
  const Graph& held = *graph;
  auto whole = std::make_shared<const Whole>(Whole{std::move(graph), Uses(held), value_names(held)});
  return Subgraph(std::make_shared<const Subgraph::Impl>(std::move(whole), std::move(all)));
}

const std::vector<NodeInfo>& Subgraph::nodes() const { return impl_->nodes; }
const std::vector<std::string>& Subgraph::inputs() const { return impl_->inputs; }
const std::vector<std::string>& Subgraph::outputs() const { return impl_->outputs; }

std::vector<Subgraph> Subgraph::select(const std::function<bool(const NodeInfo&)>& wanted) const {
  std::vector<bool> selected(impl_->whole->graph->nodes.size());
  for (size_t i = 0; i < impl_->ids.size(); ++i) selected[impl_->ids[i]] = wanted(impl_->nodes[i]);
  std::vector<Subgraph> subgraphs;
  for (std::vector<NodeId>& group : select_groups(*impl_->whole->graph, impl_->whole->uses, selected)) {
    subgraphs.emplace_back(std::make_shared<const Impl>(impl_->whole, std::move(group)));
  }
  return subgraphs;
}

}  // namespace marquet
