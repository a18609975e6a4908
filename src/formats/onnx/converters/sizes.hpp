#pragma once

#include "formats/onnx/converters.hpp"

namespace marquet::onnx {

// The new shape is `sizes`, joined. A size of 0 is just that.
inline ValueId reshaped_to(Call& call, ValueId x, Values sizes) {
  return call.op(Op::kReshape, {x, call.concat(std::move(sizes))}, {{"allowzero", int64_t{1}}});
}

// The sizes of all axes but the last few.
inline ValueId leading_sizes(Call& call, ValueId x, int64_t left_out) {
  return call.op(Op::kShape, {x}, {{"end", -left_out}});
}

}  // namespace marquet::onnx
