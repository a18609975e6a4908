#include <algorithm>
#include <vector>

#include "backends/cpu/common/task_grid.hpp"
#include "backends/cpu/conv/methods.hpp"
#include "backends/cpu/conv/pixel_blocks.hpp"

namespace marquet::cpu {
namespace {

// Both are whole tiles of any form.
constexpr int64_t kLeastBlockPixels = 60;
constexpr int64_t kMostBlockPixels = 420;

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
      : shape_(problem.by_rows ? problem.shape : flattened(problem.shape)),
        kernels_(integer_gemm_kernels(problem.isa)),
        form_(*packed->form),
        input_(problem.input),
        columns_(shape_.filters / shape_.groups) {
    traits_.method = "conv";
    traits_.filters = std::move(packed);
    traits_.multiplies = form_.input;
    stages_ = input_ != form_.input || shape_.y.padded() || shape_.x.padded() || shape_.y.pad < 0 ||
              shape_.x.pad < 0 || shape_.channels / shape_.groups % form_.unit != 0;
    choose_blocks(problem);
    if (stages_) staged_bytes_ = blocks_.staged_bytes(form_.input);
    traits_.scratch_bytes = checked_mul(staged_bytes_, threads_);
  }

  void bind(const ImageStrides& input) override {
    const int64_t size = size_of(form_.input);
    const int64_t pixel_stride = (stages_ ? shape_.channels : input.pixel) * size;
    const int64_t row_stride = stages_ ? blocks_.staged_x().input * pixel_stride : input.row * size;
    const int64_t channels = shape_.channels / shape_.groups;
    const PatchRuns runs(shape_, form_.unit);
    run_ = pixel_stride == shape_.channels * size ? runs.steps : runs.steps / runs.taps;
    offsets_.resize(traits_.filters->steps);
    int64_t* offset = offsets_.data();
    for (int64_t tap = 0; tap < shape_.taps(); tap += runs.taps) {
      int64_t pixel = tap / shape_.x.kernel * shape_.y.dilation * row_stride +
                      tap % shape_.x.kernel * shape_.x.dilation * pixel_stride;
      for (int64_t step = 0, channel = 0; step < runs.steps; ++step, channel += form_.unit) {
        for (; channel >= channels; channel -= channels) pixel += pixel_stride;
        *offset++ = pixel + channel * size;
      }
    }
    const int64_t down = (stages_ ? blocks_.staged_y() : shape_.y).stride * row_stride;
    const int64_t across = (stages_ ? blocks_.staged_x() : shape_.x).stride * pixel_stride;
    patches_.resize(blocks_.largest());
    for (int64_t i = 0; i < blocks_.largest(); ++i)
      patches_[i] = i / blocks_.width() * down + i % blocks_.width() * across;
  }

  void run(const ConvCall& call) const override {
    const IntegerCall integers = call.integer_call();
    Threads(threads_).for_each(blocks_.count() * parts_, [&](int64_t task, int worker) {
      // A thread's neighbouring tasks share their filters if the threads divide those, and otherwise their
      // pixels.
      const int64_t across = task / (blocks_.count() * further_);
      const PixelBlock block = blocks_[task / further_ % blocks_.count()];
      multiply(call, integers, block, (block.n * shape_.y.output + block.y) * shape_.x.output + block.x,
               across * further_ + task % further_, worker);
    });
  }

  void run_row(const ConvCall& call, int64_t n, int64_t y) const override {
    const IntegerCall integers = call.integer_call(n, y);
    for (int64_t x = 0; x < shape_.x.output; x += blocks_.width()) {
      const PixelBlock block{
          .n = n, .y = y, .x = x, .rows = 1, .pixels = std::min(blocks_.width(), shape_.x.output - x)};
      multiply(call, integers, block, x, 0, 0);
    }
  }

 private:
  void choose_blocks(const ConvProblem& problem) {
    const int64_t vectors = shape_.groups * divide_up(columns_, kernels_.lanes);
    const int64_t weight_bytes =
        vectors * kernels_.lanes * traits_.filters->steps * form_.unit * form_.weight_bytes;
    // Finishing a sum takes as long as this many steps.
    constexpr int64_t kFinishSteps = 3;
    const double operations =
        product_operations(shape_.pixels(), traits_.filters->steps + kFinishSteps, vectors);
    threads_ = problem.by_rows ? 1 : threads_worth(operations, problem.threads);
    const int64_t input_bytes = shape_.channels * size_of(form_.input) *
                                std::min(shape_.y.stride, shape_.y.kernel) *
                                std::min(shape_.x.stride, shape_.x.kernel);
    // Weights that stay in the cache let short blocks pass by, whose results also stay until their lines are
    // full. Others are read once a block, so those are tall.
    const CacheSizes caches = cache_sizes();
    const int64_t fitting = weight_bytes <= caches.l2 / 4 ? caches.l1 / (input_bytes + shape_.filters)
                                                          : caches.l2 / 2 / input_bytes;
    const int64_t most = std::clamp(fitting - fitting % form_.rows, kLeastBlockPixels, kMostBlockPixels);
    // In the time of one pixel of one panel: fetching a pixel that another core made, and a panel from
    // memory.
    constexpr double kPixelCost = 1;
    constexpr double kPanelCost = 6;
    units_ = shape_.groups == 1 ? divide_up(columns_, kernels_.panel) : shape_.groups;
    const Grid grid = choose_grid({.rows = shape_.pixels(),
                                   .columns = units_,
                                   .least_rows = form_.rows,
                                   .most_rows = most,
                                   .row_cost = kPixelCost,
                                   .column_cost = kPanelCost},
                                  threads_);
    blocks_ = PixelBlocks(shape_, problem.by_rows ? std::min(most, shape_.x.output) : most, grid.row_parts,
                          form_.rows);
    // Long shares are cut further, so that a slow core doesn't set the pace.
    constexpr double kLeastTaskOperations = 200'000;
    const auto cuts = static_cast<int64_t>(std::clamp<double>(operations / threads_ / kLeastTaskOperations, 1,
                                                              threads_ == 1 ? 1 : kTasksPerThread));
    further_ = std::min(divide_up(grid.row_parts * cuts, blocks_.count()), units_ / grid.column_parts);
    parts_ = grid.column_parts * further_;
    threads_ = static_cast<int>(std::min<int64_t>(threads_, blocks_.count() * parts_));
  }

  // One part of the filters, for a block that starts at that row of `integers`.
  void multiply(const ConvCall& call, const IntegerCall& integers, const PixelBlock& block, int64_t first_row,
                int64_t part, int worker) const {
    const uint8_t* a = nullptr;
    if (stages_) {
      uint8_t* const staged = call.scratch_as<uint8_t>() + worker * staged_bytes_;
      blocks_.stage(call, input_, block, form_.input, staged);
      a = staged;
    } else {
      a = call.input.bytes(input_, block.n, block.y * shape_.y.stride, block.x * shape_.x.stride).data;
    }
    const auto multiply_columns = [&](int64_t group, int64_t begin, int64_t end) {
      multiply_block(kernels_, integers,
                     {.a = a + group * (shape_.channels / shape_.groups) * size_of(form_.input),
                      .a_rows = patches_.data(),
                      .a_offsets = offsets_.data(),
                      .run = run_,
                      .filters = *traits_.filters,
                      .panels = static_cast<const uint8_t*>(traits_.filters->panels.get()),
                      .first_vector = group * divide_up(columns_, kernels_.lanes) + begin / kernels_.lanes,
                      .first_row = first_row,
                      .first_column = group * columns_ + begin,
                      .extent = {block.rows * block.pixels, end - begin}});
    };
    const int64_t first = units_ * part / parts_;
    const int64_t end = units_ * (part + 1) / parts_;
    if (shape_.groups == 1)
      return multiply_columns(0, first * kernels_.panel, std::min(end * kernels_.panel, columns_));
    for (int64_t group = first; group < end; ++group) multiply_columns(group, 0, columns_);
  }

  ConvShape shape_;
  const IntegerKernels& kernels_;
  const ProductForm& form_;
  Storage input_;
  int64_t columns_;  // Of one group.
  bool stages_ = false;
  int threads_ = 1;
  PixelBlocks blocks_;
  int64_t units_ = 1;    // Panels or, with groups, groups.
  int64_t parts_ = 1;    // Of those. A task takes one part for one block.
  int64_t further_ = 1;  // How many neighbouring parts are meant for one thread.
  int64_t staged_bytes_ = 0;
  // In the image that the product reads, which is the input or its staged part: where a block's patches
  // start, and where their steps lie.
  std::vector<int64_t> patches_;
  std::vector<int64_t> offsets_;
  int64_t run_ = 1;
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
  // Without dot products, Arm's bytes take three instructions for the wide form's four.
  constexpr double kArmPairs = 0.75;
  if (&form != &kernels.bytes) return 1;
  if (form.unit == kernels.wide.unit) return kArmPairs;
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
