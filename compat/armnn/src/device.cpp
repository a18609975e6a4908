// The backends that this machine has, and what they can do.
#include "device.hpp"

#include "armnn/BackendHelper.hpp"
#include "armnn/BackendRegistry.hpp"
#include "marquet/model.hpp"
#include "values.hpp"

namespace armnn {
namespace detail {
namespace {

void warn_of_tuning(const std::string& subject) {
  warn(subject + " is not used: the opencl plugin keeps what it tunes in its cache");
}

void check_unused(const IRuntime::CreationOptions& creation) {
  const auto& profiling = creation.m_ProfilingOptions;
  if (profiling.m_TimelineEnabled && !profiling.m_EnableProfiling)
    throw RuntimeException("m_TimelineEnabled needs m_EnableProfiling");
  if (profiling.m_EnableProfiling) warn("external profiling sends and writes nothing: use GetProfiler");
  if (creation.m_ProtectedMode) warn("no backend offers protected mode, so this runtime has none");
  if (creation.m_GpuAccTunedParameters) warn_of_tuning("m_GpuAccTunedParameters");
  for (const auto& [id, allocator] : creation.m_CustomAllocatorMap) {
    if (!allocator) throw Exception("the custom allocator for " + id.Get() + " is null");
    warn("the custom allocator for " + id.Get() + " is not asked for weights or working memory");
  }
  for (const auto& [id, strategy] : creation.m_MemoryOptimizerStrategyMap)
    warn("the memory strategy for " + id.Get() + " is not used: Marquet plans its own arenas");
}

}  // namespace

Device::Device(const IRuntime::CreationOptions& creation) : is_protected_(creation.m_ProtectedMode) {
  check_unused(creation);
  options_.plugins = marquet::compat::plugins_in(creation.m_DynamicBackendsPath, warn);
  apply(creation.m_BackendOptions, options_, warn);
}

const BackendIdSet& Device::GetSupportedBackends() const {
  if (is_protected_) return supported_;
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

std::string list_of(const BackendIdSet& ids) {
  std::string text;
  for (const BackendId& id : std::set<BackendId>(ids.begin(), ids.end())) {
    text += (text.empty() ? "" : ", ") + id.Get();
  }
  return text;
}

}  // namespace detail

BackendIdSet BackendRegistry::GetBackendIds() const {
  return detail::Device(IRuntime::CreationOptions()).GetSupportedBackends();
}

std::string BackendRegistry::GetBackendIdsAsString() const { return detail::list_of(GetBackendIds()); }

BackendRegistry& BackendRegistryInstance() {
  static BackendRegistry registry;
  return registry;
}

Optional<const BackendOptions::BackendOption> GetCapability(const std::string& name,
                                                            const BackendCapabilities& capabilities) {
  for (size_t i = 0; i < capabilities.GetOptionCount(); ++i) {
    if (capabilities.GetOption(i).GetName() == name) return capabilities.GetOption(i);
  }
  return {};
}

// These are the engine's, and so the same for every backend.
Optional<const BackendOptions::BackendOption> GetCapability(const std::string& name,
                                                            const BackendId& backend) {
  if (!BackendRegistryInstance().IsBackendRegistered(backend)) return {};
  return GetCapability(name, BackendCapabilities(backend, {{"NonConstWeights", true},
                                                           {"ConstantTensorsAsInputs", true},
                                                           {"AsyncExecution", true},
                                                           {"PreImportIOTensors", true},
                                                           {"HasFp16", true},
                                                           {"ProtectedContentAllocation", false},
                                                           {"ExternallyManagedMemory", false},
                                                           {"SingleAxisPacking", false},
                                                           {"MultiAxisPacking", false},
                                                           {"AllOrNothing", false}}));
}

unsigned int GetNumberOfCacheFiles(const BackendId& backend) {
  return backend.IsGpuAcc() && BackendRegistryInstance().IsBackendRegistered(backend) ? 1 : 0;
}

void IGpuAccTunedParameters::Load(const char* path) {
  detail::warn_of_tuning(formatted("the tuning file {}", path != nullptr ? path : ""));
}

void IGpuAccTunedParameters::Save(const char* path) const {
  detail::warn_of_tuning(formatted("the tuning file {}", path != nullptr ? path : ""));
}

}  // namespace armnn
