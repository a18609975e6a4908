#include "graph/names.hpp"

#include <unordered_map>
#include <unordered_set>

namespace marquet {
namespace {

// Calls give(value, name) once for each value that the graph uses and that has no name.
template <class Give>
void make_names(const Graph& graph, const Give& give) {
  std::unordered_set<std::string> taken;
  std::vector<bool> is_named(graph.values.size());
  for (size_t value = 0; value < graph.values.size(); ++value) {
    const std::string& name = graph.values[value].name;
    is_named[value] = !name.empty();
    if (name.ends_with(')')) taken.insert(name);
  }
  std::unordered_map<std::string, int64_t> counts;
  const auto name = [&](ValueId value, std::string_view node, std::string_view role) {
    if (value == kNone || is_named[value]) return;
    is_named[value] = true;
    std::string made = made_name(node, role, 1);
    int64_t& count = counts[made];
    while (++count > 1 || taken.contains(made)) {
      made = made_name(node, role, count);
      if (!taken.contains(made)) break;
    }
    give(value, std::move(made));
  };
  for (const State& state : graph.states) name(state.before, "", "state");
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs)
      name(input, node.name, graph.constant(input) ? "constant" : "input");
    for (const ValueId output : node.outputs) name(output, node.name, node.op_name());
  }
  for (const ValueId input : graph.inputs) name(input, "", "input");
  for (const ValueId output : graph.outputs) name(output, "", "constant");
  for (const State& state : graph.states) name(state.after, "", "constant");
}

}  // namespace

std::string made_name(std::string_view node, std::string_view role, int64_t count) {
  std::string name;
  name.append(node).append(node.empty() ? "(" : " (").append(role);
  if (count > 1) name.append(" ").append(std::to_string(count));
  name += ')';
  return name;
}

std::vector<std::string> value_names(const Graph& graph) {
  std::vector<std::string> names;
  names.reserve(graph.values.size());
  for (const Value& value : graph.values) names.push_back(value.name);
  make_names(graph, [&](ValueId value, std::string name) { names[value] = std::move(name); });
  return names;
}

void name_values(Graph& graph) {
  make_names(graph, [&](ValueId value, std::string name) { graph.values[value].name = std::move(name); });
}

std::string name_of(const Graph& graph, ValueId value) {
  std::string found = graph.values[value].name;
  if (!found.empty()) return found;
  found = made_name("", "temporary", 1);
  make_names(graph, [&](ValueId named, std::string name) {
    if (named == value) found = std::move(name);
  });
  return found;
}

}  // namespace marquet
