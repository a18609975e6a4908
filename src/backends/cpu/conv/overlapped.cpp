#include "backends/cpu/conv/overlapped.hpp"

#include <algorithm>

#include "backends/cpu/conv/methods.hpp"
#include "backends/cpu/conv/overlap_add.hpp"
#include "base/message.hpp"

namespace marquet::cpu {
namespace {

// There is a matrix for each group and each tap of the depth: the group's channels by [y][x][filter].
class OverlappedConvolver final : public Convolver {
 public:
  OverlappedConvolver(const ConvProblem& problem, const ConvAxis& depth)
      : shape_(by_slices(problem.shape, depth)),
        depth_(depth),
        kernels_(gemm_kernels(problem.isa)),
        channels_(shape_.channels / shape_.groups),
        filters_(shape_.filters / shape_.groups),
        columns_(shape_.taps() * filters_),
        matrix_floats_(packed_size(kernels_, channels_, columns_)),
        threads_(threads_worth(times(problem.shape.batch, depth.input, shape_.y.input, shape_.x.input,
                                     depth.kernel * shape_.groups, matrix_floats_ / kernels_.lanes),
                               problem.threads)),
        adder_(problem.isa, shape_, threads_) {
    // Patches stay in the first cache, unless the filters are too large to be read for so few.
    const auto [l1, l2] = cache_sizes();
    const int64_t budget = matrix_floats_ * int64_t{sizeof(float)} <= l1 ? l1 / 2 : l2 / 4;
    block_ = std::clamp(budget / int64_t{sizeof(float)} / columns_, kLeastBlockRows, kMaxBlockRows);
    worker_floats_ =
        round_up(checked_mul(std::min(block_, shape_.y.input * shape_.x.input), columns_), kScratchFloats);
    traits_ = {.method = "conv_overlap_add",
               .scratch_bytes = checked_mul(worker_floats_, threads_ * sizeof(float)),
               .reads_planes = true,
               .reads_many_planes = columns_ <= kMostStridedPanels * kernels_.panel,
               .packing = formatted("conv_overlap_add {}", depth.kernel),
               .packed_floats = checked_mul(depth.kernel * shape_.groups, matrix_floats_),
               .float16 = problem.float16_filters};
  }

  void pack(const float* filters, float* packed, Threads threads) const override {
    const int64_t taps = shape_.taps();
    const int64_t padded = round_up(columns_, kernels_.lanes);
    const int64_t filter_stride = depth_.kernel * taps;
    packing_threads(traits_.packed_floats, threads)
        .for_each(shape_.channels * depth_.kernel, [&](int64_t task, int) {
          const int64_t channel = task / depth_.kernel;
          const int64_t z = task % depth_.kernel;
          const int64_t k = channel % channels_;
          const float* const first = filters + channel * filters_ * filter_stride + z * taps;
          float* const matrix = packed + (channel / channels_ * depth_.kernel + z) * matrix_floats_;
          for (int64_t n = 0, tap = 0, filter = 0; n < columns_; n += kernels_.panel) {
            const int64_t width = std::min<int64_t>(kernels_.panel, padded - n);
            float* to = matrix + n * channels_ + k * width;
            float* const end = to + width;
            for (int64_t left = std::min(width, columns_ - n); left > 0;) {
              const int64_t run = std::min(left, filters_ - filter);
              const float* from = first + filter * filter_stride + tap;
              for (int64_t i = 0; i < run; ++i) *to++ = read_weight(from + i * filter_stride);
              left -= run;
              filter = filter + run == filters_ ? 0 : filter + run;
              tap += filter == 0 ? 1 : 0;
            }
            std::fill(to, end, 0.0F);
          }
        });
  }

  void run(const ConvCall& call) const override {
    Threads(threads_).for_each(shape_.batch * adder_.bands(), [&](int64_t task, int worker) {
      const int64_t slice = task / adder_.bands();
      const Band band{.image = call.output.pixels(slice, 0, 0).data,
                      .pixels = adder_.band(task % adder_.bands()),
                      .row_stride = call.output.strides.row,
                      .pixel_stride = call.output.strides.pixel};
      start(call, slice, band.pixels);
      for (int64_t tap = 0; tap < depth_.kernel; ++tap) {
        const int64_t z = patch_at(depth_, slice % depth_.output, tap);
        if (z < 0) continue;
        add_slice(call, slice / depth_.output * depth_.input + z, tap, band,
                  call.scratch_as<float>() + worker * worker_floats_);
      }
      finish(call, slice, band.pixels);
    });
  }

 private:
  // Reading planes for so many panels costs less than transposing them first.
  static constexpr int64_t kMostStridedPanels = 4;

  static ConvShape by_slices(ConvShape shape, const ConvAxis& depth) {
    shape.batch *= depth.output;
    return shape;
  }

  // Sets the pixels to the bias.
  void start(const ConvCall& call, int64_t slice, const Rectangle& pixels) const {
    const int64_t filters = shape_.filters;
    const bool is_dense = call.output.strides.pixel == filters;
    const int64_t run = is_dense ? pixels.x.size() * filters : filters;
    for (int64_t y = pixels.y.begin; y < pixels.y.end; ++y) {
      for (int64_t x = pixels.x.begin; x < pixels.x.end; x += run / filters) {
        float* to = call.output.pixels(slice, y, x).data;
        if (call.bias == nullptr) {
          std::fill_n(to, run, 0.0F);
          continue;
        }
        std::copy_n(call.bias, filters, to);
        for (int64_t done = filters; done < run; done *= 2)
          std::copy_n(to, std::min(done, run - done), to + done);
      }
    }
  }

  // In blocks of whole rows, or of parts of one.
  void add_slice(const ConvCall& call, int64_t slice, int64_t tap, const Band& band, float* room) const {
    const auto [ys, xs] = adder_.patches_over(band.pixels);
    if (xs.size() == 0) return;
    const int64_t height = std::max<int64_t>(block_ / xs.size(), 1);
    const int64_t width = divide_up(xs.size(), divide_up(xs.size(), block_));
    for (int64_t y = ys.begin; y < ys.end; y += height) {
      for (int64_t x = xs.begin; x < xs.end; x += width) {
        const Rectangle places{.y = {y, std::min(y + height, ys.end)}, .x = {x, std::min(x + width, xs.end)}};
        add_block(call, slice, tap, places, band, room);
      }
    }
  }

  void add_block(const ConvCall& call, int64_t slice, int64_t tap, const Rectangle& places, Band band,
                 float* room) const {
    const float* pixels[kMaxBlockRows];
    int64_t count = 0;
    for (int64_t y = places.y.begin; y < places.y.end; ++y) {
      const Rows<const float> row = call.input.pixels(slice, y, 0);
      for (int64_t x = places.x.begin; x < places.x.end; ++x) pixels[count++] = row.data + x * row.stride;
    }
    for (int64_t group = 0; group < shape_.groups; ++group, band.image += filters_) {
      multiply_block(kernels_, {.a_rows = pixels,
                                .a_offsets = nullptr,
                                .a_depth_stride = call.input.strides.channel,
                                .rows = count,
                                .b = matrix_from(call, (group * depth_.kernel + tap) * matrix_floats_,
                                                 channels_, columns_),
                                .c = {room, columns_},
                                .epilogue = {}});
      adder_.add({.data = room,
                  .places = places,
                  .row_stride = places.x.size() * columns_,
                  .patch_stride = columns_,
                  .tap_stride = filters_},
                 filters_, band);
      for (int64_t i = 0; group + 1 < shape_.groups && i < count; ++i)
        pixels[i] += channels_ * call.input.strides.channel;
    }
  }

  void finish(const ConvCall& call, int64_t slice, const Rectangle& pixels) const {
    const auto is_dense = [&](const auto& image) {
      return image.data == nullptr || image.strides.pixel == shape_.filters;
    };
    // A row of pixels fills vectors even if one pixel doesn't.
    const bool joins = call.slopes == nullptr && is_dense(call.output) && is_dense(call.residual) &&
                       is_dense(call.late_residual);
    for (int64_t y = pixels.y.begin; y < pixels.y.end; ++y) {
      Epilogue epilogue = call.epilogue(slice, y, pixels.x.begin);
      epilogue.bias = nullptr;
      kernels_.finish(call.output.pixels(slice, y, pixels.x.begin), joins ? 1 : pixels.x.size(),
                      (joins ? pixels.x.size() : 1) * shape_.filters, epilogue);
    }
  }

  ConvShape shape_;  // Its batch counts the output's slices.
  ConvAxis depth_;
  const GemmKernels& kernels_;
  int64_t channels_;  // These three are a group's.
  int64_t filters_;
  int64_t columns_;
  int64_t matrix_floats_;
  int threads_;
  OverlapAdder adder_;
  int64_t block_ = 0;  // The most pixels in one product.
  int64_t worker_floats_ = 0;
};

}  // namespace

bool prefers_overlapping(const ConvProblem& problem) {
  // With fewer channels, adding a patch takes longer than making it.
  constexpr int64_t kLeastChannels = 4;
  const ConvShape& shape = problem.shape;
  if (problem.halves) return false;
  if (has_many_phases(shape)) return true;
  if (shape.groups > 1 && shape.channels / shape.groups < kLeastChannels) return false;
  // Computed filters are packed on each run, which for phases takes two passes.
  return shape.filters / shape.groups < gemm_kernels(problem.isa).lanes || !problem.constant_filters;
}

ConvolverPtr plan_overlapped(const ConvProblem& problem, const ConvAxis& depth) {
  return std::make_unique<OverlappedConvolver>(problem, depth);
}

}  // namespace marquet::cpu
