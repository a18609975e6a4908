#pragma once

#include "formats/onnx/converters/sizes.hpp"

namespace marquet::onnx {

// Sequences of several lengths that follow each other along a tensor's first axis. Operators get them as a
// batch, in which each is padded to the longest.
class RaggedBatch {
 public:
  // `bounds` holds where each sequence starts, and then where the last ends.
  RaggedBatch(Call& call, ValueId bounds) : call_(call) {
    bounds = call.unsqueeze(call.cast(bounds, DType::kInt64), {1});
    const ValueId starts = call.slice(bounds, 0, call.integers({0}), call.integers({-1}));
    lengths_ = call.sub(call.slice(bounds, 0, call.integers({1}), call.integers({INT64_MAX})), starts);
    const ValueId steps = call.range(call.op(Op::kReduceMax, {lengths_}));
    is_token_ = call.op(Op::kLess, {steps, lengths_});
    places_ = call.where(is_token_, call.add(starts, steps), call.integer(0));
  }

  // Batch x 1.
  ValueId lengths() const { return lengths_; }
  // Batch x longest x the other axes. The padding repeats a token.
  ValueId padded(ValueId x) const { return call_.gather(x, places_); }
  // For a padded tensor of three axes.
  ValueId zeroed(ValueId x) const {
    return call_.where(call_.unsqueeze(is_token_, {2}), x, call_.scalar_like(x, 0));
  }
  // Takes the padding out of a tensor of three axes.
  ValueId joined(ValueId x) const {
    return call_.op(Op::kCompress,
                    {call_.op(Op::kFlatten, {x}, {{"axis", int64_t{2}}}), call_.flattened(is_token_)},
                    {{"axis", int64_t{0}}});
  }

 private:
  Call& call_;
  ValueId lengths_;
  ValueId is_token_;
  ValueId places_;
};

}  // namespace marquet::onnx
