// Normalisations and reductions.

#include <cmath>

#include "formats/armnn/site.hpp"

namespace marquet::armnn {
namespace {

void batch_normalization(Site& site) {
  site.require_rank(site.inputs[0], 4);
  const bool is_last = site.has_channels_last();
  const int64_t channels = site.size(site.inputs[0], is_last ? 3 : 1);
  const auto per_channel = [&](std::string_view name) {
    return site.reshape(site.widened(site.held(name)), is_last ? Ints{channels} : Ints{channels, 1, 1});
  };
  const ValueId deviation =
      site.op(Op::kSqrt, {site.op(Op::kAdd, {per_channel("variance"), site.scalar(site.number("epsilon"))})});
  const ValueId scale = site.op(Op::kDiv, {per_channel("gamma"), deviation});
  const ValueId shift =
      site.op(Op::kSub, {per_channel("beta"), site.op(Op::kMul, {per_channel("mean"), scale})});
  site.finish(Op::kAdd, {site.op(Op::kMul, {site.widened(site.inputs[0]), scale}), shift});
}

void instance_normalization(Site& site) {
  ValueId x = site.widened(site.inputs[0]);
  site.require_rank(x, 4);
  if (site.has_channels_last()) x = site.transpose(x, {0, 3, 1, 2});
  const auto per_channel = [&](std::string_view name) {
    return site.op(Op::kExpand, {site.scalar(site.number(name)), site.ints({site.size(x, 1)})});
  };
  site.finish(Op::kInstanceNormalization, {x, per_channel("gamma"), per_channel("beta")},
              {{"epsilon", site.number("epsilon")}});
  if (site.has_channels_last()) site.outputs[0] = site.transpose(site.outputs[0], {0, 2, 3, 1});
}

// An input with fewer than 4 axes lacks the first ones, which may leave it no channels.
void l2_normalization(Site& site) {
  ValueId x = site.widened(site.inputs[0]);
  const int rank = site.rank(x);
  require(rank <= 4, "the input has more than 4 dimensions");
  const bool lacks_channels = !site.has_channels_last() && rank < 3;
  if (lacks_channels) x = site.op(Op::kUnsqueeze, {x, site.ints({-1})});
  site.finish(Op::kLpNormalization, {x},
              {{"axis", site.has_channels_last() || lacks_channels ? -1 : -3},
               {"epsilon", std::sqrt(std::max(site.number("epsilon"), 0.0))}});
  if (lacks_channels) site.outputs[0] = site.op(Op::kSqueeze, {site.outputs[0], site.ints({-1})});
}

// Alpha multiplies the sum of the squares, where ONNX's multiplies their mean.
void local_normalization(Site& site) {
  if (site.flag("contrast"))
    unsupported("local contrast normalisation runs on none of Arm NN's backends, nor here");
  const ValueId x = site.widened(site.inputs[0]);
  site.require_rank(x, 4);
  int64_t radius = site.integer("size") / 2;
  if (site.type(x).is_static()) radius = std::min(radius, std::ranges::max(site.shape(x)));
  const int64_t size = 2 * radius + 1;
  const double alpha = site.number("alpha") * static_cast<double>(size);
  const int64_t is_last = site.has_channels_last() ? 1 : 0;
  if (!site.flag("within")) {
    return site.finish(Op::kLRN, {x},
                       {{"size", size},
                        {"alpha", alpha},
                        {"beta", site.number("beta")},
                        {"bias", site.number("k")},
                        {"channels_last", is_last}});
  }
  const ValueId means = site.op(Op::kAveragePool, {site.op(Op::kMul, {x, x})},
                                {{"kernel_shape", Ints(2, size)},
                                 {"pads", Ints(4, radius)},
                                 {"count_include_pad", 1},
                                 {"channels_last", is_last}});
  const ValueId base = site.op(
      Op::kAdd, {site.times(means, alpha * static_cast<double>(size)), site.scalar(site.number("k"))});
  site.finish(Op::kDiv, {x, site.op(Op::kPow, {base, site.scalar(site.number("beta"))})});
}

template <Op kOp>
void softmax(Site& site) {
  site.finish(kOp, {site.times(site.widened(site.inputs[0]), site.number("beta"))},
              {{"axis", site.integer("axis")}});
}

// No axes means all.
void reduce_by(Site& site, Op op) {
  site.finish(op, {site.inputs[0], site.list("axes").empty() ? kNone : site.ints(site.list("axes"))},
              {{"keepdims", int64_t{site.flag("keeps_axes")}}});
}

void mean(Site& site) { reduce_by(site, Op::kReduceMean); }

void reduce(Site& site) {
  reduce_by(site, site.choice("operation", {Op::kReduceSum, Op::kReduceMax, Op::kReduceMean, Op::kReduceMin,
                                            Op::kReduceProd}));
}

void arg_min_max(Site& site) {
  const DType declared = site.declared[0].dtype;
  const DType dtype =
      declared != DType::kUndefined ? declared : dtype_of(static_cast<ElementType>(site.integer("type")));
  require(dtype == DType::kInt32 || dtype == DType::kInt64, "its output must be Signed32 or Signed64");
  const ValueId places = site.op(site.choice("function", {Op::kArgMin, Op::kArgMax}), site.inputs,
                                 {{"axis", site.integer("axis")}, {"keepdims", 0}});
  site.outputs = {site.cast(places, dtype)};
}

constexpr Translation kNormalizationLayers[] = {
    {Kind::kArgMinMax, arg_min_max},
    {Kind::kBatchNormalization, batch_normalization},
    {Kind::kInstanceNormalization, instance_normalization},
    {Kind::kL2Normalization, l2_normalization},
    {Kind::kLogSoftmax, softmax<Op::kLogSoftmax>},
    {Kind::kMean, mean},
    {Kind::kNormalization, local_normalization},
    {Kind::kReduce, reduce},
    {Kind::kSoftmax, softmax<Op::kSoftmax>},
};

}  // namespace

std::span<const Translation> normalization_layers() { return kNormalizationLayers; }

}  // namespace marquet::armnn
