#include "file_forms.hpp"

#include <numeric>

#include "values.hpp"

namespace armnn::detail {
namespace {

using format::Kind;

// By BinaryOperation.
constexpr Kind kOldBinaryKinds[] = {Kind::kAddition, Kind::kDivision,       Kind::kMaximum,
                                    Kind::kMinimum,  Kind::kMultiplication, Kind::kSubtraction};

template <class Enum>
bool has_field(const format::Layer& layer, std::string_view field, Enum value) {
  return layer.integer(field) == static_cast<int64_t>(value);
}

void become(format::Layer& layer, Kind kind) {
  format::Layer other = format::blank_layer(kind);
  for (const format::Field& field : other.schema().fields) other.field(field.name) = layer.field(field.name);
  layer.kind = kind;
  layer.fields = std::move(other.fields);
}

// Between multiplier x channels x height x width and 1 x height x width x (channels * multiplier). `strides`
// are the source's along `walked`, which is `shape` with its joined axis apart.
format::Weights rearranged(const format::Weights& source, const marquet::Shape& walked,
                           const marquet::Shape& strides, const marquet::Shape& shape, uint32_t axis) {
  const marquet::DType dtype = dtype_of(tensor_info(source.info).GetDataType());
  const auto copy = std::make_shared<const marquet::Tensor>(
      marquet::Tensor::copy_of({dtype, source.bytes.data(), walked, strides}));
  format::Weights result{
      source.info, {static_cast<const std::byte*>(copy->address()), source.bytes.size()}, copy};
  result.info.shape = shape;
  if (result.info.axis) result.info.axis = axis;
  return result;
}

format::Weights in_new_layout(const format::Weights& weights) {
  const marquet::Shape& old = *weights.info.shape;
  if (old.size() != 4 || weights.bytes.empty())
    throw InvalidArgumentException("depthwise weights need 4 dimensions, and elements");
  const int64_t area = old[2] * old[3];
  return rearranged(weights, {area, old[1], old[0]}, {1, area, old[1] * area},
                    {1, old[2], old[3], old[0] * old[1]}, 3);
}

// 0 if the layer's infos don't tell.
int64_t depthwise_channels(const format::Network& network, const format::Layer& layer,
                           const format::Weights& weights) {
  const std::optional<format::Info>& input =
      network.layers[layer.inputs[0].layer].outputs[layer.inputs[0].slot];
  if (!input || !input->shape || input->shape->size() != 4 || weights.info.shape->size() != 4) return 0;
  const int64_t channels = (*input->shape)[has_field(layer, "layout", format::DataLayout::kNhwc) ? 3 : 1];
  return channels > 0 && weights.info.shape->front() == 1 && weights.info.shape->back() % channels == 0
             ? channels
             : 0;
}

// Moves constants from a layer's further inputs into it. False if one is computed, or is declared as
// something else.
bool hold_weights(const format::Network& network, format::Layer& layer) {
  for (size_t slot = 1; slot < layer.inputs.size(); ++slot) {
    const format::Layer& source = network.layers[layer.inputs[slot].layer];
    if (source.kind != Kind::kConstant) return false;
    format::Weights held = source.weights.at("value");
    const format::Info seen = source.outputs[0].value_or(held.info);
    if (seen.shape != held.info.shape || seen.type != held.info.type) return false;
    held.info = seen;
    layer.weights[slot == 1 ? "weights" : "bias"] = std::move(held);
  }
  layer.inputs.resize(1);
  if (layer.kind != Kind::kDepthwiseConvolution2d || layer.integer("old_layout") != 0) return true;
  format::Weights& weights = layer.weights.at("weights");
  const int64_t channels = depthwise_channels(network, layer, weights);
  if (channels == 0) return false;
  const marquet::Shape sizes = *weights.info.shape;
  const int64_t multiplier = sizes[3] / channels;
  weights = rearranged(weights, {multiplier, channels, sizes[1] * sizes[2]}, {1, multiplier, sizes[3]},
                       {multiplier, channels, sizes[1], sizes[2]}, 0);
  return true;
}

// Whether 20.08 can describe the layer's tensors.
bool has_old_slots(const format::Layer& layer) {
  const auto is_overridden = [](const format::InputSlot& slot) { return slot.info.has_value(); };
  const auto is_late = [](const std::optional<format::Info>& info) {
    return !info || !info->shape || std::ranges::count(*info->shape, -1) > 0 ||
           info->type == format::ElementType::kSigned64;
  };
  return std::ranges::none_of(layer.inputs, is_overridden) && std::ranges::none_of(layer.outputs, is_late);
}

// 20.08 reads no axis for a softmax, and takes the last. So another is swapped with that, and back.
void swap_softmax_axis(format::Network& network, size_t place) {
  format::Layer softmax = network.layers[place];
  const format::InputSlot source = softmax.inputs[0];
  format::Info before = *network.layers[source.layer].outputs[source.slot];
  const auto rank = std::ssize(*before.shape);
  const int64_t axis = softmax.integer("axis") + (softmax.integer("axis") < 0 ? rank : 0);
  if (axis < 0 || axis >= rank - 1 || std::ssize(*softmax.outputs[0]->shape) != rank) return;
  std::vector<int64_t> order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[axis], order.back());
  format::Layer swap = format::blank_layer(Kind::kTranspose);
  swap.field("axes") = order;

  // Arm NN would give only the softmax itself the quantisation that a QAsymmU8 one must have.
  format::Info after = *softmax.outputs[0];
  if (after.type == format::ElementType::kQAsymmU8) after = {after.type, after.shape, {1.0F / 256}};
  const int64_t first = std::ssize(network.layers);
  swap.inputs = {{first + 1, 0}};
  swap.outputs = {after};
  network.layers[place] = swap;
  for (format::Info* info : {&before, &after}) std::swap((*info->shape)[axis], info->shape->back());
  swap.inputs = {source};
  swap.outputs = {before};
  softmax.field("axis") = int64_t{-1};
  softmax.inputs = {{first, 0}};
  softmax.outputs = {after};
  network.layers.insert(network.layers.end(), {swap, softmax});
}

// Arm NN's deserialisers demand a projection's bias, and the peephole of an Lstm's input gate even where
// there are no peepholes. Zeros change no result.
void add_demanded_tensors(format::Layer& layer) {
  const auto add_zeros = [&](std::string_view name, std::string_view matrix) {
    const auto found = layer.weights.find(matrix);
    if (layer.weights.contains(name) || found == layer.weights.end()) return;
    const marquet::Shape& sizes = *found->second.info.shape;
    if (sizes.empty() || found->second.bytes.empty()) return;
    const format::Info info{.type = layer.weights.at("forget_bias").info.type,
                            .shape = marquet::Shape{sizes[0]}};
    const auto zeros = std::make_shared<const std::vector<std::byte>>(tensor_info(info).GetNumBytes());
    layer.weights[name] = {info, *zeros, zeros};
  };
  if (!layer.weights.contains("forget_bias")) return;
  add_zeros("projection_bias", "projection_weights");
  if (layer.kind == Kind::kLstm) add_zeros("cell_to_input", "input_to_input");
}

// Empties the constants that nothing reads, and says whether any are left.
bool drop_unread_constants(format::Network& network) {
  std::vector<bool> is_read(network.layers.size());
  for (const format::Layer& layer : network.layers) {
    for (const format::InputSlot& slot : layer.inputs) is_read[slot.layer] = true;
  }
  bool has_constants = false;
  for (size_t place = 0; place < is_read.size(); ++place) {
    if (network.layers[place].kind != Kind::kConstant) continue;
    if (!is_read[place]) network.layers[place].outputs.clear();
    has_constants |= is_read[place];
  }
  return has_constants;
}

std::optional<FileForm> old_form(const format::Network& given) {
  FileForm form{given, false};
  bool was_old = false;
  for (format::Layer& layer : form.network.layers) {
    was_old |= takes_weights(layer) && layer.inputs.size() == 1;
    form.has_old_depthwise_layout |= layer.kind == Kind::kDepthwiseConvolution2d;
    if (!has_old_slots(layer) || !make_old(given, layer)) return {};
    // 20.08 can't read an ElementwiseUnary, but all releases read the kinds that it replaced.
    const bool is_unary = layer.kind == Kind::kElementwiseUnary;
    if (is_unary && layer.integer("operation") <= 1)
      become(layer, layer.integer("operation") == 0 ? Kind::kAbs : Kind::kRsqrt);
  }
  // Later releases take every Constant layer of a file with the old layout for depthwise weights, and spoil
  // it. No form then suits all, so the network keeps that of the release whose calls built it.
  if (drop_unread_constants(form.network) && form.has_old_depthwise_layout && !was_old) return {};
  for (size_t place = 0; place < given.layers.size(); ++place) {
    if (given.layers[place].kind == Kind::kSoftmax) swap_softmax_axis(form.network, place);
  }
  return form;
}

// Makes a Constant layer of each convolution's and fully connected layer's own weights and bias.
void hand_over_weights(format::Network& network) {
  for (size_t place = 0, count = network.layers.size(); place < count; ++place) {
    if (!takes_weights(network.layers[place])) continue;
    for (const std::string_view name : {"weights", "bias"}) {
      format::Layer& layer = network.layers[place];
      const auto held = layer.weights.extract(name);
      if (!held) continue;
      const bool is_old = name == "weights" && layer.kind == Kind::kDepthwiseConvolution2d &&
                          layer.integer("old_layout") != 0;
      const format::Weights weights = is_old ? in_new_layout(held.mapped()) : held.mapped();
      if (is_old) layer.field("old_layout") = int64_t{0};
      layer.inputs.push_back({std::ssize(network.layers), 0});
      network.layers.push_back(
          {.kind = Kind::kConstant, .weights = {{"value", weights}}, .outputs = {weights.info}});
    }
  }
}

}  // namespace

bool takes_weights(const format::Layer& layer) {
  return layer.kind == Kind::kConvolution2d || layer.kind == Kind::kDepthwiseConvolution2d ||
         layer.kind == Kind::kFullyConnected;
}

bool make_old(const format::Network& network, format::Layer& layer) {
  if (takes_weights(layer)) return hold_weights(network, layer);
  switch (layer.kind) {
    case Kind::kActivation:
      return !has_field(layer, "function", ActivationFunction::Gelu);
    case Kind::kPad:
      return has_field(layer, "mode", PaddingMode::Constant);
    case Kind::kElementwiseUnary:
      return layer.integer("operation") <= static_cast<int64_t>(UnaryOperation::Neg);
    case Kind::kElementwiseBinary:
      if (static_cast<size_t>(layer.integer("operation")) < std::size(kOldBinaryKinds))
        become(layer, kOldBinaryKinds[layer.integer("operation")]);
      break;
    case Kind::kReduce:
      // A Mean layer takes no integers.
      if (has_field(layer, "operation", ReduceOperation::Mean) &&
          (!layer.outputs[0] || layer.outputs[0]->type != format::ElementType::kSigned32))
        become(layer, Kind::kMean);
      break;
    default:
      break;
  }
  return layer.kind <= Kind::kRank;
}

void make_new(format::Network& network) {
  hand_over_weights(network);
  for (format::Layer& layer : network.layers) {
    if (layer.kind == Kind::kLstm && layer.integer("peephole") == 0) layer.weights.erase("cell_to_input");
    const auto* binary = std::ranges::find(kOldBinaryKinds, layer.kind);
    if (binary == std::end(kOldBinaryKinds)) continue;
    layer.kind = Kind::kElementwiseBinary;
    layer.fields = {int64_t{binary - kOldBinaryKinds}};
  }
}

FileForm file_form(format::Network network) {
  for (format::Layer& layer : network.layers) {
    // Files have no number for this operation.
    if (layer.kind == Kind::kElementwiseUnary && has_field(layer, "operation", UnaryOperation::Floor))
      become(layer, Kind::kFloor);
    add_demanded_tensors(layer);
  }
  std::optional<FileForm> old = old_form(network);
  if (old) return std::move(*old);
  hand_over_weights(network);
  return {std::move(network)};
}

}  // namespace armnn::detail
