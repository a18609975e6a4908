#pragma once

#include <string>
#include <vector>

#include "armnn/INetwork.hpp"
#include "data_files.hpp"
#include "flags.hpp"

namespace marquet::execute_network {

using Names = std::vector<std::string>;

// The parsed model.
struct Source {
  explicit Source(const Flags& flags);

  std::string path;
  Names files;  // With its external data.
  armnn::INetworkPtr network{nullptr, nullptr};
  std::vector<Port> inputs;  // In the order of --input-name.
  std::vector<Port> outputs;
  std::vector<Port> shown;  // The outputs that --output-name asks for.
};

}  // namespace marquet::execute_network
