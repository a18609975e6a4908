#include <algorithm>
#include <vector>

#include "backends/cpu/conv/integer_convolution.hpp"

namespace marquet::cpu {
namespace {

constexpr int64_t kMatrices = kWinogradSide * kWinogradSide;
constexpr int64_t kMostTiles = 60;

// The convolution whose patches are the tiles.
ConvShape tiled(ConvShape shape) {
  for (ConvAxis* axis : {&shape.y, &shape.x}) {
    axis->output = divide_up(axis->output, kWinogradOutputs);
    axis->kernel = kWinogradSide;
    axis->stride = kWinogradOutputs;
  }
  return shape;
}

// As many tiles as keep their transforms and one panel's products in the second-level cache.
int64_t most_tiles(const IntegerKernels& kernels, const ConvShape& shape) {
  const int64_t tile_bytes = kMatrices * (shape.channels * 2 + kernels.panel * 4);
  return std::clamp<int64_t>(cache_sizes().l2 * 5 / 8 / tile_bytes, 16, kMostTiles);
}

// An odd number of cache lines, so that the 36 matrices fall on different sets of the cache.
int64_t matrix_stride(int64_t bytes) { return round_up(bytes, 128) + 64; }

// Exact, unlike its float namesake: see kernels/integer_winograd.hpp. Filters are transformed as they are
// used, since stored transformed they would take eight times the memory.
class WinogradConvolver final : public IntegerConvolver {
 public:
  WinogradConvolver(const IntegerProblem& problem, std::shared_ptr<const IntegerFilters> packed)
      : shape_(problem.shape),
        kernels_(integer_gemm_kernels(problem.isa)),
        input_(problem.input),
        steps_(shape_.channels / 2),
        row_halves_(round_up(shape_.channels, 2 * kernels_.lanes)),
        offsets_(steps_),
        zeros_(kernels_.panel) {
    method = "winograd";
    filters = std::move(packed);
    multiplies = Storage::kUint8;
    for (int64_t step = 0; step < steps_; ++step) offsets_[step] = 4 * step;
    const ConvShape tiles = tiled(shape_);
    const int64_t panels = divide_up(shape_.filters, kernels_.panel);
    threads_ = threads_worth(
        static_cast<double>(tiles.pixels()) * kMatrices * steps_ * shape_.filters / kernels_.lanes,
        problem.threads);
    // Dividing the tiles repeats the filters' transform, and dividing the filters repeats the inputs'.
    const bool divides_filters = panels >= threads_ && shape_.filters > 4 * tiles.pixels();
    blocks_ = PixelBlocks(tiles, most_tiles(kernels_, shape_), divides_filters ? 1 : threads_);
    part_ =
        divide_up(panels, divides_filters ? threads_ : divide_up(threads_, blocks_.count())) * kernels_.panel;
    input_stride_ = matrix_stride(blocks_.largest() * row_halves_ * 2);
    filter_stride_ = matrix_stride(steps_ * kernels_.panel * 4);
    product_stride_ = matrix_stride(blocks_.largest() * kernels_.panel * 4);
    sum_row_ = blocks_.width() * kWinogradOutputs * kernels_.panel;
    // The staged input is done with before the rest is needed.
    const int64_t rest =
        kWinogradSide * filter_stride_ + kMatrices * product_stride_ + kWinogradOutputs * sum_row_ * 4;
    worker_bytes_ =
        round_up(kMatrices * input_stride_ + std::max(rest, blocks_.staged_bytes(multiplies)), kScratchBytes);
    scratch_bytes = checked_mul(worker_bytes_, threads_);
  }

  void run(const IntegerCall& call) const override {
    Threads(threads_).for_each(
        blocks_.count() * divide_up(shape_.filters, part_), [&](int64_t task, int worker) {
          const PixelBlocks::Block block = blocks_[task % blocks_.count()];
          uint8_t* const inputs = call.scratch + worker * worker_bytes_;
          uint8_t* const weights = inputs + kMatrices * input_stride_;
          auto* const products = reinterpret_cast<int32_t*>(weights + kWinogradSide * filter_stride_);
          transform_inputs(call, block, weights, reinterpret_cast<int16_t*>(inputs));
          const int64_t first = task / blocks_.count() * part_;
          for (int64_t n = first; n < std::min(first + part_, shape_.filters); n += kernels_.panel) {
            const int64_t columns = std::min<int64_t>(kernels_.panel, shape_.filters - n);
            multiply(call, block.rows * block.pixels, n, divide_up(columns, kernels_.lanes), inputs, weights,
                     products);
            transform_outputs(call, block, n, columns, products);
          }
        });
  }

 private:
  void transform_inputs(const IntegerCall& call, const PixelBlocks::Block& block, uint8_t* staged,
                        int16_t* inputs) const {
    blocks_.stage(call, input_, block, multiplies, staged);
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

  void multiply(const IntegerCall& call, int64_t tiles, int64_t filter, int64_t vectors,
                const uint8_t* inputs, uint8_t* weights, int32_t* products) const {
    const uint8_t* rows[kMostTiles];
    const int weight_bytes = filters->form->weight_bytes;
    IntegerProduct product{};
    product.a_rows = rows;
    product.a_offsets = offsets_.data();
    product.rows = tiles;
    product.steps = steps_;
    product.vectors = vectors;
    product.initial = zeros_.data();
    for (int y = 0; y < kWinogradSide; ++y) {
      kernels_.transform_filters({call.panels + filter * filters->steps * 2 * weight_bytes, weight_bytes,
                                  steps_, vectors, y, reinterpret_cast<int16_t*>(weights),
                                  filter_stride_ / 2});
      for (int x = 0; x < kWinogradSide; ++x, inputs += input_stride_, products += product_stride_ / 4) {
        for (int64_t tile = 0; tile < tiles; ++tile) rows[tile] = inputs + tile * row_halves_ * 2;
        product.b = weights + x * filter_stride_;
        product.sums = {products, kernels_.panel};
        kernels_.wide.multiply(product);
      }
    }
  }

  void transform_outputs(const IntegerCall& call, const PixelBlocks::Block& block, int64_t filter,
                         int64_t columns, int32_t* products) const {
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

// Compares estimates, in steps of the wide form on one vector.
bool saves_time(const IntegerKernels& kernels, const ConvShape& shape) {
  const ProductForm& bytes = kernels.bytes;
  // What the direct method takes for as many weights. Dot products also run a third nearer to their peak than
  // the short products here do. Arm's wide form is two instructions.
  double step = bytes.multiply == nullptr ? 1 : bytes.short_sums ? 0.8 : 1.5 / bytes.unit;
  if (bytes.input == Storage::kInt8) step /= 2;
  const auto steps = static_cast<double>(shape.channels) / 2;
  const auto vectors = static_cast<double>(divide_up(shape.filters, kernels.lanes));
  const ConvShape tiles = tiled(shape);
  const auto blocks = static_cast<double>(PixelBlocks(tiles, most_tiles(kernels, shape), 1).count());
  const double per_tile = kMatrices * (steps + 2) * vectors + 160 * steps / kernels.lanes + 100 * vectors;
  return tiles.pixels() * per_tile + blocks * 100 * steps * vectors <
         0.9 * step * 9 * steps * vectors * shape.pixels();
}

}  // namespace

std::unique_ptr<IntegerConvolver> plan_integer_winograd(const IntegerProblem& problem) {
  const IntegerKernels& kernels = integer_gemm_kernels(problem.isa);
  const ConvShape& shape = problem.shape;
  const auto fits = [](const ConvAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (!problem.allows_winograd || !fits(shape.y) || !fits(shape.x) || shape.groups != 1 ||
      shape.channels % 2 != 0 || size_of(problem.input) != 1 || !saves_time(kernels, shape)) {
    return nullptr;
  }
  auto filters = problem.packed("winograd", [&] {
    IntegerFilters packed = pack_filters(kernels, kernels.mixed, shape, *problem.source);
    if (144 * packed.largest_weight > INT16_MAX || 255 * packed.largest_side >= 1 << 25)
      return IntegerFilters{};
    return packed.extra_steps.empty() ? std::move(packed)
                                      : pack_filters(kernels, kernels.wide, shape, *problem.source);
  });
  return filters->form == nullptr ? nullptr
                                  : std::make_unique<WinogradConvolver>(problem, std::move(filters));
}

}  // namespace marquet::cpu
