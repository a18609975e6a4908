// Activations, arithmetic, comparisons and changes of type.

#include "formats/armnn/site.hpp"
#include "formats/saturation.hpp"

namespace marquet::armnn {
namespace {

template <Op kOp>
void plain(Site& site) {
  site.finish(kOp, site.inputs);
}

void constant_layer(Site& site) { site.finish_copy(site.held("value")); }

void activation(Site& site) {
  const ValueId x = site.widened(site.inputs[0]);
  const double a = site.number("a"), b = site.number("b");
  const Op op = site.choice(
      "function", {Op::kSigmoid, Op::kTanh, Op::kAdd, Op::kRelu, Op::kClip, Op::kSoftplus, Op::kLeakyRelu,
                   Op::kAbs, Op::kSqrt, Op::kMul, Op::kElu, Op::kHardSwish, Op::kGelu});
  // Parsers make a layer of each fused activation, even where the quantisation clamps already.
  if ((op == Op::kRelu && saturates_within(site.type(x), 0, INFINITY)) ||
      (op == Op::kClip && saturates_within(site.type(x), b, a))) {
    if (same_quantization(site.type(x), site.declared[0])) return site.finish_copy(x);
  }
  switch (op) {
    case Op::kTanh:
      if (a == 1) return site.finish(op, {site.times(x, b)});
      return site.finish(Op::kMul, {site.op(op, {site.times(x, b)}), site.scalar(a)});
    case Op::kAdd:
      return site.finish(op, {site.times(x, a), site.scalar(b)});
    case Op::kClip:
      return site.finish(op, {x, site.scalar(b), site.scalar(a)});
    case Op::kLeakyRelu:
    case Op::kElu:
      return site.finish(op, {x}, {{"alpha", a}});
    case Op::kMul:
      return site.finish(op, {x, x});
    default:
      return site.finish(op, {x});
  }
}

void unary(Site& site) {
  site.finish(site.choice("operation", {Op::kAbs, Op::kRsqrt, Op::kSqrt, Op::kExp, Op::kNeg, Op::kNot,
                                        Op::kLog, Op::kSin, Op::kCeil, Op::kFloor}),
              site.inputs);
}

void binary(Site& site) {
  constexpr int64_t kSquaredDifference = 6;
  if (site.integer("operation") == kSquaredDifference) site.inputs.assign(2, site.op(Op::kSub, site.inputs));
  site.finish(site.choice("operation", {Op::kAdd, Op::kDiv, Op::kMax, Op::kMin, Op::kMul, Op::kSub, Op::kMul,
                                        Op::kPow, Op::kFloorDiv}),
              site.inputs);
}

void comparison(Site& site) {
  const Op op = site.choice(
      "operation", {Op::kEqual, Op::kGreater, Op::kGreaterOrEqual, Op::kLess, Op::kLessOrEqual, Op::kNot});
  site.finish(op, op == Op::kNot ? std::vector{site.op(Op::kEqual, site.inputs)} : site.inputs);
}

void logical(Site& site) { site.finish(site.choice("operation", {Op::kAnd, Op::kOr}), site.inputs); }

// Here the input may broadcast to the slopes too.
void prelu(Site& site) {
  ValueId x = site.inputs[0];
  const Shape slopes = site.shape(site.inputs[1]);
  const Shape sizes = site.type(x).shape;
  const auto fits = [](int64_t slope, int64_t size) { return slope == 1 || size != 1; };
  if (slopes.size() > sizes.size() || !std::equal(slopes.rbegin(), slopes.rend(), sizes.rbegin(), fits))
    x = site.op(Op::kExpand, {x, site.ints(slopes)});
  site.finish(Op::kPRelu, {x, site.inputs[1]});
}

void quantize(Site& site) {
  require(site.declared[0].quantization != nullptr, "its output needs a quantised TensorInfo");
  site.finish(Op::kRequantize, {site.widened(site.inputs[0])});
}

void dequantize(Site& site) { site.outputs = {site.real(site.inputs[0])}; }

// It ignores scales and offsets. A result of 8 or 16 bits is rounded to the nearest, and saturates.
void cast_layer(Site& site) {
  const TensorType& result = site.declared[0];
  require(result.dtype != DType::kUndefined, "its output needs a TensorInfo, for the type");
  ValueId x = site.relabel(site.inputs[0], nullptr);
  if (result.quantization) {
    x = site.cast(x, DType::kFloat32);
    x = site.op(Op::kAdd, {x, site.times(site.op(Op::kSign, {x}), 0.49999997)});
  }
  site.finish_copy(site.cast(x, result.dtype));
}

constexpr Translation kElementwiseLayers[] = {
    {Kind::kActivation, activation},
    {Kind::kAddition, plain<Op::kAdd>},
    {Kind::kCast, cast_layer},
    {Kind::kComparison, comparison},
    {Kind::kConstant, constant_layer},
    {Kind::kDequantize, dequantize},
    {Kind::kDivision, plain<Op::kDiv>},
    {Kind::kElementwiseBinary, binary},
    {Kind::kElementwiseUnary, unary},
    {Kind::kFloor, plain<Op::kFloor>},
    {Kind::kLogicalBinary, logical},
    {Kind::kMaximum, plain<Op::kMax>},
    {Kind::kMinimum, plain<Op::kMin>},
    {Kind::kMultiplication, plain<Op::kMul>},
    {Kind::kPrelu, prelu},
    {Kind::kQuantize, quantize},
    {Kind::kSubtraction, plain<Op::kSub>},
};

}  // namespace

std::span<const Translation> elementwise_layers() { return kElementwiseLayers; }

}  // namespace marquet::armnn
