#pragma once

// Float convolutions over channels-last images. One of one dimension has a height of 1.

#include <cstdint>
#include <memory>

#include "backends/cpu/matmul/gemm.hpp"

namespace marquet::cpu {

// Output o reads input o * stride - pad + tap * dilation; what lies outside the input is zero.
struct ConvAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad = 0;

  // The inputs from the first to the last that `outputs` neighbouring outputs read.
  int64_t reach(int64_t outputs) const { return (outputs - 1) * stride + (kernel - 1) * dilation + 1; }
  bool padded() const { return pad > 0 || reach(output) - pad > input; }
};

// No size is zero.
struct ConvShape {
  int64_t batch = 1;
  ConvAxis y;
  ConvAxis x;
  int64_t channels = 1;
  int64_t filters = 1;
  int64_t groups = 1;

  int64_t taps() const { return y.kernel * x.kernel; }
  int64_t pixels() const { return batch * y.output * x.output; }
  bool depthwise() const { return groups > 1 && groups == channels; }
};

struct ImageStrides {
  int64_t batch = 0;
  int64_t row = 0;
  int64_t pixel = 0;
  int64_t channel = 1;
};

template <class T>
struct Image {
  T* data = nullptr;
  ImageStrides strides;
  int64_t ring = 0;  // If not 0, only this many rows are kept, each taking the place of the oldest.

  // The pixels of a row from `x` on. An absent image gives absent rows.
  Rows<T> pixels(int64_t n, int64_t y, int64_t x) const {
    if (ring != 0) y %= ring;
    return {data == nullptr ? nullptr : data + n * strides.batch + y * strides.row + x * strides.pixel,
            strides.pixel};
  }
};

struct ConvCall {
  Image<const float> input;
  Image<float> output;
  const float* filters = nullptr;  // Packed.
  // Applied to the input, by channel, as it is read.
  Affine prologue;
  int64_t scale_batch_stride = 0;
  // As in Epilogue.
  const float* bias = nullptr;
  Image<const float> residual;
  Activation activation;
  const float* slopes = nullptr;
  Image<const float> late_residual;
  float* scratch = nullptr;

  Epilogue epilogue(int64_t n, int64_t y, int64_t x) const {
    return {bias, residual.pixels(n, y, x), activation, slopes, late_residual.pixels(n, y, x)};
  }
};

struct ConvOptions {
  Isa isa = Isa::kScalar;
  int threads = 1;
  bool has_prologue = false;
  // Whether packing happens only once, and so may allocate.
  bool constant_filters = true;
  bool allows_halves = false;
  bool allows_winograd = true;
  // Plan for run_row() on one thread, in place of run().
  bool by_rows = false;
};

// One method, planned for one shape.
class Convolver {
 public:
  virtual ~Convolver() = default;

  // These two also name the packing, which depends on nothing else but the filters, groups and dilations.
  virtual const char* method() const = 0;
  virtual bool uses_halves() const { return false; }
  virtual int64_t packed_floats() const = 0;
  // From [filter][channel of its group][y][x].
  virtual void pack(const float* filters, float* packed, Threads threads) const = 0;
  virtual int64_t scratch_floats() const = 0;
  // Whether the input may have a pixel stride of 1 in place of a channel stride of 1.
  virtual bool reads_planes() const { return false; }
  // Whether the output may be the very memory of the residual.
  virtual bool overwrites_residual() const { return true; }
  // Fixes the input's strides, before the first run.
  virtual void bind(const ImageStrides& /*input*/) {}
  virtual void run(const ConvCall& call) const = 0;
};

// A method that can also make one row at a time, into a ring. Its input may be a ring unless it reads a
// window through offsets, as the direct method does.
class RowConvolver : public Convolver {
 public:
  virtual void run_row(const ConvCall& call, int64_t n, int64_t y) const = 0;
};

// One that can also make a part of a row.
class PixelConvolver : public RowConvolver {
 public:
  virtual void run_pixels(const ConvCall& call, int64_t n, int64_t y, int64_t begin, int64_t end) const = 0;
};

// The cheapest method. With a prologue, it is always the direct one.
std::unique_ptr<Convolver> plan_convolution(const ConvShape& shape, const ConvOptions& options);

// A product whose rows are the input's patches, read where they lie.
std::unique_ptr<PixelConvolver> plan_direct(const ConvShape& shape, const ConvOptions& options);
// These are null for a shape that they can't do, or would do slower.
std::unique_ptr<Convolver> plan_winograd(const ConvShape& shape, const ConvOptions& options);
std::unique_ptr<Convolver> plan_row_winograd(const ConvShape& shape, const ConvOptions& options);
std::unique_ptr<Convolver> plan_by_taps(const ConvShape& shape, const ConvOptions& options);
// Also for groups whose channels fit a vector, with as many filters.
std::unique_ptr<RowConvolver> plan_depthwise(const ConvShape& shape, const ConvOptions& options);

// Input i adds to output i * stride - pad + tap * dilation, and filters are [channel][filter of its
// group][y][x]. The packing also depends on the strides and dilations.
std::unique_ptr<Convolver> plan_transposed(const ConvShape& shape, const ConvOptions& options);

// A convolution in three dimensions, of which `shape` has the last two. An image's batch stride is that of
// its slices, which run on evenly from one volume to the next.
std::unique_ptr<Convolver> plan_volume(const ConvShape& shape, const ConvAxis& depth,
                                       const ConvOptions& options);

// Planes cost a cache line for each channel of a patch, which only a few channels can afford.
inline constexpr int64_t kMostPlanes = 7;

// Keeps each thread's scratch on cache lines of its own.
inline constexpr int64_t kScratchUnit = 32;

}  // namespace marquet::cpu
