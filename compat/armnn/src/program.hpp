// What lies behind IOptimizedNetwork.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "device.hpp"
#include "marquet/model.hpp"
#include "network.hpp"
#include "profiler.hpp"

namespace armnn::detail {

// A tensor for the debug callback.
struct Watch {
  std::string name;
  LayerGuid layer;
  unsigned int slot;
};

struct Program {
  // The layers are kept apart, so that their weights are freed when the network is loaded.
  static IOptimizedNetworkPtr wrap(Program program, std::shared_ptr<const Network> layers);
  static std::shared_ptr<const Program> of(const IOptimizedNetwork& network) { return network.program_; }

  marquet::Model model;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Watch> watches;
  bool debugs_to_files = false;
  std::shared_ptr<Profiler> profiler{};
};

inline bool watches_tensors(const OptimizerOptionsOpaque& wishes) {
  return wishes.GetDebugEnabled() || wishes.GetDebugToFileEnabled();
}

// Compiles a network of layers, and gives its slots the shapes that were inferred.
Program build(Network& network, const OptimizerOptionsOpaque& wishes, marquet::Options options,
              const Device& device, const marquet::compat::Warn& report);

}  // namespace armnn::detail
