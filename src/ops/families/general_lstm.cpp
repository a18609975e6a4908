// TFLite's LSTM with all that ONNX's lacks: coupled gates, projection, layer normalisation, and its
// dynamic-range and integer arithmetic.

#include "ops/geometry/general_lstm.hpp"

#include <algorithm>
#include <cmath>

#include "ops/geometry/requantize.hpp"
#include "ops/op.hpp"
#include "ops/reference/fixed_activations.hpp"

namespace marquet {
namespace {

using namespace general_lstm;
using enum DType;

void check_shapes(const Inference& rule, const Sizes& sizes) {
  const auto expect = [&](int input, bool wanted, const Shape& shape) {
    require(rule.has(input) == wanted, "input {}{}", input,
            wanted ? " is missing" : " doesn't go with the others");
    require(!wanted || shapes_agree(rule.type(input), {kUndefined, shape}), "input {} has shape {}, not {}",
            input, wanted ? rule.shape(input) : shape, shape);
  };
  const bool diagonal = rule.rank(kRecurrence + 1) == 1;
  for (int gate = 0; gate < kGates; ++gate) {
    const bool present = gate != kInputGate || rule.has(kWeights);
    expect(kWeights + gate, present, {sizes.cells, sizes.input});
    expect(kRecurrence + gate, present, diagonal ? Shape{sizes.cells} : Shape{sizes.cells, sizes.output});
    expect(kBias + gate, present, {sizes.cells});
    expect(kNormalization + gate, present && rule.has(kNormalization + 1), {sizes.cells});
    if (gate != kCellGate) expect(peephole_of(gate), present && rule.has(kPeepholes + 1), {sizes.cells});
  }
  expect(kProjection, rule.has(kProjection), {sizes.output, sizes.cells});
  expect(kProjectionBias, rule.has(kProjection) && rule.has(kProjectionBias), {sizes.output});
  expect(kCell, true, {sizes.batch, sizes.cells});
  expect(kHidden, true, {sizes.batch, rule.has(kProjection) && !diagonal ? sizes.output : sizes.cells});
}

void check_lstm_types(const Inference& rule) {
  const bool integer = rule.type(kX).quantization != nullptr;
  for (int input = 0; input < kInputs; ++input) {
    if (!rule.has(input)) continue;
    const TensorType& type = rule.type(input);
    const bool scaled = type.quantization && type.quantization->scales.size() == 1;
    const bool symmetric = scaled && type.quantization->zero_points[0] == 0;
    bool fits =
        type.dtype == kFloat32 || (is_matrix(input) && type.rank() == 2 && type.dtype == kInt8 && symmetric);
    if (integer) {
      fits = is_bias(input)                    ? type.dtype == kInt32
             : input == kX || input == kHidden ? type.dtype == kInt8 && scaled
             : is_matrix(input)                ? type.dtype == kInt8 && symmetric && type.rank() == 2
                                               : type.dtype == kInt16 && symmetric;
    }
    if (!fits) unsupported("input {} can't be {} when X is {}", input, describe(type), rule.type(kX).dtype);
  }
  const DType results[] = {rule.type(kX).dtype, rule.type(kHidden).dtype, rule.type(kCell).dtype};
  for (size_t i = 0; i < 3; ++i) {
    const TensorType& declared = rule.graph.type(rule.node.outputs[i]);
    require((declared.quantization ? declared.dtype : kFloat32) == results[i], "output {} must be {}", i,
            results[i]);
  }
  if (!integer) return;
  require(has_cell_scale(rule.type(kCell)),
          "the cell state's scale is not a power of two from 2^-15 to 2^-9");
  const std::span<const double> scales = rule.node.reals("inner_scales");
  require(scales.size() == kGates + 1 &&
              std::all_of(scales.begin(), scales.end(), [](double s) { return s > 1e-30 && s < 1e30; }),
          "an integer LSTM needs five positive inner scales");
  const int64_t zero_point = rule.node.integer("inner_zero_point");
  require(zero_point >= -128 && zero_point <= 128, "the inner zero point is outside int8");
}

void infer(const Inference& rule) {
  for (const int input : {int{kX}, kRecurrence + 1, int{kHidden}, int{kCell}})
    require(rule.has(input), "input {} is missing", input);
  const std::string_view activation = rule.node.text("activation");
  require(activation == "Tanh" || activation == "Sigmoid" || activation == "Clip",
          "the activation {} is not Tanh, Sigmoid or Clip", Quoted{activation});
  require(activation != "Clip" || rule.node.reals("bounds").size() == 2, "Clip needs two bounds");
  if (!rule.ranked()) return;
  require(rule.rank(kX) == 3 && rule.rank(kHidden) == 2 && rule.rank(kCell) == 2,
          "X must have three axes, and the states two");
  const Sizes sizes = sizes_of(rule.node, rule.shape(kX), rule.shape(kHidden), rule.shape(kCell));
  require(sizes.cells != 0, "there are no cells");
  check_shapes(rule, sizes);
  check_lstm_types(rule);
  rule.set_shape(0, {rule.shape(kX)[0], rule.shape(kX)[1], sizes.output});
  rule.set_shape(1, rule.shape(kHidden));
  rule.set_shape(2, rule.shape(kCell));
}

// Whole blocks have a fixed length and sums of their own, which lets the compiler use vectors.
float dot(const float* a, const float* b, int64_t count) {
  constexpr int kLanes = 8;
  float sums[kLanes] = {};
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  float sum = 0;
  for (; i < count; ++i) sum += a[i] * b[i];
  for (const float part : sums) sum += part;
  return sum;
}

int64_t dot(const int8_t* a, const int16_t* b, int64_t count) {
  constexpr int kBlock = 16;
  int64_t sum = 0;
  int64_t i = 0;
  for (; i + kBlock <= count; i += kBlock) {
    int32_t part = 0;
    for (int lane = 0; lane < kBlock; ++lane) part += int16_t{a[i + lane]} * b[i + lane];
    sum += part;
  }
  for (; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

void centre(const int8_t* stored, int64_t count, int32_t zero_point, int16_t* centred) {
  for (int64_t i = 0; i < count; ++i) centred[i] = static_cast<int16_t>(stored[i] - zero_point);
}

float gate_sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

class FloatCell {
 public:
  using Stored = float;
  using State = float;

  FloatCell(const Evaluation& call, const Sizes& sizes)
      : call_(call),
        sizes_(sizes),
        bounds_(call.node.text("activation") == "Clip" ? call.node.reals("bounds")
                                                       : std::span<const double>()),
        is_sigmoid_(call.node.text("activation") == "Sigmoid"),
        symmetric_(call.node.text("quantize_input") != "asymmetric"),
        cell_clip_(static_cast<float>(call.node.real("cell_clip"))),
        projection_clip_(static_cast<float>(call.node.real("projection_clip"))),
        gates_(call.scratch.take<float>(kGates * sizes.cells).data()),
        x_(operand(sizes.input)),
        hidden_(operand(std::max(sizes.output, sizes.cells))) {}

  void step(const float* x, float* hidden, float* cell) {
    const int64_t cells = sizes_.cells;
    set(x_, x, sizes_.input);
    set(hidden_, hidden, sizes_.output);
    const float* input = call_.input(kWeights) ? gate(kInputGate, cell) : nullptr;
    const float* forget = gate(kForgetGate, cell);
    const float* candidate = gate(kCellGate, cell);
    for (int64_t i = 0; i < cells; ++i) {
      cell[i] = clip(cell[i] * forget[i] + (input ? input[i] : 1 - forget[i]) * candidate[i], cell_clip_);
    }
    float* output = gate(kOutputGate, cell);
    for (int64_t i = 0; i < cells; ++i) output[i] *= activate(cell[i]);
    if (!call_.input(kProjection)) {
      std::copy_n(output, cells, hidden);
      return;
    }
    const float* bias = floats(kProjectionBias);
    for (int64_t i = 0; i < sizes_.output; ++i) hidden[i] = bias ? bias[i] : 0;
    set(hidden_, output, cells);
    add_product(call_.input(kProjection), hidden_, hidden);
    for (int64_t i = 0; i < sizes_.output; ++i) hidden[i] = clip(hidden[i], projection_clip_);
  }

 private:
  // A vector to multiply by, quantised when int8 weights first meet it.
  struct Operand {
    int8_t* stored;
    int16_t* centred;
    std::span<const float> values{};
    float scale = 0;
    bool quantized = false;
  };
  Operand operand(int64_t room) const {
    return {call_.scratch.take<int8_t>(room).data(), call_.scratch.take<int16_t>(room).data()};
  }
  static void set(Operand& operand, const float* values, size_t count) {
    operand.values = {values, count};
    operand.quantized = false;
  }
  static float clip(float value, float limit) { return limit > 0 ? std::clamp(value, -limit, limit) : value; }

  const float* floats(int input) const { return call_.input(input).as<float>(); }
  float activate(float x) const {
    if (is_sigmoid_) return gate_sigmoid(x);
    return bounds_.empty() ? std::tanh(x)
                           : static_cast<float>(std::min(std::max<double>(x, bounds_[0]), bounds_[1]));
  }

  void add_product(const TensorRef& weights, Operand& operand, float* sums) const {
    const int64_t rows = weights.shape()[0];
    const int64_t depth = std::ssize(operand.values);
    if (weights.rank() == 1) {
      for (int64_t i = 0; i < rows; ++i) sums[i] += weights.as<float>()[i] * operand.values[i];
    } else if (weights.dtype() == kFloat32) {
      for (int64_t i = 0; i < rows; ++i)
        sums[i] += dot(weights.as<float>() + i * depth, operand.values.data(), depth);
    } else {
      if (!operand.quantized) {
        const RowQuantization params = quantize_row(operand.values, symmetric_, operand.stored);
        centre(operand.stored, depth, params.zero_point, operand.centred);
        operand.scale = params.scale;
        operand.quantized = true;
      }
      const float scale = operand.scale * weights.quantization()->scales[0];
      for (int64_t i = 0; i < rows; ++i) {
        sums[i] += scale * static_cast<float>(dot(weights.as<int8_t>() + i * depth, operand.centred, depth));
      }
    }
  }

  static void normalize(std::span<float> sums, const float* scales, const float* bias) {
    constexpr float kEpsilon = 1e-8F;
    const auto count = static_cast<float>(sums.size());
    float mean = 0;
    for (const float sum : sums) mean += sum;
    mean /= count;
    float squares = 0;
    for (const float sum : sums) squares += (sum - mean) * (sum - mean);
    const float factor = 1 / std::sqrt(squares / count + kEpsilon);
    for (size_t i = 0; i < sums.size(); ++i) sums[i] = (sums[i] - mean) * factor * scales[i] + bias[i];
  }

  float* gate(int which, const float* cell) {
    const std::span<float> sums(gates_ + which * sizes_.cells, sizes_.cells);
    const float* bias = floats(kBias + which);
    const float* scales = floats(kNormalization + which);
    for (size_t i = 0; i < sums.size(); ++i) sums[i] = scales ? 0 : bias[i];
    add_product(call_.input(kWeights + which), x_, sums.data());
    add_product(call_.input(kRecurrence + which), hidden_, sums.data());
    if (const float* peephole = which == kCellGate ? nullptr : floats(peephole_of(which))) {
      for (size_t i = 0; i < sums.size(); ++i) sums[i] += peephole[i] * cell[i];
    }
    if (scales) normalize(sums, scales, bias);
    for (float& sum : sums) sum = which == kCellGate ? activate(sum) : gate_sigmoid(sum);
    return sums.data();
  }

  const Evaluation& call_;
  Sizes sizes_;
  std::span<const double> bounds_;
  bool is_sigmoid_;
  bool symmetric_;
  float cell_clip_;
  float projection_clip_;
  float* gates_;
  Operand x_;
  Operand hidden_;
};

class IntegerCell {
 public:
  using Stored = int8_t;
  using State = int16_t;

  IntegerCell(const Evaluation& call, const Sizes& sizes)
      : call_(call),
        sizes_(sizes),
        scaling_(call.node, [&](int input) { return call.input(input).type; }),
        gates_(call.scratch.take<int16_t>(kGates * sizes.cells).data()),
        x_(call.scratch.take<int16_t>(sizes.input).data()),
        hidden_(call.scratch.take<int16_t>(sizes.output).data()) {}

  void step(const int8_t* x, int8_t* hidden, int16_t* cell) {
    const int64_t cells = sizes_.cells;
    const int32_t hidden_zero = call_.input(kHidden).quantization()->zero_points[0];
    centre(x, sizes_.input, call_.input(kX).quantization()->zero_points[0], x_);
    centre(hidden, sizes_.output, hidden_zero, hidden_);
    const int16_t* input = call_.input(kWeights) ? gate(kInputGate, cell) : nullptr;
    const int16_t* forget = gate(kForgetGate, cell);
    const int16_t* candidate = gate(kCellGate, cell);
    for (int64_t i = 0; i < cells; ++i) {
      const int32_t admitted = (input ? input[i] : INT16_MAX - forget[i]) * candidate[i];
      cell[i] = clip(to_int16(rounding_shift(forget[i] * cell[i], 15) +
                              rounding_shift(admitted, 30 + scaling_.exponent)),
                     scaling_.cell_clip);
    }
    int16_t* output = gate(kOutputGate, cell);
    for (int64_t i = 0; i < cells; ++i) {
      const int32_t product = output[i] * fixed_tanh(cell[i], -scaling_.exponent);
      output[i] = to_int8(int64_t{multiply_fixed(product, scaling_.inner)} + scaling_.inner_zero);
    }
    const int8_t* projection = call_.input(kProjection).as<int8_t>();
    if (projection == nullptr) {
      std::copy_n(output, cells, hidden);
      return;
    }
    for (int64_t i = 0; i < cells; ++i) output[i] = static_cast<int16_t>(output[i] - scaling_.inner_zero);
    const int32_t* bias = call_.input(kProjectionBias).as<int32_t>();
    for (int64_t i = 0; i < sizes_.output; ++i) {
      const int64_t sum = dot(projection + i * cells, output, cells) + (bias ? bias[i] : 0);
      hidden[i] = static_cast<int8_t>(
          clip(to_int8(times(sum, scaling_.projection) + hidden_zero), scaling_.projection_clip));
    }
  }

 private:
  static int64_t times(int64_t value, FixedPoint by) { return multiply_fixed(saturate_int32(value), by); }
  static int16_t to_int16(int64_t value) {
    return static_cast<int16_t>(std::clamp<int64_t>(value, INT16_MIN, INT16_MAX));
  }
  static int16_t to_int8(int64_t value) {
    return static_cast<int16_t>(std::clamp<int64_t>(value, INT8_MIN, INT8_MAX));
  }

  static int16_t clip(int16_t value, int16_t bound) {
    return bound > 0 ? std::clamp(value, static_cast<int16_t>(-bound), bound) : value;
  }

  // Normalised values carry 10 more fraction bits than the sums.
  void normalize(int which, std::span<int16_t> sums) const {
    const int64_t count = std::ssize(sums);
    int64_t total = 0;
    int64_t squares = 0;
    for (const int64_t sum : sums) {
      total += sum;
      squares += sum * sum;
    }
    const int64_t mean = total * 1024 / count;
    int64_t variance = (squares * ((1 << 20) / count) - mean * mean) / (1 << 20);
    const double unit = call_.input(kNormalization + which).quantization()->scales[0];
    if (variance < 1) variance = static_cast<int64_t>(std::clamp(10000 * unit, 1.0, 1e9));
    const FixedPoint inverse_deviation = fixed_point_of(1 / std::sqrt(static_cast<double>(variance)));
    const int16_t* scales = call_.input(kNormalization + which).as<int16_t>();
    const int32_t* bias = call_.input(kBias + which).as<int32_t>();
    for (int64_t i = 0; i < count; ++i) {
      const int64_t scaled = times(1024 * sums[i] - mean, inverse_deviation) * scales[i] + bias[i];
      sums[i] = to_int16(times(rounding_shift(scaled, 10), scaling_.gates[which].normalization));
    }
  }

  int16_t* gate(int which, const int16_t* cell) const {
    const std::span<int16_t> sums(gates_ + which * sizes_.cells, sizes_.cells);
    const IntegerScaling::Factors& factors = scaling_.gates[which];
    const bool normalized = static_cast<bool>(call_.input(kNormalization + which));
    const int8_t* weights = call_.input(kWeights + which).as<int8_t>();
    const int8_t* recurrence = call_.input(kRecurrence + which).as<int8_t>();
    const int32_t* bias = call_.input(kBias + which).as<int32_t>();
    const int16_t* peephole = which == kCellGate ? nullptr : call_.input(peephole_of(which)).as<int16_t>();
    for (int64_t i = 0; i < sizes_.cells; ++i) {
      int16_t sum = to_int16(times(
          dot(weights + i * sizes_.input, x_, sizes_.input) + (normalized ? 0 : bias[i]), factors.input));
      sum = to_int16(sum +
                     times(dot(recurrence + i * sizes_.output, hidden_, sizes_.output), factors.recurrence));
      sums[i] = peephole ? to_int16(sum + times(peephole[i] * cell[i], factors.peephole)) : sum;
    }
    if (normalized) normalize(which, sums);
    for (int16_t& sum : sums) sum = which == kCellGate ? fixed_tanh(sum, 12) : fixed_sigmoid(sum);
    return sums.data();
  }

  const Evaluation& call_;
  Sizes sizes_;
  IntegerScaling scaling_;
  int16_t* gates_;
  int16_t* x_;  // Less their zero points.
  int16_t* hidden_;
};

template <class Cell>
void run(const Evaluation& call) {
  using Stored = typename Cell::Stored;
  using State = typename Cell::State;
  const Sizes sizes =
      sizes_of(call.node, call.input(kX).shape(), call.input(kHidden).shape(), call.input(kCell).shape());
  std::copy_n(call.input(kHidden).as<Stored>(), call.input(kHidden).count(), call.output(1).as<Stored>());
  std::copy_n(call.input(kCell).as<State>(), call.input(kCell).count(), call.output(2).as<State>());
  Cell cell(call, sizes);
  for (int64_t item = 0; item < sizes.batch; ++item) {
    Stored* hidden = call.output(1).as<Stored>() + item * sizes.output;
    for (int64_t step = 0; step < sizes.steps; ++step) {
      const int64_t row = sizes.row(item, step);
      cell.step(call.input(kX).as<Stored>() + row * sizes.input, hidden,
                call.output(2).as<State>() + item * sizes.cells);
      std::copy_n(hidden, sizes.output, call.output(0).as<Stored>() + row * sizes.output);
    }
  }
}

double flops(const Graph& graph, const Node& node) {
  double weights = 0;
  for (int input = 0; input < kInputs; ++input) {
    if (is_matrix(input) && node.input(input) != kNone)
      weights += static_cast<double>(graph.type(node.inputs[input]).count());
  }
  const Shape& x = graph.type(node.inputs[kX]).shape;
  return 2 * weights * static_cast<double>(x[0]) * static_cast<double>(x[1]);
}

constexpr OpDef kGeneralLstmOps[] = {
    {.op = Op::kGeneralLSTM,
     .summary = "TFLite's sequence LSTM, on its 24 operands: gives the outputs and both last states. The "
                "`activation` is Tanh, Sigmoid, or Clip to `bounds`. A float32 X with int8 weights is "
                "quantised row by row. An int8 X takes Tanh, and the `inner_scales` of the four gates and of "
                "the output before projection.",
     .inputs = {1, kInputs},
     .outputs = {3, 3},
     .attributes = "activation:string=Tanh bounds:floats cell_clip:float projection_clip:float "
                   "time_major:int reverse:int "
                   "quantize_input:string inner_scales:floats inner_zero_point:int",
     .infer = infer,
     .evaluate =
         [](const Evaluation& call) {
           (call.input(kX).quantization() ? run<IntegerCell> : run<FloatCell>)(call);
         },
     .flops = flops},
};

}  // namespace

std::span<const OpDef> general_lstm_ops() { return kGeneralLstmOps; }

}  // namespace marquet
