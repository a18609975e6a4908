#include <algorithm>
#include <vector>

#include "backends/cpu/conv/methods.hpp"
#include "backends/cpu/conv/pixel_blocks.hpp"

namespace marquet::cpu {
namespace {

constexpr int64_t kMatrices = kWinogradSide * kWinogradSide;
constexpr int64_t kMostTiles = 60;

// As many tiles as keep their transforms and one panel's products in the second-level cache.
int64_t most_tiles(const IntegerKernels& kernels, const ConvShape& shape) {
  const int64_t tile_bytes = kMatrices * (shape.channels * 2 + kernels.panel * 4);
  return std::clamp<int64_t>(cache_sizes().l2 * 5 / 8 / tile_bytes, 16, kMostTiles);
}

// An odd number of cache lines, so that the 36 matrices fall on different sets of the cache.
int64_t matrix_stride(int64_t bytes) { return round_up(bytes, 128) + 64; }

// Exact, unlike its float namesake: see microkernels/integer_winograd.hpp. Filters are transformed as they
// are used, since stored transformed they would take eight times the memory.
class IntegerWinogradConvolver final : public Convolver {
 public:
  IntegerWinogradConvolver(const ConvProblem& problem, std::shared_ptr<const IntegerFilters> packed)
      : shape_(problem.shape),
        kernels_(integer_gemm_kernels(problem.isa)),
        input_(problem.input),
        steps_(shape_.channels / 2),
        row_halves_(round_up(shape_.channels, 2 * kernels_.lanes)),
        offsets_(steps_),
        zeros_(kernels_.panel) {
    traits_.method = "winograd";
    traits_.filters = std::move(packed);
    traits_.multiplies = Storage::kUint8;
    for (int64_t step = 0; step < steps_; ++step) offsets_[step] = 4 * step;
    const ConvShape tiles = shape_.tiled(kWinogradOutputs);
    const int64_t panels = divide_up(shape_.filters, kernels_.panel);
    threads_ = threads_worth(
        static_cast<double>(tiles.pixels()) * kMatrices * steps_ * shape_.filters / kernels_.lanes,
        problem.threads);
    // Dividing the tiles repeats the filters' transform, and dividing the filters repeats the inputs'.
    const bool divides_filters = panels >= threads_ && shape_.filters > 4 * tiles.pixels();
    blocks_ =
        PixelBlocks(tiles, most_tiles(kernels_, shape_), divides_filters ? 1 : threads_, kernels_.wide.rows);
    part_ =
        divide_up(panels, divides_filters ? threads_ : divide_up(threads_, blocks_.count())) * kernels_.panel;
    for (int64_t tile = 0; tile < blocks_.largest(); ++tile) rows_.push_back(tile * row_halves_ * 2);
    input_stride_ = matrix_stride(blocks_.largest() * row_halves_ * 2);
    filter_stride_ = matrix_stride(steps_ * kernels_.panel * 4);
    product_stride_ = matrix_stride(blocks_.largest() * kernels_.panel * 4);
    sum_row_ = blocks_.width() * kWinogradOutputs * kernels_.panel;
    // The staged input is done with before the rest is needed.
    const int64_t rest =
        kWinogradSide * filter_stride_ + kMatrices * product_stride_ + kWinogradOutputs * sum_row_ * 4;
    worker_bytes_ = round_up(
        kMatrices * input_stride_ + std::max(rest, blocks_.staged_bytes(traits_.multiplies)), kScratchBytes);
    traits_.scratch_bytes = checked_mul(worker_bytes_, threads_);
  }

  void run(const ConvCall& call) const override {
    const IntegerCall integers = call.integer_call();
    Threads(threads_).for_each(blocks_.count() * divide_up(shape_.filters, part_), [&](int64_t task,
                                                                                       int worker) {
      const PixelBlock block = blocks_[task % blocks_.count()];
      uint8_t* const inputs = call.scratch_as<uint8_t>() + worker * worker_bytes_;
      uint8_t* const weights = inputs + kMatrices * input_stride_;
      auto* const products = reinterpret_cast<int32_t*>(weights + kWinogradSide * filter_stride_);
      transform_inputs(call, block, weights, reinterpret_cast<int16_t*>(inputs));
      const int64_t first = task / blocks_.count() * part_;
      for (int64_t n = first; n < std::min(first + part_, shape_.filters); n += kernels_.panel) {
        const int64_t columns = std::min<int64_t>(kernels_.panel, shape_.filters - n);
        multiply(block.rows * block.pixels, n, divide_up(columns, kernels_.lanes), inputs, weights, products);
        transform_outputs(integers, block, n, columns, products);
      }
    });
  }

 private:
  void transform_inputs(const ConvCall& call, const PixelBlock& block, uint8_t* staged,
                        int16_t* inputs) const {
    blocks_.stage(call, input_, block, traits_.multiplies, staged);
    const int64_t row_stride = blocks_.staged_x().input * shape_.channels;
    for (int64_t y = 0; y < block.rows; ++y) {
      kernels_.transform_inputs({staged + y * kWinogradOutputs * row_stride,
                                 row_stride,
                                 shape_.channels,
                                 block.pixels,
                                 {inputs + y * block.pixels * row_halves_, row_halves_},
                                 input_stride_ / 2});
    }
  }

  void multiply(int64_t tiles, int64_t filter, int64_t vectors, const uint8_t* inputs, uint8_t* weights,
                int32_t* products) const {
    const int weight_bytes = traits_.filters->form->weight_bytes;
    IntegerProduct product{.a_rows = rows_.data(),
                           .a_offsets = offsets_.data(),
                           .rows = tiles,
                           .steps = steps_,
                           .run = steps_,
                           .vectors = vectors,
                           .initial = zeros_.data()};
    for (int y = 0; y < kWinogradSide; ++y) {
      kernels_.transform_filters({static_cast<const uint8_t*>(traits_.filters->panels.get()) +
                                      filter * traits_.filters->steps * 2 * weight_bytes,
                                  weight_bytes, steps_, vectors, y, reinterpret_cast<int16_t*>(weights),
                                  filter_stride_ / 2});
      for (int x = 0; x < kWinogradSide; ++x, inputs += input_stride_, products += product_stride_ / 4) {
        product.a = inputs;
        product.b = weights + x * filter_stride_;
        product.sums = {products, kernels_.panel};
        kernels_.wide.multiply(product);
      }
    }
  }

  void transform_outputs(const IntegerCall& call, const PixelBlock& block, int64_t filter, int64_t columns,
                         int32_t* products) const {
    int32_t* const sums = products + kMatrices * product_stride_ / 4;
    const int64_t x = block.x * kWinogradOutputs;
    const int64_t pixels = std::min(block.pixels * kWinogradOutputs, shape_.x.output - x);
    for (int64_t row = 0; row < block.rows; ++row) {
      kernels_.transform_outputs({{products + row * block.pixels * kernels_.panel, kernels_.panel},
                                  product_stride_ / 4,
                                  block.pixels,
                                  divide_up(columns, kernels_.lanes),
                                  call.initial + filter,
                                  {sums, kernels_.panel},
                                  sum_row_});
      const int64_t top = (block.y + row) * kWinogradOutputs;
      for (int64_t y = top; y < std::min(top + kWinogradOutputs, shape_.y.output); ++y) {
        call.finish({sums + (y - top) * sum_row_, kernels_.panel},
                    (block.n * shape_.y.output + y) * shape_.x.output + x, filter, {pixels, columns});
      }
    }
  }

  ConvShape shape_;
  const IntegerKernels& kernels_;
  Storage input_;
  int64_t steps_;
  int64_t row_halves_;  // Of a tile's row in a matrix of inputs.
  std::vector<int64_t> offsets_;
  std::vector<int64_t> rows_;
  std::vector<int32_t> zeros_;
  int threads_ = 1;
  PixelBlocks blocks_;
  int64_t part_ = 0;  // The filters that a task takes.
  // Bytes from one matrix to the next.
  int64_t input_stride_ = 0;
  int64_t filter_stride_ = 0;
  int64_t product_stride_ = 0;
  int64_t sum_row_ = 0;
  int64_t worker_bytes_ = 0;
};

}  // namespace

std::optional<ConvWork> count_integer_winograd(const ConvProblem& problem) {
  const IntegerKernels& kernels = integer_gemm_kernels(problem.isa);
  const ConvShape& shape = problem.shape;
  const auto fits = [](const ConvAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (!problem.allows_winograd || !fits(shape.y) || !fits(shape.x) || shape.groups != 1 ||
      shape.channels % 2 != 0 || size_of(problem.input) != 1) {
    return std::nullopt;
  }
  const ConvShape tiles = shape.tiled(kWinogradOutputs);
  const int64_t steps = shape.channels / 2;
  const int64_t vectors = divide_up(shape.filters, kernels.lanes);
  const int64_t blocks = PixelBlocks(tiles, most_tiles(kernels, shape), 1).count();
  return ConvWork{.products = times(tiles.pixels(), kMatrices, steps, vectors),
                  .filters = times(blocks, shape.taps(), steps, vectors),
                  .inputs = times(tiles.pixels(), kMatrices, divide_up(steps, kernels.lanes)),
                  .outputs = times(tiles.pixels(), kWinogradOutputs * kWinogradOutputs, vectors)};
}

ConvolverPtr plan_integer_winograd(const ConvProblem& problem) {
  const IntegerKernels& kernels = integer_gemm_kernels(problem.isa);
  auto filters = problem.packed("winograd", [&](const FilterSource& source) {
    // The transform makes a weight up to this many times larger, and sums must stay within WinogradOutputs'
    // bound.
    constexpr int64_t kWeightGrowth = 144;
    constexpr int64_t kMostSum = 1 << 25;
    IntegerFilters packed = pack_filters(kernels, kernels.mixed, problem.shape, source);
    if (kWeightGrowth * packed.largest_weight > INT16_MAX || packed.largest_total > INT32_MAX)
      return IntegerFilters{};
    for (int64_t filter = 0; filter < problem.shape.filters; ++filter) {
      const SumRange range = packed.range(filter, 0, UINT8_MAX);
      if (std::max(-range.least, range.most) >= kMostSum) return IntegerFilters{};
    }
    return packed.extra_steps.empty() ? std::move(packed)
                                      : pack_filters(kernels, kernels.wide, problem.shape, source);
  });
  if (filters->form == nullptr) return nullptr;
  return std::make_unique<IntegerWinogradConvolver>(problem, std::move(filters));
}

}  // namespace marquet::cpu
