// A network of layers as a model, through the translation that .armnn files take.
#include "program.hpp"

#include "api/armnn.hpp"

namespace armnn::detail {
namespace {

using Outcomes = std::vector<format::Outcome>;

// What was made, under the declared type's name, since two of those may be stored alike.
TensorInfo settled(const OutputSlot& slot, const marquet::TensorInfo& made) {
  TensorInfo found = armnn_info(made);
  if (!slot.is_set) return found;
  TensorInfo info = slot.info;
  info.SetShape(found.GetShape());
  if (info.IsQuantized() && !info.HasPerAxisQuantization()) {
    info.SetQuantizationScale(found.GetQuantizationScale());
    info.SetQuantizationOffset(found.GetQuantizationOffset());
  }
  return info;
}

void settle_slots(const Network& network, const Outcomes& outcomes) {
  for (const std::unique_ptr<Layer>& layer : network.layers) {
    const std::vector<marquet::TensorInfo>& made = outcomes[layer->place].outputs;
    for (size_t i = 0; i < made.size(); ++i) {
      OutputSlot& slot = layer->outputs[i];
      const TensorInfo info =
          throwing<LayerValidationException>(layer->label(), [&] { return settled(slot, made[i]); });
      if (slot.is_set && !info.IsTypeSpaceMatch(slot.info)) {
        warn(formatted("{}: its output gets the scale {} and the offset {}", layer->label(),
                       info.GetQuantizationScale(), info.GetQuantizationOffset()));
      }
      if ((layer->record.kind == format::Kind::kInput || !slot.readers.empty()) &&
          !info.GetShape().AreAllDimensionsSpecified())
        throw LayerValidationException(
            formatted("{}: output slot {} needs a TensorInfo with a full shape", layer->label(), i));
      slot.SetTensorInfo(info);
    }
  }
}

// A hint is a pin that is given up if its backend refuses the layer.
marquet::Model build_with_hints(const marquet::Builder& builder, marquet::Options options,
                                const marquet::compat::Warn& report) {
  if (!options.pin.empty()) {
    // A layer whose result is known at once, such as Rank, leaves no node to pin.
    std::set<std::string> nodes;
    const marquet::Subgraph graph = builder.graph();
    for (const marquet::NodeInfo& node : graph.nodes()) nodes.insert(node.name);
    std::erase_if(options.pin, [&](const auto& pin) { return !nodes.contains(pin.first); });
  }
  while (true) {
    try {
      return marquet::Model::build(builder, options);
    } catch (const marquet::Unsupported& error) {
      if (options.pin.empty()) throw;
      const std::string_view message = error.what();
      const auto is_named = [&](const auto& pin) {
        return message.find(formatted("{}", marquet::Quoted{pin.first})) != message.npos;
      };
      // A node may go by the name of another layer that was merged with it.
      if (std::erase_if(options.pin, is_named) == 0) options.pin.clear();
      report(formatted("a backend selection hint is passed over: {}", message));
    }
  }
}

}  // namespace

Program build(Network& network, const OptimizerOptionsOpaque& wishes, marquet::Options options,
              const Device& device, const marquet::compat::Warn& report) {
  const format::Network records = network.records();
  const format::Checks checks{
      network.infers_shapes || wishes.GetShapeInferenceMethod() == ShapeInferenceMethod::InferAndValidate,
      network.allows_expanded_dims || wishes.GetAllowExpandedDims()};
  throwing<GraphValidationException>("the network", [&] { format::in_order(records, records.outputs); });
  Outcomes outcomes;
  const marquet::Builder builder = [&] {
    try {
      return format::translate(records, checks, outcomes);
    } catch (const marquet::InvalidModel& error) {
      if (records.outputs.empty()) throw;
      throw LayerValidationException(error.what());
    }
  }();
  settle_slots(network, outcomes);

  std::vector<Watch> watches;
  for (const std::unique_ptr<Layer>& layer : network.layers) {
    const format::Outcome& outcome = outcomes[layer->place];
    if (layer->record.kind == format::Kind::kConstant) continue;
    for (unsigned int slot = 0; watches_tensors(wishes) && slot < outcome.outputs.size(); ++slot)
      watches.push_back({outcome.outputs[slot].name, layer->guid, slot});
    if (!layer->hint || layer->inputs.empty() || outcome.outputs.empty()) continue;
    const std::string backend = marquet::compat::marquet_backend(layer->hint.value().Get());
    if (device.GetSupportedBackends().contains(marquet::compat::armnn_backend(backend))) {
      options.pin.emplace_back(outcome.name, backend);
    } else {
      report(formatted("{}: the backend {} is not available", layer->label(), layer->hint.value().Get()));
    }
  }

  Program program{build_with_hints(builder, std::move(options), report), {}, {}, std::move(watches)};
  for (const size_t place : network.inputs) {
    const Layer& input = *network.layers[place];
    program.inputs.push_back({input.record.binding, outcomes[place].name, input.outputs[0].info});
  }
  for (const size_t place : network.outputs) {
    const Layer& output = *network.layers[place];
    program.outputs.push_back(
        {output.record.binding, outcomes[place].name, output.inputs[0].GetTensorInfo()});
  }
  return program;
}

// The layer is translated alone, on inputs that have these shapes and their connections' types.
std::vector<TensorShape> Layer::InferOutputShapes(const std::vector<TensorShape>& shapes) const {
  if (inputs.empty() || outputs.empty()) return shapes;
  format::Network alone{{record}, {}, {}};
  format::Layer layer = record;
  if (shapes.size() == 2 && inputs.size() == 3 && record.place_of("has_bias") < record.fields.size())
    layer.field("has_bias") = int64_t{0};
  if (shapes.size() < format::input_count(layer))
    throw InvalidArgumentException(
        formatted("{} needs {} input shapes", label(), format::input_count(layer)));
  for (size_t slot = 0; slot < format::input_count(layer); ++slot) {
    const bool takes_indices =
        slot == 1 && (record.kind == format::Kind::kGather || record.kind == format::Kind::kGatherNd ||
                      record.kind == format::Kind::kScatterNd);
    TensorInfo info = inputs[slot].IsTensorInfoSet()
                          ? inputs[slot].GetTensorInfo()
                          : TensorInfo({}, takes_indices ? DataType::Signed32 : DataType::Float32);
    info.SetShape(shapes[slot]);
    layer.inputs.push_back({std::ssize(alone.layers), 0});
    alone.inputs.push_back(alone.layers.size());
    alone.layers.push_back({.kind = format::Kind::kInput, .outputs = {record_of(info)}});
  }
  for (const OutputSlot& slot : outputs) {
    std::optional<format::Info>& info = layer.outputs.emplace_back();
    if (slot.is_set) (info = record_of(slot.info))->shape.reset();
    alone.outputs.push_back(alone.layers.size());
    alone.layers.push_back({.kind = format::Kind::kOutput, .inputs = {{0, slot.index}}});
  }
  alone.layers[0] = std::move(layer);
  return throwing<LayerValidationException>("the shapes", [&] {
    Outcomes outcomes;
    format::translate(alone, {}, outcomes);
    std::vector<TensorShape> results;
    for (const marquet::TensorInfo& made : outcomes[0].outputs) results.push_back(armnn_shape(made.shape));
    return results;
  });
}

}  // namespace armnn::detail
