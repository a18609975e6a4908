#pragma once

// The methods of convolution that multiply halves, for problems that have `halves`.

#include "backends/cpu/conv/convolution.hpp"
#include "backends/cpu/float16/products.hpp"

namespace marquet::cpu {

// Whether the depthwise kernel takes it, with float16 on both sides. Other problems need one group, or a
// vector of filters in each.
bool has_half_depthwise(const ConvShape& shape);

ConvolverPtr plan_half_depthwise(const ConvProblem& problem);
ConvolverPtr plan_half_direct(const ConvProblem& problem);
// Null unless it is cheaper than the direct method.
ConvolverPtr plan_half_winograd(const ConvProblem& problem);

inline ConvolverPtr plan_half_convolution(const ConvProblem& problem) {
  const ConvShape& shape = problem.shape;
  if (shape.groups > 1 && shape.filters / shape.groups < kHalfLanes) return plan_half_depthwise(problem);
  ConvolverPtr winograd = plan_half_winograd(problem);
  return winograd ? std::move(winograd) : plan_half_direct(problem);
}

// As ConvCall::epilogue, for images of either element.
template <class T>
EpilogueFor<T> epilogue_at(const ConvCall& call, int64_t n, int64_t y, int64_t x) {
  return {.bias = call.bias,
          .residual = call.residual.pixels<T>(n, y, x),
          .activation = call.activation,
          .slopes = call.slopes,
          .late_residual = call.late_residual.pixels<T>(n, y, x)};
}

// Whether the pixels of the output and the residuals, of this width, run on evenly from row to row.
inline bool has_even_rows(const ConvCall& call, int64_t width) {
  const auto is_even = [&](const auto& image) {
    return image.data == nullptr || image.strides.row == width * image.strides.pixel;
  };
  return is_even(call.output) && is_even(call.residual) && is_even(call.late_residual);
}

}  // namespace marquet::cpu
