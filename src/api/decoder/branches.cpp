#include "api/decoder/branches.hpp"

#include <algorithm>
#include <utility>

#include "compile/model/program.hpp"
#include "ops/graph_builder.hpp"

namespace marquet::decoding {
namespace {

void make_ports_of_states(ImportedModel& model) {
  Graph& graph = model.graph;
  for (const State& state : std::exchange(graph.states, {})) {
    model.inputs.push_back(port_for(graph, state.before, graph.values[state.before].name));
    model.outputs.push_back(model.inputs.back());
    graph.inputs.push_back(state.before);
    graph.outputs.push_back(state.after);
  }
}

}  // namespace

bool is_merged(const ImportedModel& model) {
  return std::ranges::any_of(model.inputs,
                             [](const Port& port) { return role_by_name(port.name) == Role::kCacheBranch; });
}

void expose_caches(ImportedModel& merged, Names fixed) {
  make_ports_of_states(merged);
  Graph& graph = merged.graph;
  const Uses uses(graph);
  for (const CarriedPair& pair : find_caches(merged, fixed).changing) {
    const std::span<const NodeId> readers = uses.consumers(graph.inputs[pair.input]);
    const NodeId maker = uses.producer(graph.outputs[pair.output]);
    if (readers.size() != 1 || maker == kNone) continue;
    Node& narrowing = graph.nodes[readers[0]];
    const Node& widening = graph.nodes[maker];
    if (narrowing.op != Op::kCast || widening.op != Op::kCast) continue;
    const DType inner = graph.type(narrowing.outputs[0]).dtype;
    if (inner != DType::kFloat16 || graph.type(widening.inputs[0]).dtype != inner) continue;
    graph.values[graph.inputs[pair.input]].type.dtype = inner;
    graph.outputs[pair.output] = widening.inputs[0];
    narrowing.become(Op::kIdentity);
    narrowing.attributes.clear();
  }
}

ImportedModel with_switches_set(ImportedModel model, bool uses_cache, const Compiler& compiler) {
  const size_t inputs = model.inputs.size();
  GraphBuilder builder(model.graph, compiler.options.limits);
  for (size_t i = inputs; i-- > 0;) {
    const std::optional<Role> role = role_by_name(model.inputs[i].name);
    if (role != Role::kCacheBranch && role != Role::kLogitsToKeep) continue;
    const ValueId input = model.graph.inputs[i];
    const TensorType type = model.graph.type(input);
    const ValueId number = builder.scalar(type.dtype, role == Role::kLogitsToKeep || uses_cache ? 1 : 0);
    const ValueId shaped = builder.op(Op::kReshape, {number, builder.integers(Ints(type.rank(), 1))});
    for (Node& node : model.graph.nodes) std::ranges::replace(node.inputs, input, shaped);
    std::ranges::replace(model.graph.outputs, input, shaped);
    erase_input(model, i);
  }
  if (model.inputs.size() != inputs) simplify_for(model.graph, compiler);
  return model;
}

}  // namespace marquet::decoding
