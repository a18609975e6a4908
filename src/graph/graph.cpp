#include "graph/graph.hpp"

#include <algorithm>
#include <numeric>

#include "base/message.hpp"

namespace marquet {
namespace {

std::string print_values(const Graph& graph, std::span<const ValueId> values, bool with_types) {
  std::string text;
  for (const ValueId value : values) {
    if (!text.empty()) text += ", ";
    text += value == kNone ? "-" : formatted("%{}", value);
    if (value != kNone && (with_types || graph.constant(value))) {
      text += formatted("{}{}", graph.constant(value) ? ": constant " : ": ", describe(graph.type(value)));
    }
  }
  return text;
}

struct PrintAttribute {
  template <class T>
  std::string operator()(const std::vector<T>& list) const {
    std::string text;
    for (const T& item : list) text += formatted("{}{}", text.empty() ? "" : ",", item);
    return text;
  }
  template <class T>
  std::string operator()(const T& single) const {
    return formatted("{}", single);
  }
};

}  // namespace

const Attribute* Node::attribute(std::string_view key) const {
  for (const auto& [known, value] : attributes) {
    if (known == key) return &value;
  }
  return nullptr;
}

std::span<const int64_t> Node::integers(std::string_view key) const {
  const auto* list = std::get_if<Ints>(attribute(key));
  return list ? *list : std::span<const int64_t>();
}

std::span<const double> Node::reals(std::string_view key) const {
  const auto* list = std::get_if<Reals>(attribute(key));
  return list ? *list : std::span<const double>();
}

void Node::set(std::string_view key, Attribute value) {
  std::erase_if(attributes, [&](const auto& entry) { return entry.first == key; });
  attributes.emplace_back(key, std::move(value));
}

void Node::absorb(const Node& other) {
  const auto add = [&](const std::string& source) {
    if (source != name && (sources.empty() || sources.back() != source)) sources.push_back(source);
  };
  add(other.name);
  for (const std::string& source : other.sources) add(source);
}

std::string Node::label() const { return formatted("{} {}", op_name(), Quoted{name}); }

Uses::Uses(const Graph& graph)
    : producers_(graph.values.size(), kNone),
      starts_(graph.values.size() + 2),
      outputs_(graph.values.size()) {
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) {
      if (input != kNone) ++starts_[input + 2];
    }
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  consumers_.resize(starts_.back());
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    for (const ValueId input : graph.nodes[id].inputs) {
      if (input != kNone) consumers_[starts_[input + 1]++] = id;
    }
    for (const ValueId output : graph.nodes[id].outputs) producers_[output] = id;
  }
  for (const ValueId output : graph.outputs) outputs_[output] = true;
  for (const State& state : graph.states) outputs_[state.after] = true;
}

void verify(const Graph& graph) {
  std::vector<bool> defined(graph.values.size());
  const auto exists = [&](ValueId value) { return value >= 0 && value < std::ssize(defined); };
  const auto define = [&](ValueId value) {
    require(exists(value) && !defined[value] && !graph.constant(value),
            "value {} is missing or defined twice", value);
    defined[value] = true;
  };
  const auto read = [&](ValueId value, std::string_view reader) {
    require(exists(value) && (defined[value] || graph.constant(value)),
            "{} reads value {} before it is defined", Quoted{reader}, value);
  };
  for (const ValueId input : graph.inputs) define(input);
  for (const State& state : graph.states) define(state.before);
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) {
      if (input != kNone) read(input, node.name);
    }
    for (const ValueId output : node.outputs) define(output);
  }
  for (const ValueId output : graph.outputs) read(output, "an output");
  for (const State& state : graph.states) read(state.after, "a state");
}

std::string print(const Graph& graph) {
  std::string text = formatted("inputs {}\n", print_values(graph, graph.inputs, true));
  for (const Node& node : graph.nodes) {
    text += formatted("{} = {} ({})", print_values(graph, node.outputs, true), node.label(),
                      print_values(graph, node.inputs, false));
    for (const auto& [key, value] : node.attributes)
      text += formatted(" {}={}", key, std::visit(PrintAttribute{}, value));
    for (const auto& body : node.bodies) text += formatted(" {{\n{}}}", print(*body));
    text += "\n";
  }
  for (const State& state : graph.states) text += formatted("state %{} <- %{}\n", state.before, state.after);
  return text + formatted("outputs {}\n", print_values(graph, graph.outputs, false));
}

}  // namespace marquet
