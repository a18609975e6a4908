// The four LSTMs. Each takes its states as inputs, and gives the new ones as outputs.

#include <cmath>
#include <limits>

#include "base/dims.hpp"
#include "formats/armnn/site.hpp"
#include "formats/basic_lstm.hpp"
#include "ops/geometry/general_lstm.hpp"

namespace marquet::armnn {
namespace {

namespace lstm = general_lstm;

constexpr std::string_view kGateNames[] = {"input", "forget", "cell", "output"};

QuantizationPtr one_scale(double scale, int32_t zero_point = 0) {
  return type_of(
             {.type = ElementType::kQSymmS16, .scales = {static_cast<float>(scale)}, .offset = zero_point})
      .quantization;
}

bool has_one_scale(const TensorType& type, DType dtype) {
  return type.dtype == dtype && type.quantization && type.quantization->scales.size() == 1;
}

ValueId held_of_shape(const Site& site, const std::string& name, const Shape& shape) {
  const ValueId value = site.held(name);
  require(site.type(value).shape == shape, "the tensor `{}` is {}, but the input and the states call for {}",
          name, site.type(value).shape, shape);
  return value;
}

struct CellSizes {
  // The batch is the axis `batch_axis` of `x`.
  CellSizes(const Site& site, ValueId x, int batch_axis, ValueId hidden, ValueId cell) {
    site.require_rank(hidden, 2, "output state");
    site.require_rank(cell, 2, "cell state");
    const int64_t batch = site.type(x).shape[batch_axis];
    for (const ValueId state : {hidden, cell}) {
      require(shapes_agree(site.type(state), {DType::kUndefined, {batch, kUnknown}}),
              "a state is {}, but the input has a batch of {}", site.type(state).shape, batch);
    }
    inputs = site.size(x, -1);
    cells = site.size(cell, 1);
    outputs = site.size(hidden, 1);
  }

  int64_t inputs;
  int64_t cells;
  int64_t outputs;
};

// Lstm, QLstm or UnidirectionalSequenceLstm, as a GeneralLSTM.
class Recurrence {
 public:
  // `x` has an axis for time.
  Recurrence(const Site& site, ValueId x, bool time_major) : site_(site) {
    node_.become(Op::kGeneralLSTM);
    node_.inputs.assign(lstm::kInputs, kNone);
    node_.inputs[lstm::kX] = x;
    node_.inputs[lstm::kHidden] = site.inputs[1];
    node_.inputs[lstm::kCell] = site.inputs[2];
    node_.attributes = {{"cell_clip", site.number("cell_clip")},
                        {"projection_clip", site.number("projection_clip")},
                        {"time_major", int64_t{time_major}}};
    read_weights({site, x, time_major ? 1 : 0, site.inputs[1], site.inputs[2]});
    if (!is_qlstm()) read_activation();
  }

  // The outputs of all steps, the last output state and the last cell state.
  std::vector<ValueId> run() && { return suits_integers() ? in_integers() : in_floats(); }

 private:
  bool is_qlstm() const { return site_.layer.kind == Kind::kQLstm; }
  bool has(int input) const { return node_.inputs[input] != kNone; }
  TensorType type(int input) const { return site_.type(node_.inputs[input]); }
  double scale(int input) const { return type(input).quantization->scales[0]; }

  // The descriptor decides which tensors count. Files may hold others.
  void read_weights(const CellSizes& sizes) {
    const auto read = [&](int input, const std::string& name, const Shape& shape) {
      node_.inputs[input] = held_of_shape(site_, name, shape);
    };
    for (int gate = site_.flag("cifg") ? lstm::kForgetGate : lstm::kInputGate; gate < lstm::kGates; ++gate) {
      const std::string name(kGateNames[gate]);
      read(lstm::kWeights + gate, "input_to_" + name, {sizes.cells, sizes.inputs});
      read(lstm::kRecurrence + gate, "recurrent_to_" + name, {sizes.cells, sizes.outputs});
      read(lstm::kBias + gate, name + "_bias", {sizes.cells});
      if (site_.flag("layer_norm")) read(lstm::kNormalization + gate, name + "_norm", {sizes.cells});
      if (site_.flag("peephole") && gate != lstm::kCellGate)
        read(lstm::peephole_of(gate), "cell_to_" + name, {sizes.cells});
    }
    if (!site_.flag("projection")) {
      require(sizes.outputs == sizes.cells, "without a projection, {} cells can't give {} outputs",
              sizes.cells, sizes.outputs);
      return;
    }
    read(lstm::kProjection, "projection_weights", {sizes.outputs, sizes.cells});
    if (site_.layer.weights.contains("projection_bias"))
      read(lstm::kProjectionBias, "projection_bias", {sizes.outputs});
  }

  // The numbers are Android's.
  void read_activation() {
    constexpr int64_t kIdentity = 0, kRelu = 1, kRelu6 = 3, kTanh = 4, kSigmoid = 6;
    constexpr double kNoBound = std::numeric_limits<double>::infinity();
    const int64_t number = site_.integer("activation");
    if (number == kTanh || number == kSigmoid)
      return node_.set("activation", number == kTanh ? "Tanh" : "Sigmoid");
    if (number != kIdentity && number != kRelu && number != kRelu6)
      unsupported("its activation has the number {}, and not 0, 1, 3, 4 or 6", number);
    node_.set("activation", "Clip");
    node_.set("bounds", Reals{number == kIdentity ? -kNoBound : 0, number == kRelu6 ? 6 : kNoBound});
  }

  // Those of the gates' sums, which only a normalisation needs, and of the output before any projection.
  // Files don't hold a sequence's, which are 0 then.
  Reals inner_scales() const {
    Reals scales;
    for (int gate = 0; gate < lstm::kGates; ++gate)
      scales.push_back(
          has(lstm::kNormalization + gate) ? site_.number(formatted("{}_scale", kGateNames[gate])) : 1);
    scales.push_back(uses_hidden_scale() ? site_.number("hidden_scale") : scale(lstm::kHidden));
    return scales;
  }

  // Without a projection, a sequence's next step reads that output as its state.
  bool uses_hidden_scale() const { return is_qlstm() || has(lstm::kProjection); }

  // Whether the operator's integer arithmetic, which is Android's and CpuAcc's, can do the layer.
  bool suits_integers() const {
    if (node_.text("activation") != "Tanh") return false;
    for (int input = 0; input < lstm::kInputs; ++input) {
      if (!has(input)) continue;
      const TensorType given = type(input);
      if (lstm::is_bias(input)) {
        if (given.dtype != DType::kInt32) return false;
      } else if (input == lstm::kX || input == lstm::kHidden) {
        if (!has_one_scale(given, DType::kInt8)) return false;
      } else if (!has_one_scale(given, lstm::is_matrix(input) ? DType::kInt8 : DType::kInt16) ||
                 given.quantization->zero_points[0] != 0) {
        return false;
      }
    }
    return lstm::has_cell_scale(type(lstm::kCell)) &&
           std::ranges::all_of(inner_scales(), [](double inner) { return inner > 0; });
  }

  std::vector<ValueId> in_integers() {
    TensorType output = type(lstm::kHidden);
    const TensorType cell = type(lstm::kCell);
    const int64_t zero_point =
        uses_hidden_scale() ? site_.integer("hidden_zero_point") : output.quantization->zero_points[0];
    const Reals scales = inner_scales();
    node_.set("inner_scales", scales);
    node_.set("inner_zero_point", zero_point);
    if (!has(lstm::kProjection))
      output.quantization = one_scale(scales.back(), static_cast<int32_t>(zero_point));
    // The operator clips around the stored 0, and QLstm around the real one.
    const double clip = has(lstm::kProjection) && is_qlstm() ? site_.number("projection_clip") : 0;
    if (clip > 0) node_.set("projection_clip", 0.0);
    std::vector<ValueId> results = site_.builder.add(std::move(node_), {output, output, cell});
    for (int i = 0; i < 2 && clip > 0; ++i)
      results[i] =
          site_.builder.op_as(output, Op::kClip, {results[i], site_.scalar(-clip), site_.scalar(clip)});
    return results;
  }

  // In a quantised layer it is the scale of what the bias is added to, whatever the tensor says.
  double bias_scale(int input) const {
    constexpr double kNormalizedScale = 0x1p-10;
    const int gate = input - lstm::kBias;
    const auto is_scaled = [&](int other) {
      return has(other) && has_one_scale(type(other), type(other).dtype);
    };
    const bool projects = input == lstm::kProjectionBias;
    if (is_scaled(lstm::kX)) {
      if (projects) {
        const double hidden = site_.number("hidden_scale");
        if (hidden > 0 && is_scaled(lstm::kProjection)) return hidden * scale(lstm::kProjection);
      } else if (is_scaled(lstm::kNormalization + gate)) {
        return scale(lstm::kNormalization + gate) * kNormalizedScale;
      } else if (!has(lstm::kNormalization + gate) && is_scaled(lstm::kWeights + gate)) {
        return scale(lstm::kX) * scale(lstm::kWeights + gate);
      }
    }
    const std::string name = formatted("{}_bias", projects ? "projection" : kGateNames[gate]);
    const std::vector<float>& own = site_.weights(name).info.scales;
    if (own.size() > 1) unsupported("the tensor `{}` has more than one scale", name);
    return own.empty() || own[0] == 0 ? 1 : own[0];
  }

  // Quantised weights become float32 too, since Arm NN never rounds a float input to meet them.
  std::vector<ValueId> in_floats() {
    std::vector<ValueId> operands = node_.inputs;
    for (int input = 0; input < lstm::kInputs; ++input) {
      if (!has(input)) continue;
      ValueId& operand = operands[input];
      const bool is_stored = lstm::is_bias(input) && type(input).dtype == DType::kInt32;
      operand = is_stored ? site_.times(site_.cast(operand, DType::kFloat32), bias_scale(input))
                          : site_.real(operand);
    }
    node_.inputs = std::move(operands);
    return site_.builder.add(std::move(node_), std::vector<TensorType>(3));
  }

  const Site& site_;
  Node node_;
};

// The new output state, which is also the output, and the new cell state.
LstmStates one_step(const Site& site) {
  site.require_rank(site.inputs[0], 2);
  const ValueId x = site.op(Op::kUnsqueeze, {site.inputs[0], site.ints({0})});
  const std::vector<ValueId> results = Recurrence(site, x, true).run();
  return {.output = results[1], .cell = results[2]};
}

ValueId zeros_of_shape(const Site& site, ValueId sizes) {
  return site.op(Op::kConstantOfShape, {sizes, site.scalar(0)});
}

// The first output is room for the gates, whose contents are each backend's own.
void single_step_lstm(Site& site) {
  const LstmStates states = one_step(site);
  const ValueId gates = site.ints({1, lstm::kGates - (site.flag("cifg") ? 1 : 0)});
  const ValueId scratch =
      zeros_of_shape(site, site.op(Op::kMul, {site.op(Op::kShape, {states.cell}), gates}));
  site.outputs = {scratch, states.output, states.cell, states.output};
}

void qlstm(Site& site) {
  const LstmStates states = one_step(site);
  site.outputs = {states.output, states.cell, states.output};
}

// Arm NN neither writes the last states nor checks their slots, and its own parser may give those other
// shapes.
void sequence_lstm(Site& site) {
  site.require_rank(site.inputs[0], 3);
  const std::vector<ValueId> results = Recurrence(site, site.inputs[0], site.flag("time_major")).run();
  site.outputs = {results[1], results[2], results[0]};
  for (const int slot : {0, 1}) {
    const TensorType& declared = site.declared[slot];
    const TensorType state = site.type(site.outputs[slot]);
    if (!declared.is_static() || !state.is_static()) continue;
    site.outputs[slot] = declared.count() == state.count() ? site.reshape(site.outputs[slot], declared.shape)
                                                           : zeros_of_shape(site, site.ints(declared.shape));
  }
}

// Android's QUANTIZED_16BIT_LSTM, which is one product of uint8 for all gates. The cell state comes first.
void quantized_lstm(Site& site) {
  constexpr double kSumScale = 0x1p-12;
  const ValueId x = site.inputs[0], cell = site.inputs[1], hidden = site.inputs[2];
  site.require_rank(x, 2);
  const CellSizes sizes(site, x, 0, hidden, cell);
  require(sizes.outputs == sizes.cells, "{} cells can't give {} outputs", sizes.cells, sizes.outputs);
  const TensorType x_type = site.type(x);
  require(has_one_scale(x_type, DType::kUint8) && same_quantization(x_type, site.type(hidden)),
          "the input and the output state must be QAsymmU8 with one quantisation, not {} and {}",
          describe(x_type), describe(site.type(hidden)));
  require(has_one_scale(site.type(cell), DType::kInt16), "the cell state must be QSymmS16, not {}",
          describe(site.type(cell)));
  const TensorType weight_type = type_of(site.weights("input_to_input").info);
  const auto matrix = [&](const std::string& name, int64_t depth) {
    const ValueId value = held_of_shape(site, name, {sizes.cells, depth});
    require(
        has_one_scale(site.type(value), DType::kUint8) && same_quantization(site.type(value), weight_type),
        "the tensor `{}` is {}, but all weights must be QAsymmU8 with one quantisation", name,
        describe(site.type(value)));
    return value;
  };
  std::vector<ValueId> rows;
  std::vector<ValueId> biases;
  for (const int gate : {lstm::kInputGate, lstm::kCellGate, lstm::kForgetGate, lstm::kOutputGate}) {
    const std::string name(kGateNames[gate]);
    rows.push_back(site.op(
        Op::kConcat, {matrix("input_to_" + name, sizes.inputs), matrix("recurrent_to_" + name, sizes.cells)},
        {{"axis", 1}}));
    biases.push_back(held_of_shape(site, name + "_bias", {sizes.cells}));
    require(site.type(biases.back()).dtype == DType::kInt32, "the tensor `{}_bias` must be Signed32", name);
  }
  const ValueId bias =
      site.relabel(site.op(Op::kConcat, biases, {{"axis", 0}}),
                   one_scale(x_type.quantization->scales[0] * weight_type.quantization->scales[0]));
  TensorType sum_type(DType::kInt16);
  sum_type.quantization = one_scale(kSumScale);
  const ValueId sums = site.builder.op_as(
      sum_type, Op::kMatMul,
      {site.op(Op::kConcat, {x, hidden}, {{"axis", 1}}), site.op(Op::kConcat, rows, {{"axis", 0}}), bias},
      {{"transpose_b", 1}});
  const LstmStates states = basic_lstm_step(site.builder, sums, cell, x_type, site.type(cell));
  site.outputs = {states.cell, states.output};
}

constexpr Translation kRecurrentLayers[] = {
    {Kind::kLstm, single_step_lstm},
    {Kind::kQLstm, qlstm},
    {Kind::kQuantizedLstm, quantized_lstm},
    {Kind::kUnidirectionalSequenceLstm, sequence_lstm},
};

}  // namespace

std::span<const Translation> recurrent_layers() { return kRecurrentLayers; }

}  // namespace marquet::armnn
