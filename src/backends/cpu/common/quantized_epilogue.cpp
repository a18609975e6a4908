#include "backends/cpu/common/quantized_epilogue.hpp"

#include <algorithm>
#include <numeric>

#include "graph/convert.hpp"
#include "ops/apply.hpp"

namespace marquet::cpu {
namespace {

constexpr size_t kMostFunctionNodes = 12;

bool holds(const std::vector<int32_t>& ids, int32_t id) {
  return std::count(ids.begin(), ids.end(), id) != 0;
}

// Whether the node computes each element from the same one of `known` values and from single constants.
bool extends(const Lowering& lowering, const Node& node, const std::vector<ValueId>& known) {
  if ((!node.def->is(kElementwise) && node.op != Op::kRequantize) || node.outputs.size() != 1) return false;
  const auto given = [&](ValueId input) {
    return input == kNone || holds(known, input) ||
           (lowering.constant(input) != nullptr && lowering.type(input).count() == 1);
  };
  return quant_params_of(lowering, node.outputs[0]) &&
         lowering.type(node.outputs[0]).shape == lowering.type(known[0]).shape &&
         std::all_of(node.inputs.begin(), node.inputs.end(), given);
}

// Runs the nodes on every byte.
void tabulate(const Lowering& lowering, const std::vector<ValueId>& known, ByteFunction& function) {
  constexpr int64_t kCount = 256;
  Graph graph;
  std::vector<std::array<float, kCount>> memory(function.nodes.size() + 1);
  std::vector<void*> addresses;
  const auto add = [&](ValueId value, const Shape& shape, void* address) {
    const TensorType& type = lowering.type(value);
    graph.values.push_back({{}, {type.dtype, shape, type.quantization}, nullptr});
    addresses.push_back(address);
    return static_cast<ValueId>(graph.values.size() - 1);
  };
  for (size_t i = 0; i < memory.size(); ++i) add(known[i], {kCount}, memory[i].data());
  auto* bytes = static_cast<uint8_t*>(addresses[0]);
  std::iota(bytes, bytes + kCount, uint8_t{0});
  Scratch scratch(1 << 20);
  for (size_t i = 0; i < function.nodes.size(); ++i) {
    Node node = lowering.node(function.nodes[i]);
    for (ValueId& input : node.inputs) {
      if (input == kNone) continue;
      const auto place = static_cast<ValueId>(std::find(known.begin(), known.end(), input) - known.begin());
      input =
          place < std::ssize(known) ? place : add(input, {}, lowering.constant(input)->tensor().address());
    }
    node.outputs = {static_cast<ValueId>(i + 1)};
    ReferenceCall(graph, node).run(scratch, [&](size_t operand) {
      return addresses[operand < node.inputs.size() ? node.inputs[operand] : node.outputs[0]];
    });
  }
  std::copy_n(static_cast<const uint8_t*>(addresses[function.nodes.size()]), kCount, function.table.begin());
}

}  // namespace

void take_clamps(const Lowering& lowering, Chain& chain, QuantParams& params) {
  while (const Node* node = chain.next()) {
    const std::optional<Activation> clamp = activation_of(lowering.graph(), *node);
    const std::optional<QuantParams> after = integer_params_of(lowering, node->outputs[0]);
    if (!clamp || clamp->kind != Activation::Kind::kClamp || node->inputs[0] != chain.value() || !after ||
        !same_steps(params, *after)) {
      return;
    }
    const TensorType stored(DType::kInt32, {2}, lowering.type(node->outputs[0]).quantization);
    const float reals[] = {std::min(clamp->alpha, clamp->beta), clamp->beta};
    int32_t bounds[2];
    from_real(reals, {&stored, bounds});
    for (int32_t* bound : {&params.low, &params.high})
      *bound = std::clamp(std::clamp(*bound, bounds[0], bounds[1]), after->low, after->high);
    chain.advance();
  }
}

std::optional<ByteFunction> find_byte_function(const Lowering& lowering, ValueId source, NodeId first) {
  if (!is_bytes(integer_params_of(lowering, source))) return std::nullopt;
  const Uses& uses = lowering.uses();
  std::vector<ValueId> known{source};
  std::vector<NodeId> nodes;
  const auto earliest_reader = [&] {
    NodeId earliest = kNone;
    for (size_t i = first == kNone ? 0 : 1; i < known.size(); ++i) {
      for (const NodeId reader : uses.consumers(known[i])) {
        if (!holds(nodes, reader) && (earliest == kNone || reader < earliest)) earliest = reader;
      }
    }
    return earliest;
  };
  const auto is_inner = [&](ValueId value) {
    const std::span<const NodeId> readers = uses.consumers(value);
    return !uses.is_output(value) &&
           std::all_of(readers.begin(), readers.end(), [&](NodeId reader) { return holds(nodes, reader); });
  };
  ByteFunction function;
  for (NodeId id = first == kNone ? earliest_reader() : first;
       nodes.size() < kMostFunctionNodes && lowering.is_open(id) &&
       extends(lowering, lowering.node(id), known);
       id = earliest_reader()) {
    nodes.push_back(id);
    const ValueId result = lowering.node(id).outputs[0];
    if (is_bytes(quant_params_of(lowering, result)) &&
        std::all_of(known.begin() + (first == kNone ? 0 : 1), known.end(), is_inner)) {
      function.nodes = nodes;
      function.result = result;
    }
    known.push_back(result);
  }
  if (function.nodes.empty()) return std::nullopt;
  tabulate(lowering, known, function);
  return function;
}

}  // namespace marquet::cpu
