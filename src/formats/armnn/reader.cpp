// A .armnn file as a network.

#include <set>

#include "base/interruption.hpp"
#include "base/message.hpp"
#include "formats/armnn/import.hpp"
#include "formats/armnn/slots.hpp"
#include "formats/file_bytes.hpp"

namespace marquet::armnn {
namespace {

using flatbuffer::Table;

// Nothing for the info of a slot that was never set, which is written as a float32 tensor with no axes.
std::optional<Info> read_info(const Table& table) {
  namespace at = slots::info;
  if (!table) return {};
  constexpr int8_t kOldQAsymmU8 = 2, kOldQSymmS16 = 5;
  const int8_t code = table[at::kType];
  Info info{code == kOldQAsymmU8   ? ElementType::kQAsymmU8
            : code == kOldQSymmS16 ? ElementType::kQSymmS16
                                   : ElementType{code}};
  require(code >= 0, "a tensor has the unknown type {}", int{code});
  const DType dtype = dtype_of(info.type);
  info.offset = table[at::kOffset];
  info.scales = table[at::kScales];
  if (info.scales.empty()) {
    info.scales = {table[at::kScale]};
  } else {
    info.axis = table[at::kAxis];
  }
  const uint32_t dimensionality = table[at::kDimensionality];
  require(dimensionality <= at::kScalar, "a tensor has the unknown dimensionality {}", dimensionality);
  if (dimensionality == at::kScalar) info.shape.emplace();
  if (dimensionality != at::kRanked) return info;
  Shape shape = table.integers(at::kSizes);
  if (shape.size() > kMaxRank)
    fail(Fault::kLimit, "a tensor has {} axes, past the limit of {}", shape.size(), kMaxRank);
  if (shape.empty()) return dtype == DType::kFloat32 ? std::nullopt : std::optional(info);
  const std::vector<uint8_t> is_specified = table[at::kIsSpecified];
  for (size_t axis = 0; axis < std::min(shape.size(), is_specified.size()); ++axis) {
    if (is_specified[axis] == 0) shape[axis] = kUnknown;
  }
  info.shape = std::move(shape);
  return info;
}

Weights read_weights(const Table& table, std::string_view name) {
  namespace at = slots::constant;
  const std::optional<Info> info = read_info(table[at::kInfo]);
  if (!info || !info->shape || std::ranges::count(*info->shape, kUnknown) > 0)
    invalid("its tensor `{}` has no full shape", name);
  const int member = table.kind(at::kData);
  const Table data = table[flatbuffer::Child{at::kData.slot + 1}];
  require(data && member <= 4, "its tensor `{}` has no data", name);
  const DType dtype = dtype_of(info->type);
  // 20.08 stores QAsymmS8 data, but doesn't say which member holds it.
  const std::span<const std::byte> bytes =
      data.elements(0, member == 0 ? dtype_size(dtype) : 1 << (member - 1));
  const int64_t needed = stored_size(dtype, *info->shape);
  require(needed == std::ssize(bytes), "its tensor `{}` is {} {}, which takes {} bytes, but the file has {}",
          name, dtype, *info->shape, needed, bytes.size());
  return {*info, bytes, nullptr};
}

Attribute read_field(const Table& table, int slot, const Field& field) {
  using flatbuffer::List, flatbuffer::Scalar;
  const auto integer = [&](auto zero) {
    using Stored = decltype(zero);
    return int64_t{table[Scalar<Stored>{slot, static_cast<Stored>(field.otherwise)}]};
  };
  switch (field.type) {
    case Field::kByte:
      return integer(uint8_t{});
    case Field::kUint:
      return integer(uint32_t{});
    case Field::kInt:
      return integer(int32_t{});
    case Field::kFloat:
      return double{table[Scalar<float>{slot, field.otherwise}]};
    case Field::kUints:
      return table.integers(List<uint32_t>{slot});
    case Field::kInts:
      return table.integers(List<int32_t>{slot});
    case Field::kRows:
      break;
  }
  std::vector<int64_t> values;
  for (const Table& row : table[flatbuffer::Children{slot}]) {
    for (const uint32_t value : row[List<uint32_t>{0}]) values.push_back(value);
  }
  return values;
}

void read_parameters(const Table& table, Layer& layer) {
  const Schema& schema = layer.schema();
  const std::span<const Field> fields = schema.stored_fields();
  if (!fields.empty()) {
    const Table descriptor = table[slots::layer::kDescriptor];
    // Gather had none at first.
    require(descriptor || layer.kind == Kind::kGather, "it has no descriptor");
    for (int i = 0; i < std::ssize(fields); ++i) {
      layer.fields[i] = i < schema.nested
                            ? read_field(descriptor[flatbuffer::Child{0}], i, fields[i])
                            : read_field(descriptor, i - std::max(schema.nested - 1, 0), fields[i]);
    }
  }
  int slot = fields.empty() ? 1 : 2;
  const Table holder =
      schema.weights_place == Schema::kInTable ? table[flatbuffer::Child{std::exchange(slot, 0)}] : table;
  for (const std::string_view name : schema.weights) {
    if (const Table weights = holder[flatbuffer::Child{slot++}])
      layer.weights.emplace(name, read_weights(weights, name));
  }
}

// A layer that holds its weights also holds its bias, if it uses one. No other holds a bias.
void settle_bias(Layer& layer) {
  if (layer.weights.contains("weights") && layer.integer("has_bias") != 0) {
    require(layer.weights.contains("bias"), "it lacks the tensor `bias`");
  } else {
    layer.weights.erase("bias");
  }
}

// The sources are still layers' indices, and not their places.
void read_slots(const Table& base, Layer& layer) {
  // Arm NN's own test files give inputs an input slot, and outputs an output slot.
  const std::vector<Table> inputs =
      layer.kind == Kind::kInput ? std::vector<Table>() : base[slots::base::kInputs];
  const std::vector<Table> outputs =
      layer.kind == Kind::kOutput ? std::vector<Table>() : base[slots::base::kOutputs];
  require(inputs.size() == input_count(layer), "it has {} input slots, but takes {}", inputs.size(),
          input_count(layer));
  const bool lacks_states = layer.kind == Kind::kUnidirectionalSequenceLstm && outputs.size() == 1;
  require(outputs.size() == output_count(layer) || lacks_states, "it has {} output slots, but makes {}",
          outputs.size(), output_count(layer));
  layer.inputs.resize(inputs.size());
  for (const Table& input : inputs) {
    namespace at = slots::input;
    const uint32_t index = input[at::kIndex];
    require(index < inputs.size() && layer.inputs[index].layer < 0,
            "input slot {} is out of range, or is there twice", index);
    require(input.has(at::kConnection.slot), "input slot {} is not connected", index);
    const at::Connection source = input[at::kConnection];
    layer.inputs[index] = {source.layer, source.slot,
                           input[at::kIsOverridden] ? read_info(input[at::kInfo]) : std::nullopt};
  }
  for (const Table& output : outputs) layer.outputs.push_back(read_info(output[slots::output::kInfo]));
}

// The kinds that Arm NN has retired, as the one that took over, with a field that is then fixed.
struct Succession {
  Kind retired;
  Kind successor;
  std::string_view field{};
  int64_t value = 0;
};
constexpr Succession kSuccessions[] = {{Kind::kAbs, Kind::kElementwiseUnary, "operation", 0},
                                       {Kind::kRsqrt, Kind::kElementwiseUnary, "operation", 1},
                                       {Kind::kEqual, Kind::kComparison, "operation", 0},
                                       {Kind::kGreater, Kind::kComparison, "operation", 1},
                                       {Kind::kResizeBilinear, Kind::kResize, "bilinear", 1},
                                       {Kind::kMerger, Kind::kConcat}};

void modernize(Layer& layer) {
  const auto* found = std::ranges::find(kSuccessions, layer.kind, &Succession::retired);
  if (found == std::end(kSuccessions)) return;
  Layer successor = blank_layer(found->successor);
  for (const Field& field : layer.schema().fields) successor.field(field.name) = layer.field(field.name);
  if (!found->field.empty()) successor.field(found->field) = found->value;
  layer.kind = successor.kind;
  layer.fields = std::move(successor.fields);
}

// At first, a sequence LSTM had no slots for its last states, which now come first.
void add_state_slots(Network& network) {
  constexpr uint32_t kStates = 2;
  const auto lacks_states = [](const Layer& layer) {
    return layer.kind == Kind::kUnidirectionalSequenceLstm && layer.outputs.size() == 1;
  };
  for (Layer& layer : network.layers) {
    for (InputSlot& input : layer.inputs) {
      if (lacks_states(network.layers[input.layer])) input.slot = kStates;
    }
  }
  std::vector<Layer*> widened;
  for (Layer& layer : network.layers) {
    if (!lacks_states(layer)) continue;
    layer.outputs.insert(layer.outputs.begin(), kStates, std::nullopt);
    widened.push_back(&layer);
  }
  for (Layer* layer : widened) {
    for (uint32_t state = 0; state < kStates; ++state) {
      const InputSlot& input = layer->inputs[1 + state];
      layer->outputs[state] = network.layers[input.layer].outputs[input.slot];
    }
  }
}

// Files have no identifier, so this is the first sign that one is Arm NN's.
bool starts_with_layer(flatbuffer::Flatbuffer& buffer) try {
  const std::vector<Table> layers = buffer.root()[slots::graph::kLayers];
  constexpr auto kLayer = slots::any_layer::kLayer;
  return !layers.empty() && layers[0].member(kLayer, layers[0].kind(kLayer))[slots::layer::kBase];
} catch (const InvalidModel&) {
  return false;
}

class Reader {
 public:
  Reader(const Table& root, size_t file_size, const std::shared_ptr<const void>& owner)
      : versions_(root[slots::graph::kVersions]) {
    // Layers may share their data, so a small file could otherwise ask for any number of copies.
    auto allowance = static_cast<int64_t>(16 * file_size + (size_t{16} << 20));
    for (const Table& any : root[slots::graph::kLayers]) {
      check_interruption();
      for (auto& [name, weights] : add_layer(any).weights) {
        weights.owner = owner;
        allowance -= std::ssize(weights.bytes);
      }
      if (allowance < 0) fail(Fault::kLimit, "the layers' tensors repeat to many times the size of the file");
    }
    for (size_t place = 0; place < network.layers.size(); ++place) connect(place);
    add_state_slots(network);
    network.inputs = ports(Kind::kInput, root[slots::graph::kInputIds]);
    network.outputs = ports(Kind::kOutput, root[slots::graph::kOutputIds]);
  }

  Network network;

 private:
  Layer& add_layer(const Table& any) {
    const size_t place = network.layers.size();
    const int number = any.kind(slots::any_layer::kLayer);
    const Table table = any.member(slots::any_layer::kLayer, number);
    require(bool{table}, "layer {} is empty", place);
    if (number > static_cast<int>(Kind::kScatterNd))
      unsupported("layer {} is of kind {}, which is newer than any that Marquet knows", place, number);
    Layer& layer = network.layers.emplace_back(blank_layer(static_cast<Kind>(number)));
    try {
      Table base = table[slots::layer::kBase];
      if (layer.kind == Kind::kInput || layer.kind == Kind::kOutput) {
        layer.binding = base[slots::bindable::kBinding];
        base = base[slots::bindable::kBase];
      }
      layer.name = base[slots::base::kName];
      const uint32_t index = base[slots::base::kIndex];
      require(places_.emplace(index, place).second, "another layer has its index, {}", index);
      read_parameters(table, layer);
      settle_bias(layer);
      read_slots(base, layer);
    } catch (const Error& error) {
      fail(fault_of(error), "{}: {}", label_of(layer, place), error.what());
    }
    if (layer.kind == Kind::kDepthwiseConvolution2d && layer.weights.contains("weights"))
      layer.field("old_layout") = int64_t{versions_[slots::versions::kNewDepthwiseLayout] == 0};
    modernize(layer);
    return layer;
  }

  void connect(size_t place) {
    Layer& layer = network.layers[place];
    for (InputSlot& input : layer.inputs) {
      const auto source = places_.find(input.layer);
      if (source == places_.end() || input.slot >= network.layers[source->second].outputs.size()) {
        invalid("{}: it reads slot {} of layer {}, which the file lacks", label_of(layer, place), input.slot,
                input.layer);
      }
      input.layer = static_cast<int64_t>(source->second);
    }
  }

  // All layers of the kind, in the order of the file's list.
  std::vector<size_t> ports(Kind kind, const std::vector<int32_t>& ids) const {
    const bool by_binding = versions_[slots::versions::kIdsAreBindings] != 0;
    std::map<int64_t, size_t> left;
    std::set<int32_t> bindings;
    for (const auto& [index, place] : places_) {
      const Layer& layer = network.layers[place];
      if (layer.kind != kind) continue;
      if (!bindings.insert(layer.binding).second)
        invalid("{}: another has its binding id, {}", label_of(layer, place), layer.binding);
      left.emplace(by_binding ? layer.binding : index, place);
    }
    std::vector<size_t> order;
    for (const int32_t id : ids) {
      const auto found = left.extract(id);
      require(bool{found}, "the file lists {} {} twice, or has no such layer", schema_of(kind).name, id);
      order.push_back(found.mapped());
    }
    for (const auto& [id, place] : left) order.push_back(place);
    return order;
  }

  Table versions_;
  std::map<int64_t, size_t> places_;  // By the layers' indices.
};

}  // namespace

Kind successor_of(Kind kind) {
  const auto* found = std::ranges::find(kSuccessions, kind, &Succession::retired);
  return found == std::end(kSuccessions) ? kind : found->successor;
}

Network read_network(std::span<const std::byte> file, const std::shared_ptr<const void>& owner) {
  flatbuffer::Flatbuffer buffer(file);
  require(starts_with_layer(buffer),
          "the file is cut off or damaged, or is a FlatBuffers file of another kind: it has no Arm NN layer "
          "where the first should be");
  return Reader(buffer.root(), file.size(), owner).network;
}

}  // namespace marquet::armnn
