#include "backends/cpu/conv/methods.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "backends/cpu/float16/convolutions.hpp"

namespace marquet::cpu {
namespace {

// The costs are from scripts/fit-convolution-costs, which timed each method on one AVX2 core of an AMD Zen 3,
// with warm caches. The comment on each gives the layers that it was fitted to, and its median and 90th
// percentile error on them.
//
// These three are not fitted, but set by hand.

// Winograd's F(4x4, 3x3) in floats is several times less accurate than a direct one.
constexpr double kInexactHandicap = 1.1;
// The method by taps can't overwrite a residual, and is worth a second packing only for a clear gain.
constexpr double kByTapsHandicap = 1.15;
// Transformed filters take up to three times the room, and in a whole network they come from memory.
constexpr double kColdFilterNanoseconds = 0.65;

// clang-format off
constexpr ConvMethod kMethods[] = {
    // 258 layers, 4% and 15%.
    {.name = "conv", .floats = true, .by_rows = true, .count = count_direct, .plan = plan_direct,
     .nanoseconds = {.products = 0.158, .filters = 0.0195, .inputs = 2.06, .outputs = 1.75, .calls = 75.1}},
    // 30 layers, 11% and 26%.
    {.name = "conv_narrow", .floats = true, .by_rows = true, .count = count_narrow, .plan = plan_narrow,
     .nanoseconds = {.products = 0.184, .filters = 0.057, .inputs = 1.57, .outputs = 1.53}},
    // 48 layers, 25% and 60%.
    {.name = "depthwise", .floats = true, .by_rows = true, .count = count_depthwise, .plan = plan_depthwise,
     .nanoseconds = {.products = 0.281, .inputs = 0.492, .outputs = 0.242}},
    // 94 layers, 5% and 15%.
    {.name = "winograd", .floats = true, .count = count_winograd, .plan = plan_winograd,
     .nanoseconds = {.products = 0.183, .filters = 1.32, .inputs = 1.79, .outputs = 3.26},
     .handicap = kInexactHandicap},
    // 168 layers, 2% and 7%.
    {.name = "winograd_rows", .floats = true, .count = count_row_winograd, .plan = plan_row_winograd,
     .nanoseconds = {.products = 0.164, .filters = 0.146 + kColdFilterNanoseconds, .inputs = 0.357,
                     .outputs = 0.599, .calls = 28.7}},
    // 117 layers, 2% and 4%.
    {.name = "conv_by_taps", .floats = true, .count = count_by_taps, .plan = plan_by_taps,
     .nanoseconds = {.products = 0.164, .filters = 0.0383, .outputs = 1.52, .calls = 19.1},
     .handicap = kByTapsHandicap},
    // 100 layers, 2% and 12%.
    {.name = "integer conv", .by_rows = true, .count = count_integer_direct, .plan = plan_integer_direct,
     .nanoseconds = {.products = 0.176, .filters = 0.187, .inputs = 0.0109, .outputs = 1.39, .calls = 62.3}},
    // 25 layers, 9% and 19%.
    {.name = "integer depthwise", .by_rows = true, .count = count_integer_depthwise,
     .plan = plan_integer_depthwise,
     .nanoseconds = {.products = 0.541, .calls = 5.36}},
    // 63 layers, 3% and 9%.
    {.name = "integer winograd", .count = count_integer_winograd, .plan = plan_integer_winograd,
     .nanoseconds = {.products = 0.201, .filters = 3.61, .inputs = 1.32, .outputs = 4.89}},
};
// clang-format on

}  // namespace

double ConvMethod::time_of(const ConvWork& work) const {
  return work.products * nanoseconds.products + work.filters * nanoseconds.filters +
         work.inputs * nanoseconds.inputs + work.outputs * nanoseconds.outputs +
         work.calls * nanoseconds.calls;
}

std::span<const ConvMethod> convolution_methods() { return kMethods; }

ConvolverPtr plan_convolution(const ConvProblem& problem) {
  if (problem.halves) return plan_half_convolution(problem);
  constexpr double kNever = std::numeric_limits<double>::infinity();
  std::array<double, std::size(kMethods)> costs{};
  std::ranges::transform(kMethods, costs.begin(), [&](const ConvMethod& method) {
    const bool fits = method.floats == problem.multiplies_floats() && (method.by_rows || !problem.by_rows);
    const std::optional<ConvWork> work = fits ? method.count(problem) : std::nullopt;
    return work ? method.time_of(*work) * method.handicap : kNever;
  });
  // The direct methods take any filters, and leave only what the depthwise one does.
  for (;;) {
    const auto cheapest = std::ranges::min_element(costs);
    if (ConvolverPtr convolver = kMethods[cheapest - costs.begin()].plan(problem)) return convolver;
    *cheapest = kNever;
  }
}

}  // namespace marquet::cpu
