#pragma once

// The step of an integer convolution or matrix product.

#include <array>
#include <vector>

#include "backends/cpu/common/epilogue.hpp"
#include "backends/cpu/common/quantization.hpp"
#include "backends/cpu/conv/integer_convolution.hpp"
#include "backends/cpu/matmul/product_geometry.hpp"

namespace marquet::cpu {

// A zero point that is known when the step is planned, or is one of its inputs.
struct ZeroPoint {
  int32_t value = 0;
  int index = -1;

  int32_t in(const Frame& frame, Storage storage) const;
};

class ProductKernel final : public Kernel {
 public:
  // TFLite's dynamic range, in which the step quantises its float32 input.
  enum class Quantizes : uint8_t { kNo, kSymmetric, kAsymmetric };

  const IntegerKernels* kernels = nullptr;
  std::unique_ptr<IntegerConvolver> convolver;
  ConvShape shape;
  std::vector<ProductGeometry::Part> parts;
  int part_threads = 1;
  Finish finish;

  RowOperand input, output, residual, late_residual;
  Storage input_storage = Storage::kUint8;
  ZeroPoint zero_point;
  Quantizes quantizes = Quantizes::kNo;
  bool params_by_row = false;  // Otherwise by part.
  // Whether the input's quantisation comes out of the sums in the finish, rather than being part of
  // `initial`.
  bool corrects = false;

  // Weights that are an input, and are packed on each run.
  RowOperand weights;
  Storage weight_storage = Storage::kInt8;
  ZeroPoint weight_zero_point;

  // By filter, with kSpareLanes more.
  std::vector<int32_t> initial;
  std::vector<float> scales;  // None for int32 results.
  std::vector<float> shifts;
  // Inputs: one scale for all filters, or one for each in place of `scales`.
  Parameter common_scale, filter_scales;
  Parameter slopes;
  std::optional<std::array<uint8_t, 256>> table;

  // Once all the above is set. Returns the scratch bytes.
  int64_t plan_scratch();

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override;
  void run(const Frame& frame) const override;

 private:
  void run_part(const Frame& frame, int64_t index, uint8_t* scratch) const;
  void quantize_input(IntegerCall& call, uint8_t* scratch) const;
  void pack_weights(const Frame& frame, int64_t first_row, IntegerCall& call, uint8_t* scratch) const;
  int64_t input_pixels() const { return shape.batch * shape.y.input * shape.x.input; }

  // A worker's scratch holds the convolver's, then quantised input or packed weights, then their parameters
  // or sums.
  int64_t operand_bytes_ = 0;
  int64_t worker_bytes_ = 0;
};

// Takes the input's zero point, as the convolver multiplies it, out of the initial sums.
void cancel_zero_point(int32_t zero_point, const int32_t* weight_sums, std::span<int32_t> initial);

}  // namespace marquet::cpu
