// The tensors that ExecuteNetwork reads, prints and writes.
#pragma once

#include <string>
#include <vector>

#include "armnn/Tensor.hpp"
#include "flags.hpp"
#include "marquet/tensor.hpp"

namespace marquet::execute_network {

using Numbers = std::vector<double>;

struct Port {
  // The place in the scales of an element's quantisation.
  size_t channel(size_t element) const {
    if (!info.HasMultipleQuantizationScales()) return 0;
    const unsigned int axis = info.GetQuantizationDim().value();
    for (unsigned int inner = axis + 1; inner < info.GetNumDimensions(); ++inner)
      element /= info.GetShape()[inner];
    return element % info.GetShape()[axis];
  }

  std::string name;
  DType dtype;
  armnn::LayerBindingId id = 0;
  armnn::TensorInfo info{};
};

Tensor tensor_of(const Numbers& numbers, DType dtype);
Tensor dequantized(const Tensor& tensor, const Port& port);

// From a table of numbers or a .npy file, which must have one for each of the port's elements.
Numbers read_numbers(const std::string& path, const Port& port, const Flags& flags);
Tensor read_input(const std::string& path, const Port& port, const Flags& flags);

void print_output(const Port& port, const Tensor& tensor);
// As text, unless the path ends with .npy.
void write_output(const std::string& path, const Port& port, const Tensor& tensor);

}  // namespace marquet::execute_network
