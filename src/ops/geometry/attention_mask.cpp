#include <limits>

#include "ops/geometry/attention.hpp"
#include "ops/reference/parts.hpp"

namespace marquet {
namespace {

ValueId build_integer(GraphBuilder& builder, int64_t value) {
  return builder.op(Op::kSqueeze, {builder.integers({value})});
}

}  // namespace

ValueId build_windowed_mask(GraphBuilder& builder, std::span<const ValueId> inputs, KeyWindow window) {
  const ValueId mask = inputs[kAttentionMask];
  const ValueId queries = build_size(builder, inputs[kAttentionQuery], -2);
  ValueId keys =
      mask != kNone ? build_size(builder, mask, -1) : build_size(builder, inputs[kAttentionKey], -2);
  ValueId positions = builder.op(Op::kUnsqueeze, {build_range(builder, queries), builder.integers({1})});
  if (inputs[kAttentionPastKey] != kNone) {
    const ValueId past = build_size(builder, inputs[kAttentionPastKey], -2);
    positions = builder.op(Op::kAdd, {positions, past});
    if (mask == kNone && !window.holds_past) keys = builder.op(Op::kAdd, {keys, past});
  } else if (inputs[kAttentionKeyCounts] != kNone) {
    const ValueId starts = builder.op(Op::kSub, {inputs[kAttentionKeyCounts], queries});
    positions =
        builder.op(Op::kAdd, {positions, builder.op(Op::kUnsqueeze, {starts, builder.integers({1, 2, 3})})});
  }
  const ValueId places = build_range(builder, keys);
  ValueId seen = kNone;
  const auto bound = [&](Op comparison, int64_t distance) {
    // No sequence is as long as this, and it keeps the sum from overflowing.
    constexpr int64_t kFar = int64_t{1} << 61;
    const ValueId edge =
        builder.op(Op::kAdd, {positions, build_integer(builder, std::clamp(distance, -kFar, kFar))});
    const ValueId within = builder.op(comparison, {places, edge});
    seen = seen == kNone ? within : builder.op(Op::kAnd, {seen, within});
  };
  if (window.left >= 0) bound(Op::kGreaterOrEqual, -window.left);
  if (window.right >= 0) bound(Op::kLessOrEqual, window.right);
  if (mask == kNone) return seen;
  const DType dtype = builder.type(mask).real_dtype();
  if (dtype == DType::kBool) return builder.op(Op::kAnd, {seen, mask});
  const DType real = is_float(dtype) ? dtype : builder.type(inputs[kAttentionQuery]).real_dtype();
  const ValueId bias =
      real == dtype ? mask : builder.op(Op::kCast, {mask}, {{"to", static_cast<int64_t>(real)}});
  return builder.op(Op::kWhere, {seen, bias, builder.scalar(real, -std::numeric_limits<double>::infinity())});
}

}  // namespace marquet
