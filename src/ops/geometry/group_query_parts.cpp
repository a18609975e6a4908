// GroupQueryAttention in simpler operators. New keys are scattered at each batch entry's place, and a mask
// hides what lies beyond.

#include <limits>

#include "ops/geometry/group_query.hpp"
#include "ops/reference/parts.hpp"

namespace marquet {
namespace {

class Parts {
 public:
  Parts(GraphBuilder& builder, const Node& node) : build_(builder), node_(node), options_(node) {}

  std::vector<ValueId> build() {
    const ValueId queries = size(input(kGroupQuery), 1);
    total_ = build_.op(Op::kReshape, {input(kGroupTotal), build_.integers({1})});
    starts_ = at_least_zero(build_.op(Op::kSub, {input(kGroupLengths), queries}));
    positions_ = build_.op(Op::kAdd, {unsqueezed(starts_, {1}), range(queries)});
    const ValueId keys = cached(rotated(by_head(kGroupKey, options_.key_heads)), kGroupPastKey);
    const ValueId values = cached(by_head(kGroupValue, options_.key_heads), kGroupPastValue);
    std::vector<ValueId> inputs{rotated(by_head(kGroupQuery, options_.query_heads)), keys, values,
                                mask(size(keys, kCacheAxis))};
    if (input(kGroupSinks) != kNone) add_sinks(inputs);
    Attributes attributes{{"softcap", options_.softcap}};
    if (node_.real("scale") != 0) attributes.emplace_back("scale", node_.real("scale"));
    const ValueId heads = build_.op(Op::kAttention, std::move(inputs), std::move(attributes));
    return {build_.op(Op::kReshape, {transposed(heads), build_.integers({0, 0, -1})}), keys, values};
  }

 private:
  ValueId input(size_t index) const { return node_.input(index); }
  ValueId integer(int64_t value) { return build_.scalar(DType::kInt64, static_cast<double>(value)); }
  ValueId real(double value) { return build_.scalar(build_.type(input(kGroupQuery)).dtype, value); }
  ValueId size(ValueId x, int64_t axis) { return build_sizes(build_, x, axis, axis + 1); }
  ValueId at_least_zero(ValueId x) { return build_.op(Op::kMax, {x, integer(0)}); }
  ValueId unsqueezed(ValueId x, const Ints& axes) {
    return build_.op(Op::kUnsqueeze, {x, build_.integers(axes)});
  }
  ValueId transposed(ValueId x) { return build_.op(Op::kTranspose, {x}, {{"perm", Ints{0, 2, 1, 3}}}); }
  ValueId range(ValueId count) { return build_range(build_, build_.op(Op::kSqueeze, {count})); }

  ValueId by_head(size_t index, int64_t heads) {
    return transposed(build_.op(Op::kReshape, {input(index), build_.integers({0, 0, heads, -1})}));
  }

  ValueId rotated(ValueId x) {
    if (input(kGroupCosines) == kNone) return x;
    const ValueId positions = input(kGroupPositions) != kNone ? input(kGroupPositions) : positions_;
    return build_.op(Op::kRotaryEmbedding, {x, input(kGroupCosines), input(kGroupSines), positions},
                     {{"interleaved", int64_t{options_.interleaved}},
                      {"rotary_embedding_dim", 2 * build_.type(input(kGroupCosines)).shape[1]}});
  }

  // Lengthens an axis to at least `length`.
  ValueId padded(ValueId x, int64_t axis, ValueId length) {
    const ValueId growth = at_least_zero(build_.op(Op::kSub, {length, size(x, axis)}));
    const ValueId pads = build_.op(Op::kConcat, {build_.integers({0}), growth}, {{"axis", int64_t{0}}});
    return build_.op(Op::kPad, {x, pads, kNone, build_.integers({axis})});
  }

  ValueId cached(ValueId fresh, size_t past) {
    if (input(past) == kNone) return padded(fresh, kCacheAxis, total_);
    return build_.op(Op::kTensorScatter, {padded(input(past), kCacheAxis, total_), fresh, starts_});
  }

  // What to add to the scores.
  ValueId mask(ValueId keys) {
    const ValueId places = range(keys);
    const ValueId own = unsqueezed(positions_, {1, 3});
    ValueId seen = build_.op(Op::kLess, {places, unsqueezed(input(kGroupLengths), {1, 2, 3})});
    if (options_.causal) seen = build_.op(Op::kAnd, {seen, build_.op(Op::kLessOrEqual, {places, own})});
    if (options_.window >= 0) {
      const ValueId edge = build_.op(Op::kSub, {own, integer(std::min<int64_t>(options_.window, INT32_MAX))});
      seen = build_.op(Op::kAnd, {seen, build_.op(Op::kGreater, {places, edge})});
    }
    const ValueId bias = input(kGroupBias) == kNone ? real(0) : padded(input(kGroupBias), 3, keys);
    return build_.op(Op::kWhere, {seen, bias, real(-std::numeric_limits<double>::infinity())});
  }

  // A sink adds to the softmax's denominator alone, as a further key and value of zeros would.
  void add_sinks(std::vector<ValueId>& inputs) {
    const ValueId count = size(inputs[1], kCacheAxis);
    const ValueId one_more = build_.op(Op::kAdd, {count, integer(1)});
    for (const size_t index : {1, 2}) inputs[index] = padded(inputs[index], kCacheAxis, one_more);
    inputs[3] =
        build_.op(Op::kWhere, {build_.op(Op::kLess, {range(one_more), count}), padded(inputs[3], 3, one_more),
                               unsqueezed(input(kGroupSinks), {1, 2})});
  }

  GraphBuilder& build_;
  const Node& node_;
  GroupQueryOptions options_;
  ValueId total_ = kNone;
  ValueId starts_ = kNone;     // Each batch entry's length before this step.
  ValueId positions_ = kNone;  // Of the queries.
};

}  // namespace

std::vector<ValueId> decompose_group_query(GraphBuilder& builder, const Node& node) {
  const ValueId cosines = node.input(kGroupCosines);
  if (!can_compute_in_parts(builder, node, {DType::kInt64}) || GroupQueryOptions(node).slides ||
      node.input(kGroupQueryCounts) != kNone || builder.type(node.inputs[kGroupKey]).shape[1] == 0 ||
      (cosines != kNone && builder.type(cosines).shape[1] == kUnknown)) {
    return {};
  }
  return Parts(builder, node).build();
}

}  // namespace marquet
