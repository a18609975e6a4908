// Writes a network as a .armnn file, in the layout that its layers' schemas give.
#include <flatbuffers/flatbuffers.h>

#include <bit>
#include <functional>
#include <ostream>

#include "armnn/TypesUtils.hpp"
#include "armnnSerializer/ISerializer.hpp"
#include "file_forms.hpp"
#include "formats/armnn/slots.hpp"
#include "network.hpp"

namespace armnn::detail {
namespace {

namespace slots = format::slots;
using Offset = flatbuffers::Offset<void>;

// Collects a table's fields, whose own tables and vectors must be written before it begins.
class TableWriter {
 public:
  explicit TableWriter(flatbuffers::FlatBufferBuilder& builder) : builder_(builder) {}

  template <class Stored, class Value>
  TableWriter& scalar(marquet::flatbuffer::Scalar<Stored> field, Value value) {
    fields_.emplace_back([this, field, stored = static_cast<Stored>(value)] {
      if constexpr (std::is_class_v<Stored>) {
        builder_.AddStruct(place(field.slot), &stored);
      } else if constexpr (std::is_same_v<Stored, bool>) {
        builder_.AddElement<uint8_t>(place(field.slot), stored, field.otherwise);
      } else {
        builder_.AddElement<Stored>(place(field.slot), stored);
      }
    });
    return *this;
  }
  TableWriter& offset(int slot, Offset target) {
    fields_.emplace_back([this, slot, target] { builder_.AddOffset(place(slot), target); });
    return *this;
  }
  template <class Stored, class Values>
  TableWriter& list(marquet::flatbuffer::List<Stored> field, const Values& values) {
    return offset(field.slot,
                  builder_.CreateVector(std::vector<Stored>(values.begin(), values.end())).Union());
  }
  TableWriter& tables(int slot, const std::vector<Offset>& targets) {
    return offset(slot, builder_.CreateVector(targets).Union());
  }
  TableWriter& member(marquet::flatbuffer::Union field, int kind, Offset target) {
    return scalar(marquet::flatbuffer::Scalar<uint8_t>{field.slot}, kind).offset(field.slot + 1, target);
  }

  Offset finish() {
    const flatbuffers::uoffset_t start = builder_.StartTable();
    for (const auto& add : fields_) add();
    return builder_.EndTable(start);
  }

 private:
  static flatbuffers::voffset_t place(int slot) { return flatbuffers::FieldIndexToOffset(slot); }

  flatbuffers::FlatBufferBuilder& builder_;
  std::vector<std::function<void()>> fields_;
};

class FileWriter {
 public:
  explicit FileWriter(const FileForm& form) : network_(form.network), indices_(network_.layers.size()) {
    namespace at = slots::versions;
    // Arm NN takes a layer's index for its place in the file.
    std::vector<Offset> layers;
    for (const size_t place : order_of(network_)) {
      const format::Layer& layer = network_.layers[place];
      if (layer.kind == format::Kind::kConstant && layer.outputs.empty()) continue;
      indices_[place] = layers.size();
      const Offset written = throwing<InvalidArgumentException>(format::label_of(layer, place),
                                                                [&] { return write_layer(place); });
      layers.push_back(
          table().member(slots::any_layer::kLayer, static_cast<int>(layer.kind), written).finish());
    }
    const Offset versions = table()
                                .scalar(at::kIdsAreBindings, 1)
                                .scalar(at::kNewDepthwiseLayout, !form.has_old_depthwise_layout)
                                .scalar(at::kWeightsAreInputs, form.weights_are_inputs)
                                .finish();
    builder.Finish(table()
                       .tables(slots::graph::kLayers.slot, layers)
                       .list(slots::graph::kInputIds, bindings(network_.inputs))
                       .list(slots::graph::kOutputIds, bindings(network_.outputs))
                       .offset(slots::graph::kVersions.slot, versions)
                       .finish(),
                   "ARMN");
  }

  flatbuffers::FlatBufferBuilder builder;

 private:
  TableWriter table() { return TableWriter(builder); }

  std::vector<int32_t> bindings(const std::vector<size_t>& ports) const {
    std::vector<int32_t> ids(ports.size());
    std::ranges::transform(ports, ids.begin(), [&](size_t place) { return network_.layers[place].binding; });
    return ids;
  }

  Offset write_info(const format::Info& info) {
    namespace at = slots::info;
    if (info.type == format::ElementType::kBFloat16)
      throw marquet::Unsupported("a .armnn file can't hold BFloat16");
    marquet::Shape sizes = info.shape.value_or(marquet::Shape());
    if (info.shape && sizes.empty()) sizes = {1};
    std::vector<uint8_t> is_specified;
    for (int64_t& size : sizes) size = is_specified.emplace_back(size >= 0) != 0 ? size : 0;
    TableWriter result = table();
    result.list(at::kSizes, sizes).list(at::kIsSpecified, is_specified).scalar(at::kType, info.type);
    result.scalar(at::kDimensionality, !info.shape           ? at::kUnranked
                                       : info.shape->empty() ? at::kScalar
                                                             : at::kRanked);
    if (info.axis) result.list(at::kScales, info.scales).scalar(at::kAxis, *info.axis);
    return result.scalar(at::kScale, info.scales[0]).scalar(at::kOffset, info.offset).finish();
  }

  Offset write_weights(const format::Weights& weights) {
    constexpr size_t kRoomForTables = size_t{16} << 20;
    if (builder.GetSize() + weights.bytes.size() > FLATBUFFERS_MAX_BUFFER_SIZE - kRoomForTables)
      throw marquet::LimitExceeded("a .armnn file can't hold 2 GiB");
    const unsigned int width = GetDataTypeSize(tensor_info(weights.info).GetDataType());
    uint8_t* target = nullptr;
    const Offset elements = builder.CreateUninitializedVector(weights.bytes.size() / width, width, &target);
    std::ranges::copy(weights.bytes, reinterpret_cast<std::byte*>(target));
    const Offset data = table().offset(0, elements).finish();
    return table()
        .offset(slots::constant::kInfo.slot, write_info(weights.info))
        .member(slots::constant::kData, std::bit_width(width), data)
        .finish();
  }

  void write_field(TableWriter& descriptor, int slot, const format::Layer& layer,
                   const format::Field& field) {
    using marquet::flatbuffer::List, marquet::flatbuffer::Scalar;
    const marquet::Attribute& value = layer.field(field.name);
    const auto* integers = std::get_if<std::vector<int64_t>>(&value);
    if (field.type == format::Field::kFloat) {
      descriptor.scalar(Scalar<float>{slot}, std::get<double>(value));
    } else if (field.type == format::Field::kByte) {
      descriptor.scalar(Scalar<uint8_t>{slot}, std::get<int64_t>(value));
    } else if (integers == nullptr) {
      descriptor.scalar(Scalar<uint32_t>{slot}, std::get<int64_t>(value));
    } else if (field.type != format::Field::kRows) {
      descriptor.list(List<uint32_t>{slot}, *integers);
    } else {
      std::vector<Offset> rows;
      const auto rank = static_cast<size_t>(layer.integer("rank"));
      for (size_t first = 0; rank > 0 && first + rank <= integers->size(); first += rank)
        rows.push_back(table().list(List<uint32_t>{0}, std::span(*integers).subspan(first, rank)).finish());
      descriptor.tables(slot, rows);
    }
  }

  Offset write_descriptor(const format::Layer& layer) {
    const format::Schema& schema = layer.schema();
    TableWriter descriptor = table();
    int slot = 0;
    if (schema.nested > 0) {
      TableWriter inner = table();
      for (int i = 0; i < schema.nested; ++i) write_field(inner, i, layer, schema.fields[i]);
      descriptor.offset(slot++, inner.finish());
    }
    for (const format::Field& field : schema.stored_fields().subspan(schema.nested))
      write_field(descriptor, slot++, layer, field);
    return descriptor.finish();
  }

  Offset write_base(size_t place) {
    const format::Layer& layer = network_.layers[place];
    std::vector<Offset> inputs, outputs;
    for (const format::InputSlot& slot : layer.inputs) {
      namespace at = slots::input;
      TableWriter input = table();
      input.scalar(at::kIndex, inputs.size())
          .scalar(at::kConnection, at::Connection{indices_[slot.layer], slot.slot});
      if (slot.info) input.scalar(at::kIsOverridden, true).offset(at::kInfo.slot, write_info(*slot.info));
      inputs.push_back(input.finish());
    }
    for (const std::optional<format::Info>& info : layer.outputs) {
      // As Arm NN writes a slot that was never set.
      const Offset written = info ? write_info(*info)
                                  : table()
                                        .list(slots::info::kSizes, marquet::Shape())
                                        .scalar(slots::info::kType, format::ElementType::kFloat32)
                                        .finish();
      outputs.push_back(table()
                            .scalar(slots::output::kIndex, outputs.size())
                            .offset(slots::output::kInfo.slot, written)
                            .finish());
    }
    namespace at = slots::base;
    const Offset base = table()
                            .scalar(at::kIndex, indices_[place])
                            .offset(at::kName.slot, builder.CreateString(layer.name).Union())
                            .scalar(at::kLayerType, layer.schema().layer_type)
                            .tables(at::kInputs.slot, inputs)
                            .tables(at::kOutputs.slot, outputs)
                            .finish();
    if (layer.kind != format::Kind::kInput && layer.kind != format::Kind::kOutput) return base;
    return table()
        .offset(slots::bindable::kBase.slot, base)
        .scalar(slots::bindable::kBinding, layer.binding)
        .finish();
  }

  Offset write_layer(size_t place) {
    const format::Layer& layer = network_.layers[place];
    const format::Schema& schema = layer.schema();
    TableWriter result = table();
    int slot = 0;
    result.offset(slot++, write_base(place));
    if (!schema.stored_fields().empty()) result.offset(slot++, write_descriptor(layer));
    const bool is_apart = schema.weights_place == format::Schema::kInTable;
    TableWriter apart = table();
    for (int i = 0; i < std::ssize(schema.weights); ++i) {
      const auto found = layer.weights.find(schema.weights[i]);
      if (found != layer.weights.end())
        (is_apart ? apart : result).offset(is_apart ? i : slot + i, write_weights(found->second));
    }
    if (is_apart) result.offset(slot, apart.finish());
    return result.finish();
  }

  const format::Network& network_;
  std::vector<uint32_t> indices_;  // In the file, by place in the network.
};

// Throws for what a file would lose. An output's info makes up for the type or shape that a descriptor gives.
void check_storable(const format::Layer& layer, size_t place) {
  const std::string label = format::label_of(layer, place);
  for (size_t slot = 0; slot < layer.inputs.size(); ++slot) {
    if (layer.inputs[slot].layer < 0)
      throw LayerValidationException(formatted("{}: input slot {} is not connected", label, slot));
  }
  if (layer.kind > format::Kind::kScatterNd)
    throw InvalidArgumentException(label + ": a .armnn file can't hold this kind of layer");
  const format::Schema& schema = layer.schema();
  const format::Layer blank = format::blank_layer(layer.kind);
  const bool is_declared = !layer.outputs.empty() && layer.outputs[0] && layer.outputs[0]->shape;
  // A sequence LSTM runs without its inner scales, unless one is that of an integer projection bias.
  const auto bias = layer.weights.find("projection_bias");
  const bool is_needless =
      layer.kind == format::Kind::kUnidirectionalSequenceLstm
          ? bias == layer.weights.end() || bias->second.info.type != format::ElementType::kSigned32
          : is_declared || layer.kind == format::Kind::kLstm ||
                layer.kind == format::Kind::kDepthwiseConvolution2d;
  for (const format::Field& field : schema.fields.last(is_needless ? 0 : schema.unstored)) {
    if (layer.field(field.name) != blank.field(field.name))
      throw InvalidArgumentException(formatted("{}: a .armnn file can't hold its `{}`", label, field.name));
  }
}

}  // namespace
}  // namespace armnn::detail

namespace armnnSerializer {

void ISerializer::Serialize(const armnn::INetwork& network) {
  namespace detail = armnn::detail;
  bytes_ = nullptr;
  const detail::Network& source = detail::Network::of(network);
  if (source.parsed) {
    throw armnn::UnimplementedException(
        source.parsed->source +
        " is not turned into layers, so it can't be serialised: load that file itself");
  }
  detail::format::Network records = source.records();
  for (size_t place = 0; place < records.layers.size(); ++place)
    detail::check_storable(records.layers[place], place);
  const detail::FileForm form = detail::file_form(std::move(records));
  const auto file = std::make_shared<flatbuffers::DetachedBuffer>(detail::FileWriter(form).builder.Release());
  bytes_ = {file, reinterpret_cast<const char*>(file->data())};
  size_ = file->size();
}

bool ISerializer::SaveSerializedToStream(std::ostream& out) const {
  return bytes_ && out.write(bytes_.get(), static_cast<std::streamsize>(size_));
}

}  // namespace armnnSerializer
