#pragma once

// Integer convolutions over channels-last images whose pixels are evenly spaced. A matrix product is a
// pointwise one.

#include <functional>
#include <memory>
#include <string_view>

#include "backends/cpu/conv/integer_filters.hpp"

namespace marquet::cpu {

// What turns sums into results, while they are in the cache. Rows are pixels, and each part is optional.
struct Finish {
  const QuantizeKernels* kernels = nullptr;
  QuantParams params;
  const float* scales = nullptr;
  const float* shifts = nullptr;
  Rows<uint8_t> output;
  // For an input that was quantised at run time.
  Rows<const RowQuantParams> row_params;
  const int32_t* weight_sums = nullptr;
  // After a result of 8 bits.
  Rows<const uint8_t> residual;
  ByteArithmetic sum;
  const uint8_t* table = nullptr;
  // After a float32 result.
  const GemmKernels* floats = nullptr;
  Epilogue rest;

  void operator()(Rows<const int32_t> sums, int64_t pixel, int64_t filter, Extent extent) const;
};

struct IntegerCall {
  Rows<const uint8_t> input;
  int32_t zero_point = 0;  // What padding holds.
  const uint8_t* panels = nullptr;
  const int32_t* initial = nullptr;
  Finish finish;
  uint8_t* scratch = nullptr;
};

// One method, planned for one shape.
class IntegerConvolver {
 public:
  virtual ~IntegerConvolver() = default;

  // Fixes the bytes from one input pixel to the next, before the first run.
  virtual void bind(int64_t /*pixel_stride*/) {}
  virtual void run(const IntegerCall& call) const = 0;

  const char* method = "";
  std::shared_ptr<const IntegerFilters> filters;
  // The storage in which it multiplies the input, whose zero point the initial sums must cancel.
  Storage multiplies = Storage::kInt16;
  int64_t scratch_bytes = 0;
};

struct IntegerProblem {
  ConvShape shape;
  Storage input = Storage::kUint8;
  Isa isa = Isa::kScalar;
  int threads = 1;
  bool allows_winograd = true;
  // Null for weights that each run packs for the wide form.
  const FilterSource* source = nullptr;
  // What `pack` gives, made once for these weights and this name.
  std::function<std::shared_ptr<const IntegerFilters>(std::string_view name,
                                                      const std::function<IntegerFilters()>& pack)>
      packed;
};

// The cheapest method.
std::unique_ptr<IntegerConvolver> plan_integer_convolution(const IntegerProblem& problem);
std::unique_ptr<IntegerConvolver> plan_integer_direct(const IntegerProblem& problem);
// These two are null for a problem that they can't do, or would do slower.
std::unique_ptr<IntegerConvolver> plan_integer_depthwise(const IntegerProblem& problem);
std::unique_ptr<IntegerConvolver> plan_integer_winograd(const IntegerProblem& problem);

// For one group and no dilation. The source's filters are those of the output. It has a filter of its own for
// each of them and each phase of the strides, so its filter n belongs to the output's n % shape.filters.
std::unique_ptr<IntegerConvolver> plan_integer_transposed(const IntegerProblem& problem,
                                                          int64_t output_bytes);

// The output's pixels in blocks, each of whole rows of one image or of part of one row.
class PixelBlocks {
 public:
  struct Block {
    int64_t n;
    int64_t y;
    int64_t x;
    int64_t rows;
    int64_t pixels;  // In each row.
  };

  PixelBlocks() = default;
  // Blocks have `most` pixels at most. Their count is made a multiple of `threads` if that is easy.
  PixelBlocks(const ConvShape& shape, int64_t most, int threads);

  int64_t count() const { return shape_.batch * down_ * across_; }
  int64_t largest() const { return rows_ * pixels_; }
  int64_t width() const { return pixels_; }
  Block operator[](int64_t index) const;

  // The staged input of a block is dense and padded, and leaves out what a kernel of size 1 steps over. These
  // axes describe it for the largest block.
  const ConvAxis& staged_y() const { return staged_y_; }
  const ConvAxis& staged_x() const { return staged_x_; }
  // With room to read a vector past the end.
  int64_t staged_bytes(Storage storage) const;
  void stage(const IntegerCall& call, Storage from, const Block& block, Storage storage, uint8_t* to) const;

 private:
  ConvShape shape_;
  int64_t rows_ = 1;
  int64_t pixels_ = 1;
  int64_t down_ = 1;
  int64_t across_ = 1;
  ConvAxis staged_y_;
  ConvAxis staged_x_;
};

// Keeps each thread's scratch on cache lines of its own.
inline constexpr int64_t kScratchBytes = 128;

}  // namespace marquet::cpu
