#pragma once

#include <string_view>

#include "formats/import.hpp"
#include "formats/onnx/external_data.hpp"

namespace marquet::onnx {

struct TensorProto;

// Makes constants of a model's tensor messages, without a copy where the encoding allows.
class TensorReader {
 public:
  TensorReader(const FileBytes& file, ExternalFiles& external, const Limits& limits)
      : file_(file), limits_(limits), external_(external) {}

  ConstantPtr dense(std::string_view message);
  ConstantPtr sparse(std::string_view message);
  // Copies the characters.
  ConstantPtr strings(std::span<const std::string_view> texts, Shape shape);
  // Counts a new constant against the limits.
  void admit(DType dtype, const Shape& shape, int64_t characters = 0);

 private:
  ConstantPtr external(const TensorProto& tensor);

  const FileBytes& file_;
  const Limits& limits_;
  ExternalFiles& external_;
  int64_t held_bytes_ = 0;
};

}  // namespace marquet::onnx
