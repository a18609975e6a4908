#include <algorithm>

#include "base/message.hpp"
#include "formats/onnx/proto.hpp"

namespace marquet::onnx {
namespace {

class NodeSorter {
 public:
  explicit NodeSorter(GraphProto& graph) : graph_(graph), marks_(graph.nodes.size(), Mark::kNew) {}

  void sort() {
    number_definitions();
    order_.reserve(graph_.nodes.size());
    for (NodeId root = 0; root < std::ssize(marks_); ++root) place(root);
    for (const ValueInfo& output : graph_.outputs) number_read(output.name);
    graph_.name_count = static_cast<int32_t>(producers_.size());
    if (std::is_sorted(order_.begin(), order_.end())) return;
    std::vector<NodeProto> ordered;
    ordered.reserve(order_.size());
    for (const NodeId node : order_) ordered.push_back(std::move(graph_.nodes[node]));
    graph_.nodes = std::move(ordered);
  }

 private:
  enum class Mark : uint8_t { kNew, kOnPath, kPlaced };
  struct Visit {
    NodeId node;
    size_t first_wait;  // In `waits_`.
  };

  // The name's number, and whether it is new.
  std::pair<int32_t, bool> number(std::string_view name, NodeId producer) {
    const auto [found, is_new] = graph_.numbers.try_emplace(name, static_cast<int32_t>(producers_.size()));
    if (is_new) producers_.push_back(producer);
    return {found, is_new};
  }

  int32_t number_definition(std::string_view name, NodeId producer) {
    const auto [found, is_new] = number(name, producer);
    require(is_new, "value {} is defined twice", Quoted{name});
    return found;
  }

  int32_t number_read(std::string_view name) {
    const auto [found, is_outer] = number(name, kNone);
    if (is_outer) graph_.outer_names.push_back(name);
    return found;
  }

  void number_definitions() {
    graph_.numbers.reserve(graph_.inputs.size() + graph_.initializers.size() + graph_.nodes.size());
    for (const ValueInfo& input : graph_.inputs) number_definition(input.name, kNone);
    for (Initializer& initializer : graph_.initializers)
      initializer.number = number(initializer.name, kNone).first;
    for (NodeId node = 0; node < std::ssize(graph_.nodes); ++node) {
      for (Operand& output : graph_.nodes[node].outputs) {
        if (!output.name.empty()) output.number = number_definition(output.name, node);
      }
    }
  }

  // Places a node after all that it waits for, depth first.
  void place(NodeId root) {
    enter(root);
    while (!path_.empty()) {
      const Visit visit = path_.back();
      if (waits_.size() > visit.first_wait) {
        const NodeId next = waits_.back();
        waits_.pop_back();
        enter(next);
        continue;
      }
      marks_[visit.node] = Mark::kPlaced;
      order_.push_back(visit.node);
      path_.pop_back();
    }
  }

  void enter(NodeId id) {
    if (id == kNone || marks_[id] == Mark::kPlaced) return;
    if (marks_[id] == Mark::kOnPath) report_cycle(id);
    marks_[id] = Mark::kOnPath;
    path_.push_back({id, waits_.size()});
    const NodeProto& node = graph_.nodes[id];
    for (Operand& input : node.inputs) {
      if (input.name.empty()) continue;
      input.number = number_read(input.name);
      waits_.push_back(producers_[input.number]);
    }
    for (const AttributeProto& attribute : node.attributes) {
      if (!attribute.graph) continue;
      for (const std::string_view name : attribute.graph->outer_names) {
        const int32_t read = number_read(name);
        waits_.push_back(producers_[read]);
      }
    }
    std::reverse(waits_.begin() + static_cast<int64_t>(path_.back().first_wait), waits_.end());
  }

  [[noreturn]] void report_cycle(NodeId start) const {
    std::vector<std::string> names;
    for (const Visit& visit : path_) {
      if (visit.node == start || !names.empty()) names.emplace_back(graph_.nodes[visit.node].name);
    }
    invalid("the graph has a cycle through {}", quoted_list(names));
  }

  GraphProto& graph_;
  std::vector<NodeId> producers_;  // By number. kNone for a name that no node of this graph makes.
  std::vector<Mark> marks_;
  std::vector<Visit> path_;
  std::vector<NodeId> waits_;  // Of the nodes on the path, the next last.
  std::vector<NodeId> order_;
};

}  // namespace

void order_nodes(GraphProto& graph) { NodeSorter(graph).sort(); }

}  // namespace marquet::onnx
