// Whether a backend's result is close enough to that of `reference`. Each function throws if it is not.
#pragma once

#include <functional>

#include "marquet/options.hpp"
#include "marquet/tensor.hpp"

namespace marquet::cli::conformance {

// `roundings` is how many of the graph's nodes round their results.
void judge_elements(const Tensor& got, const Tensor& expected, const TensorInfo& info, Precision precision,
                    int roundings);

// For a quantised result that one node has rounded: errors of a step must not lean one way, as they do after
// truncation. `unrounded` gives the real numbers, against which a tie is right either way.
void judge_rounding(const Tensor& got, const Tensor& expected, const TensorInfo& info,
                    const std::function<Tensor()>& unrounded);

}  // namespace marquet::cli::conformance
