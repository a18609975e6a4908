// Arm NN's types, tensors and errors as Marquet's, and back.
#pragma once

#include <string>

#include "armnn/Tensor.hpp"
#include "marquet/tensor.hpp"
#include "text/format.hpp"

namespace armnn {
using marquet::formatted;
}

namespace armnn::detail {

marquet::DType dtype_of(DataType type);
// -1 where a size is not specified.
marquet::Shape shape_of(const TensorShape& shape);
bool fits(const marquet::Shape& declared, const marquet::Shape& made);
marquet::Quantization quantization_of(const TensorInfo& info);

// These throw marquet::Unsupported for what Arm NN can't describe.
TensorShape armnn_shape(const marquet::Shape& shape);
TensorInfo armnn_info(const marquet::TensorInfo& info);

PermutationVector inverse(const PermutationVector& axes);
// Converts the stored values to the type of `result`, which has the same shape.
void cast(const marquet::TensorView& source, const marquet::TensorView& result);

std::string text_of(const TensorInfo& info);
// In quotes, and escaped for JSON and DOT.
std::string quote(const std::string& name);

void warn(const std::string& message);

// Runs `work`, and turns Marquet's errors into `Thrown`, with `subject` in front.
template <class Thrown, class Work>
auto throwing(const std::string& subject, const Work& work) {
  try {
    return work();
  } catch (const marquet::BackendError& error) {
    throw RuntimeException(subject + ": " + error.what());
  } catch (const marquet::Error& error) {
    throw Thrown(subject + ": " + error.what());
  }
}

}  // namespace armnn::detail
