#pragma once

// Fused elementwise work: a list of operations that is run on one small tile after another, so that what
// passes between them stays in the nearest cache.

#include <vector>

#include "backend/step.hpp"
#include "backends/cpu/kernels/elementwise.hpp"
#include "backends/cpu/vector/nest.hpp"

namespace marquet::cpu {

// Everything is computed as float32. The last instruction gives the output.
struct Program {
  struct Source {
    enum class Kind : uint8_t { kNone, kNumber, kInput, kResult };
    Kind kind = Kind::kNone;
    int index = 0;  // Among the inputs, or the instructions.
    float number = 0;
  };
  struct Instruction {
    Operation operation = Operation::kActivate;
    Activation activation{};
    Source sources[3]{};
  };
  struct Input {
    DType dtype;
    Dims shape;
  };

  std::vector<Input> inputs;
  std::vector<Instruction> instructions;
  DType dtype = DType::kFloat32;  // A bool must be a truth value already.
};

// Takes operands that are contiguous or repeated along the innermost axis of `order`.
class ProgramKernel final : public Kernel {
 public:
  ProgramKernel(const ElementwiseKernels& kernels, Program program, const Shape& shape, Order order,
                int threads);

  int64_t scratch_bytes() const { return threads_ * buffers_ * buffer_floats_ * sizeof(float); }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override;
  void run(const Frame& frame) const override;

 private:
  void assign_buffers();
  Tile load(const Frame& frame, int input, const Nest::Tile& tile, float* buffers) const;
  void run_tile(const Frame& frame, const Nest::Tile& tile, float* buffers) const;

  const ElementwiseKernels& kernels_;
  Program program_;
  Dims shape_;
  Order order_;
  int threads_;
  // For each input that must be converted and each instruction, its buffer; otherwise -1.
  std::vector<int> input_buffers_;
  std::vector<int> result_buffers_;
  int64_t buffers_ = 0;
  int64_t buffer_floats_ = 0;
  Nest nest_;
  int64_t tile_rows_ = 1;
  int64_t tile_columns_ = 1;
};

}  // namespace marquet::cpu
