// The forms in which a backend may take an operator, and the limits that it may have.
#pragma once

#include <string>
#include <vector>

#include "marquet/tensor.hpp"

namespace marquet::cli::conformance {

// Of a quantised product. Symmetric ones are int8, and the others have the activations' type and zero points.
enum class Weights : uint8_t { kPerChannel, kPerTensor, kAsymmetricPerTensor, kAsymmetricPerChannel };

// What a second way of arranging an operator's operands means, if it has one.
enum class Layouts : uint8_t { kOne, kChannels, kTransposedWeights };

struct Form {
  DType dtype = DType::kFloat32;  // An integer type is quantised.
  bool channels_last = true;      // For a matrix product, that each filter's weights are a row.
  // Forms that differ only in these are variants of each other.
  Quantization::Rounding rounding = Quantization::Rounding::kTflite;
  Weights weights = Weights::kPerChannel;
  bool symmetric = false;  // Activations have their zero point in the middle of their range.

  bool is_quantized() const { return dtype != DType::kFloat32 && dtype != DType::kFloat16; }
};

// None of them is symmetric, unless its type always is.
std::vector<Form> all_forms(bool has_weights, Layouts layouts);

// Each is empty where it doesn't apply.
std::string layout_name(const Form& form, Layouts layouts);
std::string rounding_name(const Form& form);
std::string weights_name(const Form& form);

// How a case is changed for a backend that refuses it as it is written.
struct Concessions {
  bool batch_of_one = false;
  int64_t channel_multiple = 1;
  bool equal_scales = false;  // And zero points, for all activations.

  bool operator==(const Concessions&) const = default;
};

// Such as "a batch of 1".
std::vector<std::string> phrases_of(const Concessions& concessions);

}  // namespace marquet::cli::conformance
