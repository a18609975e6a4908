#pragma once

// Convolutions of every number type. A ConvProblem says what is wanted, plan_convolution compares the methods
// that can do it by their costs (methods.cpp), and the Convolver that it returns runs the cheapest.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>

#include "backends/cpu/conv/conv_shape.hpp"
#include "backends/cpu/matmul/gemm.hpp"
#include "backends/cpu/matmul/integer_gemm.hpp"

namespace marquet::cpu {

// In elements.
struct ImageStrides {
  int64_t batch = 0;
  int64_t row = 0;
  int64_t pixel = 0;
  int64_t channel = 1;
};

// `Void` is void or const void.
template <class Void>
struct Image {
  template <class T>
  using Element = std::conditional_t<std::is_const_v<Void>, const T, T>;

  Void* data = nullptr;
  ImageStrides strides;
  int64_t ring = 0;  // If not 0, only this many rows are kept, each taking the place of the oldest.

  // For floats or halves: the pixels of a row from `x` on. An absent image gives absent rows.
  template <class T = float>
  Rows<Element<T>> pixels(int64_t n, int64_t y, int64_t x) const {
    return Rows<Element<T>>{static_cast<Element<T>*>(data), strides.pixel}.from(0, offset(n, y, x));
  }
  // The same for any storage. Outside a pipeline, the rows after it follow as further pixels, unless both the
  // input and the output are float32.
  Rows<Element<uint8_t>> bytes(Storage storage, int64_t n = 0, int64_t y = 0, int64_t x = 0) const {
    const int64_t size = size_of(storage);
    return Rows<Element<uint8_t>>{static_cast<Element<uint8_t>*>(data), strides.pixel * size}.from(
        0, offset(n, y, x) * size);
  }

  // In elements.
  int64_t offset(int64_t n, int64_t y, int64_t x) const {
    return n * strides.batch + (ring == 0 ? y : y % ring) * strides.row + x * strides.pixel;
  }
};
using InputImage = Image<const void>;
using OutputImage = Image<void>;

struct ConvCall {
  InputImage input;
  OutputImage output;
  InputImage residual;
  void* scratch = nullptr;

  // For methods that multiply floats.
  const void* filters = nullptr;  // Packed.
  Affine prologue;                // Applied to the input, by channel, as it is read.
  int64_t scale_batch_stride = 0;
  const float* bias = nullptr;
  // For those that multiply integers. The images and the epilogue are the call's own.
  const IntegerCall* integers = nullptr;

  // For a float32 result, as in Epilogue.
  Activation activation;
  const float* slopes = nullptr;
  InputImage late_residual;

  template <class T>
  T* scratch_as() const {
    return static_cast<T*>(scratch);
  }
  Epilogue epilogue(int64_t n, int64_t y, int64_t x) const {
    return {bias, residual.pixels(n, y, x), activation, slopes, late_residual.pixels(n, y, x)};
  }
  // Its rows are the output's pixels from that row on.
  IntegerCall integer_call(int64_t n = 0, int64_t y = 0) const {
    IntegerCall call = *integers;
    const Storage result = call.quantized->params.storage;
    call.output = output.bytes(result, n, y);
    if (result == Storage::kFloat32) call.epilogue = epilogue(n, y, 0);
    if (call.quantized->sum) call.quantized_residual = residual.bytes(result, n, y);
    return call;
  }
};

struct ConvProblem {
  ConvShape shape;
  Isa isa = Isa::kScalar;
  int threads = 1;
  bool allows_winograd = true;
  // Plan for run_row(), in place of run().
  bool by_rows = false;
  // Anything but float32 is multiplied in integers.
  Storage input = Storage::kFloat32;

  // For floats.
  bool has_prologue = false;
  bool constant_filters = true;  // Packing then happens only once, and so may allocate.
  bool float16_filters = false;  // They are stored so, and should stay that small.
  bool allows_halves = false;
  // With this, it is multiplied in float16, and the images that are marked hold that. The residuals are as
  // the output is.
  struct Halves {
    bool input;
    bool output;
  };
  std::optional<Halves> halves{};

  // For integers, whose packing decides how they are multiplied, and so comes first: what the packer makes of
  // the filters, once for each name.
  std::function<std::shared_ptr<const IntegerFilters>(std::string_view name, const FilterPacker&)> packed{};

  bool multiplies_floats() const { return input == Storage::kFloat32; }
};

// One method, planned for one problem.
class Convolver {
 public:
  struct Traits {
    const char* method = "";
    int64_t scratch_bytes = 0;
    bool reads_planes = false;         // The input may have a pixel stride of 1, not a channel stride of 1.
    bool reads_many_planes = false;    // Even with more than kMostPlanes.
    bool overwrites_residual = false;  // The output may be the very memory of the residual.

    // For floats. The name covers all that the packing depends on, besides the filters and their shape.
    std::string packing{};
    int64_t packed_floats = 0;
    int64_t first_copy = 0;    // From this float on, the packing is the weights in another order.
    bool float16 = false;      // The packed floats are narrowed to float16 before it runs.
    bool uses_halves = false;  // It multiplies pairs of bfloat16.

    // For integers.
    std::shared_ptr<const IntegerFilters> filters{};
    Storage multiplies =
        Storage::kFloat32;  // What it turns the input into, whose zero point must be cancelled.
  };

  virtual ~Convolver() = default;

  const Traits& traits() const { return traits_; }
  // For floats, from [filter][channel of its group][y][x].
  virtual void pack(const float* /*filters*/, float* /*packed*/, Threads /*threads*/) const {}
  // Fixes the input's strides, before the first run.
  virtual void bind(const ImageStrides& /*input*/) {}
  virtual void run(const ConvCall& call) const = 0;
  // If it was planned `by_rows`: makes one row on this thread, perhaps into a ring. The input may be a ring
  // too, unless the method reads a window through offsets, as the direct one does.
  virtual void run_row(const ConvCall& /*call*/, int64_t /*n*/, int64_t /*y*/) const {}

 protected:
  // The packed filters from this float on.
  const void* filters_from(const ConvCall& call, int64_t index) const {
    return PackedMatrix{.data = call.filters,
                        .encoding = traits_.float16 ? Encoding::kFloat16 : Encoding::kPlain}
        .at(index);
  }
  PackedMatrix matrix_from(const ConvCall& call, int64_t index, int64_t depth, int64_t columns) const {
    return {.data = filters_from(call, index),
            .depth = depth,
            .columns = columns,
            .encoding = traits_.float16 ? Encoding::kFloat16 : Encoding::kPlain};
  }

  Traits traits_;
};

using ConvolverPtr = std::unique_ptr<Convolver>;

// The cheapest method.
ConvolverPtr plan_convolution(const ConvProblem& problem);

// The rest turn other problems into that one.

// Input i adds to output i * stride - pad + tap * dilation, and filters are [channel][filter of its
// group][y][x].
ConvolverPtr plan_transposed(const ConvProblem& problem);
// The same for integers, with one group and no dilation, and without residuals or an activation. It has a
// filter of its own for each of the output's and each phase of the strides, so its filter n belongs to the
// output's n % shape.filters.
ConvolverPtr plan_integer_transposed(const ConvProblem& problem, Storage output);

// Three dimensions, of which the problem has the last two. An image's batch stride is that of its
// slices, which run on evenly from one volume to the next.
ConvolverPtr plan_volume(const ConvProblem& problem, const ConvAxis& depth);

// A float convolver, between an input or an output that is quantised and floats in scratch.
ConvolverPtr with_dequantization(const ConvProblem& problem, ConvolverPtr floats, const QuantParams& input,
                                 const QuantizedEpilogue& output);

// An integer problem with a float32 input, of which each image is quantised and given to what `plan` makes.
ConvolverPtr with_dynamic_range(const ConvProblem& problem, DynamicRange range,
                                const std::function<ConvolverPtr(const ConvProblem&)>& plan);

// Planes cost a cache line for each channel of a patch, which only a few channels can afford.
inline constexpr int64_t kMostPlanes = 7;

// kScratchBytes, in floats.
inline constexpr int64_t kScratchFloats = kScratchBytes / sizeof(float);

}  // namespace marquet::cpu
