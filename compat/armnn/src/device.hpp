#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "armnn/BackendOptions.hpp"
#include "armnn/Types.hpp"
#include "marquet/options.hpp"

namespace armnn::detail {

// A runtime's backends, and the options that all its networks start from.
class Device final : public IDeviceSpec {
 public:
  Device(const std::string& plugin_folder, const ModelOptions& backend_options);

  // Plugins are opened on the first call.
  const BackendIdSet& GetSupportedBackends() const override;
  const marquet::Options& options() const { return options_; }

 private:
  marquet::Options options_;
  mutable std::once_flag probed_;
  mutable BackendIdSet supported_;
};

}  // namespace armnn::detail
