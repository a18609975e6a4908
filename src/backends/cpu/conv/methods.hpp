#pragma once

// The methods of convolution, and what they cost. Another one is a Convolver, the two functions that count
// its work and plan it, and a row of the table in methods.cpp.

#include <optional>
#include <span>

#include "backends/cpu/conv/convolution.hpp"

namespace marquet::cpu {

// What a method does for a problem, counted in vectors, so that one set of costs serves every vector width.
struct ConvWork {
  double products = 0;  // Multiply-adds.
  double filters = 0;   // Vectors of weights that are fetched or transformed.
  double inputs = 0;    // Vectors of the input that are copied or transformed.
  double outputs = 0;   // Vectors of results that are transformed, added to or finished.
  double calls = 0;     // Calls of inner kernels, where those are short.
};

// None if the method can't do the problem.
using CountWork = std::optional<ConvWork>(const ConvProblem& problem);
// For a problem that it counted. Null if the filters' values turn out not to suit it.
using PlanMethod = ConvolverPtr(const ConvProblem& problem);

struct ConvMethod {
  const char* name;
  bool floats = false;   // Whether it multiplies floats or integers.
  bool by_rows = false;  // Whether it has run_row().
  CountWork* count;
  PlanMethod* plan;
  ConvWork nanoseconds;  // For one of each.
  // Its time is multiplied by this, so that it is chosen only for a gain that is worth its drawbacks.
  double handicap = 1;

  double time_of(const ConvWork& work) const;
};

std::span<const ConvMethod> convolution_methods();

// A product whose rows are the input's patches, read where they lie.
CountWork count_direct, count_integer_direct;
PlanMethod plan_direct, plan_integer_direct;
// Dot products along the rows of a patch, for too few filters to fill a vector.
CountWork count_narrow;
PlanMethod plan_narrow;
// The float one is also for groups whose channels fit a vector, with as many filters.
CountWork count_depthwise, count_integer_depthwise;
PlanMethod plan_depthwise, plan_integer_depthwise;
CountWork count_winograd, count_row_winograd, count_integer_winograd;
PlanMethod plan_winograd, plan_row_winograd, plan_integer_winograd;
CountWork count_by_taps;
PlanMethod plan_by_taps;

// The direct method for floats, which can also make a part of a row.
class PixelConvolver : public Convolver {
 public:
  virtual void run_pixels(const ConvCall& call, int64_t n, int64_t y, int64_t begin, int64_t end) const = 0;
};
std::unique_ptr<PixelConvolver> plan_pixels(const ConvShape& shape, Isa isa);

// A count that may not fit 64 bits.
template <class... Factors>
constexpr double times(Factors... factors) {
  return (static_cast<double>(factors) * ...);
}

}  // namespace marquet::cpu
