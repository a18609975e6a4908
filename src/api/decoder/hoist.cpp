#include "api/decoder/hoist.hpp"

#include <algorithm>

#include "compile/model/place.hpp"
#include "compile/model/simplify.hpp"
#include "ops/op.hpp"

namespace marquet::decoding {
namespace {

// What a value depends on. A node's results have the last that any of its inputs has.
enum class Source : uint8_t { kConstants, kFixedInputs, kFixedWork, kStep };

// Sizes are left to the planner, which makes no use of what comes as data.
std::vector<Source> find_sources(const Graph& graph, std::span<const ValueId> fixed, const Limits& limits) {
  const std::vector<bool> arithmetic = find_shape_arithmetic(graph, limits);
  std::vector<Source> sources(graph.values.size(), Source::kConstants);
  for (const ValueId input : graph.inputs) sources[input] = Source::kStep;
  for (const State& state : graph.states) sources[state.before] = Source::kStep;
  for (const ValueId input : fixed) sources[input] = Source::kFixedInputs;
  for (const Node& node : graph.nodes) {
    Source source = node.def->is(kRandom) || !node.bodies.empty() ? Source::kStep : Source::kConstants;
    for (const ValueId input : node.inputs) {
      if (input != kNone) source = std::max(source, sources[input]);
    }
    for (const ValueId output : node.outputs) {
      sources[output] = source;
      if (source == Source::kConstants || source == Source::kStep) continue;
      // Views cost nothing, and attention reads what an Expand repeats without it.
      if (arithmetic[output] || node.op == Op::kExpand || !graph.type(output).is_tensor()) {
        sources[output] = Source::kFixedInputs;
      } else if (!node.def->is(kReshapes) && !node.def->is(kWindows)) {
        sources[output] = Source::kFixedWork;
      }
    }
  }
  return sources;
}

}  // namespace

Graph hoist_fixed_work(Graph& graph, std::span<const ValueId> fixed, const Limits& limits) {
  if (fixed.empty()) return {};
  const std::vector<Source> sources = find_sources(graph, fixed, limits);
  Graph hoisted{.values = graph.values,
                .nodes = graph.nodes,
                .inputs = {fixed.begin(), fixed.end()},
                .outputs = {},
                .states = {},
                .folded_names = {}};
  // From the last node to the first, so that only what a step needs is handed over.
  std::vector<bool> needed(sources.size());
  for (const ValueId output : graph.outputs) needed[output] = true;
  for (const State& state : graph.states) needed[state.after] = true;
  std::vector<ValueId> replacements(sources.size(), kNone);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](ValueId output) { return needed[output]; })) continue;
    for (ValueId& input : node->inputs) {
      if (input == kNone) continue;
      if (sources[input] != Source::kFixedWork) {
        needed[input] = true;
        continue;
      }
      if (replacements[input] == kNone) {
        hoisted.outputs.push_back(input);
        replacements[input] = graph.inputs.emplace_back(static_cast<ValueId>(graph.values.size()));
        graph.values.push_back(hoisted.values[input]);
      }
      input = replacements[input];
    }
  }
  remove_dead_code(graph);
  remove_dead_code(hoisted);
  return hoisted;
}

}  // namespace marquet::decoding
