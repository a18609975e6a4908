// Loaded networks and their runs.
#include <chrono>

#include "armnn/IRuntime.hpp"
#include "bindings.hpp"
#include "debug.hpp"
#include "device.hpp"
#include "profiler.hpp"
#include "program.hpp"

namespace armnn {
namespace detail {

struct Loaded {
  Loaded(std::shared_ptr<const Program> compiled, const INetworkProperties& properties)
      : program(std::move(compiled)),
        inputs("input", program->inputs, properties.m_InputSource, properties.m_AsyncEnabled),
        outputs("output", program->outputs, properties.m_OutputSource, properties.m_AsyncEnabled),
        profiler(*program->profiler) {
    profiler.EnableProfiling(properties.m_ProfilingEnabled);
    profiler.EnableNetworkDetailsToStdOut(properties.m_OutputNetworkDetailsMethod);
  }

  void run(const marquet::Bindings& given, marquet::Bindings results) {
    const SeparateOutputs separate(results);
    const auto start = std::chrono::steady_clock::now();
    if (program->watches.empty()) {
      program->model.run_into(given, results);
    } else {
      run_watched(given, results);
    }
    separate.copy_back();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    if (profiler.IsProfilingEnabled()) profiler.record(given, elapsed.count());
  }

  void run_watched(const marquet::Bindings& given, const marquet::Bindings& results) {
    std::set<std::string> names;
    for (const marquet::Binding& result : results) names.insert(result.name);
    for (const Watch& watch : program->watches) names.insert(watch.name);
    const marquet::Outputs tensors =
        program->model.run(given, {.outputs = {names.begin(), names.end()}, .out = results});
    std::unique_lock lock(mutex);
    const DebugCallbackFunction call = callback;
    lock.unlock();
    for (const Watch& watch : program->watches)
      show(watch, tensors.at(watch.name), call, program->debugs_to_files);
  }

  std::shared_ptr<const Program> program;
  Side inputs;
  Side outputs;
  Profiler& profiler;
  std::mutex mutex;  // For the callback.
  DebugCallbackFunction callback;
};

}  // namespace detail

struct __attribute__((visibility("hidden"))) IRuntime::State {
  explicit State(const CreationOptions& options) : device(options) {}

  // A network that is unloaded meanwhile lasts as long as the result.
  std::shared_ptr<detail::Loaded> find(NetworkId id) {
    const std::lock_guard lock(mutex);
    const auto found = networks.find(id);
    return found == networks.end() ? nullptr : found->second;
  }

  std::shared_ptr<detail::Loaded> at(NetworkId id) {
    if (auto network = find(id)) return network;
    throw InvalidArgumentException(formatted("no network with id {} is loaded", id));
  }

  detail::Device device;
  std::mutex mutex;
  std::map<NetworkId, std::shared_ptr<detail::Loaded>> networks;
  NetworkId next_id = 0;
};

IRuntime::IRuntime(const CreationOptions& options) : state_(std::make_unique<State>(options)) {}

IRuntime::~IRuntime() = default;

const IDeviceSpec& IRuntime::GetDeviceSpec() const { return state_->device; }

Status IRuntime::LoadNetwork(NetworkId& id, IOptimizedNetworkPtr network) {
  std::string error;
  const Status status = LoadNetwork(id, std::move(network), error);
  if (status == Status::Failure) detail::warn(error);
  return status;
}

Status IRuntime::LoadNetwork(NetworkId& id, IOptimizedNetworkPtr network, std::string& error,
                             const INetworkProperties& properties) {
  const IOptimizedNetworkPtr owned = std::move(network);
  if (!owned || !detail::is_offered(properties.m_InputSource) ||
      !detail::is_offered(properties.m_OutputSource)) {
    error = owned ? "only Malloc and DmaBuf memory can be imported" : "the optimised network is null";
    return Status::Failure;
  }
  if (properties.m_ExternalMemoryManagementEnabled)
    detail::warn("external memory management has no meaning in Marquet");
  auto loaded = std::make_shared<detail::Loaded>(detail::Program::of(*owned), properties);
  const std::lock_guard lock(state_->mutex);
  id = state_->next_id++;
  state_->networks[id] = std::move(loaded);
  return Status::Success;
}

Status IRuntime::UnloadNetwork(NetworkId id) {
  const std::lock_guard lock(state_->mutex);
  return state_->networks.erase(id) > 0 ? Status::Success : Status::Failure;
}

TensorInfo IRuntime::GetInputTensorInfo(NetworkId id, LayerBindingId binding) const {
  return state_->at(id)->inputs.info(binding);
}

TensorInfo IRuntime::GetOutputTensorInfo(NetworkId id, LayerBindingId binding) const {
  return state_->at(id)->outputs.info(binding);
}

std::vector<ImportedInputId> IRuntime::ImportInputs(NetworkId id, const InputTensors& inputs,
                                                    MemorySource source) {
  return state_->at(id)->inputs.import(inputs, source);
}

std::vector<ImportedOutputId> IRuntime::ImportOutputs(NetworkId id, const OutputTensors& outputs,
                                                      MemorySource source) {
  return state_->at(id)->outputs.import(outputs, source);
}

void IRuntime::ClearImportedInputs(NetworkId id, const std::vector<ImportedInputId>& imports) {
  state_->at(id)->inputs.clear(imports);
}

void IRuntime::ClearImportedOutputs(NetworkId id, const std::vector<ImportedOutputId>& imports) {
  state_->at(id)->outputs.clear(imports);
}

Status IRuntime::EnqueueWorkload(NetworkId id, const InputTensors& inputs, const OutputTensors& outputs,
                                 const std::vector<ImportedInputId>& imported_inputs,
                                 const std::vector<ImportedOutputId>& imported_outputs) {
  const std::shared_ptr<detail::Loaded> network = state_->at(id);
  try {
    const marquet::Bindings given = network->inputs.bind(inputs, imported_inputs);
    network->run(given, network->outputs.bind(outputs, imported_outputs));
  } catch (const marquet::InvalidInput& error) {
    throw InvalidArgumentException(error.what());
  } catch (const marquet::Error& error) {
    throw RuntimeException(error.what());
  }
  return Status::Success;
}

std::unique_ptr<IWorkingMemHandle> IRuntime::CreateWorkingMemHandle(NetworkId id) {
  state_->at(id);
  return std::make_unique<IWorkingMemHandle>(id);
}

std::shared_ptr<IProfiler> IRuntime::GetProfiler(NetworkId id) const {
  const std::shared_ptr<detail::Loaded> network = state_->find(id);
  return network ? network->program->profiler : nullptr;
}

void IRuntime::RegisterDebugCallback(NetworkId id, const DebugCallbackFunction& callback) {
  const std::shared_ptr<detail::Loaded> network = state_->at(id);
  const std::lock_guard lock(network->mutex);
  network->callback = callback;
}

}  // namespace armnn
