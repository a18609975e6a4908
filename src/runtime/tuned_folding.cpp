#include "runtime/tuned_folding.hpp"

#include <algorithm>

#include "backend_api/builtin.hpp"
#include "compile/select/lone_node.hpp"
#include "ops/apply.hpp"
#include "runtime/session.hpp"

namespace marquet {
namespace {

constexpr std::string_view kBackend = "cpu";

// Planning a model of one node takes about as long as a reference kernel takes for this many operations.
constexpr double kLeastWork = 1 << 16;

bool is_worth_planning(const Graph& graph, const Node& node) {
  const auto is_plain = [&](ValueId value) {
    return value == kNone || (graph.type(value).is_static() && !graph.type(value).quantization);
  };
  if (node.def->is(kReadsShapeOnly) || !std::ranges::all_of(node.inputs, is_plain) ||
      !std::ranges::all_of(node.outputs, is_plain))
    return false;
  double work = flops_of(graph, node);
  for (const ValueId output : node.outputs)
    work = std::max(work, static_cast<double>(graph.type(output).count()));
  return work >= kLeastWork;
}

Compiler compiler_like(const Options& options) {
  const auto given = options.backend_options.find(std::string(kBackend));
  BackendSettings settings{.threads = options.threads, .options = {}};
  if (given != options.backend_options.end()) settings.options = given->second;
  return {{{.name = std::string(kBackend), .backend = make_cpu_backend(settings)}},
          {.threads = options.threads, .limits = options.limits}};
}

std::vector<Tensor> run_alone(const Graph& graph, const Node& node, const Options& options) {
  if (!is_worth_planning(graph, node)) return {};
  LoneNode lone(graph, node);
  ImportedModel model;
  const auto port_of = [&](ValueId id) {
    Value& value = lone.graph.values[id];
    value.name = std::to_string(id);
    return Port{.name = value.name, .declared = value.type, .axis_names = {}, .usual_shape = {}};
  };
  // The data is fed, so that it is neither folded again nor packed. Parameters stay constant.
  constexpr int64_t kMostParameters = 16;
  std::vector<ConstantPtr> sources;
  Bindings inputs;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const ValueId id = lone.node.inputs[i];
    if (id == kNone || node.def->shape_depends_on(i) ||
        (i > 0 && lone.graph.type(id).count() <= kMostParameters))
      continue;
    model.inputs.push_back(port_of(id));
    lone.graph.inputs.push_back(id);
    sources.push_back(std::exchange(lone.graph.values[id].constant, nullptr));
    inputs.push_back({model.inputs.back().name, sources.back()->decode()});
  }
  if (inputs.empty()) return {};
  for (const ValueId id : lone.node.outputs) model.outputs.push_back(port_of(id));
  lone.graph.outputs = lone.node.outputs;
  lone.graph.nodes.push_back(std::move(lone.node));
  model.graph = std::move(lone.graph);
  std::vector<Tensor> results;
  try {
    const auto engine = std::make_shared<Engine>(std::move(model), compiler_like(options));
    for (const auto& [name, tensor] : Session(*engine).run(inputs, {})) results.push_back(tensor);
  } catch (const Error&) {
    // The reference kernel needs less memory, and reports a fault under the model's own names.
    return {};
  }
  for (const ConstantPtr& source : sources) source->drop_pages();
  return results;
}

}  // namespace

Folder tuned_folder(const Compiler& compiler) {
  if (std::ranges::count(compiler.backends, kBackend, &ChosenBackend::name) == 0) return {};
  return [&options = compiler.options](const Graph& graph, const Node& node) {
    return run_alone(graph, node, options);
  };
}

}  // namespace marquet
