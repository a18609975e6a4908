// Describes ONNX's recurrent operators and TFLite's LSTM as a RecurrentLayer.

#include <algorithm>
#include <limits>

#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/matmul/quantized_panels.hpp"
#include "backends/cpu/microkernels/block_gemm.hpp"
#include "backends/cpu/recurrent/gate_product.hpp"
#include "backends/cpu/recurrent/recurrent.hpp"
#include "ops/geometry/general_lstm.hpp"

namespace marquet::cpu {
namespace {

using Part = RecurrentLayer::Part;

class LayerBuilder {
 public:
  LayerBuilder(Lowering& lowering, const Target& target, NodeId id)
      : lowering_(lowering), node_(lowering.node(id)), step_{.nodes = {id}} {
    layer().target = target;
    layer().x = node_.inputs[0];
    step_.inputs = {{layer().x}};
    for (const ValueId output : node_.outputs) step_.outputs.push_back({output});
  }

  RecurrentLayer& layer() const { return *layer_; }

  Parameter input(size_t index) { return {step_, {node_.input(index)}}; }

  // All of an input, which may be left out.
  Part vector(size_t index, int64_t first = 0) {
    const ValueId value = node_.input(index);
    if (value == kNone) return {};
    const int64_t count = lowering_.type(value).count();
    return {.floats = Parameter::vector(lowering_, step_, value, count), .first = first, .columns = count};
  }

  // Cuts an input's rows into matrices of these many. All lie in one packing, so that it can take a
  // constant's place. Quantised weights are one matrix.
  std::vector<Part> matrices(size_t index, const std::vector<int64_t>& rows) {
    const ValueId value = node_.inputs[index];
    const int64_t depth = lowering_.type(value).shape.back();
    if (lowering_.type(value).quantization) {
      const bool symmetric = node_.text("quantize_input") != "asymmetric";
      return {
          {.columns = rows[0],
           .depth = depth,
           .integers = std::make_shared<DynamicGateProduct>(lowering_, layer().target, value, symmetric)}};
    }
    const GemmKernels& kernels = gemm_kernels(layer().target.isa);
    const bool is_constant = lowering_.constant(value) != nullptr;
    std::vector<Part> parts;
    int64_t given = 0;
    int64_t packed = 0;
    for (const int64_t columns : rows) {
      parts.push_back({.offset = is_constant ? packed : given,
                       .columns = columns,
                       .depth = depth,
                       .packed_at = layer().packed_floats + packed});
      given += depth * columns;
      packed += packed_size(kernels, depth, columns);
    }
    const auto pack_all = [parts, &kernels](const float* from, float* to) {
      for (const Part& part : parts) {
        pack(kernels, {from, part.depth, part.columns, 1, part.depth}, to + part.offset);
        from += part.depth * part.columns;
      }
    };
    const Parameter floats = is_constant
                                 ? Parameter(pack_floats(lowering_, value, formatted("gates {}", rows),
                                                         packed, pack_all, {.is_permutation = true}))
                                 : input(index);
    if (!is_constant) layer().packed_floats += packed;
    for (Part& part : parts) part.floats = floats;
    return parts;
  }

  bool add(std::string_view name) {
    const Isa isa = gemm_kernels(layer().target.isa).isa;
    const Resize resize = resizing_recurrent(layer_);
    // Only computed recurrent weights could change the size of the gates.
    if (layer().packed_floats == 0) return add_step(lowering_, std::move(step_), name, isa, resize);
    SizedKernel sized = resize(GraphShapes(lowering_.graph()));
    step_.scratch_bytes = sized.scratch_bytes;
    return add_step(lowering_, std::move(step_), name, isa, std::move(sized.kernel));
  }

 private:
  Lowering& lowering_;
  const Node& node_;
  Step step_;
  std::shared_ptr<RecurrentLayer> layer_ = std::make_shared<RecurrentLayer>();
};

bool is_dynamic_range(const Lowering& lowering, ValueId weights) {
  const TensorType& type = lowering.type(weights);
  return type.dtype == DType::kInt8 && type.rank() == 2 && type.count() > 0 &&
         lowering.constant(weights) != nullptr &&
         std::ranges::max(type.shape) <= DynamicGateProduct::kLargestSize;
}

bool has_plain_operands(const Lowering& lowering, const Node& node, ValueId lengths) {
  const auto fits = [&](ValueId value) {
    return value == kNone || value == lengths ||
           (node.op == Op::kGeneralLSTM && is_dynamic_range(lowering, value)) ||
           (is_f32(lowering, value) && lowering.type(value).count() > 0);
  };
  return std::ranges::all_of(node.inputs, fits) && std::ranges::all_of(node.outputs, fits);
}

Part piece(Part whole, int64_t offset, int64_t columns) {
  whole.offset = offset;
  whole.columns = columns;
  return whole;
}

// Null unless the layer's state may be rounded, and that pays.
MultiplierPtr integer_recurrence(Lowering& lowering, const Target& target, const Node& node,
                                 const Recurrent& shape) {
  // Smaller weights stay in the first cache as floats.
  constexpr int64_t kLeastSize = 48;
  const ValueId weights = node.inputs[kRecurrentRecurrence];
  const Constant* constant = lowering.constant(weights);
  const int64_t width = shape.gates * shape.hidden;
  if (node.integer("may_quantize_input") == 0 || constant == nullptr || constant->blocks() == nullptr ||
      constant->blocks()->block_size < shape.hidden || shape.hidden < kLeastSize ||
      block_gemm_kernels(target.isa) == nullptr ||
      (shape.directions > 1 && width % weight_only_kernels(target.isa).panel != 0))
    return nullptr;
  const WeightMatrices b{
      .value = weights, .depth = shape.hidden, .columns = shape.directions * width, .transposed = true};
  return quantized_panels(lowering, target, b) ? constant_multiplier(lowering, target, b, true) : nullptr;
}

float limit_of(double clip) {
  return clip > 0 ? static_cast<float>(clip) : std::numeric_limits<float>::infinity();
}

}  // namespace

bool lower_recurrent(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const ValueId lengths = node.input(kRecurrentLengths);
  if (!has_plain_operands(lowering, node, lengths)) return false;
  LayerBuilder builder(lowering, target, id);
  RecurrentLayer& layer = builder.layer();
  const Recurrent& shape = layer.shape = recurrent_of(lowering.graph(), node);
  const int64_t size = layer.output_size = shape.hidden;
  const int64_t width = shape.gates * size;
  const bool is_gru = node.op == Op::kGRU;
  layer.resets_product = node.integer("linear_before_reset") != 0;
  layer.first_hidden = builder.input(kRecurrentHidden);
  layer.first_cell = builder.input(kRecurrentCell);
  layer.lengths = builder.input(kRecurrentLengths);
  if (lengths != kNone) layer.length_type = lowering.type(lengths).dtype;

  std::vector<int64_t> cuts;
  for (int i = 0; i < shape.directions; ++i) {
    cuts.push_back(is_gru ? 2 * size : width);
    if (is_gru) cuts.push_back(size);
  }
  const std::vector<Part> inputs = builder.matrices(kRecurrentWeights, std::vector(shape.directions, width));
  layer.integer_recurrence = integer_recurrence(lowering, target, node, shape);
  const std::vector<Part> recurrences =
      layer.integer_recurrence ? std::vector<Part>() : builder.matrices(kRecurrentRecurrence, cuts);
  const Part biases = builder.vector(kRecurrentBias);
  const Part peepholes = builder.vector(kRecurrentPeepholes);
  for (int64_t i = 0; i < shape.directions; ++i) {
    RecurrentLayer::Direction& direction = layer.directions[i];
    direction.cell = {.size = size,
                      .gates = shape.activations[i][0],
                      .candidate = shape.activations[i][1],
                      .output = shape.activations[i][2],
                      .gate_limit = limit_of(shape.clip),
                      .cell_limit = limit_of(shape.cell_clip),
                      .coupled = node.integer("input_forget") != 0 ? Cell::kForget : Cell::kGates};
    direction.input = {inputs[i]};
    if (!layer.integer_recurrence) direction.recurrence = {recurrences[is_gru ? 2 * i : i]};
    if (is_gru) direction.second = recurrences[2 * i + 1];
    for (int gate = 0; gate < Cell::kCandidate; ++gate)
      direction.peepholes[gate] = piece(peepholes, (3 * i + gate) * size, size);
    if (biases.columns == 0) continue;
    // Where the reset gate applies to the candidate's product, that keeps its own bias.
    direction.biases = {piece(biases, 2 * i * width, width),
                        piece(biases, (2 * i + 1) * width, layer.resets_product ? 2 * size : width)};
    if (layer.resets_product) direction.second_bias = piece(biases, (2 * i + 2) * width - size, size);
  }
  if (layer.integer_recurrence) return builder.add("lstm_blocks_i8");
  return builder.add(node.op == Op::kLSTM ? "lstm_f32" : is_gru ? "gru_f32" : "rnn_f32");
}

bool lower_general_lstm(Lowering& lowering, const Target& target, NodeId id) {
  using namespace general_lstm;
  const Node& node = lowering.node(id);
  if (!has_plain_operands(lowering, node, kNone)) return false;
  const auto shape_of = [&](int input) { return lowering.type(node.inputs[input]).shape; };
  const Sizes sizes = general_lstm::sizes_of(node, shape_of(kX), shape_of(kHidden), shape_of(kCell));
  LayerBuilder builder(lowering, target, id);
  RecurrentLayer& layer = builder.layer();
  layer.shape.input = sizes.input;
  layer.shape.hidden = sizes.cells;
  layer.shape.gates = kGates;
  layer.shape.reverse = sizes.reverse;
  layer.shape.batch_first = !sizes.time_major;
  layer.output_size = sizes.output;
  layer.projection_limit = limit_of(node.real("projection_clip"));
  layer.first_hidden = builder.input(kHidden);
  layer.first_cell = builder.input(kCell);

  RecurrentLayer::Direction& direction = layer.directions[0];
  Cell& cell = direction.cell = {.size = sizes.cells,
                                 .gates = {.kind = GateActivation::Kind::kSigmoid},
                                 .gate_limit = limit_of(0),
                                 .cell_limit = limit_of(node.real("cell_clip")),
                                 .coupled = node.input(kWeights) == kNone ? Cell::kInput : Cell::kGates,
                                 .has_bounded_activation = node.text("activation") == "Clip"};
  if (node.text("activation") == "Sigmoid") cell.candidate = cell.output = cell.gates;
  if (cell.has_bounded_activation) {
    cell.low = static_cast<float>(node.reals("bounds")[0]);
    cell.high = static_cast<float>(node.reals("bounds")[1]);
  }
  constexpr Gate kInCellOrder[] = {kInputGate, kOutputGate, kForgetGate, kCellGate};
  for (int place = 0; place < kGates; ++place) {
    if (place == cell.coupled) continue;
    const int gate = kInCellOrder[place];
    const int64_t first = place * sizes.cells;
    const auto weights = [&](int input) {
      Part part =
          shape_of(input).size() == 1 ? builder.vector(input) : builder.matrices(input, {sizes.cells})[0];
      part.first = first;
      return part;
    };
    direction.input.push_back(weights(kWeights + gate));
    direction.recurrence.push_back(weights(kRecurrence + gate));
    if (gate != kCellGate) direction.peepholes[place] = builder.vector(peephole_of(gate));
    direction.scales[place] = builder.vector(kNormalization + gate);
    // A gate that is normalised gets its bias afterwards.
    (direction.scales[place].columns > 0 ? direction.shifts[place] : direction.biases.emplace_back()) =
        builder.vector(kBias + gate, first);
  }
  if (node.input(kProjection) != kNone) {
    direction.second = builder.matrices(kProjection, {sizes.output})[0];
    direction.second_bias = builder.vector(kProjectionBias);
  }
  return builder.add(direction.input[0].integers ? "lstm_dynamic_i8" : "lstm_f32");
}

}  // namespace marquet::cpu
