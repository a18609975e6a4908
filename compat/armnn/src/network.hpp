// What lies behind INetwork and IOptimizedNetwork.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "armnn/INetwork.hpp"
#include "marquet/builder.hpp"
#include "marquet/model.hpp"
#include "values.hpp"

namespace armnn::detail {

using marquet::Symbol;

// An input or output of a model.
struct Port {
  LayerBindingId id;
  std::string name;
  TensorInfo info;
};

// A tensor for the debug callback.
struct Watch {
  std::string name;
  LayerGuid layer;
  unsigned int slot;
};

struct Program {
  static IOptimizedNetworkPtr wrap(Program program);
  static std::shared_ptr<const Program> of(const IOptimizedNetwork& network) { return network.program_; }

  marquet::Model model;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Watch> watches;
};

struct ParsedModel {
  std::string source;  // For messages.
  std::vector<uint8_t> bytes;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

// A layer's place in the graph being built.
struct Site {
  // Makes the layer's last node, which takes its name and its output's quantisation.
  Symbol finish(const char* op, const std::vector<Symbol>& operands,
                const marquet::Attributes& attributes = {});

  marquet::Builder& builder;
  std::string name;
  std::vector<Symbol> inputs;
  const TensorInfo* declared;  // Of the first output; null if it is not set.
  std::vector<Symbol> outputs{};
};

// Adds a layer's nodes, and with them its outputs to the site.
using Lowering = std::function<void(Site&)>;

struct Constant {
  explicit Constant(const ConstTensor& source);
  marquet::Tensor tensor;
  marquet::Quantization quantization;
};

struct Layer;

struct Network {
  static Network& of(const INetwork& network) { return *network.network_; }

  // The lowering gets `held` as further inputs.
  IConnectableLayer* add(const char* kind, const char* name, unsigned int inputs, Lowering lowering,
                         std::vector<Constant> held = {}, unsigned int outputs = 1);

  std::vector<std::shared_ptr<Layer>> layers;
  std::shared_ptr<const ParsedModel> parsed;  // In place of layers.
  bool infers_shapes = false;
  bool allows_expanded_dims = false;
};

LayerGuid new_guid();

// Compiles a network of layers.
Program build(const Network& network, const OptimizerOptionsOpaque& checks, const marquet::Options& options);

}  // namespace armnn::detail
