#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "api/model.hpp"
#include "compile/select/partition.hpp"

namespace marquet {

struct Subgraph::Impl {
  Impl(std::shared_ptr<const Graph> whole, std::shared_ptr<const Uses> whole_uses,
       std::vector<NodeId> members)
      : graph(std::move(whole)), uses(std::move(whole_uses)), ids(std::move(members)) {
    const auto is_outside = [&](NodeId id) { return !std::binary_search(ids.begin(), ids.end(), id); };
    std::unordered_set<ValueId> listed;
    for (const NodeId id : ids) {
      const Node& node = graph->nodes[id];
      NodeInfo& info = nodes.emplace_back(NodeInfo{node.name, std::string(node.op_name()), {}, {}});
      for (const ValueId input : node.inputs) {
        info.inputs.push_back(input == kNone ? "" : name_of(*graph, input));
        if (input != kNone && !graph->constant(input) && is_outside(uses->producer(input)) &&
            listed.insert(input).second) {
          inputs.push_back(info.inputs.back());
        }
      }
      for (const ValueId output : node.outputs) {
        info.outputs.push_back(name_of(*graph, output));
        const std::span<const NodeId> readers = uses->consumers(output);
        if (uses->is_output(output) || std::any_of(readers.begin(), readers.end(), is_outside)) {
          outputs.push_back(info.outputs.back());
        }
      }
    }
  }

  std::shared_ptr<const Graph> graph;
  std::shared_ptr<const Uses> uses;
  std::vector<NodeId> ids;  // Ascending.
  std::vector<NodeInfo> nodes;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
};

Subgraph whole_graph(std::shared_ptr<const Graph> graph) {
  std::vector<NodeId> all(graph->nodes.size());
  std::iota(all.begin(), all.end(), 0);
  auto uses = std::make_shared<const Uses>(*graph);
  return Subgraph(std::make_shared<const Subgraph::Impl>(std::move(graph), std::move(uses), std::move(all)));
}

const std::vector<NodeInfo>& Subgraph::nodes() const { return impl_->nodes; }
const std::vector<std::string>& Subgraph::inputs() const { return impl_->inputs; }
const std::vector<std::string>& Subgraph::outputs() const { return impl_->outputs; }

std::vector<Subgraph> Subgraph::select(const std::function<bool(const NodeInfo&)>& wanted) const {
  std::vector<bool> selected(impl_->graph->nodes.size());
  for (size_t i = 0; i < impl_->ids.size(); ++i) selected[impl_->ids[i]] = wanted(impl_->nodes[i]);
  std::vector<Subgraph> subgraphs;
  for (std::vector<NodeId>& group : select_groups(*impl_->graph, *impl_->uses, selected)) {
    subgraphs.emplace_back(std::make_shared<const Impl>(impl_->graph, impl_->uses, std::move(group)));
  }
  return subgraphs;
}

}  // namespace marquet
