#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "armnn/BackendOptions.hpp"
#include "armnn/IAsyncExecutionCallback.hpp"
#include "armnn/INetwork.hpp"
#include "armnn/IProfiler.hpp"
#include "armnn/IWorkingMemHandle.hpp"
#include "armnn/Tensor.hpp"
#include "armnn/TypesUtils.hpp"
#include "armnn/backends/ICustomAllocator.hpp"
#include "armnn/backends/IMemoryOptimizerStrategy.hpp"
#include "armnn/profiling/ILocalPacketHandler.hpp"

namespace armnn {

// Host memory is used in place wherever the backend can, whatever is asked here. With MemorySource::DmaBuf,
// a tensor's memory area points to an int that holds the file descriptor.
struct INetworkProperties {
  INetworkProperties(bool imports = false, bool exports = false)
      : INetworkProperties(false, imports ? MemorySource::Malloc : MemorySource::Undefined,
                           exports ? MemorySource::Malloc : MemorySource::Undefined) {}
  INetworkProperties(bool async, MemorySource inputs, MemorySource outputs, bool profiling = false,
                     ProfilingDetailsMethod details = ProfilingDetailsMethod::Undefined,
                     bool external_memory = false)
      : m_ImportEnabled(inputs != MemorySource::Undefined),
        m_ExportEnabled(outputs != MemorySource::Undefined),
        m_AsyncEnabled(async),
        m_ProfilingEnabled(profiling),
        m_ExternalMemoryManagementEnabled(external_memory),
        m_OutputNetworkDetailsMethod(details),
        m_InputSource(inputs),
        m_OutputSource(outputs) {}
  INetworkProperties(MemorySource inputs, MemorySource outputs, bool profiling = false,
                     ProfilingDetailsMethod details = ProfilingDetailsMethod::Undefined,
                     bool external_memory = false)
      : INetworkProperties(false, inputs, outputs, profiling, details, external_memory) {}

  bool m_ImportEnabled;
  bool m_ExportEnabled;
  bool m_AsyncEnabled;
  bool m_ProfilingEnabled;
  bool m_ExternalMemoryManagementEnabled;
  ProfilingDetailsMethod m_OutputNetworkDetailsMethod;
  MemorySource m_InputSource;
  MemorySource m_OutputSource;
};

class IGpuAccTunedParameters;
using IGpuAccTunedParametersPtr = std::shared_ptr<IGpuAccTunedParameters>;

// Tuning files are the Compute Library's, so Load and Save only log a warning.
class MARQUET_ARMNN_API IGpuAccTunedParameters {
 public:
  enum class Mode { UseTunedParameters, UpdateTunedParameters };
  enum class TuningLevel { Rapid = 1, Normal, Exhaustive };

  static IGpuAccTunedParameters* CreateRaw(Mode, TuningLevel) { return new IGpuAccTunedParameters; }
  static IGpuAccTunedParametersPtr Create(Mode mode, TuningLevel level) {
    return {CreateRaw(mode, level), &Destroy};
  }
  static void Destroy(IGpuAccTunedParameters* parameters) { delete parameters; }

  void Load(const char* path);
  void Save(const char* path) const;
};

class IRuntime;
using IRuntimePtr = std::unique_ptr<IRuntime, void (*)(IRuntime*)>;

// Every call is thread-safe.
class MARQUET_ARMNN_API IRuntime {
 public:
  struct CreationOptions {
    // Nothing is sent to a profiling service or written to its files. Enabling it logs a warning.
    struct ExternalProfilingOptions {
      bool m_EnableProfiling = false;
      bool m_TimelineEnabled = false;
      std::string m_OutgoingCaptureFile;
      std::string m_IncomingCaptureFile;
      bool m_FileOnly = false;
      uint32_t m_CapturePeriod = LOWEST_CAPTURE_PERIOD;
      std::string m_FileFormat = "binary";
      std::vector<arm::pipe::ILocalPacketHandlerSharedPtr> m_LocalPacketHandlers;
    };

    std::string m_DynamicBackendsPath;  // A folder of Marquet plugins.
    std::vector<BackendOptions> m_BackendOptions;
    bool m_EnableGpuProfiling = false;  // The profiler covers every backend either way.
    bool m_ProtectedMode = false;       // No backend offers it, so the runtime then has none.
    ExternalProfilingOptions m_ProfilingOptions;
    // Marquet tunes, plans and allocates for itself. Each of these logs a warning, and is never called.
    IGpuAccTunedParametersPtr m_GpuAccTunedParameters;
    std::map<BackendId, std::shared_ptr<ICustomAllocator>> m_CustomAllocatorMap;
    std::map<BackendId, std::shared_ptr<IMemoryOptimizerStrategy>> m_MemoryOptimizerStrategyMap;
  };

  static IRuntime* CreateRaw(const CreationOptions& options) { return new IRuntime(options); }
  static IRuntimePtr Create(const CreationOptions& options) { return {CreateRaw(options), &Destroy}; }
  static void Destroy(IRuntime* runtime) { delete runtime; }

  const IDeviceSpec& GetDeviceSpec() const;

  Status LoadNetwork(NetworkId& id, IOptimizedNetworkPtr network);
  Status LoadNetwork(NetworkId& id, IOptimizedNetworkPtr network, std::string& error,
                     const INetworkProperties& properties = {});
  Status UnloadNetwork(NetworkId id);

  TensorInfo GetInputTensorInfo(NetworkId id, LayerBindingId binding) const;
  TensorInfo GetOutputTensorInfo(NetworkId id, LayerBindingId binding) const;

  // The memory must last until it is cleared or the network is unloaded.
  std::vector<ImportedInputId> ImportInputs(NetworkId id, const InputTensors& inputs,
                                            MemorySource source = MemorySource::Undefined);
  std::vector<ImportedOutputId> ImportOutputs(NetworkId id, const OutputTensors& outputs,
                                              MemorySource source = MemorySource::Undefined);
  void ClearImportedInputs(NetworkId id, const std::vector<ImportedInputId>& imports);
  void ClearImportedOutputs(NetworkId id, const std::vector<ImportedOutputId>& imports);

  // Runs the network, and returns when the outputs are written. Of the tensors with one binding id, the
  // first is used.
  Status EnqueueWorkload(NetworkId id, const InputTensors& inputs, const OutputTensors& outputs,
                         const std::vector<ImportedInputId>& imported_inputs = {},
                         const std::vector<ImportedOutputId>& imported_outputs = {});

  std::unique_ptr<IWorkingMemHandle> CreateWorkingMemHandle(NetworkId id);
  Status Execute(IWorkingMemHandle& memory, const InputTensors& inputs, const OutputTensors& outputs,
                 const std::vector<ImportedInputId>& imported_inputs = {},
                 const std::vector<ImportedOutputId>& imported_outputs = {}) {
    return EnqueueWorkload(memory.GetNetworkId(), inputs, outputs, imported_inputs, imported_outputs);
  }

  // Null if there is no such network.
  std::shared_ptr<IProfiler> GetProfiler(NetworkId id) const;
  // For a network optimised with the debug option. Without a callback, its tensors are printed.
  void RegisterDebugCallback(NetworkId id, const DebugCallbackFunction& callback);

 private:
  explicit IRuntime(const CreationOptions& options);
  ~IRuntime();
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace armnn
