#include "backends/cpu/microkernels/depthwise.hpp"

#include <algorithm>
#include <vector>

#include "backends/cpu/common/task_grid.hpp"
#include "backends/cpu/conv/depthwise_volume.hpp"
#include "backends/cpu/conv/methods.hpp"
#include "backends/cpu/float16/convolutions.hpp"

namespace marquet::cpu {
namespace {

constexpr int64_t kMaxKernelHeight = 64;

// Whether groups are of a few channels that the kernel can turn within a vector.
bool has_small_groups(const ConvShape& shape, int64_t lanes) {
  return shape.groups > 1 && shape.filters == shape.channels &&
         lanes % (shape.channels / shape.groups) == 0 && shape.x.kernel == 3 && shape.x.stride <= 2 &&
         shape.x.dilation == 1;
}

// `T` is the element of the images and the packed filters.
template <class T>
class DepthwiseConvolver final : public Convolver {
 public:
  using RowKernel = void(const DepthwiseRow<T>& row);

  // With a depth, the problem's batch counts output slices, and its window has the rows of all the depth's
  // taps.
  DepthwiseConvolver(const ConvProblem& problem, RowKernel* convolve_row, std::optional<ConvAxis> depth = {})
      : shape_(problem.shape),
        depth_(depth),
        gemm_(gemm_kernels(problem.isa)),
        convolve_row_(convolve_row),
        finish_(finisher<T>(problem.isa)),
        lanes_(kHasHalves ? kHalfLanes : gemm_.lanes),
        multiplier_(shape_.filters / shape_.channels),
        group_(shape_.channels / shape_.groups),
        rows_(shape_.batch * shape_.y.output) {
    const int64_t vectors = divide_up(shape_.filters, lanes_);
    // Loading and storing a result take as long as this many taps.
    constexpr int64_t kOutputTaps = 8;
    threads_ =
        threads_worth(times(shape_.pixels(), vectors, shape_.taps() * group_ + kOutputTaps), problem.threads);
    row_blocks_ = std::min<int64_t>(rows_, threads_ == 1 ? 1 : kTasksPerThread * threads_);
    block_channels_ = divide_up(vectors, divide_up(threads_, row_blocks_)) * lanes_;
    const char* method = group_ == 1 ? "depthwise" : "conv_small_groups";
    traits_ = {.method = method,
               .scratch_bytes = checked_mul(repeated_floats(), sizeof(T)),
               .packing = std::string(method) + (kHasHalves ? "_f16" : ""),
               .packed_floats = shape_.taps() * group_ * vectors * lanes_,
               .float16 = kHasHalves};
  }

  ConvWork work() const {
    const int64_t vectors = divide_up(shape_.filters, lanes_);
    // Channels are repeated one float at a time.
    return {.products = times(shape_.pixels(), vectors, shape_.taps() * group_),
            .inputs = times(repeated_floats()),
            .outputs = times(shape_.pixels(), vectors),
            .calls = times(rows_, vectors)};
  }

  void pack(const float* filters, float* packed, Threads) const override {
    if (group_ > 1 || kHasHalves) return pack_groups(filters, packed);
    const int64_t taps = shape_.taps();
    for (int64_t c = 0; c < shape_.filters; c += lanes_) {
      gemm_.pack_panel({filters + c * taps, taps, std::min<int64_t>(lanes_, shape_.filters - c), 1, taps},
                       packed + c * taps);
    }
  }

  void bind(const ImageStrides& input) override {
    if (depth_) zeros_.resize((shape_.x.input - 1) * input.pixel + shape_.channels);
  }

  void run(const ConvCall& call) const override {
    const InputImage input =
        multiplier_ == 1 ? call.input : repeat_channels(call.input, call.scratch_as<T>());
    Threads(threads_).for_each(
        row_blocks_ * divide_up(shape_.filters, block_channels_), [&](int64_t task, int) {
          const int64_t block = task % row_blocks_;
          convolve(call, input, rows_ * block / row_blocks_, rows_ * (block + 1) / row_blocks_,
                   task / row_blocks_ * block_channels_);
        });
  }

  // Only without a multiplier.
  void run_row(const ConvCall& call, int64_t n, int64_t y) const override {
    convolve(call, call.input, n * shape_.y.output + y, n * shape_.y.output + y + 1, 0);
  }

 private:
  static constexpr bool kHasHalves = std::is_same_v<T, Half>;

  int64_t repeated_floats() const {
    return multiplier_ == 1 ? 0 : checked_mul(shape_.batch * shape_.y.input * shape_.x.input, shape_.filters);
  }

  void pack_groups(const float* filters, float* packed) const {
    const int64_t width = shape_.x.kernel;
    std::fill_n(packed, traits_.packed_floats, 0.0F);
    for (int64_t filter = 0; filter < shape_.filters; ++filter) {
      float* lane = packed + filter / lanes_ * lanes_ * shape_.taps() * group_ + filter % lanes_;
      for (int64_t c = 0; c < group_; ++c) {
        const int64_t turn = c ^ filter % group_;
        for (int64_t tap = 0; tap < shape_.taps(); ++tap) {
          lane[((tap / width * group_ + turn) * width + tap % width) * lanes_] = read_weight(filters++);
        }
      }
    }
  }

  InputImage repeat_channels(const InputImage& input, T* scratch) const {
    const int64_t row_floats = shape_.x.input * shape_.filters;
    Threads(threads_).for_each(shape_.batch * shape_.y.input, [&](int64_t row, int) {
      Rows<const T> from = input.pixels<T>(row / shape_.y.input, row % shape_.y.input, 0);
      T* to = scratch + row * row_floats;
      for (int64_t x = 0; x < shape_.x.input; ++x, from.data += from.stride) {
        for (int64_t c = 0; c < shape_.channels; ++c) to = std::fill_n(to, multiplier_, from.data[c]);
      }
    });
    return {scratch, {shape_.y.input * row_floats, row_floats, shape_.filters}};
  }

  // Null for a row in the padding.
  const T* row_under(const InputImage& input, int64_t n, int64_t y, int64_t tap) const {
    if (depth_) {
      const int64_t height = shape_.y.kernel / depth_->kernel;
      const int64_t z = n % depth_->output * depth_->stride - depth_->pad + tap / height * depth_->dilation;
      if (z < 0 || z >= depth_->input) return nullptr;
      n = n / depth_->output * depth_->input + z;
      tap %= height;
    }
    const int64_t source = y * shape_.y.stride - shape_.y.pad + tap * shape_.y.dilation;
    return source < 0 || source >= shape_.y.input ? nullptr : input.pixels<T>(n, source, 0).data;
  }

  void convolve(const ConvCall& call, const InputImage& input, int64_t first_row, int64_t end_row,
                int64_t channel) const {
    const bool in_registers =
        call.residual.data == nullptr && call.late_residual.data == nullptr &&
        (call.activation.kind == Activation::Kind::kNone || call.activation.kind == Activation::Kind::kClamp);
    const T* rows[kMaxKernelHeight];
    DepthwiseRow<T> row{};
    row.rows = rows;
    row.pixel_stride = input.strides.pixel;
    row.width = shape_.x.input;
    row.channels = std::min(block_channels_, shape_.filters - channel);
    row.group = group_;
    row.taps = shape_.taps() * group_;
    row.kernel_width = shape_.x.kernel;
    row.stride = shape_.x.stride;
    row.dilation = shape_.x.dilation;
    row.pad_left = shape_.x.pad;
    row.output_width = shape_.x.output;
    row.bias = call.bias == nullptr ? nullptr : call.bias + channel;
    if (in_registers) row.bounds = bounds_of(call.activation);
    for (int64_t index = first_row; index < end_row; ++index) {
      const int64_t n = index / shape_.y.output;
      const int64_t y = index % shape_.y.output;
      row.row_count = 0;
      row.filters = static_cast<const T*>(call.filters) + channel * row.taps;
      // Padding is skipped at the window's ends. In a volume, it may also lie between two slices' rows.
      for (int64_t tap = 0, first = 0; tap < shape_.y.kernel; ++tap) {
        const T* source = row_under(input, n, y, tap);
        if (source == nullptr) continue;
        if (row.row_count == 0) row.filters += (first = tap) * group_ * row.kernel_width * lanes_;
        while (row.row_count < tap - first) rows[row.row_count++] = zeros_.data();
        rows[row.row_count++] = source + channel;
      }
      row.output = call.output.pixels<T>(n, y, 0).from(0, channel);
      convolve_row_(row);
      if (in_registers) continue;
      EpilogueFor<T> rest = epilogue_at<T>(call, n, y, 0).from(0, channel);
      rest.bias = nullptr;
      finish_(row.output, row.output_width, row.channels, rest);
    }
  }

  ConvShape shape_;
  std::optional<ConvAxis> depth_;
  std::vector<T> zeros_;  // A row of them, for a volume.
  const GemmKernels& gemm_;
  RowKernel* convolve_row_;
  decltype(finisher<T>({})) finish_;
  int64_t lanes_;
  int64_t multiplier_;
  int64_t group_;
  int64_t rows_;
  int threads_ = 1;
  int64_t row_blocks_ = 1;
  int64_t block_channels_ = 0;
};

}  // namespace

std::optional<ConvWork> count_depthwise(const ConvProblem& problem) {
  const ConvShape& shape = problem.shape;
  const int64_t lanes = gemm_kernels(problem.isa).lanes;
  // A channel with a vector of filters to itself is better off as a group.
  const bool is_depthwise = shape.depthwise() && shape.filters / shape.channels < lanes;
  if (!(is_depthwise || has_small_groups(shape, lanes)) || shape.y.kernel > kMaxKernelHeight)
    return std::nullopt;
  return DepthwiseConvolver<float>(problem, nullptr).work();
}

ConvolverPtr plan_depthwise(const ConvProblem& problem) {
  return std::make_unique<DepthwiseConvolver<float>>(problem, depthwise_kernels(problem.isa).convolve_row);
}

ConvolverPtr plan_depthwise_volume(const ConvProblem& problem, const ConvAxis& depth) {
  ConvProblem tall = problem;
  tall.shape.batch *= depth.output;
  tall.shape.y.kernel *= depth.kernel;
  const ConvShape& shape = tall.shape;
  if (!shape.depthwise() || shape.filters != shape.channels || shape.y.kernel > kMaxKernelHeight)
    return nullptr;
  return std::make_unique<DepthwiseConvolver<float>>(tall, depthwise_kernels(problem.isa).convolve_row,
                                                     depth);
}

bool has_half_depthwise(const ConvShape& shape) {
  return (shape.depthwise() || has_small_groups(shape, kHalfLanes)) && shape.y.kernel <= kMaxKernelHeight &&
         shape.taps() * shape.channels / shape.groups <= kLongestHalfSum;
}

ConvolverPtr plan_half_depthwise(const ConvProblem& problem) {
  return std::make_unique<DepthwiseConvolver<Half>>(problem,
                                                    float16_kernels(problem.isa)->convolve_depthwise_row);
}

}  // namespace marquet::cpu
