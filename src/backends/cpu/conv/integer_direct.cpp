#include <algorithm>
#include <vector>

#include "backends/cpu/conv/integer_convolution.hpp"

namespace marquet::cpu {
namespace {

constexpr int64_t kMostBlockPixels = 384;
// The sums that go from the product to its finish at a time: 12 KiB.
constexpr int64_t kSums = 3072;

// A pointwise convolution's pixels are one long row.
ConvShape flattened(ConvShape shape) {
  const auto plain = [](const ConvAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.pad == 0 && axis.input == axis.output;
  };
  if (plain(shape.y) && plain(shape.x)) {
    shape.x.input = shape.x.output = shape.pixels();
    shape.batch = shape.y.input = shape.y.output = 1;
  }
  return shape;
}

// A product whose rows are the input's patches. They are read where they lie if the form can take them as
// they are, and otherwise from a staged copy of what a block needs.
class DirectConvolver final : public IntegerConvolver {
 public:
  DirectConvolver(const IntegerProblem& problem, std::shared_ptr<const IntegerFilters> packed)
      : shape_(flattened(problem.shape)),
        kernels_(integer_gemm_kernels(problem.isa)),
        form_(*packed->form),
        input_(problem.input),
        columns_(shape_.filters / shape_.groups) {
    method = "conv";
    filters = std::move(packed);
    multiplies = form_.input;
    stages_ = input_ != form_.input || shape_.y.padded() || shape_.x.padded() || shape_.y.pad < 0 ||
              shape_.x.pad < 0 || shape_.channels / shape_.groups % form_.unit != 0;
    choose_blocks(problem.threads);
    if (stages_) staged_bytes_ = blocks_.staged_bytes(form_.input);
    scratch_bytes = checked_mul(staged_bytes_, threads_);
  }

  void bind(int64_t pixel_stride) override {
    const int64_t size = size_of(form_.input);
    pixel_stride_ = stages_ ? shape_.channels * size : pixel_stride;
    row_stride_ = pixel_stride_ * (stages_ ? blocks_.staged_x() : shape_.x).input;
    const int64_t channels = shape_.channels / shape_.groups;
    const PatchRuns runs(shape_, form_.unit);
    offsets_.resize(filters->steps);
    int64_t* offset = offsets_.data();
    for (int64_t tap = 0; tap < shape_.taps(); tap += runs.taps) {
      int64_t pixel = tap / shape_.x.kernel * shape_.y.dilation * row_stride_ +
                      tap % shape_.x.kernel * shape_.x.dilation * pixel_stride_;
      for (int64_t step = 0, channel = 0; step < runs.steps; ++step, channel += form_.unit) {
        for (; channel >= channels; channel -= channels) pixel += pixel_stride_;
        *offset++ = pixel + channel * size;
      }
    }
  }

  void run(const IntegerCall& call) const override {
    Threads(threads_).for_each(blocks_.count() * parts_, [&](int64_t task, int worker) {
      const PixelBlocks::Block block = blocks_[task % blocks_.count()];
      const uint8_t* patches[kMostBlockPixels];
      find_patches(call, block, call.scratch + worker * staged_bytes_, patches);
      const int64_t pixel = (block.n * shape_.y.output + block.y) * shape_.x.output + block.x;
      const int64_t count = block.rows * block.pixels;
      const int64_t first = task / blocks_.count() * part_;
      if (shape_.groups == 1)
        return multiply(call, patches, pixel, count, 0, first, std::min(first + part_, columns_));
      const int64_t group_bytes = shape_.channels / shape_.groups * size_of(form_.input);
      for (int64_t g = first; g < std::min(first + part_, shape_.groups); ++g) {
        for (int64_t i = 0; i < count; ++i) patches[i] += (g == first ? first : 1) * group_bytes;
        multiply(call, patches, pixel, count, g, 0, columns_);
      }
    });
  }

 private:
  void choose_blocks(int threads) {
    const int64_t vectors = shape_.groups * divide_up(columns_, kernels_.lanes);
    const int64_t weight_bytes = vectors * kernels_.lanes * filters->steps * form_.unit * form_.weight_bytes;
    // With few pixels the time goes into reading the weights. Finishing costs about three steps.
    threads_ = threads_worth(
        static_cast<double>(std::max<int64_t>(shape_.pixels(), 3)) * vectors * (filters->steps + 3), threads);
    const int64_t pixel_bytes = shape_.channels * size_of(form_.input) *
                                std::min(shape_.y.stride, shape_.y.kernel) *
                                std::min(shape_.x.stride, shape_.x.kernel);
    // Weights that stay in the cache let short blocks pass by. Others are read once a block, so those are
    // tall.
    const CacheSizes caches = cache_sizes();
    const int64_t budget = weight_bytes <= caches.l2 / 4 ? caches.l1 : caches.l2 / 2;
    const int64_t most = std::clamp<int64_t>(budget / pixel_bytes, 48, kMostBlockPixels);
    // Each thread reads all of whichever side is not divided.
    const int64_t units = shape_.groups == 1 ? divide_up(columns_, kernels_.panel) : shape_.groups;
    const bool divides_filters = units >= threads_ && shape_.filters > 2 * shape_.pixels();
    blocks_ = PixelBlocks(shape_, most, divides_filters ? 1 : threads_);
    const int64_t wanted = divides_filters ? threads_ : divide_up(threads_, blocks_.count());
    const int64_t share = divide_up(units, wanted);
    parts_ = divide_up(units, share);
    part_ = shape_.groups == 1 ? share * kernels_.panel : share;
  }

  void find_patches(const IntegerCall& call, const PixelBlocks::Block& block, uint8_t* scratch,
                    const uint8_t** patches) const {
    const uint8_t* row = scratch;
    if (stages_) {
      blocks_.stage(call, input_, block, form_.input, scratch);
    } else {
      row = call.input.data + (block.n * shape_.y.input + block.y * shape_.y.stride) * row_stride_ +
            block.x * shape_.x.stride * pixel_stride_;
    }
    const int64_t down = (stages_ ? blocks_.staged_y() : shape_.y).stride * row_stride_;
    const int64_t across = (stages_ ? blocks_.staged_x() : shape_.x).stride * pixel_stride_;
    for (int64_t y = 0; y < block.rows; ++y) {
      for (int64_t x = 0; x < block.pixels; ++x) *patches++ = row + y * down + x * across;
    }
  }

  // The columns of one group from `begin` up to `end`.
  void multiply(const IntegerCall& call, const uint8_t* const* patches, int64_t pixel, int64_t count,
                int64_t group, int64_t begin, int64_t end) const {
    alignas(64) int32_t sums[kSums];
    const int64_t lanes = kernels_.lanes;
    const int64_t widest = count <= 12 ? 256 : 64;
    const int64_t vector_bytes = lanes * filters->steps * form_.unit * form_.weight_bytes;
    IntegerProduct product{};
    product.a_offsets = offsets_.data();
    product.steps = filters->steps;
    product.extra_steps = filters->extra_steps.data();
    product.extra_weights = filters->extra_weights.data();
    for (int64_t n = begin; n < end; n += widest) {
      const int64_t columns = std::min(widest, end - n);
      const int64_t vector = group * divide_up(columns_, lanes) + n / lanes;
      const int64_t filter = group * columns_ + n;
      product.vectors = divide_up(columns, lanes);
      product.b = call.panels + vector * vector_bytes;
      product.initial = call.initial + filter;
      if (!filters->extra_steps.empty()) product.extra_starts = &filters->extra_starts[vector];
      product.sums = {sums, product.vectors * lanes};
      const int64_t tallest = kSums / product.sums.stride / 12 * 12;
      for (int64_t done = 0; done < count; done += product.rows) {
        product.a_rows = patches + done;
        product.rows = std::min(tallest, count - done);
        form_.multiply(product);
        call.finish({sums, product.sums.stride}, pixel + done, filter, {product.rows, columns});
      }
    }
  }

  ConvShape shape_;
  const IntegerKernels& kernels_;
  const ProductForm& form_;
  Storage input_;
  int64_t columns_;  // Of one group.
  bool stages_ = false;
  int threads_ = 1;
  PixelBlocks blocks_;
  int64_t part_ = 0;  // The columns that a task takes or, with groups, the groups.
  int64_t parts_ = 1;
  int64_t staged_bytes_ = 0;
  // Of the image that the product reads: the input, or its staged part.
  int64_t pixel_stride_ = 0;
  int64_t row_stride_ = 0;
  std::vector<int64_t> offsets_;
};

}  // namespace

std::unique_ptr<IntegerConvolver> plan_integer_direct(const IntegerProblem& problem) {
  const IntegerKernels& kernels = integer_gemm_kernels(problem.isa);
  if (problem.source == nullptr) {
    auto filters = std::make_shared<IntegerFilters>();
    filters->form = &kernels.wide;
    filters->steps = divide_up(problem.shape.channels, kernels.wide.unit);
    return std::make_unique<DirectConvolver>(problem, std::move(filters));
  }
  const auto pack = [&] {
    const ProductForm& form = choose_form(kernels, problem.input, problem.shape, *problem.source);
    return pack_filters(kernels, form, problem.shape, *problem.source);
  };
  return std::make_unique<DirectConvolver>(
      problem, problem.packed(size_of(problem.input) == 1 ? "panels" : "panels for 16 bits", pack));
}

}  // namespace marquet::cpu
