// Functions of one quantised byte, which a table can do.

#include <algorithm>
#include <array>
#include <numeric>

#include "compile/select/fuse/rules.hpp"
#include "ops/apply.hpp"

namespace marquet::fusion {
namespace {

constexpr size_t kMostLookupNodes = 12;
constexpr int64_t kEntries = 256;

bool holds(const std::vector<int32_t>& ids, int32_t id) {
  return std::find(ids.begin(), ids.end(), id) != ids.end();
}

bool maps_elements(const Node& node) {
  return (node.def->is(kElementwise) || node.op == Op::kRequantize) && node.outputs.size() == 1;
}

// Whether the node computes each element from the same one of `known` values and from single constants.
bool extends(const Graph& graph, const Node& node, const std::vector<ValueId>& known) {
  const auto is_given = [&](ValueId input) {
    return input == kNone || holds(known, input) ||
           (graph.constant(input) != nullptr && graph.type(input).count() == 1);
  };
  return maps_elements(node) && (is_f32(graph, node.outputs[0]) || has_one_scale(graph, node.outputs[0])) &&
         graph.type(node.outputs[0]).shape == graph.type(known[0]).shape &&
         std::all_of(node.inputs.begin(), node.inputs.end(), is_given);
}

// Runs the nodes on every byte. `known` is their input, then the result of each.
std::vector<uint8_t> tabulate(const Graph& graph, const std::vector<NodeId>& nodes,
                              const std::vector<ValueId>& known) {
  constexpr int64_t kMostScratchBytes = 1 << 20;
  Graph table;
  std::vector<std::array<float, kEntries>> memory(nodes.size() + 1);
  std::vector<void*> addresses;
  const auto add = [&](ValueId value, const Shape& shape, void* address) {
    const TensorType& type = graph.type(value);
    table.values.push_back({{}, {type.dtype, shape, type.quantization}, nullptr});
    addresses.push_back(address);
    return static_cast<ValueId>(table.values.size() - 1);
  };
  for (size_t i = 0; i < memory.size(); ++i) add(known[i], {kEntries}, memory[i].data());
  auto* bytes = static_cast<uint8_t*>(addresses[0]);
  std::iota(bytes, bytes + kEntries, uint8_t{0});
  Scratch scratch(kMostScratchBytes);
  for (size_t i = 0; i < nodes.size(); ++i) {
    Node copy = graph.nodes[nodes[i]];
    for (ValueId& input : copy.inputs) {
      if (input == kNone) continue;
      const auto place = static_cast<ValueId>(std::find(known.begin(), known.end(), input) - known.begin());
      input = place < std::ssize(known) ? place : add(input, {}, graph.constant(input)->tensor().address());
    }
    copy.outputs = {static_cast<ValueId>(i + 1)};
    ReferenceCall(table, copy).run(scratch, [&](size_t operand) {
      return addresses[operand < copy.inputs.size() ? copy.inputs[operand] : copy.outputs[0]];
    });
  }
  const auto* results = static_cast<const uint8_t*>(addresses[nodes.size()]);
  return {results, results + kEntries};
}

}  // namespace

bool has_one_scale(const Graph& graph, ValueId value) {
  const TensorType& type = graph.type(value);
  const Quantization* quantization = type.quantization.get();
  return quantization != nullptr && quantization->scales.size() == 1 && type.is_tensor() &&
         dtype_size(type.dtype) <= 2 && quantization->zero_points[0] >= lowest_of(type.dtype) &&
         quantization->zero_points[0] <= highest_of(type.dtype);
}

bool is_quantized_bytes(const Graph& graph, ValueId value) {
  return has_one_scale(graph, value) && dtype_size(graph.type(value).dtype) == 1;
}

std::optional<LookupGroup> find_lookup(const Scope& scope, ValueId input, NodeId first) {
  const Graph& graph = scope.graph;
  if (!is_quantized_bytes(graph, input)) return std::nullopt;
  std::vector<ValueId> known{input};
  std::vector<NodeId> nodes;
  // Those that nothing else may need.
  const auto inner_values = [&] { return std::span(known).subspan(first == kNone ? 0 : 1); };
  const auto earliest_reader = [&] {
    NodeId earliest = kNone;
    for (const ValueId value : inner_values()) {
      for (const NodeId reader : scope.uses.consumers(value)) {
        if (!holds(nodes, reader) && (earliest == kNone || reader < earliest)) earliest = reader;
      }
    }
    return earliest;
  };
  const auto is_inner = [&](ValueId value) {
    const std::span<const NodeId> readers = scope.uses.consumers(value);
    return !scope.uses.is_output(value) &&
           std::all_of(readers.begin(), readers.end(), [&](NodeId reader) { return holds(nodes, reader); });
  };
  size_t complete = 0;
  for (NodeId id = first == kNone ? earliest_reader() : first;
       nodes.size() < kMostLookupNodes && scope.is_free(id) && extends(graph, graph.nodes[id], known);
       id = earliest_reader()) {
    nodes.push_back(id);
    const ValueId result = graph.nodes[id].outputs[0];
    const std::span<ValueId> inner = inner_values();
    if (is_quantized_bytes(graph, result) && std::all_of(inner.begin(), inner.end(), is_inner))
      complete = nodes.size();
    known.push_back(result);
  }
  if (complete == 0) return std::nullopt;
  nodes.resize(complete);
  LookupGroup group(graph, nodes[0]);
  group.table = tabulate(graph, nodes, known);
  group.nodes = std::move(nodes);
  group.input = input;
  group.result = known[complete];
  return group;
}

GroupPtr lookup(const Scope& scope, NodeId id) {
  const Node& first = scope.graph.nodes[id];
  if (!maps_elements(first)) return nullptr;
  for (const ValueId input : first.inputs) {
    if (input == kNone || scope.graph.constant(input) != nullptr) continue;
    if (std::optional<LookupGroup> group = find_lookup(scope, input, id))
      return offer(scope, std::move(*group));
  }
  return nullptr;
}

}  // namespace marquet::fusion
