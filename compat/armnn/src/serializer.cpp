// Writes a network as a .armnn file, in the layout that its layers' schemas give.
#include <flatbuffers/flatbuffers.h>

#include <bit>
#include <ostream>

#include "armnn/TypesUtils.hpp"
#include "armnnSerializer/ISerializer.hpp"
#include "compat/common/table_writer.hpp"
#include "file_forms.hpp"
#include "formats/armnn/slots.hpp"
#include "network.hpp"

namespace armnn::detail {
namespace {

namespace slots = format::slots;
using marquet::flatbuffer::Child, marquet::flatbuffer::Children, marquet::flatbuffer::Offset,
    marquet::flatbuffer::TableWriter;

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
      layers.push_back(table().set(slots::any_layer::kLayer, static_cast<int>(layer.kind), written).end());
    }
    const Offset versions = table()
                                .set(at::kIdsAreBindings, 1)
                                .set(at::kNewDepthwiseLayout, !form.has_old_depthwise_layout)
                                .set(at::kWeightsAreInputs, form.weights_are_inputs)
                                .end();
    builder.Finish(table()
                       .set(slots::graph::kLayers, layers)
                       .set(slots::graph::kInputIds, bindings(network_.inputs))
                       .set(slots::graph::kOutputIds, bindings(network_.outputs))
                       .set(slots::graph::kVersions, versions)
                       .end(),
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
    result.set(at::kSizes, sizes).set(at::kIsSpecified, is_specified).set(at::kType, info.type);
    result.set(at::kDimensionality, !info.shape           ? at::kUnranked
                                    : info.shape->empty() ? at::kScalar
                                                          : at::kRanked);
    if (info.axis) result.set(at::kScales, info.scales).set(at::kAxis, *info.axis);
    return result.set(at::kScale, info.scales[0]).set(at::kOffset, info.offset).end();
  }

  Offset write_weights(const format::Weights& weights) {
    constexpr size_t kRoomForTables = size_t{16} << 20;
    if (builder.GetSize() + weights.bytes.size() > FLATBUFFERS_MAX_BUFFER_SIZE - kRoomForTables)
      throw marquet::LimitExceeded("a .armnn file can't hold 2 GiB");
    const unsigned int width = GetDataTypeSize(tensor_info(weights.info).GetDataType());
    uint8_t* target = nullptr;
    const Offset elements = builder.CreateUninitializedVector(weights.bytes.size() / width, width, &target);
    std::ranges::copy(weights.bytes, reinterpret_cast<std::byte*>(target));
    const Offset data = table().set(Child{0}, elements).end();
    return table()
        .set(slots::constant::kInfo, write_info(weights.info))
        .set(slots::constant::kData, std::bit_width(width), data)
        .end();
  }

  void write_field(TableWriter& descriptor, int slot, const format::Layer& layer,
                   const format::Field& field) {
    using marquet::flatbuffer::List, marquet::flatbuffer::Scalar;
    const marquet::Attribute& value = layer.field(field.name);
    const auto* integers = std::get_if<std::vector<int64_t>>(&value);
    if (field.type == format::Field::kFloat) {
      descriptor.set(Scalar<float>{slot}, std::get<double>(value));
    } else if (field.type == format::Field::kByte) {
      descriptor.set(Scalar<uint8_t>{slot}, std::get<int64_t>(value));
    } else if (integers == nullptr) {
      descriptor.set(Scalar<uint32_t>{slot}, std::get<int64_t>(value));
    } else if (field.type != format::Field::kRows) {
      descriptor.set(List<uint32_t>{slot}, *integers);
    } else {
      std::vector<Offset> rows;
      const auto rank = static_cast<size_t>(layer.integer("rank"));
      for (size_t first = 0; rank > 0 && first + rank <= integers->size(); first += rank)
        rows.push_back(table().set(List<uint32_t>{0}, std::span(*integers).subspan(first, rank)).end());
      descriptor.set(Children{slot}, rows);
    }
  }

  Offset write_descriptor(const format::Layer& layer) {
    const format::Schema& schema = layer.schema();
    TableWriter descriptor = table();
    int slot = 0;
    if (schema.nested > 0) {
      TableWriter inner = table();
      for (int i = 0; i < schema.nested; ++i) write_field(inner, i, layer, schema.fields[i]);
      descriptor.set(Child{slot++}, inner.end());
    }
    for (const format::Field& field : schema.stored_fields().subspan(schema.nested))
      write_field(descriptor, slot++, layer, field);
    return descriptor.end();
  }

  Offset write_base(size_t place) {
    const format::Layer& layer = network_.layers[place];
    std::vector<Offset> inputs, outputs;
    for (const format::InputSlot& slot : layer.inputs) {
      namespace at = slots::input;
      TableWriter input = table();
      input.set(at::kIndex, inputs.size())
          .set(at::kConnection, at::Connection{indices_[slot.layer], slot.slot});
      if (slot.info) input.set(at::kIsOverridden, true).set(at::kInfo, write_info(*slot.info));
      inputs.push_back(input.end());
    }
    for (const std::optional<format::Info>& info : layer.outputs) {
      // As Arm NN writes a slot that was never set.
      const Offset written = info ? write_info(*info)
                                  : table()
                                        .set(slots::info::kSizes, marquet::Shape())
                                        .set(slots::info::kType, format::ElementType::kFloat32)
                                        .end();
      outputs.push_back(
          table().set(slots::output::kIndex, outputs.size()).set(slots::output::kInfo, written).end());
    }
    namespace at = slots::base;
    const Offset base = table()
                            .set(at::kIndex, indices_[place])
                            .set(at::kName, layer.name)
                            .set(at::kLayerType, layer.schema().layer_type)
                            .set(at::kInputs, inputs)
                            .set(at::kOutputs, outputs)
                            .end();
    if (layer.kind != format::Kind::kInput && layer.kind != format::Kind::kOutput) return base;
    return table().set(slots::bindable::kBase, base).set(slots::bindable::kBinding, layer.binding).end();
  }

  Offset write_layer(size_t place) {
    const format::Layer& layer = network_.layers[place];
    const format::Schema& schema = layer.schema();
    TableWriter result = table();
    int slot = 0;
    result.set(Child{slot++}, write_base(place));
    if (!schema.stored_fields().empty()) result.set(Child{slot++}, write_descriptor(layer));
    const bool is_apart = schema.weights_place == format::Schema::kInTable;
    TableWriter apart = table();
    for (int i = 0; i < std::ssize(schema.weights); ++i) {
      const auto found = layer.weights.find(schema.weights[i]);
      if (found != layer.weights.end())
        (is_apart ? apart : result).set(Child{is_apart ? i : slot + i}, write_weights(found->second));
    }
    if (is_apart) result.set(Child{slot}, apart.end());
    return result.end();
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
