// Pools, normalisations, layers with state, and losses.

#include <algorithm>
#include <cmath>

#include "formats/onnx/converters.hpp"

namespace marquet::onnx {
namespace {

Values global_pool(Call& call) {
  return {call.pool_whole(call.name() == "GlobalMaxPool" ? Op::kReduceMax : Op::kReduceMean, call.input(0))};
}

// The first versions give the norm's order as a float.
int64_t norm_order(Call& call) {
  const AttributeProto* p = call.find("p");
  if (p == nullptr || p->kind != AttributeProto::Kind::kFloat) return call.int_attribute("p", 2);
  if (p->real != std::trunc(p->real) || std::abs(p->real) > 1e9) unsupported("p must be a whole number");
  return static_cast<int64_t>(p->real);
}

Values global_lp_pool(Call& call) {
  const ValueId x = call.input(0);
  const auto p = static_cast<double>(norm_order(call));
  require(p > 0, "p must be positive");
  const ValueId powers = call.op(Op::kPow, {call.op(Op::kAbs, {x}), call.scalar_like(x, p)});
  return {call.op(Op::kPow, {call.pool_whole(Op::kReduceSum, powers), call.scalar_like(x, 1 / p)})};
}

Values lp_pool(Call& call) {
  Attributes attributes = call.attributes("auto_pad ceil_mode dilations kernel_shape pads strides");
  attributes.emplace_back("p", norm_order(call));
  return call.same_op(call.inputs(), std::move(attributes));
}

Values roi_align(Call& call) {
  Attributes attributes = call.attributes("mode output_height output_width sampling_ratio spatial_scale");
  const char* key = "coordinate_transformation_mode";
  const char* usual = call.opset() < 16 ? "output_half_pixel" : "half_pixel";
  attributes.emplace_back(key, std::string(call.text_attribute(key, usual)));
  return call.same_op(call.inputs(), std::move(attributes));
}

Values softmax(Call& call) {
  const int64_t axis = call.int_attribute("axis", call.opset() < 13 ? 1 : -1);
  return {softmax_of_opset(call, call.namesake(), call.input(0), axis, call.opset())};
}

struct Moments {
  ValueId mean;
  ValueId variance;
};

Moments moments_of(Call& call, ValueId x, ValueId axes) {
  const ValueId mean = call.reduce(Op::kReduceMean, x, axes);
  const ValueId centred = call.sub(x, mean);
  return {mean, call.reduce(Op::kReduceMean, call.mul(centred, centred), axes)};
}

// With the statistics of the batch itself.
Values training_batch_normalization(Call& call, double epsilon, double momentum) {
  const ValueId x = call.input(0);
  const Moments batch = moments_of(call, x, call.concat({call.integers({0}), call.axes_from(x, 2)}));
  const auto statistic = [&](ValueId moment, size_t index) {
    return call.cast(call.flattened(moment), call.dtype(call.input(index)));
  };
  const auto running = [&](ValueId moment, size_t index) {
    return call.add(call.scaled(call.input(index), momentum),
                    call.scaled(statistic(moment, index), 1 - momentum));
  };
  const Values inputs{x, call.input(1), call.input(2), statistic(batch.mean, 3),
                      statistic(batch.variance, 4)};
  return {call.op(Op::kBatchNormalization, inputs, {{"epsilon", epsilon}}), running(batch.mean, 3),
          running(batch.variance, 4)};
}

Values batch_normalization(Call& call) {
  const double epsilon = call.float_attribute("epsilon", 1e-5F);
  const double momentum = call.float_attribute("momentum", 0.9F);
  if (call.flag("training_mode")) return training_batch_normalization(call, epsilon, momentum);
  if (call.opset() < 7) call.disregard("is_test");
  if (call.int_attribute("spatial", 1) != 0 || call.rank(call.input(1)) == 1) {
    return {call.op(Op::kBatchNormalization, call.inputs(), {{"epsilon", epsilon}})};
  }
  // Statistics for each element, rather than each channel.
  const ValueId factor = call.div(call.input(1), call.op(Op::kSqrt, {call.shifted(call.input(4), epsilon)}));
  return {call.add(call.mul(call.sub(call.input(0), call.input(3)), factor), call.input(2))};
}

Values group_normalization(Call& call) {
  const ValueId x = call.input(0);
  const int64_t groups = call.int_attribute("num_groups");
  require(groups > 0, "num_groups is {}", groups);
  // Before opset 21, the scale and bias have one element for each group.
  const auto per_channel = [&](ValueId value) {
    if (call.opset() >= 21) return value;
    const ValueId repeats = call.div(call.size(x, 1), call.size(value, 0));
    return call.flattened(call.op(Op::kExpand, {call.unsqueeze(value, {1}), repeats}));
  };
  return call.same_op({x, per_channel(call.input(1)), per_channel(call.input(2))},
                      call.attributes("epsilon num_groups stash_type"));
}

Values mean_variance_normalization(Call& call) {
  const ValueId x = call.widened(call.input(0));
  const double epsilon = call.float_attribute("epsilon", 1e-9);
  // The two flags belong to the experimental operator that came before opset 9.
  const Ints axes =
      call.ints_attribute("axes", call.flag("across_channels") ? Ints{0, 1, 2, 3} : Ints{0, 2, 3});
  const Moments moments = moments_of(call, x, axes.empty() ? kNone : call.integers(axes));
  ValueId y = call.sub(x, moments.mean);
  if (call.int_attribute("normalize_variance", 1) != 0) {
    y = call.div(y, call.shifted(call.op(Op::kSqrt, {moments.variance}), epsilon));
  }
  return {call.cast(y, call.dtype(call.input(0)))};
}

Values recurrent(Call& call) {
  Attributes attributes = recurrent_attributes(call);
  // It says whether the first output may be left out.
  if (call.opset() < 7) call.disregard("output_sequence");
  return call.same_op(call.inputs(), std::move(attributes));
}

ValueId negative_log_likelihood(Call& call, ValueId log_probabilities) {
  ValueId labels = call.cast(call.input(1), DType::kInt64);
  const ValueId zero = call.scalar_like(log_probabilities, 0);
  ValueId ignored = kNone;
  if (call.has("ignore_index")) {
    ignored = call.op(Op::kEqual, {labels, call.integer(call.int_attribute("ignore_index"))});
    labels = call.where(ignored, call.integer(0), labels);
  }
  const auto kept = [&](ValueId value) {
    return ignored == kNone ? value : call.where(ignored, zero, value);
  };
  const ValueId class_weights = call.optional_input(2);
  const ValueId weights = class_weights != kNone ? call.gather(class_weights, labels)
                                                 : call.filled(call.shape(labels), call.scalar_like(zero, 1));
  const ValueId picked =
      call.op(Op::kGatherElements, {log_probabilities, call.unsqueeze(labels, {1})}, {{"axis", int64_t{1}}});
  const ValueId losses = kept(call.mul(call.op(Op::kNeg, {call.squeeze(picked, 1)}), weights));

  const std::string_view reduction = call.text_attribute("reduction", "mean");
  if (reduction == "none") return losses;
  require(reduction == "sum" || reduction == "mean", "there is no reduction {}", Quoted{reduction});
  const ValueId total = call.reduce(Op::kReduceSum, losses, kNone, false);
  return reduction == "sum" ? total
                            : call.div(total, call.reduce(Op::kReduceSum, kept(weights), kNone, false));
}

Values likelihood_loss(Call& call) { return {negative_log_likelihood(call, call.input(0))}; }

Values cross_entropy_loss(Call& call) {
  const ValueId log_probabilities = call.op(Op::kLogSoftmax, {call.input(0)}, {{"axis", int64_t{1}}});
  return {negative_log_likelihood(call, log_probabilities), log_probabilities};
}

constexpr Converter kLayersConverters[] = {
    {"BatchNormalization", batch_normalization},
    {"GRU", recurrent},
    {"GlobalAveragePool", global_pool},
    {"GlobalLpPool", global_lp_pool},
    {"GlobalMaxPool", global_pool},
    {"GroupNormalization", group_normalization},
    {"Hardmax", softmax},
    {"LSTM", recurrent},
    {"LogSoftmax", softmax},
    {"LpPool", lp_pool},
    {"MeanVarianceNormalization", mean_variance_normalization},
    {"NegativeLogLikelihoodLoss", likelihood_loss},
    {"RNN", recurrent},
    {"RoiAlign", roi_align},
    {"Softmax", softmax},
    {"SoftmaxCrossEntropyLoss", cross_entropy_loss},
};

}  // namespace

ValueId softmax_of_opset(Call& call, Op op, ValueId x, int64_t axis, int64_t opset) {
  const TensorType type = call.type(x);
  if (opset >= 13 || axis == -1 || (type.ranked && axis == type.rank() - 1))
    return call.op(op, {x}, {{"axis", axis}});
  const ValueId rows = call.op(Op::kFlatten, {x}, {{"axis", axis}});
  return call.reshape_like(call.op(op, {rows}, {{"axis", int64_t{1}}}), x);
}

Attributes recurrent_attributes(Call& call) {
  return call.attributes(
      "activation_alpha activation_beta activations clip direction hidden_size input_forget layout "
      "linear_before_reset");
}

std::span<const Converter> layers_converters() { return kLayersConverters; }

}  // namespace marquet::onnx
