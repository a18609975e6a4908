// The graph of layers and slots, and its walk into a Marquet builder.
#include "network.hpp"

#include <algorithm>
#include <atomic>

namespace armnn {
namespace detail {
namespace {

template <class List>
auto& entry(List& list, unsigned int index, const std::string& owner, const char* what) {
  if (index < list.size()) return list[index];
  throw InvalidArgumentException(formatted("{} has no {} {}", owner, what, index));
}

}  // namespace

struct OutputSlot;

struct InputSlot final : IInputSlot {
  IOutputSlot* GetConnection() const override;
  IConnectableLayer& GetOwningIConnectableLayer() const override;
  unsigned int GetSlotIndex() const override { return index; }

  Layer* owner = nullptr;
  unsigned int index = 0;
  OutputSlot* source = nullptr;
};

struct OutputSlot final : IOutputSlot {
  int Connect(IInputSlot& destination) override;
  void Disconnect(IInputSlot& destination) override {
    if (std::erase(readers, &destination) > 0) static_cast<InputSlot&>(destination).source = nullptr;
  }
  unsigned int GetNumConnections() const override { return readers.size(); }
  IInputSlot* GetConnection(unsigned int reader) const override {
    return entry(readers, reader, "the output slot", "connection");
  }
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
  const char* GetName() const override { return name.c_str(); }
  LayerGuid GetGuid() const override { return guid; }
  unsigned int GetNumInputSlots() const override { return inputs.size(); }
  unsigned int GetNumOutputSlots() const override { return outputs.size(); }
  IInputSlot& GetInputSlot(unsigned int slot) const override {
    return entry(inputs, slot, label(), "input slot");
  }
  IOutputSlot& GetOutputSlot(unsigned int slot) const override {
    return entry(outputs, slot, label(), "output slot");
  }

  std::string label() const {
    return name.empty() ? formatted("{} layer {}", kind, index) : formatted("{} layer {}", kind, quote(name));
  }
  // Layers' names may be missing or the same, which nodes' can't.
  std::string node_name() const { return formatted("{}@{}", name.empty() ? kind : name, index); }

  const Network* network = nullptr;
  size_t index = 0;
  LayerGuid guid = new_guid();
  std::string kind;
  std::string name;
  std::optional<LayerBindingId> binding;  // Of an input or output.
  Lowering lowering;
  std::vector<Constant> held;
  mutable std::vector<InputSlot> inputs;
  mutable std::vector<OutputSlot> outputs;
};

IOutputSlot* InputSlot::GetConnection() const { return source; }
IConnectableLayer& InputSlot::GetOwningIConnectableLayer() const { return *owner; }
IConnectableLayer& OutputSlot::GetOwningIConnectableLayer() const { return *owner; }

int OutputSlot::Connect(IInputSlot& destination) {
  auto& slot = static_cast<InputSlot&>(destination);
  const std::string subject = formatted("input slot {} of {}", slot.index, slot.owner->label());
  if (slot.source != nullptr) throw InvalidArgumentException(subject + " is already connected");
  if (slot.owner->network != owner->network)
    throw InvalidArgumentException(subject + " is of another network");
  readers.push_back(&slot);
  slot.source = this;
  return static_cast<int>(readers.size()) - 1;
}

LayerGuid new_guid() {
  static std::atomic<LayerGuid> last = 0;
  return ++last;
}

Constant::Constant(const ConstTensor& source) : quantization(quantization_of(source.GetInfo())) {
  if (source.GetMemoryArea() == nullptr || !source.GetShape().AreAllDimensionsSpecified()) {
    throw InvalidArgumentException("a constant tensor needs data and a full shape");
  }
  tensor = throwing<InvalidArgumentException>("a constant tensor", [&] {
    return marquet::Tensor::copy_of(
        {dtype_of(source.GetDataType()), source.GetMemoryArea(), shape_of(source.GetShape())});
  });
}

IConnectableLayer* Network::add(const char* kind, const char* name, unsigned int inputs, Lowering lowering,
                                std::vector<Constant> held, unsigned int outputs) {
  if (parsed) throw UnimplementedException("layers can't be added to a network that a parser made");
  const auto layer = std::make_shared<Layer>();
  layer->network = this;
  layer->index = layers.size();
  layer->kind = kind;
  layer->name = name != nullptr ? name : "";
  layer->lowering = std::move(lowering);
  layer->held = std::move(held);
  const auto number = [&](auto& slots, unsigned int count) {
    slots.resize(count);
    for (unsigned int i = 0; i < count; ++i) {
      slots[i].owner = layer.get();
      slots[i].index = i;
    }
  };
  number(layer->inputs, inputs);
  number(layer->outputs, outputs);
  return layers.emplace_back(layer).get();
}

Symbol Site::finish(const char* op, const std::vector<Symbol>& operands,
                    const marquet::Attributes& attributes) {
  marquet::NodeOptions options{.name = name};
  if (declared != nullptr && declared->IsQuantized()) {
    options.dtype = dtype_of(declared->GetDataType());
    options.quantization = quantization_of(*declared);
  }
  return outputs.emplace_back(builder.op(op, operands, attributes, options));
}

namespace {

bool is_float(marquet::DType dtype) {
  return dtype == marquet::DType::kFloat32 || dtype == marquet::DType::kFloat16 ||
         dtype == marquet::DType::kBfloat16;
}

marquet::Shape without_ones(marquet::Shape shape) {
  std::erase(shape, 1);
  return shape;
}

// Arm NN gives a QAsymmU8 softmax this quantisation whatever is set, and applications read the bytes so.
TensorInfo info_of(const OutputSlot& slot) {
  TensorInfo info = slot.info;
  if (slot.owner->kind == "Softmax" && info.GetDataType() == DataType::QAsymmU8) {
    info.SetQuantizationScale(1.0F / 256);
    info.SetQuantizationOffset(0);
  }
  return info;
}

// The inputs, the outputs and what they need, each after its sources.
std::vector<const Layer*> in_order(const Network& network) {
  enum class Visit : uint8_t { kNone, kOpen, kDone };
  std::vector<Visit> visits(network.layers.size());
  std::vector<const Layer*> order;
  std::vector<const Layer*> pending;
  for (size_t i = network.layers.size(); i-- > 0;) {
    if (network.layers[i]->binding) pending.push_back(network.layers[i].get());
  }
  while (!pending.empty()) {
    const Layer* layer = pending.back();
    Visit& visit = visits[layer->index];
    if (visit != Visit::kNone) {
      if (visit == Visit::kOpen) order.push_back(layer);
      visit = Visit::kDone;
      pending.pop_back();
      continue;
    }
    visit = Visit::kOpen;
    for (const InputSlot& slot : layer->inputs) {
      if (slot.source == nullptr) {
        throw LayerValidationException(
            formatted("{}: input slot {} is not connected", layer->label(), slot.index));
      }
      const Layer* source = slot.source->owner;
      if (visits[source->index] == Visit::kOpen)
        throw GraphValidationException(layer->label() + " is in a cycle");
      if (visits[source->index] == Visit::kNone) pending.push_back(source);
    }
  }
  return order;
}

class Walk {
 public:
  Walk(const Network& network, const OptimizerOptionsOpaque& checks)
      : infers_(network.infers_shapes ||
                checks.GetShapeInferenceMethod() == ShapeInferenceMethod::InferAndValidate),
        expands_(network.allows_expanded_dims || checks.GetAllowExpandedDims()),
        symbols_(network.layers.size()) {}

  void add(const Layer& layer) {
    const bool is_declared = !layer.outputs.empty() && layer.outputs[0].is_set;
    const TensorInfo first = is_declared ? info_of(layer.outputs[0]) : TensorInfo();
    if (is_declared && first != layer.outputs[0].info) {
      warn(layer.label() + ": its output gets the scale 1/256 and the offset 0");
    }
    Site site{builder, layer.node_name(), {}, is_declared ? &first : nullptr};
    for (const InputSlot& slot : layer.inputs) {
      site.inputs.push_back(symbols_[slot.source->owner->index][slot.source->index]);
    }
    for (const Constant& held : layer.held)
      site.inputs.push_back(builder.constant(held.tensor, held.quantization));
    layer.lowering(site);
    for (const OutputSlot& slot : layer.outputs) {
      const Symbol symbol = as_declared(site.outputs.at(slot.index), slot);
      symbols_[layer.index].push_back(symbol);
      const std::string name = builder.info(symbol).name;
      if (!name.empty()) watches.push_back({name, layer.guid, slot.index});
    }
    if (!layer.binding) return;
    if (layer.inputs.empty()) {
      inputs.push_back({*layer.binding, site.name, first});
    } else {
      outputs.push_back({*layer.binding, site.name, settled_info(*layer.inputs[0].source, site.inputs[0])});
    }
  }

  marquet::Builder builder;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Watch> watches;

 private:
  TensorInfo settled_info(const OutputSlot& slot, Symbol symbol) const {
    const TensorInfo made = armnn_info(builder.info(symbol));
    TensorInfo info = slot.is_set ? info_of(slot) : made;
    info.SetShape(made.GetShape());
    return info;
  }

  // Checks a result against its slot's info, and bridges the differences that Arm NN allows.
  Symbol as_declared(Symbol symbol, const OutputSlot& slot) {
    const std::string subject = formatted("output slot {}", slot.index);
    const TensorInfo info = info_of(slot);
    const TensorShape& declared = info.GetShape();
    if (!infers_ && !declared.AreAllDimensionsSpecified()) {
      throw marquet::InvalidModel(subject +
                                  " has no TensorInfo with a full shape, and shapes are not inferred");
    }
    const marquet::TensorInfo made = builder.info(symbol);
    const bool is_ranked = declared.GetNumDimensions() > 0;
    // Arm NN gives a single result one axis.
    const marquet::Shape shape = is_ranked            ? shape_of(declared)
                                 : made.shape.empty() ? marquet::Shape{1}
                                                      : made.shape;
    const marquet::DType dtype = slot.is_set ? dtype_of(info.GetDataType()) : made.dtype;
    const bool may_reshape =
        (expands_ || made.shape.empty() || shape.empty()) && without_ones(shape) == without_ones(made.shape);
    const bool has_shape = fits(shape, made.shape);
    if ((!has_shape && !may_reshape) || (dtype != made.dtype && !(is_float(dtype) && is_float(made.dtype)))) {
      throw marquet::InvalidModel(subject + " is set to " + text_of(info) + ", but the layer gives " +
                                  text_of(armnn_info(made)));
    }
    if (!has_shape) {
      symbol =
          builder.op("Reshape", {symbol, builder.constant(marquet::TensorView(shape, {std::ssize(shape)}))});
    }
    if (dtype != made.dtype) symbol = builder.op("Cast", {symbol}, {{"to", static_cast<int64_t>(dtype)}});
    if (info.IsQuantized() && quantization_of(info) != made.quantization) {
      symbol =
          builder.op("Requantize", {symbol}, {}, {.dtype = dtype, .quantization = quantization_of(info)});
    }
    return symbol;
  }

  bool infers_;
  bool expands_;
  std::vector<std::vector<Symbol>> symbols_;  // By layer and slot.
};

IConnectableLayer* add_port(Network& network, bool is_input, LayerBindingId id, const char* name,
                            Lowering lowering) {
  const char* kind = is_input ? "Input" : "Output";
  for (const auto& layer : network.layers) {
    if (layer->binding != id || layer->kind != kind) continue;
    throw InvalidArgumentException(formatted("{} already has the binding id {}", layer->label(), id));
  }
  IConnectableLayer* layer =
      network.add(kind, name, is_input ? 0 : 1, std::move(lowering), {}, is_input ? 1 : 0);
  network.layers.back()->binding = id;
  return layer;
}

}  // namespace

Program build(const Network& network, const OptimizerOptionsOpaque& checks, const marquet::Options& options) {
  Walk walk(network, checks);
  for (const Layer* layer : in_order(network)) {
    throwing<LayerValidationException>(layer->label(), [&] { walk.add(*layer); });
  }
  if (!checks.GetDebugEnabled()) walk.watches.clear();
  return {marquet::Model::build(walk.builder, options), walk.inputs, walk.outputs, walk.watches};
}

}  // namespace detail

INetwork::INetwork() : network_(std::make_unique<detail::Network>()) {}
INetwork::~INetwork() = default;

INetwork* INetwork::CreateRaw(const NetworkOptions& options) {
  INetworkPtr result(new INetwork, &Destroy);
  for (const BackendOptions& group : options) {
    const std::string& subject = group.GetBackendId().Get();
    const bool is_on = group.GetOptionCount() > 0 && group.GetOption(0).GetValue().AsBool();
    if (subject == "ShapeInferenceMethod") {
      result->network_->infers_shapes = is_on;
    } else if (subject == "AllowExpandedDims") {
      result->network_->allows_expanded_dims = is_on;
    } else {
      detail::warn("the network option " + subject + " has no meaning in Marquet");
    }
  }
  return result.release();
}

IConnectableLayer* INetwork::AddInputLayer(LayerBindingId id, const char* name) {
  return detail::add_port(*network_, true, id, name, [](detail::Site& site) {
    const TensorInfo* info = site.declared;
    if (info == nullptr || !info->GetShape().AreAllDimensionsSpecified()) {
      throw marquet::InvalidModel("its output slot needs a TensorInfo with a full shape");
    }
    site.outputs = {site.builder.input(site.name, detail::dtype_of(info->GetDataType()),
                                       detail::shape_of(info->GetShape()), detail::quantization_of(*info))};
  });
}

IConnectableLayer* INetwork::AddOutputLayer(LayerBindingId id, const char* name) {
  // Without the Identity, the output could rename a tensor that the debug callback watches.
  return detail::add_port(*network_, false, id, name, [](detail::Site& site) {
    site.builder.output(site.name, site.finish("Identity", site.inputs));
  });
}

}  // namespace armnn
