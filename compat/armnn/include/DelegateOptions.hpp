// The options of the TFLite delegate, for programs that make it in C++: see docs/delegate.md.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "armnn/ArmNN.hpp"

namespace armnnDelegate {

class DelegateOptions {
 public:
  using Backends = std::vector<armnn::BackendId>;
  using Severity = armnn::Optional<armnn::LogSeverity>;
  using Callback = armnn::Optional<armnn::DebugCallbackFunction>;

  DelegateOptions() = default;
  DelegateOptions(Backends backends, const std::vector<armnn::BackendOptions>& options = {},
                  Severity severity = {})
      : backends_(std::move(backends)), severity_(std::move(severity)) {
    runtime_.m_BackendOptions = options;
  }
  DelegateOptions(Backends backends, armnn::OptimizerOptionsOpaque options, Severity severity = {},
                  Callback callback = {})
      : backends_(std::move(backends)),
        optimizer_(std::move(options)),
        severity_(std::move(severity)),
        callback_(std::move(callback)) {}
  DelegateOptions(armnn::Compute backend, const std::vector<armnn::BackendOptions>& options = {},
                  const Severity& severity = {})
      : DelegateOptions(Backends{backend}, options, severity) {}
  DelegateOptions(armnn::Compute backend, const armnn::OptimizerOptionsOpaque& options,
                  const Severity& severity = {}, const Callback& callback = {})
      : DelegateOptions(Backends{backend}, options, severity, callback) {}
  // The external delegate's keys and values. They are checked when the delegate is made, and the getters
  // don't show them.
  DelegateOptions(const char* const* keys, const char* const* values, size_t count, void (*)(const char*)) {
    for (size_t i = 0; i < count; ++i) texts_.emplace_back(keys[i], values[i]);
  }

  const Backends& GetBackends() const { return backends_; }
  void SetBackends(const Backends& backends) { backends_ = backends; }
  const std::string& GetDynamicBackendsPath() const { return runtime_.m_DynamicBackendsPath; }
  void SetDynamicBackendsPath(const std::string& folder) { runtime_.m_DynamicBackendsPath = folder; }
  const std::vector<armnn::BackendOptions>& GetBackendOptions() const { return runtime_.m_BackendOptions; }
  void AddBackendOption(const armnn::BackendOptions& options) {
    runtime_.m_BackendOptions.push_back(options);
  }
  const armnn::OptimizerOptionsOpaque& GetOptimizerOptions() const { return optimizer_; }
  void SetOptimizerOptions(const armnn::OptimizerOptionsOpaque& options) { optimizer_ = options; }
  const armnn::IRuntime::CreationOptions& GetRuntimeOptions() const { return runtime_; }
  void SetRuntimeOptions(const armnn::IRuntime::CreationOptions& options) { runtime_ = options; }
  bool IsLoggingEnabled() const { return severity_.has_value(); }
  armnn::LogSeverity GetLoggingSeverity() const { return severity_.value(); }
  void SetLoggingSeverity(armnn::LogSeverity severity) { severity_ = severity; }
  void SetLoggingSeverity(const std::string& severity) { severity_ = armnn::StringToLogLevel(severity); }
  bool TfLiteRuntimeFallbackDisabled() const { return forbids_fallback_; }
  void DisableTfLiteRuntimeFallback(bool disabled) { forbids_fallback_ = disabled; }

  // These have no effect, and the delegate warns of each that is set.
  bool GetGpuProfilingState() const { return runtime_.m_EnableGpuProfiling; }
  void SetGpuProfilingState(bool on) { runtime_.m_EnableGpuProfiling = on; }
  bool GetInternalProfilingState() const { return profiles_; }
  const armnn::ProfilingDetailsMethod& GetInternalProfilingDetail() const { return detail_; }
  void SetInternalProfilingParams(bool on, armnn::ProfilingDetailsMethod detail) {
    profiles_ = on;
    detail_ = detail;
  }
  const std::string& GetSerializeToDot() const { return dot_file_; }
  void SetSerializeToDot(const std::string& path) { dot_file_ = path; }
  const Callback& GetDebugCallbackFunction() const { return callback_; }

  // Marquet's own: all of them as the external delegate's keys and values. A later one overrules an earlier.
  MARQUET_ARMNN_API std::vector<std::pair<std::string, std::string>> external() const;

 private:
  Backends backends_{armnn::Compute::CpuAcc};
  armnn::IRuntime::CreationOptions runtime_;
  armnn::OptimizerOptionsOpaque optimizer_;
  Severity severity_;
  Callback callback_;
  bool forbids_fallback_ = false;
  bool profiles_ = false;
  armnn::ProfilingDetailsMethod detail_ = armnn::ProfilingDetailsMethod::DetailsWithEvents;
  std::string dot_file_;
  std::vector<std::pair<std::string, std::string>> texts_;
};

}  // namespace armnnDelegate
