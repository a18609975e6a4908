#pragma once

// Fused elementwise work: a list of operations that is run on one small tile after another, so that what
// passes between them stays in the nearest cache.

#include <vector>

#include "backends/cpu/microkernels/copy.hpp"
#include "backends/cpu/microkernels/elementwise.hpp"
#include "backends/cpu/common/lowering.hpp"
#include "backends/cpu/common/nest.hpp"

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
  ProgramKernel(const Target& target, Program program, const Shape& shape, Order order);

  int64_t scratch_bytes() const { return threads_ * worker_floats() * sizeof(float); }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override;
  void run(const Frame& frame) const override;

 private:
  // How an input reaches the operations.
  struct Feed {
    int buffer = -1;  // For one that may be staged.
    bool converts = false;
    // Whether a broadcast is written out, which turns a tile's short rows into one long one.
    bool spreads = false;
  };

  // Each worker has its buffers, and then for each input a key to what its buffer holds.
  int64_t worker_floats() const {
    return buffers_ == 0 ? 0 : buffers_ * buffer_floats_ + round_up(2 * std::ssize(feeds_), 16);
  }
  int64_t* staged_keys(float* buffers) const {
    return reinterpret_cast<int64_t*>(buffers + buffers_ * buffer_floats_);
  }

  void assign_buffers();
  void stage(const Frame& frame, int input, const Nest::Tile& tile, Rows<float> to) const;
  Tile load(const Frame& frame, int input, const Nest::Tile& tile, float* buffers) const;
  void run_tile(const Frame& frame, const Nest::Tile& tile, float* buffers) const;

  const ElementwiseKernels& kernels_;
  const CopyKernels& copying_;
  Program program_;
  Dims shape_;
  Order order_;
  int threads_;
  std::vector<Feed> feeds_;
  std::vector<int> result_buffers_;  // For each instruction; -1 for one that writes the output.
  int64_t buffers_ = 0;
  int64_t buffer_floats_ = 0;
  Nest nest_;
  int64_t tile_rows_ = 1;
  int64_t tile_columns_ = 1;
};

}  // namespace marquet::cpu
