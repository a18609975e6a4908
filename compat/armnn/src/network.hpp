// What lies behind INetwork: layers and their slots.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "armnn/INetwork.hpp"
#include "marquet/model.hpp"
#include "records.hpp"
#include "values.hpp"

namespace armnn::detail {

// An input or output of a model.
struct Port {
  LayerBindingId id;
  std::string name;
  TensorInfo info;
};

struct ParsedModel {
  marquet::Model load(const marquet::Options& options) const;

  std::string source;  // For messages.
  std::vector<uint8_t> bytes;
  std::string path;  // In place of the bytes, for a model with external data.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

LayerGuid new_guid();

struct Layer;
struct OutputSlot;

struct InputSlot final : IInputSlot {
  IOutputSlot* GetConnection() const override;
  IConnectableLayer& GetOwningIConnectableLayer() const override;
  unsigned int GetSlotIndex() const override { return index; }
  const TensorInfo& GetTensorInfo() const override;
  void SetTensorInfo(const TensorInfo& given) override { info = given; }
  bool IsTensorInfoSet() const override;
  bool IsTensorInfoOverridden() const override { return info.has_value(); }

  Layer* owner = nullptr;
  unsigned int index = 0;
  OutputSlot* source = nullptr;
  std::optional<TensorInfo> info;
};

struct OutputSlot final : IOutputSlot {
  int Connect(IInputSlot& destination) override;
  void Disconnect(IInputSlot& destination) override;
  unsigned int GetNumConnections() const override { return readers.size(); }
  IInputSlot* GetConnection(unsigned int reader) const override;
  void SetTensorInfo(const TensorInfo& given) override {
    info = given;
    is_set = true;
  }
  const TensorInfo& GetTensorInfo() const override { return info; }
  bool IsTensorInfoSet() const override { return is_set; }
  unsigned int CalculateIndexOnOwner() const override { return index; }
  IConnectableLayer& GetOwningIConnectableLayer() const override;
  LayerGuid GetOwningLayerGuid() const override { return GetOwningIConnectableLayer().GetGuid(); }

  Layer* owner = nullptr;
  unsigned int index = 0;
  std::vector<IInputSlot*> readers;
  TensorInfo info;
  bool is_set = false;
};

struct Layer final : IConnectableLayer {
  const char* GetName() const override { return record.name.c_str(); }
  LayerGuid GetGuid() const override { return guid; }
  unsigned int GetNumInputSlots() const override { return inputs.size(); }
  unsigned int GetNumOutputSlots() const override { return outputs.size(); }
  IInputSlot& GetInputSlot(unsigned int slot) const override;
  IOutputSlot& GetOutputSlot(unsigned int slot) const override;
  LayerType GetType() const override { return type_of(record.kind); }
  const BaseDescriptor& GetParameters() const override { return *descriptor; }
  std::vector<TensorShape> InferOutputShapes(const std::vector<TensorShape>& shapes) const override;
  void BackendSelectionHint(Optional<BackendId> backend) override { hint = std::move(backend); }
  void ExecuteStrategy(IStrategy& strategy) const override;
  void Accept(ILayerVisitor& visitor) const override;

  std::string label() const { return format::label_of(record, place); }

  const Network* network = nullptr;
  size_t place = 0;
  LayerGuid guid = new_guid();
  format::Layer record;  // Without its slots.
  std::shared_ptr<const BaseDescriptor> descriptor;
  Optional<BackendId> hint;
  mutable std::vector<InputSlot> inputs;
  mutable std::vector<OutputSlot> outputs;
};

struct Network {
  static Network& of(const INetwork& network) { return *network.network_; }

  // The record's slots are ignored: its kind and fields say how many there are.
  Layer& add(format::Layer record);
  // Adds layers with their slots' infos and connections, to a network that has none.
  void add_all(const format::Network& records);
  // Makes it a parser's, whose only layer between the inputs and outputs is the whole model.
  void stand_for(std::shared_ptr<const ParsedModel> model);

  format::Network records() const;
  std::shared_ptr<Network> copy() const;
  // All layers, each after its sources.
  std::vector<const Layer*> in_order() const;

  LayerGuid guid = new_guid();
  std::vector<std::unique_ptr<Layer>> layers;
  std::vector<size_t> inputs;  // Places among the layers.
  std::vector<size_t> outputs;
  std::shared_ptr<const ParsedModel> parsed;
  bool infers_shapes = false;
  bool allows_expanded_dims = false;
};

// The places of all layers, with the inputs first, the outputs last and each after its sources. Throws
// GraphValidationException for a cycle.
std::vector<size_t> order_of(const format::Network& records);

}  // namespace armnn::detail
