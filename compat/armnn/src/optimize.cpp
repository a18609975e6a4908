// Optimize, which loads a model, and what can be asked of its result.
#include "armnn/Logging.hpp"
#include "device.hpp"
#include "program.hpp"

namespace armnn {
namespace detail {
namespace {

Program load(const ParsedModel& parsed, bool debug, const marquet::Options& options) {
  Program program{parsed.load(options), parsed.inputs, parsed.outputs, {}};
  if (!debug) return program;
  const marquet::Subgraph graph = program.model.graph();
  for (const marquet::NodeInfo& node : graph.nodes()) {
    const LayerGuid guid = new_guid();
    for (unsigned int slot = 0; slot < node.outputs.size(); ++slot) {
      program.watches.push_back({node.outputs[slot], guid, slot});
    }
  }
  return program;
}

std::string dot_of(const Program& program) {
  std::string text = "digraph Optimized {\n  node [shape=box];\n";
  std::map<std::string, std::string> makers;
  size_t boxes = 0;
  const auto add = [&](const marquet::NodeInfo& node) {
    const std::string box = formatted("n{}", boxes++);
    text += "  " + box + " [label=" + quote(node.op + " " + node.name) + "];\n";
    for (const std::string& input : node.inputs) {
      if (makers.contains(input)) text += "  " + makers[input] + " -> " + box + ";\n";
    }
    for (const std::string& output : node.outputs) makers[output] = box;
  };
  for (const Port& port : program.inputs) add({port.name, "Input", {}, {port.name}});
  const marquet::Subgraph graph = program.model.graph();
  for (const marquet::NodeInfo& node : graph.nodes()) add(node);
  for (const Port& port : program.outputs) add({port.name, "Output", {port.name}, {}});
  return text + "}\n";
}

}  // namespace

IOptimizedNetworkPtr Program::wrap(Program program, std::shared_ptr<const Network> layers) {
  IOptimizedNetworkPtr result(new IOptimizedNetwork, &IOptimizedNetwork::Destroy);
  program.profiler = std::make_shared<Profiler>(program.model, program.inputs);
  result->program_ = std::make_shared<const Program>(std::move(program));
  result->layers_ = std::move(layers);
  return result;
}

}  // namespace detail

IOptimizedNetworkPtr Optimize(const INetwork& network, const std::vector<BackendId>& backends,
                              const IDeviceSpec& device, const OptimizerOptionsOpaque& options,
                              const Optional<std::vector<std::string>&>& messages) {
  const auto report = [&](const std::string& message) {
    detail::warn(message);
    if (messages) messages.value().push_back("WARNING: " + message);
  };
  const detail::Network& source = detail::Network::of(network);
  const auto* ours = dynamic_cast<const detail::Device*>(&device);
  if (ours == nullptr) throw InvalidArgumentException("the device spec must be an IRuntime's");
  try {
    const marquet::Options chosen = detail::options_for(backends, *ours, options, report);
    const std::string subject = source.parsed ? source.parsed->source : "the network";
    return detail::throwing<InvalidArgumentException>(subject, [&] {
      const std::shared_ptr<detail::Network> layers = source.copy();
      detail::Program program = source.parsed
                                    ? detail::load(*source.parsed, detail::watches_tensors(options), chosen)
                                    : detail::build(*layers, options, chosen, *ours, report);
      program.debugs_to_files = options.GetDebugToFileEnabled();
      return detail::Program::wrap(std::move(program), layers);
    });
  } catch (const Exception& error) {
    if (messages) messages.value().push_back(std::string("ERROR: ") + error.what());
    throw;
  }
}

Status IOptimizedNetwork::PrintGraph() const {
  detail::write_log(LogSeverity::Info, detail::dot_of(*program_));
  return Status::Success;
}

Status IOptimizedNetwork::SerializeToDot(std::ostream& out) const {
  return out << detail::dot_of(*program_) ? Status::Success : Status::Failure;
}

void IOptimizedNetwork::ExecuteStrategy(IStrategy& strategy) const {
  for (const detail::Layer* layer : layers_->in_order()) layer->ExecuteStrategy(strategy);
}

std::shared_ptr<IProfiler> IOptimizedNetwork::GetProfiler() const { return program_->profiler; }
LayerGuid IOptimizedNetwork::GetGuid() const { return layers_->guid; }
uint32_t IOptimizedNetwork::GetNumInputs() const { return program_->inputs.size(); }
uint32_t IOptimizedNetwork::GetNumOutputs() const { return program_->outputs.size(); }

}  // namespace armnn
