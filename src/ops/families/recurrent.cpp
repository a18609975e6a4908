// LSTM, GRU and RNN.

#include "ops/geometry/recurrent.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/interruption.hpp"
#include "ops/reference/checks.hpp"
#include "ops/reference/doubles.hpp"

namespace marquet {
namespace {

using Kind = GateActivation::Kind;

struct ActivationEntry {
  std::string_view name;  // In lower case.
  int parameters;         // How many of alpha and beta it takes.
  GateActivation defaults;
};

constexpr ActivationEntry kActivations[] = {
    {"sigmoid", 0, {Kind::kSigmoid}},
    {"tanh", 0, {Kind::kTanh}},
    {"relu", 0, {Kind::kRelu}},
    {"affine", 2, {Kind::kAffine, 1, 0}},
    {"leakyrelu", 1, {Kind::kLeakyRelu, 0.01F}},
    {"thresholdedrelu", 1, {Kind::kThresholdedRelu, 1}},
    {"scaledtanh", 2, {Kind::kScaledTanh, 1, 1}},
    {"hardsigmoid", 2, {Kind::kHardSigmoid, 0.2F, 0.5}},
    {"elu", 1, {Kind::kElu, 1}},
    {"softsign", 0, {Kind::kSoftsign}},
    {"softplus", 0, {Kind::kSoftplus}},
};

const ActivationEntry& activation_named(std::string_view name) {
  const auto same_letter = [](char given, char lower) {
    return given == lower || given == lower - 'a' + 'A';
  };
  for (const ActivationEntry& entry : kActivations) {
    if (std::equal(name.begin(), name.end(), entry.name.begin(), entry.name.end(), same_letter)) return entry;
  }
  invalid("there is no activation {}", Quoted{name});
}

// Each activation that has an alpha or a beta takes the next one from the list.
void read_activations(const Node& node, Recurrent& layer) {
  const int each = std::max(layer.gates - 1, 1);
  std::string_view names = node.text("activations");
  if (names.empty()) {
    for (auto& direction : layer.activations) direction[0].kind = each > 1 ? Kind::kSigmoid : Kind::kTanh;
    return;
  }
  const int64_t count = std::count(names.begin(), names.end(), ',') + 1;
  // ONNX's default for an RNN names two, whatever the direction.
  require(count == each * layer.directions || (each == 1 && count == 2), "activations has {} entries, not {}",
          count, each * layer.directions);
  std::span<const double> alphas = node.reals("activation_alpha");
  std::span<const double> betas = node.reals("activation_beta");
  const auto take = [](std::span<const double>& list, double& parameter) {
    if (list.empty()) return;
    parameter = list.front();
    list = list.subspan(1);
  };
  for (int i = 0; i < count; ++i) {
    const std::string_view name = names.substr(0, names.find(','));
    names.remove_prefix(std::min(name.size() + 1, names.size()));
    const ActivationEntry& entry = activation_named(name);
    GateActivation& activation = layer.activations[i / each][i % each] = entry.defaults;
    if (entry.parameters > 0) take(alphas, activation.alpha);
    if (entry.parameters > 1) take(betas, activation.beta);
  }
}

double bound_of(const Node& node, std::string_view key) {
  const double bound = node.real(key);
  require(bound >= 0, "{} is {}", key, bound);
  return bound == 0 ? std::numeric_limits<double>::infinity() : bound;
}

void infer_recurrent(const Inference& rule) {
  expect_reals(rule, {kRecurrentX});
  rule.require_same_dtype({kRecurrentX, kRecurrentWeights, kRecurrentRecurrence, kRecurrentBias,
                           kRecurrentHidden, kRecurrentCell, kRecurrentPeepholes});
  expect_dtype(rule, kRecurrentLengths, {DType::kInt32, DType::kInt64});
  const Recurrent layer = recurrent_of(rule.node, shape_of_rank(rule, kRecurrentX, 3),
                                       shape_of_rank(rule, kRecurrentRecurrence, 3));
  const int64_t rows = size_product(layer.gates, layer.hidden);
  expect_shape(rule, kRecurrentWeights, {layer.directions, rows, layer.input});
  expect_shape(rule, kRecurrentRecurrence, {layer.directions, rows, layer.hidden});
  expect_shape(rule, kRecurrentBias, {layer.directions, size_product(2, rows)});
  expect_shape(rule, kRecurrentLengths, {layer.batch});
  expect_shape(rule, kRecurrentPeepholes, {layer.directions, size_product(3, layer.hidden)});
  const int64_t first = layer.batch_first ? layer.batch : layer.directions;
  const int64_t second = layer.batch_first ? layer.directions : layer.batch;
  for (const size_t state : {0, 1}) {
    expect_shape(rule, kRecurrentHidden + state, {first, second, layer.hidden});
    rule.set_shape(1 + state, {first, second, layer.hidden});
  }
  rule.set_shape(0, layer.batch_first ? Shape{layer.batch, layer.steps, layer.directions, layer.hidden}
                                      : Shape{layer.steps, layer.directions, layer.batch, layer.hidden});
}

// Takes the state of one batch item one step on.
class Cell {
 public:
  Cell(const Evaluation& call, const Recurrent& layer)
      : layer_(layer),
        rows_(layer.gates * layer.hidden),
        weights_(read_reals(call.input(kRecurrentWeights), call.scratch)),
        recurrence_(read_reals(call.input(kRecurrentRecurrence), call.scratch)),
        bias_(read_broadcast(call.input(kRecurrentBias), Dims{layer.directions, 2 * rows_}, 0, call.scratch)),
        peepholes_(read_reals(call.input(kRecurrentPeepholes), call.scratch)),
        gates_(call.scratch.take<double>(rows_)),
        reset_state_(call.scratch.take<double>(layer.hidden)),
        coupled_(call.node.integer("input_forget") != 0),
        linear_before_reset_(call.node.integer("linear_before_reset") != 0) {}

  void step(int direction, const double* x, double* hidden, double* cell) {
    direction_ = direction;
    for (int64_t row = 0; row < rows_; ++row) {
      gates_[row] = bias_[2 * direction * rows_ + row] +
                    dot_product(x, weights_.data() + (direction * rows_ + row) * layer_.input, layer_.input);
    }
    if (layer_.gates == 3) {
      step_gru(hidden);
      return;
    }
    for (int64_t row = 0; row < rows_; ++row) gates_[row] += recur(row, hidden);
    if (layer_.gates == 4) {
      step_lstm(hidden, cell);
    } else {
      for (int64_t i = 0; i < layer_.hidden; ++i) hidden[i] = activate(0, gates_[i]);
    }
  }

 private:
  double recur(int64_t row, const double* state) const {
    return bias_[(2 * direction_ + 1) * rows_ + row] +
           dot_product(state, &recurrence_[(direction_ * rows_ + row) * layer_.hidden], layer_.hidden);
  }

  double activate(int number, double x) const {
    return layer_.activations[direction_][number](std::clamp(x, -layer_.clip, layer_.clip));
  }

  void step_lstm(double* hidden, double* cell) const {
    const int64_t size = layer_.hidden;
    for (int64_t i = 0; i < size; ++i) {
      const auto gate = [&](int number) {
        const double peep =
            peepholes_.empty() ? 0 : peepholes_[(3 * direction_ + number) * size + i] * cell[i];
        return activate(0, gates_[number * size + i] + peep);
      };
      const double input = gate(0);
      const double forget = coupled_ ? 1 - input : gate(2);
      const double next = forget * cell[i] + input * activate(1, gates_[3 * size + i]);
      cell[i] = std::clamp(next, -layer_.cell_clip, layer_.cell_clip);
      hidden[i] = gate(1) * layer_.activations[direction_][2](cell[i]);
    }
  }

  void step_gru(double* hidden) const {
    const int64_t size = layer_.hidden;
    for (int64_t row = 0; row < 2 * size; ++row) gates_[row] = activate(0, gates_[row] + recur(row, hidden));
    const Doubles reset = gates_.subspan(size, size);
    const Doubles candidate = gates_.subspan(2 * size);
    for (int64_t i = 0; i < size; ++i) reset_state_[i] = reset[i] * hidden[i];
    for (int64_t i = 0; i < size; ++i) {
      candidate[i] += linear_before_reset_ ? reset[i] * recur(2 * size + i, hidden)
                                           : recur(2 * size + i, reset_state_.data());
    }
    for (int64_t i = 0; i < size; ++i)
      hidden[i] = (1 - gates_[i]) * activate(1, candidate[i]) + gates_[i] * hidden[i];
  }

  const Recurrent& layer_;
  int64_t rows_;
  Doubles weights_;
  Doubles recurrence_;
  Doubles bias_;
  Doubles peepholes_;
  Doubles gates_;
  Doubles reset_state_;
  bool coupled_;
  bool linear_before_reset_;
  int direction_ = 0;
};

void evaluate_recurrent(const Evaluation& call) {
  const Recurrent layer =
      recurrent_of(call.node, call.input(kRecurrentX).shape(), call.input(kRecurrentRecurrence).shape());
  Scratch& scratch = call.scratch;
  const Dims state_shape = layer.batch_first ? Dims{layer.batch, layer.directions, layer.hidden}
                                             : Dims{layer.directions, layer.batch, layer.hidden};
  const Doubles x = read_reals(call.input(kRecurrentX), scratch);
  const Doubles lengths = read_stored(call.input(kRecurrentLengths), scratch);
  const Doubles hidden = read_broadcast(call.input(kRecurrentHidden), state_shape, 0, scratch);
  const Doubles cells = read_broadcast(call.input(kRecurrentCell), state_shape, 0, scratch);
  const Doubles y = filled_doubles(call.output(0).count(), 0, scratch);
  Cell cell(call, layer);
  for (int64_t item = 0; item < layer.batch; ++item) {
    if (!lengths.empty() && (lengths[item] < 0 || lengths[item] > static_cast<double>(layer.steps))) {
      fail(Fault::kInvalidInput, "sequence_lens holds {}, but there are {} steps", lengths[item],
           layer.steps);
    }
    const int64_t length = lengths.empty() ? layer.steps : static_cast<int64_t>(lengths[item]);
    for (int direction = 0; direction < layer.directions; ++direction) {
      const int64_t state = layer.state_row(direction, item) * layer.hidden;
      for (int64_t done = 0; done < length; ++done) {
        const int64_t step = layer.runs_backwards(direction) ? length - 1 - done : done;
        count_work(layer.hidden * (layer.input + layer.hidden));
        cell.step(direction, x.data() + layer.x_row(step, item) * layer.input, &hidden[state], &cells[state]);
        std::copy_n(&hidden[state], layer.hidden, &y[layer.y_row(step, direction, item) * layer.hidden]);
      }
      if (length > 0 || lengths.empty()) continue;
      std::fill_n(&hidden[state], layer.hidden, 0);
      std::fill_n(&cells[state], layer.hidden, 0);
    }
  }
  write_reals(y, call.output(0), scratch);
  write_reals(hidden, call.output(1), scratch);
  write_reals(cells, call.output(2), scratch);
}

double recurrent_flops(const Graph& graph, const Node& node) {
  const Recurrent layer = recurrent_of(graph, node);
  return 2.0 * graph.type(node.outputs[0]).count() * layer.gates * (layer.input + layer.hidden);
}

constexpr OpDef kRecurrentOps[] = {
    {.op = Op::kLSTM,
     .summary =
         "As in ONNX, with `activations` separated by commas. `cell_clip` bounds the cell state. An item "
         "whose length is 0 ends with a state of zeros. `may_quantize_input` is as in MatMul, for the "
         "product of the state.",
     .inputs = {3, 8},
     .outputs = {1, 3},
     .attributes = "activation_alpha:floats activation_beta:floats activations:string clip:float "
                   "direction:string hidden_size:int layout:int input_forget:int cell_clip:float "
                   "may_quantize_input:int",
     .flags = kComputesInFloat,
     .infer = infer_recurrent,
     .evaluate = evaluate_recurrent,
     .flops = recurrent_flops},
    {.op = Op::kGRU,
     .summary = "As in ONNX, with `activations` and empty items as in LSTM.",
     .inputs = {3, 6},
     .outputs = {1, 2},
     .attributes = "activation_alpha:floats activation_beta:floats activations:string clip:float "
                   "direction:string hidden_size:int layout:int linear_before_reset:int",
     .flags = kComputesInFloat,
     .infer = infer_recurrent,
     .evaluate = evaluate_recurrent,
     .flops = recurrent_flops},
    {.op = Op::kRNN,
     .summary = "As in ONNX, with `activations` and empty items as in LSTM.",
     .inputs = {3, 6},
     .outputs = {1, 2},
     .attributes = "activation_alpha:floats activation_beta:floats activations:string clip:float "
                   "direction:string hidden_size:int layout:int",
     .flags = kComputesInFloat,
     .infer = infer_recurrent,
     .evaluate = evaluate_recurrent,
     .flops = recurrent_flops},
};

}  // namespace

double GateActivation::operator()(double x) const {
  switch (kind) {
    case Kind::kSigmoid:
      return 1 / (1 + std::exp(-x));
    case Kind::kTanh:
      return std::tanh(x);
    case Kind::kRelu:
      return std::max(x, 0.0);
    case Kind::kAffine:
      return alpha * x + beta;
    case Kind::kLeakyRelu:
      return x < 0 ? alpha * x : x;
    case Kind::kThresholdedRelu:
      return x < alpha ? 0 : x;
    case Kind::kScaledTanh:
      return alpha * std::tanh(beta * x);
    case Kind::kHardSigmoid:
      return std::clamp(alpha * x + beta, 0.0, 1.0);
    case Kind::kElu:
      return x < 0 ? alpha * std::expm1(x) : x;
    case Kind::kSoftsign:
      return x / (1 + std::abs(x));
    case Kind::kSoftplus:
      break;
  }
  return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
}

Recurrent recurrent_of(const Graph& graph, const Node& node) {
  return recurrent_of(node, graph.type(node.inputs[kRecurrentX]).shape,
                      graph.type(node.inputs[kRecurrentRecurrence]).shape);
}

Recurrent recurrent_of(const Node& node, std::span<const int64_t> x, std::span<const int64_t> recurrence) {
  const int64_t layout = node.integer("layout");
  require(layout == 0 || layout == 1, "layout is {}", layout);
  const int direction = choice_of(node, "direction", {"forward", "reverse", "bidirectional"});
  Recurrent layer;
  layer.batch_first = layout == 1;
  layer.steps = x[layout];
  layer.batch = x[1 - layout];
  layer.input = x[2];
  layer.hidden = node.integer("hidden_size", recurrence[2]);
  require(layer.hidden >= 0 || node.attribute("hidden_size") == nullptr, "hidden_size is {}", layer.hidden);
  if (node.op != Op::kRNN) layer.gates = node.op == Op::kLSTM ? 4 : 3;
  layer.directions = direction == 2 ? 2 : 1;
  layer.reverse = direction == 1;
  layer.clip = bound_of(node, "clip");
  layer.cell_clip = bound_of(node, "cell_clip");
  read_activations(node, layer);
  return layer;
}

std::span<const OpDef> recurrent_ops() { return kRecurrentOps; }

}  // namespace marquet
