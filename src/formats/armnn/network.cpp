#include "formats/armnn/network.hpp"

#include "base/message.hpp"

namespace marquet::armnn {

Layer blank_layer(Kind kind) {
  Layer layer{kind};
  for (const Field& field : layer.schema().fields) {
    if (field.type == Field::kFloat) {
      layer.fields.emplace_back(double{field.otherwise});
    } else if (field.type >= Field::kUints) {
      layer.fields.emplace_back(std::vector<int64_t>());
    } else {
      layer.fields.emplace_back(static_cast<int64_t>(field.otherwise));
    }
  }
  return layer;
}

size_t input_count(const Layer& layer) {
  const Schema& schema = layer.schema();
  if (schema.inputs < 0) return layer.integer("inputs");
  const bool is_product = layer.place_of("has_bias") < schema.fields.size();
  if (!is_product || layer.kind == Kind::kTransposeConvolution2d || layer.weights.contains("weights"))
    return schema.inputs;
  return layer.integer("has_bias") != 0 ? 3 : 2;
}

size_t output_count(const Layer& layer) {
  return layer.schema().outputs < 0 ? layer.integer("outputs") : layer.schema().outputs;
}

std::string label_of(const Layer& layer, size_t place) {
  return layer.name.empty() ? formatted("{} layer {}", layer.schema().name, place)
                            : formatted("{} layer {}", layer.schema().name, Quoted{layer.name});
}

std::vector<size_t> in_order(const Network& network, const std::vector<size_t>& wanted) {
  enum class Visit : uint8_t { kNone, kOpen, kDone };
  std::vector<Visit> visits(network.layers.size());
  std::vector<size_t> order;
  std::vector<size_t> pending(wanted.rbegin(), wanted.rend());
  while (!pending.empty()) {
    const size_t place = pending.back();
    if (visits[place] != Visit::kNone) {
      if (visits[place] == Visit::kOpen) order.push_back(place);
      visits[place] = Visit::kDone;
      pending.pop_back();
      continue;
    }
    visits[place] = Visit::kOpen;
    const Layer& layer = network.layers[place];
    for (auto slot = layer.inputs.rbegin(); slot != layer.inputs.rend(); ++slot) {
      if (slot->layer < 0) continue;
      if (visits[slot->layer] == Visit::kOpen) invalid("{} is in a cycle", label_of(layer, place));
      if (visits[slot->layer] == Visit::kNone) pending.push_back(slot->layer);
    }
  }
  return order;
}

}  // namespace marquet::armnn
