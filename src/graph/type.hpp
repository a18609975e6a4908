#pragma once

#include <memory>
#include <string>

#include "graph/dtype.hpp"
#include "marquet/tensor.hpp"

namespace marquet {

inline constexpr int64_t kUnknown = -1;

using QuantizationPtr = std::shared_ptr<const Quantization>;

// What is known of a value. A quantised one stands for real numbers, and `dtype` is how they are stored.
struct TensorType {
  TensorType() = default;
  // Of unknown rank.
  explicit TensorType(DType element_type) : dtype(element_type) {}
  TensorType(DType element_type, Shape sizes, QuantizationPtr scaling = nullptr)
      : dtype(element_type), ranked(true), shape(std::move(sizes)), quantization(std::move(scaling)) {}

  DType dtype = DType::kUndefined;
  DType item_dtype = DType::kUndefined;  // Of a sequence's tensors, or a map's values.
  DType key_dtype = DType::kUndefined;   // Of a map's keys.
  bool optional = false;                 // May hold no value.
  bool ranked = false;
  Shape shape;  // With kUnknown for open sizes.
  QuantizationPtr quantization;

  int rank() const { return static_cast<int>(shape.size()); }
  // Whether it is a tensor of numbers, which backends and arenas can hold. The host keeps all other values.
  bool is_tensor() const { return is_array() && dtype != DType::kString; }
  // Whether it has elements and a shape: a tensor of numbers or of strings.
  bool is_array() const { return dtype != DType::kSequence && dtype != DType::kMap && !optional; }
  bool is_static() const;
  // kUnknown when the shape doesn't tell.
  int64_t count() const;
  int64_t bytes() const;
  // float32 for a quantised value.
  DType real_dtype() const { return quantization ? DType::kFloat32 : dtype; }
};

// Whether equal stored integers stand for equal numbers.
bool same_quantization(const TensorType& a, const TensorType& b);
// Whether some tensor could have both shapes.
bool shapes_agree(const TensorType& a, const TensorType& b);
// Throws InvalidModel unless the type's quantisation fits its dtype and shape, with finite positive scales.
void check_quantization(const TensorType& type);

// Such as "float32 1x3x?x?".
std::string describe(const TensorType& type);

// A row-major dense tensor that a kernel reads or writes. The default is an operand that is left out.
struct TensorRef {
  const TensorType* type = nullptr;
  void* data = nullptr;

  explicit operator bool() const { return type != nullptr; }
  DType dtype() const { return type->dtype; }
  const Shape& shape() const { return type->shape; }
  int rank() const { return type->rank(); }
  int64_t count() const { return type->count(); }
  int64_t bytes() const { return type->bytes(); }
  const Quantization* quantization() const { return type->quantization.get(); }
  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
};

}  // namespace marquet
