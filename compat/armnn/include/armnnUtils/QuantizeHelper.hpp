// Quantises for a type of integers, and only converts for any other.
#pragma once

#include <initializer_list>
#include <iterator>
#include <type_traits>
#include <vector>

#include "armnn/TypesUtils.hpp"
#include "armnn/utility/IgnoreUnused.hpp"
#include "armnn/utility/NumericCast.hpp"

namespace armnnUtils {

template <class T, bool kIsQuantized = true>
struct SelectiveQuantizer {
  static T Quantize(float real, float scale, int32_t offset) {
    return armnn::Quantize<T>(real, scale, offset);
  }
  static float Dequantize(T stored, float scale, int32_t offset) {
    return armnn::Dequantize(stored, scale, offset);
  }
};

template <class T>
struct SelectiveQuantizer<T, false> {
  static T Quantize(float real, float /*scale*/, int32_t /*offset*/) { return T(real); }
  static float Dequantize(T stored, float /*scale*/, int32_t /*offset*/) {
    return static_cast<float>(stored);
  }
};

template <class T>
T SelectiveQuantize(float real, float scale, int32_t offset) {
  return SelectiveQuantizer<T, std::is_integral<T>::value>::Quantize(real, scale, offset);
}

template <class T>
float SelectiveDequantize(T stored, float scale, int32_t offset) {
  return SelectiveQuantizer<T, std::is_integral<T>::value>::Dequantize(stored, scale, offset);
}

template <class Iterator>
using IsFloatingPointIterator = std::is_floating_point<typename std::iterator_traits<Iterator>::value_type>;

template <class T, class Iterator>
std::vector<T> QuantizedVector(Iterator at, Iterator end, float scale, int32_t offset) {
  std::vector<T> stored;
  for (; at != end; ++at) stored.push_back(SelectiveQuantize<T>(static_cast<float>(*at), scale, offset));
  return stored;
}

template <class T>
std::vector<T> QuantizedVector(const std::vector<float>& reals, float scale = 1, int32_t offset = 0) {
  return QuantizedVector<T>(reals.begin(), reals.end(), scale, offset);
}

template <class T>
std::vector<T> QuantizedVector(std::initializer_list<float> reals, float scale = 1, int32_t offset = 0) {
  return QuantizedVector<T>(reals.begin(), reals.end(), scale, offset);
}

}  // namespace armnnUtils
