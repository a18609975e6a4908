// LSTMs, RNNs and SVDF. Each keeps its state in variable tensors among its inputs.

#include <algorithm>

#include "formats/basic_lstm.hpp"
#include "formats/tflite/call.hpp"
#include "ops/geometry/general_lstm.hpp"

namespace marquet::tflite {
namespace {

using namespace general_lstm;

void keep(Call& call, size_t input, ValueId value) {
  require(call.input_tensor(input).variable, "input {} is not a variable tensor", input);
  call.scope.write(call.source.inputs[input], {call.reshape(value, call.sizes(call.input(input)))});
}

// Some files stand an empty tensor in for one that is left out.
ValueId operand(const Call& call, size_t input) {
  return call.has(input) && call.input_tensor(input).type.count() != 0 ? call.input(input) : kNone;
}

ValueId concat(const Call& call, std::vector<ValueId> parts, int64_t axis) {
  for (ValueId& part : parts) {
    require(part != kNone, "a tensor of weights is missing");
    part = call.real(part);
  }
  return call.op(Op::kConcat, std::move(parts), {{"axis", axis}});
}

ValueId with_axis(const Call& call, ValueId value, int64_t axis) {
  return call.op(Op::kUnsqueeze, {value, call.ints({axis})});
}
ValueId without_axis(const Call& call, ValueId value, int64_t axis) {
  return call.op(Op::kSqueeze, {value, call.ints({axis})});
}

struct Direction {
  int activation = kTanh;
  bool time_major = false;
  bool reverse = false;

  // Runs the graph's LSTM or RNN, whose outputs and states have an axis for the direction.
  std::vector<ValueId> run(const Call& call, Op op, std::vector<ValueId> weights,
                           const std::vector<ValueId>& states, ValueId x, Attributes attributes) const {
    weights[2] = concat(
        call, {weights[2], call.op(Op::kConstantOfShape, {call.sizes(weights[2]), call.number(x, 0)})}, 0);
    std::vector<ValueId> inputs{x, with_axis(call, weights[0], 0), with_axis(call, weights[1], 0),
                                with_axis(call, weights[2], 0), kNone};
    const int state_axis = time_major ? 0 : 1;
    for (const ValueId state : states) inputs.push_back(with_axis(call, state, state_axis));
    if (weights.size() > 3) inputs.push_back(with_axis(call, weights[3], 0));
    attributes.emplace_back("layout", int64_t{!time_major});
    if (reverse) attributes.emplace_back("direction", "reverse");
    std::vector<ValueId> results =
        call.builder.op_with_outputs(1 + states.size(), op, inputs, std::move(attributes));
    results[0] = without_axis(call, results[0], state_axis + 1);
    return results;
  }
};

struct Lstm : Direction {
  // All three LSTMs' options start alike.
  Lstm(const Call& call, bool is_time_major, bool is_asymmetric) : asymmetric(is_asymmetric) {
    constexpr Scalar<int8_t> kActivation{0};
    constexpr Scalar<float> kCellClip{1}, kProjectionClip{2};
    activation = call.options[kActivation];
    time_major = is_time_major;
    cell_clip = call.options[kCellClip];
    projection_clip = call.options[kProjectionClip];
  }

  bool asymmetric;
  double cell_clip;
  double projection_clip;
  std::vector<ValueId> operands = std::vector<ValueId>(kInputs, kNone);
};

// Whether the graph's own LSTM, which backends tune, does the same.
bool is_plain(const Call& call, const Lstm& lstm) {
  const auto& operands = lstm.operands;
  const auto is_float32 = [&](ValueId value) {
    return value == kNone || call.type(value).dtype == DType::kFloat32;
  };
  return lstm.activation == kTanh && std::all_of(operands.begin(), operands.end(), is_float32) &&
         operands[kWeights] != kNone && operands[kRecurrence] != kNone &&
         call.rank(operands[kRecurrence]) == 2 && operands[kProjection] == kNone &&
         operands[kNormalization + 1] == kNone;
}

std::vector<ValueId> plain_lstm(const Call& call, const Lstm& lstm) {
  const auto& operands = lstm.operands;
  const auto stacked = [&](int first) {
    std::vector<ValueId> parts;
    for (const int gate : {kInputGate, kOutputGate, kForgetGate, kCellGate}) {
      if (first != kPeepholes) parts.push_back(operands[first + gate]);
      if (first == kPeepholes && gate != kCellGate) parts.push_back(operands[peephole_of(gate)]);
    }
    return concat(call, parts, 0);
  };
  std::vector<ValueId> weights{stacked(kWeights), stacked(kRecurrence), stacked(kBias)};
  if (operands[kPeepholes + 1] != kNone) weights.push_back(stacked(kPeepholes));
  Attributes attributes;
  if (lstm.cell_clip > 0) attributes.emplace_back("cell_clip", lstm.cell_clip);
  return lstm.run(call, Op::kLSTM, weights, {operands[kHidden], operands[kCell]}, operands[kX],
                  std::move(attributes));
}

// The operator's intermediate tensors hold no data, only the scales of the integer kernel's inner results.
void add_inner_scales(const Call& call, const Lstm& lstm, Node& node) {
  const Ints& inner = call.source.intermediates;
  if (inner.size() != kGates + 1)
    unsupported("an integer LSTM with {} intermediate tensors is not supported", inner.size());
  Reals scales;
  for (const int64_t index : inner) {
    const QuantizationPtr& scaling = call.scope.subgraph.tensors[index].scaling;
    const size_t gate = scales.size();
    require(scaling || (gate < kGates && lstm.operands[kNormalization + gate] == kNone),
            "intermediate tensor {} has no scale", gate);
    scales.push_back(scaling ? scaling->scales[0] : 1);
  }
  node.set("inner_scales", scales);
  node.set("inner_zero_point", int64_t{call.scope.subgraph.tensors[inner.back()].scaling->zero_points[0]});
}

std::vector<ValueId> full_lstm(const Call& call, const Lstm& lstm) {
  Node node;
  node.become(Op::kGeneralLSTM);
  node.inputs = lstm.operands;
  node.attributes = {{"cell_clip", lstm.cell_clip},
                     {"projection_clip", lstm.projection_clip},
                     {"time_major", int64_t{lstm.time_major}},
                     {"reverse", int64_t{lstm.reverse}},
                     {"quantize_input", lstm.asymmetric ? "asymmetric" : "symmetric"}};
  const TensorType hidden = call.type(node.inputs[kHidden]);
  if (hidden.quantization) {
    add_inner_scales(call, lstm, node);
  } else {
    for (ValueId& value : node.inputs) {
      if (value != kNone && call.rank(value) == 1) value = call.real(value);
    }
    if (lstm.activation != kTanh) {
      const auto [low, high] = bounds_of(lstm.activation);
      node.set("activation", "Clip");
      node.set("bounds", Reals{low, high});
    }
  }
  return call.builder.add(std::move(node), {hidden, hidden, call.type(lstm.operands[kCell])});
}

// `first` is the place of the input weights among the operator's inputs.
void read_weights(const Call& call, Lstm& lstm, size_t first) {
  for (int input = kWeights; input < kHidden; ++input) {
    const ValueId value = operand(call, first + input - kWeights);
    lstm.operands[input] = value == kNone ? kNone : weights_for(call, lstm.operands[kX], value);
  }
}

// `states` is the place of the hidden state, which the cell state follows.
ValueId run_lstm(Call& call, Lstm& lstm, size_t states) {
  for (const int state : {0, 1}) {
    const ValueId value = call.input(states + state);
    const ValueId batch = call.sizes(lstm.operands[kX], lstm.time_major ? 1 : 0, lstm.time_major ? 2 : 1);
    lstm.operands[kHidden + state] =
        call.rank(value) == 2 ? value : call.reshape(value, call.join({batch, call.ints({-1})}));
  }
  const std::vector<ValueId> results = is_plain(call, lstm) ? plain_lstm(call, lstm) : full_lstm(call, lstm);
  keep(call, states, results[1]);
  keep(call, states + 1, results[2]);
  return results[0];
}

// An input of two axes is one step.
void one_way_lstm(Call& call, Lstm lstm) {
  const bool single = call.rank(call.input(0)) == 2;
  lstm.time_major |= single;
  lstm.operands[kX] = single ? with_axis(call, call.input(0), 0) : call.input(0);
  read_weights(call, lstm, kWeights);
  for (int input = kNormalization; input < kInputs; ++input) lstm.operands[input] = operand(call, input);
  const ValueId output = run_lstm(call, lstm, kHidden);
  call.set(single ? without_axis(call, output, 0) : output);
}

// The inputs are x, the last output, all gates' weights, their bias and the last cell state.
void basic_lstm(Call& call) {
  const ValueId joined =
      call.builder.op_as(call.declared(2), Op::kConcat, {call.input(0), call.input(1)}, {{"axis", -1}});
  const ValueId sums = call.builder.op_as(
      call.declared(3), Op::kMatMul,
      {joined, call.input(2), bias_for(call, joined, call.input(2), call.input(3))}, {{"transpose_b", 1}});
  const auto [output, cell] =
      basic_lstm_step(call.builder, sums, call.input(4), call.declared(0), call.declared(1));
  if (call.input_tensor(1).variable) keep(call, 1, output);
  if (call.input_tensor(4).variable) keep(call, 4, cell);
  for (const ValueId result : {output, cell, joined, sums}) call.set(result);
}

void lstm(Call& call) {
  constexpr Scalar<int8_t> kKernel{3};
  constexpr Scalar<bool> kAsymmetric{4};
  const Lstm settings(call, true, call.options[kAsymmetric]);
  if (call.options[kKernel] == 0) {
    one_way_lstm(call, settings);
    return;
  }
  if (call.options[kKernel] != 1 || settings.activation != kTanh || settings.cell_clip > 0) {
    unsupported("the basic kernel takes tanh and no clipping, and there is no third kernel");
  }
  basic_lstm(call);
}

void sequence_lstm(Call& call) {
  constexpr Scalar<bool> kTimeMajor{3}, kAsymmetric{4};
  one_way_lstm(call, Lstm(call, call.options[kTimeMajor], call.options[kAsymmetric]));
}

// An auxiliary input with weights extends the input. One without is the backward direction's whole input.
ValueId direction_input(const Call& call, size_t auxiliary, bool weighted, bool reverse) {
  if (weighted) return concat(call, {call.input(0), call.input(auxiliary)}, -1);
  return reverse && operand(call, auxiliary) != kNone ? call.input(auxiliary) : call.input(0);
}

void set_both(Call& call, const std::vector<ValueId>& outputs, bool merged) {
  for (const ValueId output : merged ? std::vector{concat(call, outputs, -1)} : outputs) call.set(output);
}

void bidirectional_lstm(Call& call) {
  constexpr Scalar<bool> kMerged{3}, kTimeMajor{4, true}, kAsymmetric{5};
  constexpr size_t kWeightsEach = 17, kStates = 35, kAuxiliary = 39, kAuxiliaryWeights = 40;
  const bool weighted = operand(call, kAuxiliaryWeights + 1) != kNone;
  std::vector<ValueId> outputs;
  for (const size_t direction : {0, 1}) {
    Lstm lstm(call, call.options[kTimeMajor], call.options[kAsymmetric]);
    lstm.reverse = direction == 1;
    lstm.operands[kX] = direction_input(call, kAuxiliary, weighted, lstm.reverse);
    read_weights(call, lstm, 1 + direction * kWeightsEach);
    for (size_t gate = 0; weighted && gate < kGates; ++gate) {
      ValueId& weights = lstm.operands[kWeights + gate];
      if (weights != kNone)
        weights = concat(call, {weights, call.input(kAuxiliaryWeights + direction * kGates + gate)}, 1);
    }
    outputs.push_back(run_lstm(call, lstm, kStates + 2 * direction));
  }
  set_both(call, outputs, call.options[kMerged]);
}

// From `first` on, the inputs are the weights, the recurrent weights, the bias and the state.
ValueId run_rnn(Call& call, const Direction& direction, ValueId x, size_t first,
                ValueId more_weights = kNone) {
  const auto weights = [&](size_t input) { return call.real(weights_for(call, x, call.input(input))); };
  Attributes attributes;
  if (direction.activation != kTanh) {
    const auto [low, high] = bounds_of(direction.activation);
    attributes.emplace_back("activations", low == 0 ? "Relu" : "Affine");
    if (low != 0)
      attributes.insert(attributes.end(), {{"activation_alpha", Reals{1}}, {"activation_beta", Reals{0}}});
    if (direction.activation > kRelu) attributes.emplace_back("clip", high);
  }
  const ValueId input_weights =
      more_weights == kNone ? weights(first) : concat(call, {weights(first), more_weights}, 1);
  const std::vector<ValueId> results =
      direction.run(call, Op::kRNN, {input_weights, weights(first + 1), call.input(first + 2)},
                    {call.input(first + 3)}, x, std::move(attributes));
  keep(call, first + 3, results[1]);
  return results[0];
}

void rnn(Call& call) {
  constexpr Scalar<int8_t> kActivation{0};
  call.set(without_axis(
      call, run_rnn(call, {call.options[kActivation], true}, with_axis(call, call.input(0), 0), 1), 0));
}

namespace sequence {
constexpr Scalar<bool> kTimeMajor{0}, kMerged{2};
constexpr Scalar<int8_t> kActivation{1};
}  // namespace sequence

void sequence_rnn(Call& call) {
  call.set(run_rnn(call, {call.options[sequence::kActivation], call.options[sequence::kTimeMajor]},
                   call.input(0), 1));
}

void bidirectional_rnn(Call& call) {
  constexpr size_t kAuxiliary = 9, kAuxiliaryWeights = 10;
  const bool weighted = operand(call, kAuxiliaryWeights) != kNone;
  std::vector<ValueId> outputs;
  for (const size_t index : {0, 1}) {
    const Direction direction{call.options[sequence::kActivation], call.options[sequence::kTimeMajor],
                              index == 1};
    outputs.push_back(run_rnn(call, direction, direction_input(call, kAuxiliary, weighted, direction.reverse),
                              1 + 4 * index, weighted ? call.input(kAuxiliaryWeights + index) : kNone));
  }
  set_both(call, outputs, call.options[sequence::kMerged]);
}

// Each filter remembers its last few responses to the input, and weighs them over time. `rank` filters add up
// to one output.
void svdf(Call& call) {
  constexpr Scalar<int32_t> kRank{0};
  constexpr Scalar<int8_t> kActivation{1};
  constexpr Scalar<bool> kAsymmetric{2};
  const ValueId input = call.input(0);
  const ValueId over_features = weights_for(call, input, call.input(1));
  const ValueId over_time = weights_for(call, input, call.input(2));
  const ValueId state = call.input(4);
  const int64_t filters = call.size(2, 0);
  const int64_t memory = call.size(2, 1);
  const int64_t rank = call.options[kRank];
  require(rank > 0 && filters % rank == 0 && memory > 0, "the rank {} doesn't divide the {} filters", rank,
          filters);

  Attributes attributes = dynamic_range(call, input, over_features, call.options[kAsymmetric]);
  attributes.emplace_back("transpose_b", 1);
  const ValueId newest =
      call.builder.op_as(call.type(state), Op::kMatMul, {input, over_features}, std::move(attributes));
  const ValueId older = call.slice(call.reshape(state, call.ints({-1, filters, memory})), 2, 1, memory);
  const ValueId history = call.op(Op::kConcat, {older, with_axis(call, newest, 2)}, {{"axis", 2}});
  keep(call, 4, history);

  const ValueId terms =
      call.reshape(call.op(Op::kMul, {history, over_time}), call.ints({-1, filters / rank, rank * memory}));
  ValueId sums = call.op(Op::kReduceSum, {terms, call.ints({2})}, {{"keepdims", 0}});
  if (const ValueId bias = bias_for(call, state, over_time, call.optional(3)); bias != kNone)
    sums = call.op(Op::kAdd, {sums, call.real(bias)});
  // TFLite's integer kernel leaves the activation to the output's range.
  call.set(call.type(input).quantization ? sums : call.activate(call.options[kActivation], sums));
}

constexpr Operator kRecurrentOperators[] = {
    {16, "LSTM", lstm, 14},
    {24, "RNN", rnn, 7},
    {27, "SVDF", svdf, 6},
    {35, "UNIDIRECTIONAL_SEQUENCE_RNN", sequence_rnn, 31},
    {44, "UNIDIRECTIONAL_SEQUENCE_LSTM", sequence_lstm, 71},
    {46, "BIDIRECTIONAL_SEQUENCE_RNN", bidirectional_rnn, 70},
    {52, "BIDIRECTIONAL_SEQUENCE_LSTM", bidirectional_lstm, 69},
};

}  // namespace

std::span<const Operator> recurrent_operators() { return kRecurrentOperators; }

}  // namespace marquet::tflite
