#include "base/growing_map.hpp"
#include "base/message.hpp"
#include "formats/onnx/proto.hpp"

namespace marquet::onnx {
namespace {

// Each name's node, or kNone for one that no node of this graph makes.
using Producers = GrowingMap<std::string_view, NodeId>;

Producers producers_of(const GraphProto& graph) {
  Producers producers;
  const auto define = [&](std::string_view name, NodeId node) {
    require(producers.try_emplace(name, node).second, "value ", Quoted{name}, " is defined twice");
  };
  for (const ValueInfo& input : graph.inputs) define(input.name, kNone);
  for (const Initializer& initializer : graph.initializers) producers.try_emplace(initializer.name, kNone);
  for (NodeId node = 0; node < std::ssize(graph.nodes); ++node) {
    for (const std::string_view output : graph.nodes[node].outputs) {
      if (!output.empty()) define(output, node);
    }
  }
  return producers;
}

struct Visit {
  NodeId node;
  Names reads;
  size_t next = 0;
};

[[noreturn]] void report_cycle(const GraphProto& graph, const std::vector<Visit>& path, NodeId start) {
  std::vector<std::string> names;
  for (const Visit& visit : path) {
    if (visit.node == start || !names.empty()) names.emplace_back(graph.nodes[visit.node].name);
  }
  invalid("the graph has a cycle through ", quoted_list(names));
}

}  // namespace

void order_nodes(GraphProto& graph) {
  Producers producers = producers_of(graph);
  const auto producer = [&](std::string_view name) {
    const auto [node, is_outer] = producers.try_emplace(name, kNone);
    if (is_outer) graph.outer_names.push_back(name);
    return node;
  };

  enum class Mark : uint8_t { kNew, kOnPath, kPlaced };
  std::vector<Mark> marks(graph.nodes.size(), Mark::kNew);
  std::vector<Visit> path;
  const auto enter = [&](NodeId node) {
    if (node == kNone || marks[node] == Mark::kPlaced) return;
    if (marks[node] == Mark::kOnPath) report_cycle(graph, path, node);
    marks[node] = Mark::kOnPath;
    path.push_back({node, graph.nodes[node].reads()});
  };

  std::vector<NodeProto> ordered;
  ordered.reserve(graph.nodes.size());
  for (NodeId root = 0; root < std::ssize(marks); ++root) {
    enter(root);
    while (!path.empty()) {
      Visit& visit = path.back();
      if (visit.next < visit.reads.size()) {
        enter(producer(visit.reads[visit.next++]));
        continue;
      }
      marks[visit.node] = Mark::kPlaced;
      ordered.push_back(std::move(graph.nodes[visit.node]));
      path.pop_back();
    }
  }
  graph.nodes = std::move(ordered);
  for (const ValueInfo& output : graph.outputs) producer(output.name);
}

}  // namespace marquet::onnx
