#include "backends/cpu/matmul/sparse_gemm.hpp"

#include <algorithm>

namespace marquet::cpu {
namespace {

// Costs are in multiply-adds of a dense product, as timed on an AVX2 core of an AMD Zen 3.

// Fewer sums than this wait for each other.
constexpr double kSumsInFlight = 8;
// Each row of each strip finishes its sums, and leaves a loop that no predictor can foresee.
constexpr double kFinishCostPerVector = 3;
constexpr double kRowCost = 30;
constexpr double kMaskCostPerVector = 4;
// The first row is dense, and brings the weights into the first cache.
constexpr double kFirstRowCost = 4;
// Not timed: Intel's cores sustain about three loads of 64 bytes for four multiply-adds.
constexpr double kWideLoadCost = 1.35;

constexpr int64_t kMostMasks = 4 * kMaxBlockRows;

// How many elements of a row follow each other in memory.
int64_t run_of(const BlockProduct& block) {
  return block.a_offsets != nullptr ? block.a_run : block.a_depth_stride == 1 ? block.b.depth : 1;
}

// How a block is cut: its columns into groups of panels, and its depth into strips, such that a strip's
// weights for one group stay in the first cache while all the rows go by.
class SparseBlock {
 public:
  SparseBlock(const GemmKernels& kernels, const BlockProduct& block)
      : kernels_(kernels),
        block_(block),
        run_(run_of(block)),
        panels_(divide_up(block.b.columns, kernels.panel)),
        groups_(divide_up(panels_, kMostSparseVectors * kernels.lanes / kernels.panel)) {
    const int64_t row_bytes = divide_up(panels_, groups_) * kernels.panel * sizeof(float);
    const int64_t longest =
        std::clamp<int64_t>(cache_sizes().l1 * 3 / 4 / row_bytes & -kernels.lanes, kernels.lanes, kMaskBits);
    strips_in_run_ = divide_up(run_, longest);
    length_ = round_up(divide_up(run_, strips_in_run_), kernels.lanes);
    strips_ = block.b.depth / run_ * strips_in_run_;
  }

  // The share of the elements that may be other than zero, for this to be quicker than a dense product.
  double most_density() const {
    const auto vectors = static_cast<double>(divide_up(block_.b.columns, kernels_.lanes));
    const auto groups = static_cast<double>(groups_);
    const double load = kernels_.lanes * sizeof(float) > 32 ? kWideLoadCost : 1;
    const double nonzero = std::max((vectors + groups) * load, kSumsInFlight * groups);
    const double any = (vectors * kFinishCostPerVector + groups * kRowCost) * static_cast<double>(strips_) /
                           static_cast<double>(block_.b.depth) +
                       kMaskCostPerVector / kernels_.lanes +
                       kFirstRowCost * vectors / static_cast<double>(block_.rows);
    return (vectors - any) / nonzero;
  }

  double sampled_density() const {
    constexpr int64_t kSamples = 8;
    int64_t nonzeros = 0;
    int64_t elements = 0;
    for (int64_t i = 0; i < kSamples; ++i) {
      Strip sample = strip(i * strips_ / kSamples);
      sample.data += (2 * i + 1) * block_.rows / (2 * kSamples);
      sample.rows = 1;
      uint64_t mask = 0;
      nonzeros += kernels_.sparse.find_nonzeros(sample, &mask);
      elements += sample.length;
      if (nonzeros == elements) break;
    }
    return static_cast<double>(nonzeros) / static_cast<double>(elements);
  }

  void multiply() const {
    const SplitEpilogue split(block_.epilogue);
    const int64_t pass = divide_up(strips_, divide_up(strips_, kMostMasks / block_.rows));
    uint64_t masks[kMostMasks];
    for (int64_t first = 0; first < strips_; first += pass) {
      const int64_t end = std::min(first + pass, strips_);
      for (int64_t group = 0; group < groups_; ++group) {
        const int64_t column = first_column(group);
        const int64_t columns = std::min(first_column(group + 1), block_.b.columns) - column;
        const int64_t last_panel = first_column(group + 1) - kernels_.panel;
        const Rows<float> c = block_.c.from(0, column);
        const Epilogue epilogue = block_.epilogue.from(0, column);
        for (int64_t i = first; i < end; ++i) {
          uint64_t* own_masks = masks + (i - first) * block_.rows;
          if (group == 0) kernels_.sparse.find_nonzeros(strip(i), own_masks);
          kernels_.sparse.multiply(
              {.a = strip(i),
               .masks = own_masks,
               .b = weights(i, column),
               .panel_stride = block_.b.depth * kernels_.panel,
               .last_b = weights(i, last_panel),
               .columns = columns,
               .bias = i == 0 ? epilogue.bias : nullptr,
               .addend = i == 0 ? epilogue.residual : Rows<const float>{c.data, c.stride},
               .c = c,
               .bounds = i + 1 == strips_ ? split.bounds : Bounds(),
               .next_b = i + 1 < end           ? weights(i + 1, column)
                         : group + 1 < groups_ ? weights(first, column + columns)
                         : end < strips_       ? weights(end, 0)
                                               : nullptr});
        }
        if (end == strips_ && split.has_rest)
          kernels_.finish(c, block_.rows, columns, split.rest.from(0, column));
      }
    }
  }

 private:
  int64_t first_column(int64_t group) const { return divide_up(group * panels_, groups_) * kernels_.panel; }

  int64_t start(int64_t index) const {
    return index / strips_in_run_ * run_ + index % strips_in_run_ * length_;
  }

  Strip strip(int64_t index) const {
    const int64_t k = start(index);
    return {.data = block_.a_rows,
            .rows = block_.rows,
            .offset = block_.a_offsets == nullptr ? k : block_.a_offsets[k],
            .length = std::min(length_, run_ - k % run_)};
  }

  const float* weights(int64_t index, int64_t column) const {
    const int64_t width =
        std::min<int64_t>(kernels_.panel, (block_.b.columns - column + kernels_.lanes - 1) & -kernels_.lanes);
    return static_cast<const float*>(block_.b.at(column * block_.b.depth + start(index) * width));
  }

  const GemmKernels& kernels_;
  const BlockProduct& block_;
  int64_t run_;
  int64_t panels_;
  int64_t groups_;
  int64_t strips_in_run_ = 0;
  int64_t length_ = 0;
  int64_t strips_ = 0;
};

}  // namespace

bool multiply_if_sparse(const GemmKernels& kernels, const BlockProduct& block) {
  // Smaller blocks gain nothing at the densities that networks have.
  constexpr int64_t kLeastRows = 2 * kTileRows;
  constexpr int64_t kLeastVectors = 4;
  constexpr int64_t kLeastRun = 16;
  if (kernels.sparse.multiply == nullptr || kernels.word_values != 1 ||
      block.b.encoding != Encoding::kPlain || block.rows < kLeastRows ||
      block.b.columns < kLeastVectors * kernels.lanes || run_of(block) < kLeastRun) {
    return false;
  }
  const SparseBlock sparse(kernels, block);
  if (sparse.sampled_density() >= sparse.most_density()) return false;
  sparse.multiply();
  return true;
}

}  // namespace marquet::cpu
