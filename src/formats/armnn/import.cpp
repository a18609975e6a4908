// The walk through a network's layers, which names them and holds each to what its slots declare.

#include "formats/armnn/import.hpp"

#include <set>

#include "base/interruption.hpp"
#include "formats/input_shapes.hpp"

namespace marquet {
namespace armnn {
namespace {

constexpr size_t kLongestName = 2048;

const Translation* translation_of(Kind kind) {
  for (const auto family : {detection_layers, elementwise_layers, indexing_layers, movement_layers,
                            normalization_layers, product_layers, recurrent_layers, resampling_layers}) {
    const auto found = std::ranges::find(family(), kind, &Translation::kind);
    if (found != family().end()) return &*found;
  }
  return nullptr;
}

bool is_port(const Layer& layer) { return layer.kind == Kind::kInput || layer.kind == Kind::kOutput; }

bool is_real(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kFloat16 || dtype == DType::kBfloat16;
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

// Arm NN gives a QAsymmU8 softmax this quantisation whatever is set, and applications read the bytes so.
TensorType declared_type(const Layer& layer, Info info) {
  if (layer.kind == Kind::kSoftmax && info.type == ElementType::kQAsymmU8) {
    info.scales = {1.0F / 256};
    info.offset = 0;
  }
  return type_of(info);
}

class Walk {
 public:
  Walk(const Network& network, const Checks& checks, const ImportOptions& options,
       const ConstantOf& constant_of, std::vector<Outcome>& outcomes)
      : network_(network),
        checks_(checks),
        options_(options),
        constant_of_(constant_of),
        outcomes_(outcomes),
        builder_(model.graph, options.limits),
        values_(network.layers.size()) {}

  void run() {
    std::vector<size_t> ports = network_.inputs;
    ports.insert(ports.end(), network_.outputs.begin(), network_.outputs.end());
    const std::vector<size_t> order = in_order(network_, ports);
    for (const size_t place : ports) name(place);
    std::map<std::string_view, std::vector<std::string>> missing;
    for (const size_t place : order) {
      const Layer& layer = network_.layers[place];
      if (is_port(layer)) continue;
      name(place);
      ++model.operator_counts[std::string(layer.schema().name)];
      if (translation_of(layer.kind) == nullptr)
        missing[layer.schema().name].push_back(outcomes_[place].name);
    }
    for (const auto& [kind, names] : missing) {
      model.unsupported.push_back(formatted(
          "{} layers run on none of Arm NN's own backends, nor here (at {})", kind, quoted_list(names)));
    }
    model.outputs.resize(network_.outputs.size());
    for (size_t i = 0; i < model.outputs.size(); ++i)
      model.outputs[i].name = outcomes_[network_.outputs[i]].name;
    for (const size_t place : order) {
      if (model.unsupported.empty() || network_.layers[place].kind == Kind::kInput) add(place);
    }
    for (size_t i = 0; i < model.outputs.size(); ++i) close_output(network_.outputs[i], model.outputs[i]);
  }

  ImportedModel model;

 private:
  // Layers' names may be missing or the same, which those of nodes and tensors can't.
  std::string unique(std::string name, size_t place) {
    while (!names_.insert(name).second) name += formatted("@{}", place);
    return name;
  }

  void name(size_t place) {
    const Layer& layer = network_.layers[place];
    const std::string_view kind = layer.schema().name;
    const std::string fallback =
        is_port(layer) ? formatted("{}{}", kind, layer.binding) : formatted("{}@{}", kind, place);
    // Each of a layer's nodes and outputs repeats its name, which a small file could make a burden.
    const bool is_usable = !layer.name.empty() && (is_port(layer) || layer.name.size() <= kLongestName);
    outcomes_[place].name = unique(is_usable ? layer.name : fallback, place);
  }

  void add(size_t place) try {
    check_interruption();
    const Layer& layer = network_.layers[place];
    Outcome& outcome = outcomes_[place];
    builder_.set_source(outcome.name);
    Site site{builder_, layer, constant_of_};
    for (const InputSlot& slot : layer.inputs) {
      require(slot.layer >= 0, "input slot {} is not connected", site.inputs.size());
      site.inputs.push_back(as_seen(site, values_[slot.layer][slot.slot], slot));
    }
    if (layer.kind == Kind::kOutput) {
      values_[place] = {builder_.named(site.inputs[0], outcome.name)};
      return;
    }
    for (const std::optional<Info>& info : layer.outputs)
      site.declared.push_back(info ? declared_type(layer, *info) : TensorType());
    if (layer.kind == Kind::kInput) {
      values_[place] = {add_input(site.declared[0], outcome.name)};
    } else {
      if (is_resized_ && !layer.inputs.empty()) site.shape_in_file = info_of(layer.inputs[0]).shape;
      // What the file says of shapes held for its own inputs.
      for (TensorType& type : site.declared) {
        if (is_resized_ && !layer.inputs.empty()) std::ranges::fill(type.shape, kUnknown);
      }
      translation_of(layer.kind)->translate(site);
      for (size_t slot = 0; slot < layer.outputs.size(); ++slot) {
        const std::string name =
            slot == 0 ? outcome.name : unique(formatted("{}:{}", outcome.name, slot), place);
        values_[place].push_back(builder_.named(as_declared(site, slot), name));
      }
    }
    for (const ValueId value : values_[place]) {
      const TensorType type = builder_.type(value);
      outcome.outputs.push_back({model.graph.values[value].name,
                                 type.dtype,
                                 type.ranked,
                                 type.shape,
                                 {},
                                 type.quantization ? *type.quantization : Quantization()});
    }
  } catch (const Unsupported& error) {
    model.unsupported.push_back(formatted("{}: {}", label_of(network_.layers[place], place), error.what()));
  } catch (const Error& error) {
    fail(fault_of(error), "{}: {}", label_of(network_.layers[place], place), error.what());
  }

  ValueId add_input(const TensorType& declared, const std::string& name) {
    require(declared.ranked && (checks_.infers_shapes || declared.is_static()),
            "its output slot needs a TensorInfo with a full shape");
    const Port& port = model.inputs.emplace_back(reshaped_port({name, declared, {}, {}}, options_));
    is_resized_ |= port.declared.shape != declared.shape;
    return builder_.input(port.declared, name);
  }

  void close_output(size_t place, Port& port) {
    if (model.unsupported.empty()) {
      port.declared = builder_.type(model.graph.outputs.emplace_back(values_[place][0]));
    } else if (const InputSlot& slot = network_.layers[place].inputs[0]; slot.layer >= 0) {
      port.declared = type_of(info_of(slot));
    }
  }

  // What the layer takes the slot's tensor to be.
  const Info& info_of(const InputSlot& slot) const {
    const std::optional<Info>& info = slot.info ? slot.info : network_.layers[slot.layer].outputs[slot.slot];
    return info ? *info : unset_;
  }

  // The parsers of later releases tell an input slot of leading axes of size 1, in place of a Reshape.
  ValueId as_seen(const Site& site, ValueId value, const InputSlot& slot) const {
    if (!slot.info) return value;
    const TensorType seen = type_of(*slot.info);
    const TensorType given = site.type(value);
    require(seen.dtype == given.dtype, "an input slot is set to {}, but gets {}", describe(seen),
            describe(given));
    const std::optional<Info>& source = network_.layers[slot.layer].outputs[slot.slot];
    if (!source || source->scales != slot.info->scales || source->offset != slot.info->offset)
      value = site.relabel(value, seen.quantization);
    if (!seen.is_static() || seen.shape == given.shape) return value;
    if (!is_resized_) return site.reshape(value, seen.shape);
    return with_rank(site, value, seen.rank());
  }

  // By leading axes of size 1.
  static ValueId with_rank(const Site& site, ValueId value, int rank) {
    while (site.rank(value) < rank) value = site.op(Op::kUnsqueeze, {value, site.ints({0})});
    while (site.rank(value) > rank && site.type(value).shape[0] == 1)
      value = site.op(Op::kSqueeze, {value, site.ints({0})});
    return value;
  }

  // Checks a result against its slot, and bridges the differences that Arm NN allows.
  ValueId as_declared(const Site& site, size_t slot) const {
    ValueId value = site.outputs.at(slot);
    const TensorType made = site.type(value);
    const TensorType& declared = site.declared[slot];
    require(checks_.infers_shapes || declared.is_static(),
            "output slot {} has no TensorInfo with a full shape, and shapes are not inferred", slot);
    const DType dtype = declared.dtype == DType::kUndefined ? made.dtype : declared.dtype;
    // A single result has one axis in Arm NN, unless it is declared a scalar.
    const bool is_single =
        made.ranked && made.shape.empty() && (!declared.ranked || declared.shape == Shape{kUnknown});
    const bool may_reshape = (checks_.allows_expanded_dims || made.shape.empty() || declared.shape.empty()) &&
                             without_ones(declared.shape) == without_ones(made.shape);
    const bool fits = shapes_agree(declared, made) || may_reshape || is_single || is_resized_;
    const bool converts = declared.quantization ? made.quantization || is_real(made.dtype)
                                                : is_real(dtype) && is_real(made.real_dtype());
    require(fits && (dtype == made.dtype || converts), "output slot {} is set to {}, but the layer gives {}",
            slot, describe(declared), describe(made));
    if (is_single) {
      value = site.reshape(value, {1});
    } else if (declared.is_static() && (!made.ranked || declared.shape != made.shape)) {
      value = site.reshape(value, declared.shape);
    } else if (is_resized_ && declared.ranked && made.ranked) {
      value = with_rank(site, value, declared.rank());
    }
    if (declared.dtype == DType::kUndefined) return value;
    if (!declared.quantization)
      return site.cast(made.quantization ? site.op(Op::kRequantize, {value}) : value, dtype);
    if (dtype == made.dtype && same_quantization(declared, made)) return value;
    return site.builder.op_as(declared, Op::kRequantize, {site.widened(value)});
  }

  const Network& network_;
  const Checks& checks_;
  const ImportOptions& options_;
  const ConstantOf& constant_of_;
  std::vector<Outcome>& outcomes_;
  GraphBuilder builder_;
  std::vector<std::vector<ValueId>> values_;  // By layer and slot.
  std::set<std::string> names_;
  const Info unset_;
  bool is_resized_ = false;
};

}  // namespace

std::vector<std::string_view> layer_names() {
  std::vector<std::string_view> names;
  for (int number = 1; number <= static_cast<int>(Kind::kScatterNd); ++number) {
    const Kind kind = static_cast<Kind>(number);
    if (translation_of(successor_of(kind)) != nullptr) names.push_back(schema_of(kind).name);
  }
  std::ranges::sort(names);
  return names;
}

ImportedModel import_network(const Network& network, const Checks& checks, const ImportOptions& options,
                             const ConstantOf& constant_of, std::vector<Outcome>& outcomes) {
  require(!network.outputs.empty(), "the network has no outputs");
  outcomes.assign(network.layers.size(), {});
  Walk walk(network, checks, options, constant_of, outcomes);
  walk.model.format = "Arm NN";
  walk.run();
  return std::move(walk.model);
}

}  // namespace armnn

ImportedModel import_armnn(const FileBytes& file, const ImportOptions& options) {
  const auto constant_of = [&](const armnn::Weights& weights) {
    return file.constant(weights.bytes, armnn::dtype_of(weights.info.type), *weights.info.shape);
  };
  std::vector<armnn::Outcome> outcomes;
  return armnn::import_network(armnn::read_network(file.bytes), {}, options, constant_of, outcomes);
}

}  // namespace marquet
