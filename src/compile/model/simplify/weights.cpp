// Rewrites that move work into the weights, bias or padding of a Conv, ConvTranspose or MatMul.

#include <algorithm>
#include <cmath>

#include "compile/model/simplify/rules.hpp"
#include "graph/convert.hpp"
#include "graph/derived_constants.hpp"
#include "ops/geometry/pad.hpp"

namespace marquet {
namespace {

using Floats = std::vector<float>;

// A factor beyond this brings the data into float32's range, and could take the weights out of it.
constexpr float kMostFactor = 0x1p32F;

// x * scale + shift, or x / scale + shift. Each has one number per channel, or one for all.
struct Affine {
  ValueId x = kNone;
  Floats scale{1};
  Floats shift{0};
  bool divides = false;

  float scaled(float number, float by) const { return divides ? number / by : number * by; }
};

float at(const Floats& numbers, int64_t channel) { return numbers[numbers.size() == 1 ? 0 : channel]; }

bool is_float_constant(const Graph& graph, ValueId value) {
  return graph.constant(value) && graph.type(value).dtype == DType::kFloat32;
}

ValueId float_constant(Rewriter& rewriter, const Floats& numbers, Shape shape) {
  return rewriter.build.constant(Tensor::copy_of(TensorView(numbers, std::move(shape))));
}

// Where the channels of a layer's result lie.
struct Channels {
  int rank = 0;  // The least that the result may have.
  int back = 1;  // 1 for the last axis.
  int64_t count = 0;
};

std::optional<Channels> channels_of(const Graph& graph, const Node& layer) {
  const bool is_matmul = layer.op == Op::kMatMul;
  const bool is_norm = layer.op == Op::kGroupNormalization;
  if (!is_matmul && !is_norm && layer.op != Op::kConv && layer.op != Op::kConvTranspose) return std::nullopt;
  const TensorType& weights = graph.type(layer.inputs[1]);
  const TensorType& result = graph.type(layer.outputs[0]);
  if (!graph.constant(layer.inputs[1]) || weights.count() == 0 || result.dtype != DType::kFloat32)
    return std::nullopt;
  if (is_matmul) {
    if (weights.rank() != 2) return std::nullopt;
    return Channels{std::max(result.rank(), 1), 1, weights.shape[layer.integer("transpose_b") != 0 ? 0 : 1]};
  }
  if (!result.ranked || (!is_norm && result.rank() != weights.rank())) return std::nullopt;
  const int back = layer.integer("channels_last") != 0 ? 1 : result.rank() - 1;
  const int64_t count = result.shape[result.rank() - back];
  return count > 0 ? std::optional(Channels{result.rank(), back, count}) : std::nullopt;
}

// The elements of a constant that varies along the channels at most, and adds no axes.
std::optional<Floats> per_channel(const Graph& graph, ValueId value, const Channels& channels) {
  if (!is_float_constant(graph, value)) return std::nullopt;
  const TensorType& type = graph.type(value);
  const bool along = type.rank() >= channels.back && type.count() == channels.count &&
                     type.shape[type.rank() - channels.back] == channels.count;
  if (type.rank() > channels.rank || (type.count() != 1 && !along)) return std::nullopt;
  return floats_of(*graph.constant(value));
}

std::optional<Affine> batch_normalization_of(const Graph& graph, const Node& node) {
  if (node.op != Op::kBatchNormalization || graph.type(node.inputs[0]).dtype != DType::kFloat32 ||
      graph.type(node.inputs[0]).rank() < 2 || !is_plain_float(graph, node)) {
    return std::nullopt;
  }
  Floats parameters[4];
  for (size_t i = 0; i < 4; ++i) {
    if (!graph.constant(node.inputs[1 + i])) return std::nullopt;
    parameters[i] = floats_of(*graph.constant(node.inputs[1 + i]));
    if (parameters[i].size() != parameters[0].size()) return std::nullopt;
  }
  auto& [scale, shift, mean, variance] = parameters;
  for (size_t channel = 0; channel < scale.size(); ++channel) {
    const double factor = scale[channel] / std::sqrt(variance[channel] + node.real("epsilon"));
    scale[channel] = static_cast<float>(factor);
    shift[channel] = static_cast<float>(shift[channel] - mean[channel] * factor);
  }
  return Affine{node.inputs[0], std::move(scale), std::move(shift)};
}

// For a node that is a Mul, Div, Add or Sub of a value and a constant: the value's place among the inputs.
std::optional<size_t> variable_of(const Graph& graph, const Node& node) {
  const Op op = node.op;
  if (op != Op::kMul && op != Op::kAdd && op != Op::kSub && op != Op::kDiv) return std::nullopt;
  if (!is_plain_float(graph, node)) return std::nullopt;
  if (is_float_constant(graph, node.inputs[1])) return 0;
  return op != Op::kDiv && is_float_constant(graph, node.inputs[0]) ? std::optional<size_t>(1) : std::nullopt;
}

std::optional<Affine> affine_of(const Graph& graph, const Node& node, const Channels& channels) {
  const std::optional<size_t> place = variable_of(graph, node);
  if (!place) {
    std::optional<Affine> affine = batch_normalization_of(graph, node);
    const bool fits =
        affine && channels.back == channels.rank - 1 && std::ssize(affine->scale) == channels.count;
    return fits ? affine : std::nullopt;
  }
  std::optional<Floats> numbers = per_channel(graph, node.inputs[1 - *place], channels);
  if (!numbers) return std::nullopt;
  Affine affine{.x = node.inputs[*place], .divides = node.op == Op::kDiv};
  if (node.op == Op::kSub && place == 1) affine.scale = {-1};
  for (float& number : *numbers) {
    if (node.op == Op::kSub && place == 0) number = -number;
  }
  (node.op == Op::kMul || node.op == Op::kDiv ? affine.scale : affine.shift) = std::move(*numbers);
  return affine;
}

// Of a node that multiplies or divides by one number, and adds no axes.
std::optional<Affine> scaling_of(const Graph& graph, const Node& node) {
  const std::optional<size_t> place = variable_of(graph, node);
  if (!place || (node.op != Op::kMul && node.op != Op::kDiv)) return std::nullopt;
  return affine_of(graph, node, {graph.type(node.inputs[*place]).rank(), 1, 1});
}

// Whether a change in the last bit of the layer's result could show.
bool must_stay_exact(const Graph& graph, const Node& layer, bool is_sensitive) {
  return is_sensitive || has_round_numbers(*graph.constant(layer.inputs[1]));
}

// Scaled weights are rounded, and so is each product with them, where the file rounds once or not at all: the
// sum of seven sevenths may fall below 1.
bool scales_exactly(const Node& layer, const Affine& affine) {
  // A normalisation's scale weighs one term, and is all ones before the first fold.
  return (layer.op == Op::kGroupNormalization && !affine.divides) ||
         std::all_of(affine.scale.begin(), affine.scale.end(), is_power_of_two);
}

// Adding such a number and taking it away again is a way to round, which a merged bias would undo.
bool is_rounding_shift(float shift) { return std::isfinite(shift) && std::fabs(shift) >= 0x1p22F; }

// Scaled weights are float32, which would undo the saving of an encoding. A MatMul of large ones does better
// to scale its result.
bool stays_encoded(const Node& layer, const Constant& weights) {
  constexpr int64_t kMostWidened = int64_t{1} << 16;
  return weights.blocks() != nullptr || (weights.encoding() != Encoding::kPlain && layer.op == Op::kMatMul &&
                                         weights.count() > kMostWidened);
}

// The layer's weights with each output channel's scaled, or kNone if that can't or shouldn't be done.
ValueId scaled_weights(Rewriter& rewriter, const Node& layer, const Affine& affine) {
  const Floats& scale = affine.scale;
  // Larger weights that other layers read too are not worth a second copy.
  constexpr int64_t kMostShared = int64_t{1} << 20;
  const ValueId value = layer.inputs[1];
  if (scale == Floats{1}) return value;
  if (!is_float_constant(rewriter.graph, value) || layer.attribute("quantize_input")) return kNone;
  const Constant& stored = *rewriter.graph.constant(value);
  const auto is_moderate = [&](float by) { return std::fabs(affine.scaled(1, by)) <= kMostFactor; };
  if (stays_encoded(layer, stored) || !std::all_of(scale.begin(), scale.end(), is_moderate) ||
      (!rewriter.has_one_reader(value) && stored.count() > kMostShared) ||
      !rewriter.spend(rewriter.type(value).bytes())) {
    return kNone;
  }
  const Shape& shape = stored.shape();
  const bool by_row = layer.op == Op::kConv || shape.size() == 1 || layer.integer("transpose_b") != 0;
  const int64_t row_size = stored.count() / shape[0];
  Scaling scaling{.factor = [scale](int64_t row) { return at(scale, row); },
                  .run = scale.size() == 1 ? stored.count() : row_size,
                  .divides = affine.divides};
  if (!by_row && scale.size() > 1) {
    const int64_t columns = shape[1];
    const int64_t runs_per_group = shape[0] / layer.integer("group", 1) * columns;
    scaling.run = row_size / columns;
    scaling.factor = [=](int64_t run) { return scale[run / runs_per_group * columns + run % columns]; };
  }
  return rewriter.build.constant(scaled(rewriter.graph.values[value].constant, scaling));
}

// Builds the layer with the affine map applied to its result, or returns kNone.
ValueId layer_with(Rewriter& rewriter, const Node& layer, const Channels& channels, const Affine& affine,
                   bool is_sensitive) {
  const bool has_bias = layer.input(2) != kNone;
  const Channels bias_channels{channels.rank, 1, channels.count};
  const std::optional<Floats> old =
      has_bias ? per_channel(rewriter.graph, layer.inputs[2], bias_channels) : Floats{0};
  if (!old || std::any_of(affine.shift.begin(), affine.shift.end(), is_rounding_shift)) return kNone;
  bool is_exact = scales_exactly(layer, affine);
  Floats bias(channels.count);
  for (int64_t channel = 0; channel < channels.count; ++channel) {
    const float scaled = affine.scaled(at(*old, channel), at(affine.scale, channel));
    const float shift = at(affine.shift, channel);
    bias[channel] = scaled + shift;
    is_exact &= scaled == 0 || (bias[channel] - scaled == shift && bias[channel] - shift == scaled);
  }
  if (!is_exact && must_stay_exact(rewriter.graph, layer, is_sensitive)) return kNone;
  const ValueId weights = scaled_weights(rewriter, layer, affine);
  if (weights == kNone) return kNone;
  if (!has_bias && affine.shift == Floats{0}) return rewriter.rebuild(layer, {layer.inputs[0], weights});
  return rewriter.rebuild(layer,
                          {layer.inputs[0], weights, float_constant(rewriter, bias, {channels.count})});
}

// The standard deviations of a batch normalisation with constant parameters, if all are exact roots. Then so
// may its quotients be, as when it divides pixels by 255.
std::optional<Floats> exact_deviations(const Graph& graph, const Node& node) {
  Floats deviations = floats_of(*graph.constant(node.inputs[4]));
  for (float& number : deviations) {
    const float variance = number + static_cast<float>(node.real("epsilon"));
    number = std::sqrt(variance);
    if (static_cast<double>(number) * number != variance) return std::nullopt;
  }
  return deviations;
}

}  // namespace

bool fold_affine_into_weights(Rewriter& rewriter, Node& node, const Sensitivity& rounding) {
  // Attention scales its queries after a reshape and a transpose.
  constexpr size_t kMostMoves = 3;
  const Graph& graph = rewriter.graph;
  const std::optional<size_t> place = node.op == Op::kBatchNormalization ? 0 : variable_of(graph, node);
  if (!place) return false;
  std::vector<ValueId> moved;
  ValueId value = node.inputs[*place];
  const Node* layer = rewriter.producer(value);
  while (layer && rewriter.has_one_reader(value) && moved.size() < kMostMoves &&
         graph.type(value).dtype == DType::kFloat32 &&
         (layer->def->is(kReshapes) || layer->op == Op::kTranspose)) {
    moved.push_back(value);
    value = layer->inputs[0];
    layer = rewriter.producer(value);
  }
  if (!layer || !rewriter.has_one_reader(value)) return false;
  const std::optional<Channels> channels = channels_of(graph, *layer);
  if (!channels) return false;
  const std::optional<Affine> affine =
      moved.empty() ? affine_of(graph, node, *channels) : scaling_of(graph, node);
  // Engines don't agree on the last bit of a batch normalisation, so no file depends on it.
  const bool is_sensitive = node.op != Op::kBatchNormalization && rounding.of(node.outputs[0]);
  ValueId result = affine ? layer_with(rewriter, *layer, *channels, *affine, is_sensitive) : kNone;
  if (result == kNone) return false;
  for (auto step = moved.rbegin(); step != moved.rend(); ++step) {
    const Node& move = *rewriter.producer(*step);
    std::vector<ValueId> inputs = move.inputs;
    inputs[0] = result;
    result = rewriter.rebuild(move, std::move(inputs));
  }
  return rewriter.replace(node, result);
}

void fold_input_scale_into_weights(Rewriter& rewriter, Node& node, const Sensitivity& rounding) {
  const Node* product = rewriter.producer(node.input(0));
  if (node.op == Op::kGroupNormalization) return;
  if (!product || !rewriter.has_one_reader(node.inputs[0]) || !channels_of(rewriter.graph, node)) return;
  const std::optional<Affine> scaling = scaling_of(rewriter.graph, *product);
  if (!scaling || std::fabs(scaling->scaled(1, scaling->scale[0])) < 1 / kMostFactor ||
      (!scales_exactly(node, *scaling) &&
       must_stay_exact(rewriter.graph, node, rounding.of(node.outputs[0])))) {
    return;
  }
  const ValueId weights = scaled_weights(rewriter, node, *scaling);
  if (weights == kNone) return;
  rewriter.rewire(node, 1, weights);
  rewriter.rewire(node, 0, scaling->x);
}

void fold_pad_into_conv(Rewriter& rewriter, Node& node) {
  const Node* pad = node.op == Op::kConv ? rewriter.producer(node.inputs[0], Op::kPad) : nullptr;
  if (!pad || !rewriter.type(node.inputs[0]).ranked || pad_value_of(rewriter.graph, *pad) != 0) return;
  const std::string_view auto_pad = node.text("auto_pad");
  const std::optional<Padding> padding = padding_of(rewriter.graph, *pad);
  if ((auto_pad != "NOTSET" && auto_pad != "VALID") || !padding || padding->mode != PadMode::kConstant ||
      !same_quantization(rewriter.type(pad->inputs[0]), rewriter.type(node.inputs[0]))) {
    return;
  }
  const int64_t rank = std::ssize(padding->before);
  const int64_t spatial = rank - 2;
  const int64_t first = node.integer("channels_last") != 0 ? 1 : 2;
  const std::span<const int64_t> own =
      auto_pad == "VALID" ? std::span<const int64_t>() : node.integers("pads");
  if (spatial < 1 || (!own.empty() && std::ssize(own) != 2 * spatial)) return;
  Ints pads = own.empty() ? Ints(2 * spatial) : Ints(own.begin(), own.end());
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t before = padding->before[axis];
    const int64_t after = padding->after[axis];
    if (before == 0 && after == 0) continue;
    if (before < 0 || after < 0 || axis < first || axis >= first + spatial) return;
    pads[axis - first] = checked_add(pads[axis - first], before);
    pads[axis - first + spatial] = checked_add(pads[axis - first + spatial], after);
  }
  node.set("auto_pad", std::string("NOTSET"));
  node.set("pads", std::move(pads));
  rewriter.rewire(node, 0, pad->inputs[0]);
}

bool split_batch_normalization(Rewriter& rewriter, Node& node) {
  const std::optional<Affine> affine = batch_normalization_of(rewriter.graph, node);
  if (!affine) return false;
  Shape shape(rewriter.type(affine->x).rank() - 1, 1);
  shape[0] = std::ssize(affine->scale);
  ValueId result = affine->x;
  const auto apply = [&](Op op, const Floats& numbers) {
    result = rewriter.build.op(op, {result, float_constant(rewriter, numbers, shape)});
  };
  const auto parameter = [&](size_t input) {
    return floats_of(*rewriter.graph.constant(node.inputs[input]));
  };
  if (const std::optional<Floats> deviations = exact_deviations(rewriter.graph, node)) {
    apply(Op::kSub, parameter(3));
    apply(Op::kDiv, *deviations);
    apply(Op::kMul, parameter(1));
    apply(Op::kAdd, parameter(2));
  } else {
    apply(Op::kMul, affine->scale);
    apply(Op::kAdd, affine->shift);
  }
  return rewriter.replace(node, result);
}

}  // namespace marquet
