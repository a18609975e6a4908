#include "conformance/judge.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "conformance/trial.hpp"
#include "tensors.hpp"
#include "text.hpp"

namespace marquet::cli::conformance {
namespace {

// Floats may differ by these shares of a tensor's largest value: by precision, and for each node that rounds
// to a 16-bit float.
constexpr double kTolerances[] = {1e-4, 5e-2, 1e-2};
constexpr double kHalfTolerance = 2e-3;
// Later nodes pass on an error about as it is, and errors of many nodes don't line up.
constexpr int kMostRoundings = 5;

// Truncation takes 40% of all results further than this from the real number, in steps. Errors lean one way
// if those that do outnumber the others by a share of all results, and by more than chance would have it.
constexpr double kWellRounded = 0.6;
constexpr double kLeaningShare = 0.1;
constexpr double kLeaningDeviations = 3;

bool is_identical(const Tensor& got, const Tensor& expected) {
  return got.strides().empty() && expected.strides().empty() &&
         (got.bytes() == 0 || std::memcmp(got.address(), expected.address(), got.bytes()) == 0);
}

double allowance(const std::vector<double>& expected, const TensorInfo& info, Precision precision,
                 int roundings) {
  roundings = std::min(roundings, kMostRoundings);
  // TFLite's 16-bit multipliers are themselves up to a step off.
  if (is_quantized(info)) return roundings * static_cast<double>(dtype_size(info.dtype));
  if (!is_real(info.dtype)) return 0;
  double largest = 0;
  for (const double number : expected)
    largest = std::max(largest, std::isfinite(number) ? std::abs(number) : 0);
  return largest * std::max(kTolerances[static_cast<int>(precision)],
                            dtype_size(info.dtype) < 4 ? kHalfTolerance * std::max(roundings, 1) : 0);
}

std::string index_text(int64_t flat, const Shape& shape) {
  std::vector<std::string> index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; flat /= shape[axis])
    index[axis] = formatted("{}", flat % shape[axis]);
  return formatted("[{}]", join(index, ", "));
}

}  // namespace

void judge_elements(const Tensor& got, const Tensor& expected, const TensorInfo& info, Precision precision,
                    int roundings) {
  if (got.dtype() != expected.dtype() || got.shape() != expected.shape()) {
    throw Error(formatted("the result is {} {}, not {} {}", got.dtype(), got.shape(), expected.dtype(),
                          expected.shape()));
  }
  if (is_identical(got, expected)) return;
  const std::vector<double> ours = numbers_of(got);
  const std::vector<double> theirs = numbers_of(expected);
  const double allowed = allowance(theirs, info, precision, roundings);
  int64_t wrong = 0;
  size_t first = 0;
  for (size_t i = 0; i < ours.size(); ++i) {
    if (ours[i] == theirs[i] || std::abs(ours[i] - theirs[i]) <= allowed) continue;
    if (std::isnan(ours[i]) && std::isnan(theirs[i])) continue;
    if (wrong++ == 0) first = i;
  }
  if (wrong == 0) return;
  throw Error(formatted("element {} of a result of shape {} is {}, not {} ({} of {} are wrong)",
                        index_text(first, got.shape()), got.shape(), significant(ours[first], 7),
                        significant(theirs[first], 7), wrong, ours.size()));
}

void judge_rounding(const Tensor& got, const Tensor& expected, const TensorInfo& info,
                    const std::function<Tensor()>& unrounded) {
  if (info.quantization.scales.size() != 1 || is_identical(got, expected)) return;
  const std::vector<double> ours = numbers_of(got);
  const std::vector<double> theirs = numbers_of(expected);
  const double least = kLeaningShare * static_cast<double>(ours.size());
  double differing = 0;
  for (size_t i = 0; i < ours.size(); ++i) differing += ours[i] != theirs[i];
  if (differing <= least) return;

  const std::vector<double> reals = numbers_of(unrounded());
  const double zero = info.quantization.zero_points[0];
  const auto [lowest, count] = range_of(info.dtype);
  double wrong = 0;
  double upwards = 0;
  double outwards = 0;
  for (size_t i = 0; i < ours.size(); ++i) {
    const double exact =
        std::clamp<double>(reals[i] / info.quantization.scales[0] + zero, lowest, lowest + count - 1);
    if (ours[i] == theirs[i] || std::abs(ours[i] - exact) <= kWellRounded) continue;
    ++wrong;
    upwards += ours[i] > exact ? 1 : -1;
    outwards += (ours[i] > exact) == (exact > zero) ? 1 : -1;
  }
  const bool is_vertical = std::abs(upwards) >= std::abs(outwards);
  const double lean = is_vertical ? upwards : outwards;
  if (std::abs(lean) <= std::max(least, kLeaningDeviations * std::sqrt(wrong))) return;
  const char* way =
      is_vertical ? (lean > 0 ? "too high" : "too low") : (lean > 0 ? "too far from zero" : "too near zero");
  throw Error(formatted("{} of {} results are a step {}, so its rounding is biased", std::abs(lean),
                        ours.size(), way));
}

}  // namespace marquet::cli::conformance
