// Arm NN's backends and options as Marquet's, and Optimize, which loads a model with them.
#include <algorithm>
#include <sstream>

#include "armnn/BackendRegistry.hpp"
#include "armnn/Logging.hpp"
#include "compat/common/backends.hpp"
#include "device.hpp"
#include "network.hpp"

namespace armnn {
namespace detail {
namespace {

using Report = std::function<void(const std::string&)>;

bool is_compute(const BackendId& id) { return id.IsCpuAcc() || id.IsCpuRef() || id.IsGpuAcc(); }

std::string list_of(const BackendIdSet& ids) {
  std::string text;
  for (const BackendId& id : std::set<BackendId>(ids.begin(), ids.end())) {
    text += (text.empty() ? "" : ", ") + id.Get();
  }
  return text;
}

void apply(const ModelOptions& groups, marquet::Options& options, const Report& report) {
  for (const BackendOptions& group : groups) {
    const BackendId& id = group.GetBackendId();
    const bool is_plugin = !is_compute(id) && id != "Global" && id != "AllBackends";
    for (size_t i = 0; i < group.GetOptionCount(); ++i) {
      const std::string name = group.GetOption(i).GetName();
      const BackendOptions::Var value = group.GetOption(i).GetValue();
      if (is_plugin) {
        options.backend_options[marquet::compat::marquet_backend(id.Get())][name] = value.ToString();
      } else if (id.IsCpuAcc() && name == "NumberOfThreads") {
        options.threads = value.AsInt();
      } else if (id.IsCpuAcc() && name == "FastMathEnabled") {
        options.precision = value.AsBool() ? marquet::Precision::kBf16 : marquet::Precision::kF32;
      } else {
        report("the option " + name + " of " + id.Get() + " has no meaning in Marquet");
      }
    }
  }
}

marquet::Options options_for(const std::vector<BackendId>& backends, const Device& device,
                             const OptimizerOptionsOpaque& wishes, const Report& report) {
  if (wishes.GetReduceFp32ToFp16() && wishes.GetReduceFp32ToBf16()) {
    throw InvalidArgumentException("Float32 can be reduced to Float16 or to BFloat16, not to both");
  }
  if (wishes.GetDebugToFileEnabled()) {
    throw UnimplementedException("debugging to files is not offered: register a debug callback");
  }
  marquet::Options options = device.options();
  std::vector<std::string> names;
  names.reserve(backends.size());
  for (const BackendId& id : backends) names.push_back(id.Get());
  const auto has_plugin = [&](const std::string& name) {
    return device.GetSupportedBackends().contains(marquet::compat::armnn_backend(name));
  };
  options.backends = marquet::compat::backends_for(names, has_plugin, report);
  if (options.backends.empty()) {
    throw InvalidArgumentException("none of the preferred backends is available; this machine has " +
                                   list_of(device.GetSupportedBackends()));
  }
  apply(wishes.GetModelOptions(), options, report);
  if (wishes.GetReduceFp32ToBf16()) options.precision = marquet::Precision::kBf16;
  if (wishes.GetReduceFp32ToFp16()) options.precision = marquet::Precision::kF16;
  return options;
}

Program load(const ParsedModel& parsed, bool debug, const marquet::Options& options) {
  Program program{marquet::Model::load(std::as_bytes(std::span(parsed.bytes)), options),
                  parsed.inputs,
                  parsed.outputs,
                  {}};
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

Device::Device(const std::string& plugin_folder, const ModelOptions& backend_options) {
  options_.plugins = marquet::compat::plugins_in(plugin_folder, warn);
  apply(backend_options, options_, warn);
}

const BackendIdSet& Device::GetSupportedBackends() const {
  std::call_once(probed_, [this] {
    const auto found =
        throwing<RuntimeException>("the backends", [this] { return marquet::backends(options_); });
    for (const marquet::BackendInfo& backend : found) {
      const BackendId id = marquet::compat::armnn_backend(backend.name);
      if (backend.available) {
        supported_.insert(id);
        if (!is_compute(id)) supported_.insert(backend.name);
      } else {
        warn(id.Get() + ": " + backend.reason);
      }
    }
  });
  return supported_;
}

IOptimizedNetworkPtr Program::wrap(Program program) {
  return {new IOptimizedNetwork(std::make_shared<const Program>(std::move(program))),
          &IOptimizedNetwork::Destroy};
}

}  // namespace detail

BackendIdSet BackendRegistry::GetBackendIds() const { return detail::Device("", {}).GetSupportedBackends(); }
std::string BackendRegistry::GetBackendIdsAsString() const { return detail::list_of(GetBackendIds()); }

BackendRegistry& BackendRegistryInstance() {
  static BackendRegistry registry;
  return registry;
}

std::string OptimizerOptions::ToString() const {
  const std::pair<const char*, bool> switches[] = {
      {"ReduceFp32ToFp16", m_ReduceFp32ToFp16},
      {"ReduceFp32ToBf16", m_ReduceFp32ToBf16},
      {"Debug", m_Debug},
      {"DebugToFile", m_DebugToFile},
      {"ImportEnabled", m_ImportEnabled},
      {"ExportEnabled", m_ExportEnabled},
      {"ProfilingEnabled", m_ProfilingEnabled},
      {"AllowExpandedDims", m_AllowExpandedDims},
      {"InferAndValidate", m_shapeInferenceMethod == ShapeInferenceMethod::InferAndValidate}};
  std::ostringstream text;
  for (const auto& [name, is_on] : switches) text << name << ": " << is_on << '\n';
  for (const BackendOptions& group : m_ModelOptions) {
    for (size_t i = 0; i < group.GetOptionCount(); ++i) {
      const BackendOptions::BackendOption& option = group.GetOption(i);
      text << group.GetBackendId() << ' ' << option.GetName() << ": " << option.GetValue().ToString() << '\n';
    }
  }
  return text.str();
}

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
      return detail::Program::wrap(source.parsed
                                       ? detail::load(*source.parsed, options.GetDebugEnabled(), chosen)
                                       : detail::build(source, options, chosen));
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

uint32_t IOptimizedNetwork::GetNumInputs() const { return program_->inputs.size(); }
uint32_t IOptimizedNetwork::GetNumOutputs() const { return program_->outputs.size(); }

}  // namespace armnn
