// Normalisations, and the forms of Softmax.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/interruption.hpp"
#include "ops/reference/checks.hpp"
#include "ops/reference/doubles.hpp"
#include "ops/reference/parts.hpp"

namespace marquet {
namespace {

double epsilon_of(const Node& node) { return node.real("epsilon"); }
int axis_of(const Node& node, int rank) { return normalize_axis(node.integer("axis"), rank); }

template <int kPerElement>
double flops_per_element(const Graph& graph, const Node& node) {
  return kPerElement * static_cast<double>(graph.type(node.inputs[0]).count());
}

void infer_along_axis(const Inference& rule) {
  expect_reals(rule, {0});
  if (!rule.type(0).ranked) return;
  axis_of(rule.node, rule.rank(0));
  rule.set_shape(0, rule.shape(0));
}

// Replaces each lane along the node's axis by what `transform` makes of it.
template <class Transform>
void transform_lanes(const Evaluation& call, const Transform& transform) {
  const int axis = axis_of(call.node, call.input(0).rank());
  const Lanes lanes(call.input(0).shape(), axis, axis + 1);
  const Doubles values = read_reals(call.input(0), call.scratch);
  const Doubles lane = call.scratch.take<double>(lanes.size);
  for (int64_t number = 0; number < lanes.count(); ++number) {
    double* start = &values[lanes.start(number)];
    for (int64_t i = 0; i < lanes.size; ++i) lane[i] = start[i * lanes.inner];
    transform(lane);
    for (int64_t i = 0; i < lanes.size; ++i) start[i * lanes.inner] = lane[i];
  }
  write_reals(values, call.output(0), call.scratch);
}

void evaluate_softmax(const Evaluation& call) { transform_lanes(call, softmax); }

void evaluate_log_softmax(const Evaluation& call) {
  transform_lanes(call, [](Doubles lane) {
    const double* top = &*std::max_element(lane.begin(), lane.end());
    const double largest = *top;
    // The sum without the largest element's 1, beside which the others could vanish.
    double rest = 0;
    for (double& value : lane) {
      value -= largest;
      rest += &value == top ? value : std::exp(value);
    }
    const double logarithm = std::log1p(rest);
    for (double& value : lane) value -= logarithm;
  });
}

void evaluate_hardmax(const Evaluation& call) {
  transform_lanes(call, [](Doubles lane) {
    const auto is_less = [](double a, double b) { return !std::isnan(a) && !(a >= b); };
    const auto largest = std::max_element(lane.begin(), lane.end(), is_less);
    std::fill(lane.begin(), lane.end(), 0);
    *largest = 1;
  });
}

std::vector<ValueId> decompose_softmax(GraphBuilder& builder, const Node& node) {
  if (!can_compute_in_parts(builder, node)) return {};
  const ValueId x = node.inputs[0];
  const ValueId axes = builder.integers({axis_of(node, builder.type(x).rank())});
  const ValueId shifted = builder.op(Op::kSub, {x, builder.op(Op::kReduceMax, {x, axes})});
  const ValueId powers = builder.op(Op::kExp, {shifted});
  const ValueId sum = builder.op(Op::kReduceSum, {powers, axes});
  if (node.op == Op::kSoftmax) return {builder.op(Op::kDiv, {powers, sum})};
  return {builder.op(Op::kSub, {shifted, builder.op(Op::kLog, {sum})})};
}

void infer_lp_normalization(const Inference& rule) {
  const int64_t p = rule.node.integer("p");
  require(p == 1 || p == 2, "p is {}, not 1 or 2", p);
  infer_along_axis(rule);
}

void evaluate_lp_normalization(const Evaluation& call) {
  const bool squares = call.node.integer("p") == 2;
  const double least = call.node.real("epsilon");
  transform_lanes(call, [&](Doubles lane) {
    double sum = 0;
    for (const double value : lane) sum += squares ? value * value : std::abs(value);
    const double norm = std::max(squares ? std::sqrt(sum) : sum, least);
    for (double& value : lane) value = norm == 0 ? 0 : value / norm;
  });
}

struct Statistics {
  double mean = 0;
  double inverse_deviation = 1;
};

// Without `centered`, the mean is taken to be 0.
Statistics standardize(Doubles values, double epsilon, bool centered) {
  const auto count = static_cast<double>(values.size());
  const double mean = centered ? std::accumulate(values.begin(), values.end(), 0.0) / count : 0;
  for (double& value : values) value -= mean;
  const double squares = dot_product(values.data(), values.data(), std::ssize(values));
  const double inverse = 1 / std::sqrt(squares / count + epsilon);
  for (double& value : values) value *= inverse;
  return {mean, inverse};
}

// The standardised values, the mean and the inverse deviation over the axes from `first` on.
std::vector<ValueId> build_standardized(GraphBuilder& builder, const Node& node, ValueId x, int first) {
  const TensorType type = builder.type(x);
  Ints reduced(type.rank() - first);
  std::iota(reduced.begin(), reduced.end(), first);
  const ValueId axes = builder.integers(reduced);
  const ValueId mean = node.op == Op::kRMSNormalization ? kNone : builder.op(Op::kReduceMean, {x, axes});
  const ValueId centered = mean == kNone ? x : builder.op(Op::kSub, {x, mean});
  const ValueId variance = builder.op(Op::kReduceMean, {builder.op(Op::kMul, {centered, centered}), axes});
  const ValueId inverse = builder.op(
      Op::kRsqrt, {builder.op(Op::kAdd, {variance, builder.scalar(type.dtype, epsilon_of(node))})});
  return {builder.op(Op::kMul, {centered, inverse}), mean, inverse};
}

void infer_layer_normalization(const Inference& rule) {
  expect_reals(rule, {1, 2});
  const DType stash = dtype_attribute(rule.node, "stash_type", DType::kFloat32);
  require(is_float(stash), "stash_type is {}", stash);
  if (rule.node.op == Op::kLayerNormalization) {
    rule.require_same_dtype({0, 1, 2});
  } else if (rule.has(1)) {
    rule.set_dtype(0, rule.dtype(1));
  }
  for (const size_t output : {1, 2}) rule.set_dtype(output, stash);
  infer_along_axis(rule);
  if (!rule.type(0).ranked) return;
  Shape reduced = rule.shape(0);
  std::fill(reduced.begin() + axis_of(rule.node, rule.rank(0)), reduced.end(), 1);
  for (const size_t operand : {1, 2}) {
    expect_broadcasts_to(rule, operand, rule.shape(0));
    rule.set_shape(operand, reduced);
  }
}

void evaluate_layer_normalization(const Evaluation& call) {
  const Shape& shape = call.input(0).shape();
  const Lanes rows(shape, axis_of(call.node, call.input(0).rank()), shape.size());
  const Doubles values = read_reals(call.input(0), call.scratch);
  const Doubles scale = read_broadcast(call.input(1), shape, 1, call.scratch);
  const Doubles bias = read_broadcast(call.input(2), shape, 0, call.scratch);
  const Doubles means = call.scratch.take<double>(rows.outer);
  const Doubles inverses = call.scratch.take<double>(rows.outer);
  const double epsilon = epsilon_of(call.node);
  const bool centered = call.node.op == Op::kLayerNormalization;
  for (int64_t row = 0; row < rows.outer; ++row) {
    const Statistics statistics = standardize(values.subspan(row * rows.size, rows.size), epsilon, centered);
    means[row] = statistics.mean;
    inverses[row] = statistics.inverse_deviation;
  }
  for (size_t i = 0; i < values.size(); ++i) values[i] = values[i] * scale[i] + bias[i];
  write_reals(values, call.output(0), call.scratch);
  write_reals(means, call.output(1), call.scratch);
  write_reals(inverses, call.output(2), call.scratch);
}

std::vector<ValueId> decompose_layer_normalization(GraphBuilder& builder, const Node& node) {
  if (!can_compute_in_parts(builder, node)) return {};
  const ValueId x = node.inputs[0];
  std::vector<ValueId> outputs = build_standardized(builder, node, x, axis_of(node, builder.type(x).rank()));
  if (node.input(1) != kNone) outputs[0] = builder.op(Op::kMul, {outputs[0], node.input(1)});
  if (node.input(2) != kNone) outputs[0] = builder.op(Op::kAdd, {outputs[0], node.input(2)});
  outputs.resize(node.outputs.size());
  return outputs;
}

// For an input of batch x channel x ..., whose other operands have an element for each channel. Returns the
// number of channels.
int64_t infer_by_channel(const Inference& rule, int least_rank) {
  expect_reals(rule, {0, 1, 2, 3, 4});
  if (!rule.type(0).ranked) return kUnknown;
  if (rule.rank(0) < least_rank) invalid("{} should have at least {} axes", rule.mention(0), least_rank);
  const int64_t channels = rule.rank(0) == 1 ? 1 : rule.shape(0)[1];
  for (size_t input = 1; input < rule.node.inputs.size(); ++input) expect_shape(rule, input, {channels});
  rule.set_shape(0, rule.shape(0));
  return channels;
}

// Writes values * scale + bias, by channel.
void write_by_channel(const Evaluation& call, Doubles values, Doubles scale, Doubles bias) {
  const Shape& shape = call.input(0).shape();
  const int64_t pixels = shape.size() > 2 ? element_count(std::span(shape).subspan(2)) : 1;
  for (int64_t plane = 0; plane * pixels < std::ssize(values); ++plane) {
    const size_t channel = plane % scale.size();
    for (double& value : values.subspan(plane * pixels, pixels))
      value = value * scale[channel] + bias[channel];
  }
  write_reals(values, call.output(0), call.scratch);
}

ValueId build_by_channel(GraphBuilder& builder, ValueId x, int rank, ValueId scale, ValueId bias) {
  Ints shape(std::max(rank - 1, 1), 1);
  shape[0] = -1;
  const ValueId column = builder.integers(shape);
  const ValueId scaled = builder.op(Op::kMul, {x, builder.op(Op::kReshape, {scale, column})});
  return builder.op(Op::kAdd, {scaled, builder.op(Op::kReshape, {bias, column})});
}

void infer_batch_normalization(const Inference& rule) {
  if (rule.node.integer("training_mode") != 0) unsupported("training_mode is set");
  infer_by_channel(rule, 1);
}

void evaluate_batch_normalization(const Evaluation& call) {
  const Doubles scale = read_reals(call.input(1), call.scratch);
  const Doubles bias = read_reals(call.input(2), call.scratch);
  const Doubles mean = read_reals(call.input(3), call.scratch);
  const Doubles variance = read_reals(call.input(4), call.scratch);
  const double epsilon = epsilon_of(call.node);
  for (size_t channel = 0; channel < scale.size(); ++channel) {
    scale[channel] /= std::sqrt(variance[channel] + epsilon);
    bias[channel] -= mean[channel] * scale[channel];
  }
  write_by_channel(call, read_reals(call.input(0), call.scratch), scale, bias);
}

std::vector<ValueId> decompose_batch_normalization(GraphBuilder& builder, const Node& node) {
  if (!can_compute_in_parts(builder, node)) return {};
  const TensorType type = builder.type(node.inputs[0]);
  const ValueId variance =
      builder.op(Op::kAdd, {node.inputs[4], builder.scalar(type.dtype, epsilon_of(node))});
  const ValueId scale = builder.op(Op::kDiv, {node.inputs[1], builder.op(Op::kSqrt, {variance})});
  const ValueId bias = builder.op(Op::kSub, {node.inputs[2], builder.op(Op::kMul, {node.inputs[3], scale})});
  return {build_by_channel(builder, node.inputs[0], type.rank(), scale, bias)};
}

void infer_instance_normalization(const Inference& rule) {
  rule.require_same_dtype({0, 1, 2});
  infer_by_channel(rule, 3);
}

void infer_group_normalization(const Inference& rule) {
  rule.require_same_dtype({0, 1, 2});
  const int64_t groups = rule.node.integer("num_groups");
  require(groups >= 1, "num_groups is missing or less than 1");
  const int64_t channels = infer_by_channel(rule, 2);
  if (channels != kUnknown && channels % groups != 0) {
    invalid("the channels of {} can't be divided into {} groups", rule.mention(0), groups);
  }
}

// InstanceNormalization has a group for each channel.
void evaluate_group_normalization(const Evaluation& call) {
  const Shape& shape = call.input(0).shape();
  const Doubles values = read_reals(call.input(0), call.scratch);
  const size_t size = values.size() / (shape[0] * call.node.integer("num_groups", shape[1]));
  const double epsilon = epsilon_of(call.node);
  for (size_t start = 0; start < values.size(); start += size)
    standardize(values.subspan(start, size), epsilon, true);
  const Doubles scale = read_reals(call.input(1), call.scratch);
  write_by_channel(call, values, scale, read_reals(call.input(2), call.scratch));
}

std::vector<ValueId> decompose_group_normalization(GraphBuilder& builder, const Node& node) {
  if (!can_compute_in_parts(builder, node)) return {};
  const ValueId x = node.inputs[0];
  const int64_t groups = node.integer("num_groups");
  const ValueId grouped = groups == 0 ? x : builder.op(Op::kReshape, {x, builder.integers({0, groups, -1})});
  ValueId result = build_standardized(builder, node, grouped, 2)[0];
  if (groups != 0)
    result = builder.op(Op::kReshape, {result, builder.op(Op::kShape, {x})}, {{"allowzero", int64_t{1}}});
  return {build_by_channel(builder, result, builder.type(x).rank(), node.inputs[1], node.inputs[2])};
}

void infer_lrn(const Inference& rule) {
  require(rule.node.integer("size") >= 1, "size is missing or less than 1");
  infer_by_channel(rule, 2);
}

void evaluate_lrn(const Evaluation& call) {
  const Shape& shape = call.input(0).shape();
  const size_t axis = call.node.integer("channels_last") != 0 ? shape.size() - 1 : 1;
  const Lanes lanes(shape, axis, axis + 1);
  const int64_t size = call.node.integer("size");
  const double alpha = call.node.real("alpha") / static_cast<double>(size);
  const double beta = call.node.real("beta");
  const double bias = call.node.real("bias");
  const Doubles values = read_reals(call.input(0), call.scratch);
  const Doubles squares = call.scratch.take<double>(lanes.size);
  for (int64_t lane = 0; lane < lanes.count(); ++lane) {
    double* start = &values[lanes.start(lane)];
    for (int64_t i = 0; i < lanes.size; ++i) squares[i] = start[i * lanes.inner] * start[i * lanes.inner];
    for (int64_t i = 0; i < lanes.size; ++i) {
      count_work(std::min(size, lanes.size));
      const double sum = std::accumulate(squares.begin() + std::max<int64_t>(i - (size - 1) / 2, 0),
                                         squares.begin() + std::min(i + size / 2 + 1, lanes.size), 0.0);
      start[i * lanes.inner] /= std::pow(bias + alpha * sum, beta);
    }
  }
  write_reals(values, call.output(0), call.scratch);
}

constexpr OpDef kNormalizationOps[] = {
    {.op = Op::kSoftmax,
     .summary = "As in ONNX.",
     .attributes = "axis:int=-1",
     .flags = kComputesInFloat,
     .infer = infer_along_axis,
     .evaluate = evaluate_softmax,
     .decompose = decompose_softmax,
     .flops = flops_per_element<5>},
    {.op = Op::kLogSoftmax,
     .summary = "As in ONNX.",
     .attributes = "axis:int=-1",
     .flags = kComputesInFloat,
     .infer = infer_along_axis,
     .evaluate = evaluate_log_softmax,
     .decompose = decompose_softmax,
     .flops = flops_per_element<5>},
    {.op = Op::kHardmax,
     .summary = "As in ONNX. NaN is the largest value.",
     .attributes = "axis:int=-1",
     .flags = kComputesInFloat,
     .infer = infer_along_axis,
     .evaluate = evaluate_hardmax},
    {.op = Op::kLpNormalization,
     .summary = "As in ONNX. A norm below `epsilon` (default 0) is raised to it.",
     .attributes = "axis:int=-1 p:int=2 epsilon:float",
     .flags = kComputesInFloat,
     .infer = infer_lp_normalization,
     .evaluate = evaluate_lp_normalization,
     .flops = flops_per_element<3>},
    {.op = Op::kLayerNormalization,
     .summary = "As in ONNX, and the scale is optional.",
     .inputs = {1, 3},
     .outputs = {1, 3},
     .attributes = "axis:int=-1 epsilon:float=1e-5 stash_type:int",
     .flags = kComputesInFloat,
     .infer = infer_layer_normalization,
     .evaluate = evaluate_layer_normalization,
     .decompose = decompose_layer_normalization,
     .flops = flops_per_element<7>},
    {.op = Op::kRMSNormalization,
     .summary = "As in ONNX, and the scale is optional.",
     .inputs = {1, 2},
     .attributes = "axis:int=-1 epsilon:float=1e-5 stash_type:int",
     .flags = kComputesInFloat,
     .infer = infer_layer_normalization,
     .evaluate = evaluate_layer_normalization,
     .decompose = decompose_layer_normalization,
     .flops = flops_per_element<4>},
    {.op = Op::kBatchNormalization,
     .summary = "As in ONNX, for inference.",
     .inputs = {5, 5},
     .attributes = "epsilon:float=1e-5 momentum:float training_mode:int",
     .flags = kComputesInFloat,
     .infer = infer_batch_normalization,
     .evaluate = evaluate_batch_normalization,
     .decompose = decompose_batch_normalization,
     .flops = flops_per_element<2>},
    {.op = Op::kInstanceNormalization,
     .summary = "As in ONNX.",
     .inputs = {3, 3},
     .attributes = "epsilon:float=1e-5",
     .flags = kComputesInFloat,
     .infer = infer_instance_normalization,
     .evaluate = evaluate_group_normalization,
     .decompose = decompose_group_normalization,
     .flops = flops_per_element<7>},
    {.op = Op::kGroupNormalization,
     .summary = "As in ONNX.",
     .inputs = {3, 3},
     .attributes = "epsilon:float=1e-5 num_groups:int stash_type:int",
     .flags = kComputesInFloat,
     .infer = infer_group_normalization,
     .evaluate = evaluate_group_normalization,
     .decompose = decompose_group_normalization,
     .flops = flops_per_element<7>},
    {.op = Op::kLRN,
     .summary = "As in ONNX, with `channels_last`.",
     .attributes = "alpha:float=1e-4 beta:float=0.75 bias:float=1 size:int channels_last:int",
     .flags = kComputesInFloat,
     .infer = infer_lrn,
     .evaluate = evaluate_lrn,
     .flops =
         [](const Graph& graph, const Node& node) {
           return (5.0 + node.integer("size")) * graph.type(node.inputs[0]).count();
         }},
};

}  // namespace

std::span<const OpDef> normalization_ops() { return kNormalizationOps; }

}  // namespace marquet
