#pragma once

#include <string>

#include "marquet/tensor.hpp"

namespace marquet {

// A tensor that serves many runs, as an input or an output of any model, and which the CPU may not be able to
// address. Model::allocate() makes one. Copies share its memory, which outlasts the model if need be.
// While a run or write() writes some of its elements, nothing else may use those.
class MARQUET_API Buffer : public Tensor {
 public:
  Buffer() = default;
  // The same memory, such as a descriptor's. Plain memory is from then on imported once by each backend, and
  // not in each run, so it must stay valid until the last copy of the buffer has ended.
  explicit Buffer(const TensorView& tensor);

  // "host", "descriptor", or the id of a backend's memory kind.
  std::string memory() const;

  // A row-major copy in host memory.
  Tensor read() const;
  // These take a tensor of the same type and shape, in any layout.
  void read(const TensorView& to) const;
  void write(const TensorView& from) const;

  // A tensor within this one's memory that starts `offset` bytes on, such as one frame of many.
  Buffer view(DType dtype, Shape shape, int64_t offset, Shape strides = {}) const;
};

}  // namespace marquet
