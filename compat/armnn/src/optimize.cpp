// Arm NN's backends and options as Marquet's, and Optimize, which loads a model with them.
#include <algorithm>
#include <filesystem>
#include <fstream>

#include "armnn/BackendRegistry.hpp"
#include "armnn/Logging.hpp"
#include "device.hpp"
#include "network.hpp"

namespace armnn {
namespace detail {
namespace {

using Report = std::function<void(const std::string&)>;

constexpr std::pair<Compute, const char*> kBackendNames[] = {
    {Compute::CpuAcc, "cpu"}, {Compute::CpuRef, "reference"}, {Compute::GpuAcc, "opencl"}};

std::string marquet_name(const BackendId& id) {
  for (const auto& [compute, name] : kBackendNames) {
    if (id == compute) return name;
  }
  return id.Get();
}

BackendId armnn_id(const std::string& backend) {
  for (const auto& [compute, name] : kBackendNames) {
    if (backend == name) return compute;
  }
  return backend;
}

std::string list_of(const BackendIdSet& ids) {
  std::string text;
  for (const BackendId& id : std::set<BackendId>(ids.begin(), ids.end())) {
    text += (text.empty() ? "" : ", ") + id.Get();
  }
  return text;
}

// The folder may still hold Arm NN's backends, which must not even be opened: they bring in Arm NN's library,
// whose calls would then land on this one's functions of the same names.
std::vector<std::string> plugins_in(const std::string& folder) {
  namespace fs = std::filesystem;
  if (folder.empty()) return {};
  std::vector<std::string> plugins;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); entry != fs::directory_iterator();
       entry.increment(error)) {
    if (entry->path().extension() != ".so") continue;
    std::ostringstream content;
    content << std::ifstream(entry->path(), std::ios::binary).rdbuf();
    if (content.view().find("marquet_plugin_entry") != std::string_view::npos) {
      plugins.push_back(entry->path());
    } else {
      warn(entry->path().string() + " is passed over: it is not a Marquet plugin");
    }
  }
  if (error) warn("the dynamic backend path " + folder + " can't be read: " + error.message());
  std::sort(plugins.begin(), plugins.end());
  return plugins;
}

void apply(const ModelOptions& groups, marquet::Options& options, const Report& report) {
  for (const BackendOptions& group : groups) {
    const BackendId& id = group.GetBackendId();
    const bool is_plugin = marquet_name(id) == id.Get() && id != "Global" && id != "AllBackends";
    for (size_t i = 0; i < group.GetOptionCount(); ++i) {
      const std::string name = group.GetOption(i).GetName();
      const BackendOptions::Var value = group.GetOption(i).GetValue();
      if (is_plugin) {
        options.backend_options[id.Get()][name] = value.ToString();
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
  options.backends.clear();
  bool has_gpu = false;
  for (const BackendId& given : backends) {
    const BackendId id = armnn_id(given.Get());
    if (id.IsCpuAcc() || id.IsCpuRef() || device.GetSupportedBackends().contains(id)) {
      options.backends.push_back(marquet_name(id));
      has_gpu |= id.IsGpuAcc();
    } else {
      report("the backend " + id.Get() + " is not available");
    }
  }
  if (options.backends.empty()) {
    throw InvalidArgumentException("none of the preferred backends is available; this machine has " +
                                   list_of(device.GetSupportedBackends()));
  }
  // Arm NN's GpuAcc runs more than the opencl plugin does, so applications may have named nothing after it.
  if (has_gpu) options.backends.emplace_back("cpu");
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
  // A plugin that is named and can't be used would fail every load.
  for (const std::string& plugin : plugins_in(plugin_folder)) {
    options_.plugins.push_back(plugin);
    try {
      marquet::backends(options_);
    } catch (const marquet::Error& error) {
      warn(error.what());
      options_.plugins.pop_back();
    }
  }
  apply(backend_options, options_, warn);
}

const BackendIdSet& Device::GetSupportedBackends() const {
  std::call_once(probed_, [this] {
    const auto found =
        throwing<RuntimeException>("the backends", [this] { return marquet::backends(options_); });
    for (const marquet::BackendInfo& backend : found) {
      if (backend.available) {
        supported_.insert(armnn_id(backend.name));
      } else {
        warn(armnn_id(backend.name).Get() + ": " + backend.reason);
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
