#pragma once

#include <functional>

#include "formats/onnx/converters.hpp"

namespace marquet::onnx {

// A loop's body, with the two inputs that all have.
struct Iteration : Composer {
  explicit Iteration(Draft& body)
      : Composer(body),
        index(body.builder.input(TensorType(DType::kInt64, {}))),
        condition(body.builder.input(TensorType(DType::kBool, {}))) {}

  ValueId carry(TensorType type) const { return draft().builder.input(std::move(type)); }
  ValueId capture(ValueId outer) const { return draft().capture(outer); }

  ValueId index;
  ValueId condition;
};

// `step` returns the next condition, the next carried values and the rows of the scan outputs. It may still
// add to `initial`.
Values add_loop(Composer& outer, ValueId trips, ValueId condition, const Values& initial, Ints rows,
                const std::function<Values(Iteration&)>& step);

}  // namespace marquet::onnx
