#include "compile/model/place.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <set>
#include <unordered_set>
#include <utility>

#include "base/interruption.hpp"
#include "base/os/huge_pages.hpp"
#include "ops/apply.hpp"
#include "ops/graph_builder.hpp"
#include "ops/strings/forms.hpp"

namespace marquet {
namespace {

bool is_glob(const std::string& pattern) { return pattern.find_first_of("*?[") != std::string::npos; }
bool matches(const std::string& glob, const char* name) { return fnmatch(glob.c_str(), name, 0) == 0; }

class Pins {
 public:
  explicit Pins(const Compiler& compiler) {
    for (const auto& [pattern, name] : compiler.options.pin) {
      BackendId backend = 0;
      while (compiler.backends.at(backend).name != name) ++backend;
      exact_.emplace(pattern, backend);
      if (is_glob(pattern)) globs_.emplace_back(&pattern, backend);
    }
  }

  // The node's own name counts before those of the nodes that were merged into it.
  BackendId backend_for(const Node& node) const {
    BackendId backend = backend_named(node.name);
    for (size_t i = 0; backend == kNone && i < node.sources.size(); ++i)
      backend = backend_named(node.sources[i]);
    return backend;
  }

 private:
  BackendId backend_named(const std::string& name) const {
    if (const auto found = exact_.find(name); found != exact_.end()) return found->second;
    for (const auto& [glob, backend] : globs_) {
      if (matches(*glob, name.c_str())) return backend;
    }
    return kNone;
  }

  std::unordered_map<std::string_view, BackendId> exact_;
  std::vector<std::pair<const std::string*, BackendId>> globs_;
};

// Strikes out the pins that name one of the graph's nodes.
void strike_matches(const Graph& graph, std::set<std::string_view>& exact, std::vector<std::string>& globs) {
  const auto strike = [&](const std::string& name) {
    exact.erase(name);
    std::erase_if(globs,
                  [&](const std::string& glob) { return glob == name || matches(glob, name.c_str()); });
  };
  std::for_each(graph.folded_names.begin(), graph.folded_names.end(), strike);
  for (const Node& node : graph.nodes) {
    if (exact.empty() && globs.empty()) return;
    strike(node.name);
    std::for_each(node.sources.begin(), node.sources.end(), strike);
    for (const auto& body : node.bodies) strike_matches(*body, exact, globs);
  }
}

std::string refusal_by(const Compiler& compiler, BackendId id, const Graph& graph, const Node& node) {
  const ChosenBackend& chosen = compiler.backends[id];
  return chosen.backend ? chosen.backend->refusal(graph, node) : chosen.reason;
}

// Whether the backend takes the node, and if not, notes why.
bool offer(const Graph& graph, const Node& node, const Compiler& compiler, BackendId id,
           Assignment& assignment) {
  for (const Refusal& earlier : assignment.refusals) {
    if (earlier.backend == id) return false;
  }
  std::string reason = refusal_by(compiler, id, graph, node);
  if (!reason.empty()) {
    assignment.refusals.push_back({id, std::move(reason)});
    return false;
  }
  assignment.backend = id;
  return true;
}

bool offer_to_listed(const Graph& graph, const Node& node, const Compiler& compiler, Assignment& assignment) {
  for (BackendId id = 0; id < std::ssize(compiler.backends); ++id) {
    if (compiler.backends[id].listed && offer(graph, node, compiler, id, assignment)) return true;
  }
  return false;
}

std::string describe_refusals(const Node& node, const Assignment& assignment, const Compiler& compiler) {
  std::string text = formatted("{}{}", node.label(), assignment.pinned ? " (pinned)" : "");
  const char* separator = ": ";
  for (const Refusal& refusal : assignment.refusals) {
    text += formatted("{}{}: {}", std::exchange(separator, "; "), compiler.backends[refusal.backend].name,
                      refusal.reason);
  }
  return text;
}

// Appends the node's decomposition, or else what the backend rewrites it as, so that it writes the node's own
// outputs. False if there is none.
bool append_decomposition(Graph& graph, const Node& node, const Limits& limits,
                          const Backend* rewriter = nullptr) {
  GraphBuilder builder(graph, limits);
  builder.set_source(node.name);
  const size_t first = graph.nodes.size();
  const auto first_value = static_cast<ValueId>(graph.values.size());
  std::vector<ValueId> results =
      rewriter != nullptr ? rewriter->rewrite(builder, node) : node.def->decompose(builder, node);
  if (results.size() < node.outputs.size()) return false;
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const TensorType wanted = graph.type(node.outputs[i]);
    if (!same_quantization(graph.type(results[i]), wanted)) {
      results[i] = builder.op_as(wanted, Op::kRequantize, {results[i]});
    }
    if (results[i] < first_value || graph.constant(results[i]))
      results[i] = builder.op(Op::kIdentity, {results[i]});
    if (graph.constant(results[i])) return false;
    const ValueId made = results[i];
    std::replace(results.begin(), results.end(), made, node.outputs[i]);
    for (Node& part : std::span(graph.nodes).subspan(first)) {
      std::replace(part.inputs.begin(), part.inputs.end(), made, node.outputs[i]);
      std::replace(part.outputs.begin(), part.outputs.end(), made, node.outputs[i]);
    }
  }
  for (Node& part : std::span(graph.nodes).subspan(first)) part.sources = node.sources;
  return true;
}

// Appends the node in parts that the backend all takes, or nothing.
bool append_in_parts(Graph& graph, const Node& node, const Compiler& compiler, BackendId id, int depth) {
  if (node.def->decompose == nullptr || depth == 0 || !compiler.backends[id].backend) return false;
  const size_t first = graph.nodes.size();
  const size_t values = graph.values.size();
  bool taken = false;
  try {
    taken = append_decomposition(graph, node, compiler.options.limits);
  } catch (const Error&) {
    taken = false;
  }
  const std::vector<Node> parts(graph.nodes.begin() + first, graph.nodes.end());
  graph.nodes.resize(first);
  std::unordered_set<ValueId> arithmetic;
  const auto is_known = [&](ValueId input) {
    return input == kNone || graph.constant(input) != nullptr || arithmetic.contains(input);
  };
  for (size_t i = 0; taken && i < parts.size(); ++i) {
    const Node& part = parts[i];
    const bool folds =
        part.def->is(kReadsShapeOnly) || std::all_of(part.inputs.begin(), part.inputs.end(), is_known);
    if (folds) arithmetic.insert(part.outputs.begin(), part.outputs.end());
    if (folds || refusal_by(compiler, id, graph, part).empty()) {
      graph.nodes.push_back(part);
    } else {
      taken = append_in_parts(graph, part, compiler, id, depth - 1);
    }
  }
  if (!taken) {
    graph.nodes.resize(first);
    graph.values.resize(values);
  }
  return taken;
}

// Appends the parts in which the backend would rather have a node that it accepts, or nothing.
bool append_rewritten(Graph& graph, const Node& node, const Compiler& compiler, BackendId id) {
  const size_t first = graph.nodes.size();
  const size_t values = graph.values.size();
  if (append_decomposition(graph, node, compiler.options.limits, compiler.backends[id].backend.get()))
    return true;
  graph.nodes.resize(first);
  graph.values.resize(values);
  return false;
}

void decompose_refused(Graph& graph, const Compiler& compiler, const Pins& pins) {
  constexpr int kDepth = 3;
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  reserve_large(graph.nodes, nodes.size());
  for (Node& node : nodes) {
    bool decomposed = false;
    const BackendId pinned = node.def->decompose ? pins.backend_for(node) : kNone;
    for (BackendId id = 0; node.def->decompose && !decomposed && id < std::ssize(compiler.backends); ++id) {
      if (pinned == kNone ? !compiler.backends[id].listed : id != pinned) continue;
      if (refusal_by(compiler, id, graph, node).empty()) {
        decomposed = append_rewritten(graph, node, compiler, id);
        break;
      }
      decomposed = append_in_parts(graph, node, compiler, id, kDepth);
    }
    if (!decomposed) graph.nodes.push_back(std::move(node));
  }
}

}  // namespace

void check_pins(const Graph& graph, const Options& options) {
  std::set<std::string_view> exact;
  std::vector<std::string> globs;
  for (const auto& pin : options.pin) {
    if (is_glob(pin.first)) {
      globs.push_back(pin.first);
    } else {
      exact.insert(pin.first);
    }
  }
  strike_matches(graph, exact, globs);
  if (exact.empty() && globs.empty()) return;
  fail(Fault::kInvalidInput, "the pin {} matches no node",
       Quoted{exact.empty() ? std::string_view(globs[0]) : *exact.begin()});
}

std::vector<bool> find_shape_arithmetic(const Graph& graph, const Limits& limits) {
  std::vector<bool> known(graph.values.size());
  for (size_t value = 0; value < known.size(); ++value)
    known[value] = graph.values[value].constant != nullptr;
  for (const Node& node : graph.nodes) {
    if (has_string_operand(graph, node)) continue;
    const OpDef& def = *node.def;
    const bool pure = !def.is(kRandom) && node.bodies.empty() && (def.evaluate || def.evaluate_dynamic);
    const bool folds = def.is(kReadsShapeOnly) ||
                       (pure &&
                        std::all_of(node.inputs.begin(), node.inputs.end(),
                                    [&](ValueId input) { return input == kNone || known[input]; }) &&
                        std::all_of(node.outputs.begin(), node.outputs.end(),
                                    [&](ValueId output) { return graph.type(output).is_tensor(); }) &&
                        !is_too_slow_to_fold(graph, node, limits));
    for (const ValueId output : node.outputs) known[output] = folds;
  }
  return known;
}

std::vector<Assignment> place(Graph& graph, const Compiler& compiler) {
  const Pins pins(compiler);
  decompose_refused(graph, compiler, pins);
  const std::vector<bool> arithmetic = find_shape_arithmetic(graph, compiler.options.limits);
  std::vector<Assignment> assignments(graph.nodes.size());
  constexpr int64_t kMostShown = 20;
  int64_t homeless = 0;
  std::string reasons;
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    check_interruption();
    if (!node.outputs.empty() && arithmetic[node.outputs[0]]) continue;
    Assignment& assignment = assignments[id];
    const BackendId pinned = pins.backend_for(node);
    assignment.pinned = pinned != kNone;
    const bool placed = assignment.pinned ? offer(graph, node, compiler, pinned, assignment)
                                          : offer_to_listed(graph, node, compiler, assignment);
    if (!placed && ++homeless <= kMostShown)
      reasons += formatted("\n  {}", describe_refusals(node, assignment, compiler));
  }
  if (homeless > kMostShown) reasons += formatted("\n  and {} more", homeless - kMostShown);
  if (homeless > 0)
    unsupported("no chosen backend can run {}{}{}", homeless, homeless == 1 ? " node:" : " nodes:", reasons);
  return assignments;
}

void place_again(const Graph& graph, const Node& node, const std::string& reason, const Compiler& compiler,
                 Assignment& assignment) {
  assignment.refusals.push_back({assignment.backend, reason});
  if (assignment.pinned || !offer_to_listed(graph, node, compiler, assignment)) {
    unsupported("no chosen backend can run {}", describe_refusals(node, assignment, compiler));
  }
}

}  // namespace marquet
