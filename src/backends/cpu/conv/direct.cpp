#include <algorithm>
#include <vector>

#include "backends/cpu/conv/methods.hpp"

namespace marquet::cpu {
namespace {

// Pixels that follow each other in the output.
struct PixelRun {
  int64_t n;
  int64_t y;
  int64_t x;
  int64_t count;
};

// The pixels of the output are taken in blocks. Where the input has padding or a prologue, the part that a
// block reads is first staged in scratch, so the product itself never meets an edge.
class DirectConvolver final : public PixelConvolver {
 public:
  DirectConvolver(const ConvProblem& problem, bool narrow)
      : shape_(problem.shape),
        kernels_(product_kernels(problem.isa, problem.allows_halves && shape_.groups == 1, shape_.channels,
                                 shape_.filters)),
        words_(shape_.channels / kernels_.word_values),
        depth_(shape_.taps() * words_ / shape_.groups),
        columns_(shape_.filters / shape_.groups),
        converts_(problem.has_prologue || kernels_.word_values > 1),
        narrow_(narrow) {
    const bool padded = shape_.y.padded() || shape_.x.padded();
    staging_ = padded || (converts_ && shape_.taps() > 1) || (narrow_ && shape_.x.kernel > 1)
                   ? Staging::kRectangle
               : converts_ ? Staging::kPixels
                           : Staging::kNone;
    choose_blocks(problem);
    const char* method = narrow_ ? "conv_narrow" : "conv";
    traits_ = {.method = method,
               .scratch_bytes = checked_mul(staged_floats_, threads_ * sizeof(float)),
               .reads_planes = !converts_ && !narrow_,
               .overwrites_residual = !narrow_,
               .packing = method,
               .packed_floats = narrow_ ? columns_ * shape_.y.kernel * padded_segment()
                                        : shape_.groups * packed_size(kernels_, depth_, columns_),
               .float16 = problem.float16_filters && !narrow_ && kernels_.word_values == 1,
               .uses_halves = kernels_.word_values > 1};
  }

  ConvWork work() const {
    // A tile of one vector has too few sums to hide the latency of a multiply-add.
    constexpr double kOneVectorSlowdown = 1.2;
    const int64_t lanes = kernels_.lanes;
    const int64_t vectors = narrow_ ? columns_ : shape_.groups * divide_up(columns_, lanes);
    const int64_t steps = narrow_ ? shape_.y.kernel * padded_segment() / lanes : depth_;
    const int64_t staged = staging_ == Staging::kRectangle ? shape_.batch * shape_.y.input * shape_.x.input
                           : staging_ == Staging::kPixels  ? shape_.pixels()
                                                           : 0;
    return {.products = times(shape_.pixels(), steps, vectors,
                              !narrow_ && columns_ <= lanes ? kOneVectorSlowdown : 1),
            .filters = times(steps, vectors),
            .inputs = times(staged, shape_.channels) / lanes,
            .outputs = times(shape_.pixels(), vectors),
            .calls = shape_.groups == 1 ? 0 : times(pixel_blocks_, shape_.groups)};
  }

  void pack(const float* filters, float* packed, Threads threads) const override {
    if (narrow_) return pack_narrow(filters, packed);
    for (int64_t g = 0; g < shape_.groups; ++g) {
      const int64_t values = depth_ * kernels_.word_values;
      cpu::pack(kernels_, {filters + g * columns_ * values, values, columns_, 1, values, shape_.taps()},
                packed + g * packed_size(kernels_, depth_, columns_), threads);
    }
  }

  void bind(const ImageStrides& input) override {
    planar_ = input.channel != 1 && shape_.channels > 1;
    read_ = input;
    if (staging_ == Staging::kPixels) read_ = {0, 0, words_, 1};
    if (staging_ == Staging::kRectangle) {
      const int64_t plane = staged_height_ * staged_width_;
      read_ = planar_ ? ImageStrides{plane * words_, staged_width_, 1, plane}
                      : ImageStrides{plane * words_, staged_width_ * words_, words_, 1};
    }
    if (narrow_ || (shape_.taps() == 1 && shape_.groups == 1)) return;
    const int64_t channels = words_ / shape_.groups;
    const bool joins_taps = shape_.x.dilation * read_.pixel == channels;
    run_ = read_.channel != 1 ? 1 : joins_taps ? shape_.x.kernel * channels : channels;
    offsets_.resize(shape_.groups * depth_);
    int64_t* offset = offsets_.data();
    for (int64_t g = 0; g < shape_.groups; ++g) {
      for (int64_t y = 0; y < shape_.y.kernel; ++y) {
        for (int64_t x = 0; x < shape_.x.kernel; ++x) {
          const int64_t tap = y * shape_.y.dilation * read_.row + x * shape_.x.dilation * read_.pixel;
          for (int64_t c = 0; c < channels; ++c) *offset++ = tap + (g * channels + c) * read_.channel;
        }
      }
    }
  }

  void run(const ConvCall& call) const override {
    const int64_t stretch =
        std::min({even_pixels(call.output), even_pixels(call.residual), even_pixels(call.late_residual)});
    Threads(threads_).for_each(pixel_blocks_ * filter_blocks_, [&](int64_t task, int worker) {
      const int64_t block = task % pixel_blocks_;
      const int64_t start = block % blocks_in_period_ * block_pixels_;
      const int64_t first = block / blocks_in_period_ * period_ + start;
      const int64_t count = std::min(block_pixels_, period_ - start);
      const float* patches[kMaxBlockRows];
      float* scratch = call.scratch_as<float>() + worker * staged_floats_;
      const PixelRun pixels = locate(first, count);
      if (staging_ == Staging::kRectangle)
        stage_rectangles(call, pixels, locate(first + count - 1, 1), scratch);
      find_patches(call, pixels, scratch, patches);
      for (int64_t done = 0; done < count;) {
        const int64_t rows = std::min(count - done, stretch - (first + done) % stretch);
        multiply_patches(call, patches + done, locate(first + done, rows), task / pixel_blocks_);
        done += rows;
      }
    });
  }

  void run_row(const ConvCall& call, int64_t n, int64_t y) const override {
    run_pixels(call, n, y, 0, shape_.x.output);
  }

  void run_pixels(const ConvCall& call, int64_t n, int64_t y, int64_t begin, int64_t end) const override {
    const float* patches[kMaxBlockRows];
    for (int64_t x = begin; x < end; x += block_pixels_) {
      const PixelRun run{n, y, x, std::min(block_pixels_, end - x)};
      if (staging_ == Staging::kRectangle)
        stage_rectangles(call, run, {n, y, x + run.count - 1, 1}, call.scratch_as<float>());
      find_patches(call, run, call.scratch_as<float>(), patches);
      multiply_patches(call, patches, run, 0);
    }
  }

 private:
  enum class Staging : uint8_t { kNone, kPixels, kRectangle };

  int64_t padded_segment() const { return round_up(shape_.x.kernel * shape_.channels, kernels_.lanes); }

  void pack_narrow(const float* filters, float* packed) const {
    std::fill_n(packed, traits_.packed_floats, 0.0F);
    for (int64_t filter = 0; filter < columns_; ++filter) {
      for (int64_t c = 0; c < shape_.channels; ++c) {
        for (int64_t y = 0; y < shape_.y.kernel; ++y) {
          float* segment = packed + (filter * shape_.y.kernel + y) * padded_segment();
          for (int64_t x = 0; x < shape_.x.kernel; ++x) {
            segment[x * shape_.channels + c] = read_weight(filters++);
          }
        }
      }
    }
  }

  void choose_blocks(const ConvProblem& problem) {
    const int64_t width = shape_.x.output;
    const int64_t image = shape_.y.output * width;
    int64_t row_bytes = staging_ == Staging::kNone ? 0 : words_ * sizeof(float);
    if (shape_.taps() > 1) {
      row_bytes = words_ * sizeof(float) * std::min(shape_.y.stride, shape_.y.kernel) *
                  std::min(shape_.x.stride, shape_.x.kernel);
    }
    const int64_t all_columns =
        shape_.groups == 1 ? columns_ : shape_.groups * round_up(columns_, kernels_.lanes);
    const Blocking blocking =
        choose_blocking(kernels_, shape_.pixels(), depth_, all_columns, problem.threads, row_bytes);
    threads_ = blocking.threads;
    // With groups, a block of filters is a number of groups.
    block_filters_ = shape_.groups == 1 ? blocking.columns
                                        : divide_up(shape_.groups, divide_up(all_columns, blocking.columns));
    filter_blocks_ = divide_up(shape_.groups == 1 ? columns_ : shape_.groups, block_filters_);
    period_ = shape_.pixels();
    block_pixels_ = problem.by_rows ? std::min(width, blocking.rows) : blocking.rows;
    if (staging_ == Staging::kPixels) staged_floats_ = block_pixels_ * words_;
    if (staging_ == Staging::kRectangle) {
      // Whole images, whole rows of one image, or part of one row.
      int64_t images = 1;
      int64_t rows = shape_.y.output;
      int64_t pixels = width;
      if (block_pixels_ >= image) {
        images = block_pixels_ / image;
      } else if (!problem.by_rows && width <= std::min(2 * block_pixels_, kMaxBlockRows) && rows > 1) {
        const int64_t most = std::min(divide_up(block_pixels_, width), kMaxBlockRows / width);
        rows = divide_up(rows, divide_up(rows, most));
        period_ = image;
      } else {
        rows = 1;
        pixels = divide_up(width, divide_up(width, block_pixels_));
        period_ = width;
      }
      block_pixels_ = images * rows * pixels;
      staged_height_ = shape_.y.reach(rows);
      staged_width_ = shape_.x.reach(pixels);
      staged_floats_ = images * staged_height_ * staged_width_ * words_;
    }
    staged_floats_ = round_up(staged_floats_, kScratchFloats);
    blocks_in_period_ = divide_up(period_, block_pixels_);
    pixel_blocks_ = shape_.pixels() / period_ * blocks_in_period_;
  }

  // How many pixels of an output-shaped image lie evenly spaced: all, one image's or one row's.
  template <class Void>
  int64_t even_pixels(const Image<Void>& image) const {
    if (image.data == nullptr) return shape_.pixels();
    const int64_t width = shape_.x.output;
    if (shape_.y.output > 1 && image.strides.row != width * image.strides.pixel) return width;
    const int64_t pixels = shape_.y.output * width;
    return image.strides.batch == pixels * image.strides.pixel ? shape_.pixels() : pixels;
  }

  PixelRun locate(int64_t pixel, int64_t count) const {
    const int64_t row = pixel / shape_.x.output;
    return {row / shape_.y.output, row % shape_.y.output, pixel % shape_.x.output, count};
  }

  void find_patches(const ConvCall& call, const PixelRun& start, float* scratch,
                    const float** patches) const {
    int64_t count = start.count;
    for (PixelRun run = start; count > 0; count -= run.count, run.x = 0) {
      run.count = std::min(count, shape_.x.output - run.x);
      Rows<const float> from;
      if (staging_ == Staging::kRectangle) {
        from = InputImage{scratch, read_}.pixels(run.n - start.n, (run.y - start.y) * shape_.y.stride, 0);
      } else {
        from = call.input.pixels(run.n, run.y * shape_.y.stride - shape_.y.pad,
                                 run.x * shape_.x.stride - shape_.x.pad);
      }
      from.stride *= shape_.x.stride;
      if (staging_ == Staging::kPixels) {
        stage_pixels(call, run.n, from, run.count, scratch);
        from = {scratch, words_};
        scratch += run.count * words_;
      }
      for (int64_t i = 0; i < run.count; ++i, from.data += from.stride) *patches++ = from.data;
      if (++run.y == shape_.y.output) {
        run.y = 0;
        ++run.n;
      }
    }
  }

  void stage_pixels(const ConvCall& call, int64_t n, Rows<const float> from, int64_t count, float* to) const {
    if (!converts_ && from.stride == words_) {
      std::copy_n(from.data, count * words_, to);
      return;
    }
    Affine affine = call.prologue;
    affine.scale += n * call.scale_batch_stride;
    kernels_.stage(from, {to, words_}, count, shape_.channels, affine);
  }

  void stage_rectangles(const ConvCall& call, const PixelRun& first, const PixelRun& last,
                        float* scratch) const {
    const int64_t top = first.y * shape_.y.stride - shape_.y.pad;
    const int64_t left = first.x * shape_.x.stride - shape_.x.pad;
    const int64_t height = shape_.y.reach(last.y - first.y + 1);
    const int64_t width = shape_.x.reach(last.x - first.x + 1);
    const int64_t begin = std::clamp<int64_t>(-left, 0, width);
    const int64_t end = std::clamp(shape_.x.input - left, begin, width);
    for (int64_t n = first.n; n <= last.n; ++n) {
      for (int64_t plane = 0; plane < (planar_ ? shape_.channels : 1); ++plane) {
        float* to = scratch + (n - first.n) * read_.batch + plane * read_.channel;
        for (int64_t y = top; y < top + height; ++y, to += read_.row) {
          if (y < 0 || y >= shape_.y.input || begin == end) {
            std::fill_n(to, width * read_.pixel, 0.0F);
            continue;
          }
          std::fill_n(to, begin * read_.pixel, 0.0F);
          std::fill(to + end * read_.pixel, to + width * read_.pixel, 0.0F);
          const Rows<const float> from = call.input.pixels(n, y, left + begin);
          if (planar_) {
            std::copy_n(from.data + plane * call.input.strides.channel, end - begin, to + begin);
          } else {
            stage_pixels(call, n, from, end - begin, to + begin * read_.pixel);
          }
        }
      }
    }
  }

  void multiply_patches(const ConvCall& call, const float* const* patches, const PixelRun& at,
                        int64_t filter_block) const {
    const Rows<float> output = call.output.pixels(at.n, at.y, at.x);
    Epilogue epilogue = call.epilogue(at.n, at.y, at.x);
    if (narrow_) {
      kernels_.multiply_narrow({patches, at.count, shape_.y.kernel, shape_.y.dilation * read_.row,
                                shape_.x.kernel * shape_.channels, static_cast<const float*>(call.filters),
                                columns_, call.bias, output});
      epilogue.bias = nullptr;
      return kernels_.finish(output, at.count, columns_, epilogue);
    }
    const auto multiply = [&](int64_t group, int64_t column, int64_t columns) {
      const PackedMatrix filters =
          matrix_from(call, group * packed_size(kernels_, depth_, columns_), depth_, columns_);
      const int64_t filter = group * columns_ + column;
      multiply_block(kernels_, {.a_rows = patches,
                                .a_offsets = offsets_.empty() ? nullptr : &offsets_[group * depth_],
                                .a_depth_stride = read_.channel,
                                .rows = at.count,
                                .b = filters.slice(column, columns),
                                .c = output.from(0, filter),
                                .epilogue = epilogue.from(0, filter),
                                .a_run = run_});
    };
    const int64_t first = filter_block * block_filters_;
    if (shape_.groups == 1) return multiply(0, first, std::min(block_filters_, columns_ - first));
    for (int64_t g = first; g < std::min(first + block_filters_, shape_.groups); ++g)
      multiply(g, 0, columns_);
  }

  ConvShape shape_;
  const GemmKernels& kernels_;
  int64_t words_;  // Of a pixel, as the product reads it.
  int64_t depth_;
  int64_t columns_;  // Of one group.
  bool converts_;    // Whether staging is more than a copy.
  bool narrow_;
  Staging staging_;
  int threads_ = 1;
  int64_t period_ = 0;  // No block of pixels crosses a multiple of this.
  int64_t block_pixels_ = 0;
  int64_t blocks_in_period_ = 0;
  int64_t pixel_blocks_ = 0;
  int64_t block_filters_ = 0;
  int64_t filter_blocks_ = 0;
  int64_t staged_height_ = 0;
  int64_t staged_width_ = 0;
  int64_t staged_floats_ = 0;
  bool planar_ = false;
  ImageStrides read_;             // Of the image that the product reads: the input, or its staged part.
  std::vector<int64_t> offsets_;  // Of a patch's elements, for each group; none for a plain matrix.
  int64_t run_ = 1;               // As BlockProduct::a_run.
};

}  // namespace

std::optional<ConvWork> count_direct(const ConvProblem& problem) {
  // A pipeline's depthwise layers read rings of rows, which offsets can't follow.
  if (problem.by_rows && problem.shape.depthwise()) return std::nullopt;
  return DirectConvolver(problem, false).work();
}

ConvolverPtr plan_direct(const ConvProblem& problem) {
  return std::make_unique<DirectConvolver>(problem, false);
}

std::optional<ConvWork> count_narrow(const ConvProblem& problem) {
  const ConvShape& shape = problem.shape;
  if (shape.groups > 1 || shape.filters > gemm_kernels(problem.isa).lanes ||
      (shape.x.kernel > 1 && shape.x.dilation > 1))
    return std::nullopt;
  return DirectConvolver(problem, true).work();
}

ConvolverPtr plan_narrow(const ConvProblem& problem) {
  return std::make_unique<DirectConvolver>(problem, true);
}

std::unique_ptr<PixelConvolver> plan_pixels(const ConvShape& shape, Isa isa) {
  return std::make_unique<DirectConvolver>(ConvProblem{.shape = shape, .isa = isa, .by_rows = true}, false);
}

}  // namespace marquet::cpu
