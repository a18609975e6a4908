#pragma once

#include <memory>

#include "marquet/tensor.hpp"

namespace marquet {

// The immutable, row-major elements of a constant value. Most lie in the bytes of the model's file.
class Constant {
 public:
  explicit Constant(Tensor tensor) : stored_(std::move(tensor)) {}
  // `in_mapped_file` says that the bytes' pages can be dropped and read again.
  Constant(Tensor tensor, bool in_mapped_file) : stored_(std::move(tensor)), mapped_(in_mapped_file) {}

  DType dtype() const { return stored_.dtype(); }
  const Shape& shape() const { return stored_.shape(); }
  int64_t count() const { return stored_.count(); }

  // As stored, with no promise of alignment: ONNX gives none. Pack weights and gather rows from here.
  const std::byte* bytes() const { return static_cast<const std::byte*>(stored_.address()); }
  // Aligned for the element type, at the cost of a lasting copy when bytes() is not.
  const Tensor& tensor() const;

  // Gives back the pages of a mapped file, once the weights have been packed.
  void drop_pages() const;

 private:
  Tensor stored_;
  bool mapped_ = false;
  mutable Tensor aligned_;
};

using ConstantPtr = std::shared_ptr<const Constant>;

}  // namespace marquet
