#include "comparison/difference.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "tensors.hpp"
#include "text.hpp"

namespace marquet::cli {

Difference difference_of(const Tensor& tested, const Tensor& other, bool allows_nan) {
  const std::vector<double> a = numbers_of(tested);
  const std::vector<double> b = numbers_of(other);
  if (tested.shape() != other.shape() || a.size() != b.size())
    return {.largest = INFINITY, .flaw = formatted("has shape {} against {}", tested.shape(), other.shape())};
  if (texts_of(tested) != texts_of(other)) return {.largest = INFINITY, .flaw = "has other strings"};
  Difference difference;
  bool tested_has_nan = false;
  bool other_has_nan = false;
  for (size_t i = 0; i < a.size(); ++i) {
    if (allows_nan && std::isnan(a[i]) && std::isnan(b[i])) continue;
    tested_has_nan |= std::isnan(a[i]);
    other_has_nan |= std::isnan(b[i]);
    if (std::isfinite(b[i])) difference.largest_value = std::max(difference.largest_value, std::abs(b[i]));
    if (a[i] != b[i]) difference.largest = std::fmax(difference.largest, std::abs(a[i] - b[i]));
  }
  if (tested_has_nan || other_has_nan) {
    difference.flaw =
        formatted("has a NaN on {}",
                  !other_has_nan ? "the tested side" : (tested_has_nan ? "both sides" : "the other side"));
  }
  return difference;
}

Tensor disturbed(const Tensor& tensor, bool is_quantized, double share) {
  if (!tensor.has_value() || (!is_quantized && !is_real(tensor.dtype()))) return tensor;
  std::vector<double> numbers = numbers_of(tensor);
  if (numbers.empty()) return tensor;
  // Not rounding at all, as a fused step may, is about as much noise as a step in one element of eight. In a
  // small tensor that could be none. What has been clamped stays so.
  constexpr size_t kOneIn = 8;
  constexpr size_t kLeastMoved = 64;
  const size_t one_in = std::clamp<size_t>(numbers.size() / kLeastMoved, 1, kOneIn);
  const auto [least, most] = std::ranges::minmax(numbers);
  std::mt19937 bits(numbers.size());
  for (double& number : numbers) {
    const double sign = bits() % 2 == 0 ? 1 : -1;
    if (!is_quantized) {
      number *= 1 + sign * share;
    } else if (one_in == 1 || (bits() % one_in == 0 && number != least && number != most)) {
      number += sign;
    }
  }
  // A cast from floats saturates.
  return cast(tensor_of(numbers, tensor.shape()), tensor.dtype());
}

}  // namespace marquet::cli
