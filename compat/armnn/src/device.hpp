#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "armnn/IRuntime.hpp"
#include "compat/common/backends.hpp"
#include "marquet/options.hpp"

namespace armnn::detail {

// A runtime's backends, and the options that all its networks start from.
class Device final : public IDeviceSpec {
 public:
  explicit Device(const IRuntime::CreationOptions& creation);

  // Plugins are opened on the first call.
  const BackendIdSet& GetSupportedBackends() const override;
  const marquet::Options& options() const { return options_; }
  bool is_protected() const { return is_protected_; }

 private:
  marquet::Options options_;
  bool is_protected_;
  mutable std::once_flag probed_;
  mutable BackendIdSet supported_;
};

// Whether it is one of Arm NN's own three, rather than a plugin's name.
inline bool is_compute(const BackendId& id) { return id.IsCpuAcc() || id.IsCpuRef() || id.IsGpuAcc(); }
std::string list_of(const BackendIdSet& ids);

// `report` hears of each option that is set and has no meaning here.
void apply(const ModelOptions& groups, marquet::Options& options, const marquet::compat::Warn& report);
marquet::Options options_for(const std::vector<BackendId>& backends, const Device& device,
                             const OptimizerOptionsOpaque& wishes, const marquet::compat::Warn& report);

}  // namespace armnn::detail
