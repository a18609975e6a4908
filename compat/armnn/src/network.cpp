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

LayerGuid new_guid() {
  static std::atomic<LayerGuid> last = 0;
  return ++last;
}

IOutputSlot* InputSlot::GetConnection() const { return source; }
IConnectableLayer& InputSlot::GetOwningIConnectableLayer() const { return *owner; }
bool InputSlot::IsTensorInfoSet() const { return info || (source != nullptr && source->is_set); }

const TensorInfo& InputSlot::GetTensorInfo() const {
  if (info) return *info;
  if (source != nullptr) return source->info;
  throw LayerValidationException(formatted("{}: input slot {} is not connected", owner->label(), index));
}

IConnectableLayer& OutputSlot::GetOwningIConnectableLayer() const { return *owner; }

IInputSlot* OutputSlot::GetConnection(unsigned int reader) const {
  return entry(readers, reader, "the output slot", "connection");
}

int OutputSlot::Connect(IInputSlot& destination) {
  auto& slot = static_cast<InputSlot&>(destination);
  if (slot.source != nullptr || slot.owner->network != owner->network) {
    throw InvalidArgumentException(
        formatted("input slot {} of {} is {}", slot.index, slot.owner->label(),
                  slot.source != nullptr ? "already connected" : "of another network"));
  }
  readers.push_back(&slot);
  slot.source = this;
  return static_cast<int>(readers.size()) - 1;
}

void OutputSlot::Disconnect(IInputSlot& destination) {
  if (std::erase(readers, &destination) > 0) static_cast<InputSlot&>(destination).source = nullptr;
}

IInputSlot& Layer::GetInputSlot(unsigned int slot) const {
  return entry(inputs, slot, label(), "input slot");
}
IOutputSlot& Layer::GetOutputSlot(unsigned int slot) const {
  return entry(outputs, slot, label(), "output slot");
}

Layer& Network::add(format::Layer record) {
  if (parsed) throw UnimplementedException("layers can't be added to a network that a parser made");
  auto layer = std::make_unique<Layer>();
  layer->network = this;
  layer->place = layers.size();
  layer->descriptor = descriptor_of(record);
  const auto number = [&](auto& slots, size_t count) {
    slots.resize(count);
    for (unsigned int i = 0; i < count; ++i) {
      slots[i].owner = layer.get();
      slots[i].index = i;
    }
  };
  number(layer->inputs, format::input_count(record));
  number(layer->outputs, format::output_count(record));
  record.inputs.clear();
  record.outputs.clear();
  layer->record = std::move(record);
  return *layers.emplace_back(std::move(layer));
}

void Network::add_all(const format::Network& records) {
  for (const format::Layer& record : records.layers) {
    try {
      add(record);
    } catch (const InvalidArgumentException& error) {
      throw InvalidArgumentException(
          formatted("{}: {}", format::label_of(record, layers.size()), error.what()));
    }
  }
  for (const std::unique_ptr<Layer>& layer : layers) {
    const format::Layer& record = records.layers[layer->place];
    for (InputSlot& slot : layer->inputs) {
      const format::InputSlot& given = record.inputs[slot.index];
      if (given.layer >= 0) layers[given.layer]->outputs[given.slot].Connect(slot);
      if (given.info) slot.info = tensor_info(*given.info);
    }
    for (OutputSlot& slot : layer->outputs) {
      if (const auto& given = record.outputs[slot.index]) slot.SetTensorInfo(tensor_info(*given));
      if (record.kind == format::Kind::kConstant) slot.info.SetConstant();
    }
  }
  inputs = records.inputs;
  outputs = records.outputs;
}

void Network::stand_for(std::shared_ptr<const ParsedModel> model) {
  Layer& whole = add(record_of(LayerType::PreCompiled,
                               PreCompiledDescriptor(model->inputs.size(), model->outputs.size()),
                               model->source.c_str()));
  for (const Port& port : model->inputs) {
    Layer& input = add({.kind = format::Kind::kInput, .name = port.name, .binding = port.id});
    input.outputs[0].SetTensorInfo(port.info);
    input.outputs[0].Connect(whole.inputs[inputs.size()]);
    inputs.push_back(input.place);
  }
  for (const Port& port : model->outputs) {
    Layer& output = add({.kind = format::Kind::kOutput, .name = port.name, .binding = port.id});
    whole.outputs[outputs.size()].SetTensorInfo(port.info);
    whole.outputs[outputs.size()].Connect(output.inputs[0]);
    outputs.push_back(output.place);
  }
  parsed = std::move(model);
}

format::Network Network::records() const {
  format::Network result{{}, inputs, outputs};
  for (const std::unique_ptr<Layer>& layer : layers) {
    format::Layer& record = result.layers.emplace_back(layer->record);
    for (const InputSlot& slot : layer->inputs) {
      format::InputSlot& made = record.inputs.emplace_back();
      if (slot.source != nullptr)
        made = {static_cast<int64_t>(slot.source->owner->place), slot.source->index};
      if (slot.info) made.info = record_of(*slot.info);
    }
    for (const OutputSlot& slot : layer->outputs)
      record.outputs.push_back(slot.is_set ? std::optional(record_of(slot.info)) : std::nullopt);
  }
  return result;
}

std::shared_ptr<Network> Network::copy() const {
  const auto result = std::make_shared<Network>();
  result->add_all(records());
  for (const std::unique_ptr<Layer>& layer : layers) {
    Layer& twin = *result->layers[layer->place];
    twin.guid = layer->guid;
    twin.hint = layer->hint;
    for (const OutputSlot& slot : layer->outputs) twin.outputs[slot.index].info = slot.info;
  }
  result->infers_shapes = infers_shapes;
  result->allows_expanded_dims = allows_expanded_dims;
  return result;
}

std::vector<size_t> order_of(const format::Network& records) {
  std::vector<size_t> wanted = records.inputs;
  for (size_t place = 0; place < records.layers.size(); ++place) {
    if (records.layers[place].kind != format::Kind::kOutput) wanted.push_back(place);
  }
  wanted.insert(wanted.end(), records.outputs.begin(), records.outputs.end());
  return throwing<GraphValidationException>("the network", [&] { return format::in_order(records, wanted); });
}

std::vector<const Layer*> Network::in_order() const {
  std::vector<const Layer*> order;
  for (const size_t place : order_of(records())) order.push_back(layers[place].get());
  return order;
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

LayerGuid INetwork::GetGuid() const { return network_->guid; }

Status INetwork::PrintGraph() const {
  for (const detail::Layer* layer : network_->in_order()) {
    std::string line = layer->label();
    for (const detail::InputSlot& slot : layer->inputs)
      line += (slot.index == 0 ? " reads " : ", ") +
              (slot.source != nullptr ? slot.source->owner->label() : "nothing");
    for (const detail::OutputSlot& slot : layer->outputs)
      line += (slot.index == 0 ? " -> " : ", ") + detail::text_of(slot.info);
    detail::write_log(LogSeverity::Info, line);
  }
  return Status::Success;
}

}  // namespace armnn
