#include <algorithm>
#include <vector>

#include "backends/cpu/conv/methods.hpp"
#include "backends/cpu/conv/pixel_blocks.hpp"

namespace marquet::cpu {
namespace {

constexpr int64_t kLeastBlockPixels = 48;
constexpr int64_t kMostBlockPixels = 384;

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
class IntegerDirectConvolver final : public Convolver {
 public:
  IntegerDirectConvolver(const ConvProblem& problem, std::shared_ptr<const IntegerFilters> packed)
      : shape_(flattened(problem.shape)),
        kernels_(integer_gemm_kernels(problem.isa)),
        form_(*packed->form),
        input_(problem.input),
        columns_(shape_.filters / shape_.groups) {
    traits_.method = "conv";
    traits_.filters = std::move(packed);
    traits_.multiplies = form_.input;
    stages_ = input_ != form_.input || shape_.y.padded() || shape_.x.padded() || shape_.y.pad < 0 ||
              shape_.x.pad < 0 || shape_.channels / shape_.groups % form_.unit != 0;
    choose_blocks(problem.threads);
    if (stages_) staged_bytes_ = blocks_.staged_bytes(form_.input);
    traits_.scratch_bytes = checked_mul(staged_bytes_, threads_);
  }

  void bind(const ImageStrides& input) override {
    const int64_t size = size_of(form_.input);
    pixel_stride_ = (stages_ ? shape_.channels : input.pixel) * size;
    row_stride_ = pixel_stride_ * (stages_ ? blocks_.staged_x() : shape_.x).input;
    const int64_t channels = shape_.channels / shape_.groups;
    const PatchRuns runs(shape_, form_.unit);
    offsets_.resize(traits_.filters->steps);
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

  void run(const ConvCall& call) const override {
    const IntegerCall integers = call.integer_call();
    Threads(threads_).for_each(blocks_.count() * parts_, [&](int64_t task, int worker) {
      const PixelBlock block = blocks_[task % blocks_.count()];
      const uint8_t* patches[kMostBlockPixels];
      find_patches(call, block, call.scratch_as<uint8_t>() + worker * staged_bytes_, patches);
      const int64_t pixel = (block.n * shape_.y.output + block.y) * shape_.x.output + block.x;
      const int64_t count = block.rows * block.pixels;
      const int64_t first = task / blocks_.count() * part_;
      if (shape_.groups == 1)
        return multiply(integers, patches, pixel, count, 0, first, std::min(first + part_, columns_));
      const int64_t group_bytes = shape_.channels / shape_.groups * size_of(form_.input);
      for (int64_t g = first; g < std::min(first + part_, shape_.groups); ++g) {
        for (int64_t i = 0; i < count; ++i) patches[i] += (g == first ? first : 1) * group_bytes;
        multiply(integers, patches, pixel, count, g, 0, columns_);
      }
    });
  }

 private:
  void choose_blocks(int threads) {
    const int64_t vectors = shape_.groups * divide_up(columns_, kernels_.lanes);
    const int64_t weight_bytes =
        vectors * kernels_.lanes * traits_.filters->steps * form_.unit * form_.weight_bytes;
    // Finishing a sum takes as long as this many steps.
    constexpr int64_t kFinishSteps = 3;
    threads_ = threads_worth(
        product_operations(shape_.pixels(), traits_.filters->steps + kFinishSteps, vectors), threads);
    const int64_t pixel_bytes = shape_.channels * size_of(form_.input) *
                                std::min(shape_.y.stride, shape_.y.kernel) *
                                std::min(shape_.x.stride, shape_.x.kernel);
    // Weights that stay in the cache let short blocks pass by. Others are read once a block, so those are
    // tall.
    const CacheSizes caches = cache_sizes();
    const int64_t budget = weight_bytes <= caches.l2 / 4 ? caches.l1 : caches.l2 / 2;
    const int64_t most = std::clamp<int64_t>(budget / pixel_bytes, kLeastBlockPixels, kMostBlockPixels);
    // Each thread reads all of whichever side is not divided.
    const int64_t units = shape_.groups == 1 ? divide_up(columns_, kernels_.panel) : shape_.groups;
    const bool divides_filters = units >= threads_ && shape_.filters > 2 * shape_.pixels();
    blocks_ = PixelBlocks(shape_, most, divides_filters ? 1 : threads_);
    const int64_t wanted = divides_filters ? threads_ : divide_up(threads_, blocks_.count());
    const int64_t share = divide_up(units, wanted);
    parts_ = divide_up(units, share);
    part_ = shape_.groups == 1 ? share * kernels_.panel : share;
  }

  void find_patches(const ConvCall& call, const PixelBlock& block, uint8_t* scratch,
                    const uint8_t** patches) const {
    const uint8_t* row = scratch;
    if (stages_) {
      blocks_.stage(call, input_, block, form_.input, scratch);
    } else {
      row = call.input.bytes(input_).data +
            (block.n * shape_.y.input + block.y * shape_.y.stride) * row_stride_ +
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
    multiply_block(kernels_, call,
                   {.a_rows = patches,
                    .a_offsets = offsets_.data(),
                    .filters = *traits_.filters,
                    .panels = static_cast<const uint8_t*>(traits_.filters->panels.get()),
                    .first_vector = group * divide_up(columns_, kernels_.lanes) + begin / kernels_.lanes,
                    .first_row = pixel,
                    .first_column = group * columns_ + begin,
                    .extent = {count, end - begin}});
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

// How long a step of the form takes, in steps of the wide form, which the other integer methods use. These
// follow from the instructions, and are not fitted.
double step_time(const IntegerKernels& kernels, const ProductForm& form) {
  // Three multiplications do the work of the wide form's four, and some weights need an extra step.
  constexpr double kShortSums = 1.6;
  // One instruction, which runs nearer to its peak than in the short products of the other methods.
  constexpr double kDotProduct = 0.85;
  // On Arm, which multiplies signed bytes, the wide form is two instructions.
  constexpr double kArmWideInstructions = 2;
  if (&form != &kernels.bytes) return 1;
  if (form.short_sums) return kShortSums;
  return form.input == Storage::kInt8 ? kDotProduct / kArmWideInstructions : kDotProduct;
}

}  // namespace

std::optional<ConvWork> count_integer_direct(const ConvProblem& problem) {
  const ConvShape& shape = problem.shape;
  const IntegerKernels& kernels = integer_gemm_kernels(problem.isa);
  const bool takes_bytes = size_of(problem.input) == 1 && kernels.bytes.multiply != nullptr;
  const ProductForm& form = takes_bytes ? kernels.bytes : kernels.mixed;
  const PatchRuns runs(shape, form.unit);
  const int64_t vectors = shape.groups * divide_up(shape.filters / shape.groups, kernels.lanes);
  return ConvWork{
      .products = times(shape.pixels(), runs.count * runs.steps, vectors, step_time(kernels, form)),
      .filters = times(runs.count * runs.steps, vectors),
      .inputs = times(shape.batch, shape.y.input, shape.x.input, shape.channels) / kernels.lanes,
      .outputs = times(shape.pixels(), vectors),
      .calls = times(divide_up(shape.pixels(), kLeastBlockPixels), shape.groups)};
}

ConvolverPtr plan_integer_direct(const ConvProblem& problem) {
  const auto pack = [&](const FilterSource& source) {
    return pack_fastest(integer_gemm_kernels(problem.isa), problem.input, problem.shape, source);
  };
  return std::make_unique<IntegerDirectConvolver>(problem,
                                                  problem.packed(fastest_packing_name(problem.input), pack));
}

}  // namespace marquet::cpu
