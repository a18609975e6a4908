#include "tiling.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace opencl {
namespace {

// The forms that a GPU chooses from. Each is one program, and its work-items make 8 columns each.
struct Form {
  bool is_staged;
  int item_rows;
  // The work-items on a compute unit below which it gets no quicker, as it only waits longer.
  int busy_items;
  // What it costs to bring an operand to a work-item's registers, from local memory or from the cache.
  double operand_cost;
};
constexpr Form kOneRow{.is_staged = false, .item_rows = 1, .busy_items = 512, .operand_cost = 2};
constexpr Form kDirect{.is_staged = false, .item_rows = 4, .busy_items = 512, .operand_cost = 2};
constexpr Form kStaged{.is_staged = true, .item_rows = 4, .busy_items = 512, .operand_cost = 1};
// 64 sums need the large register files of a GPU that has its own memory.
constexpr Form kLargeStaged{.is_staged = true, .item_rows = 8, .busy_items = 256, .operand_cost = 1};

// Costs count one work-item's multiply-adds. They are estimates from the kernels' instructions and from
// GPUs' usual ratios of arithmetic to bandwidth, and have not been fitted to timings.
constexpr double kFetchCost = 8;      // A number that a work-group reads from beyond its unit's cache.
constexpr double kDecodeCost = 3;     // A weight that is not stored as a float.
constexpr double kTapCost = 12;       // Finding a row's input for a tap.
constexpr double kRunCost = 24;       // Starting and ending a run of terms.
constexpr double kStageCost = 128;    // A stage's addresses, stores and barriers.
constexpr double kExchangeCost = 32;  // A vector of sums that passes between slices.
constexpr double kFinishCost = 96;    // The epilogue of a vector.

constexpr int kItemColumns = 8;
constexpr int kLineColumns = 16;        // A narrower tile uses only part of each cache line of its weights.
constexpr int kFillingItems = 256;      // For each compute unit.
constexpr int kLeastGroup = 64;         // The widest wavefront.
constexpr int kLongestSplitRun = 32;    // Slices take turns, so that together they read one stream.
constexpr int kStagedTerms = 2048;      // A stage's depth times a tile's side.
constexpr int kStagedBytes = 22 << 10;  // The local memory of staged_product.cl, and of product.cl.
constexpr int kSplitBytes = 8 << 10;

int64_t quads_of(const ProductSizes& sizes) { return divide_up(sizes.depth, 4); }

// That of a slice which has the whole depth.
int whole_run(const ProductSizes& sizes) {
  if (sizes.block > 0) return sizes.block;
  return sizes.longest_run > 0 ? sizes.longest_run : static_cast<int>(std::max<int64_t>(sizes.depth, 1));
}

class Chooser {
 public:
  Chooser(const ProductSizes& sizes, const Device::Traits& device) : sizes_(sizes), device_(device) {}

  void offer_direct(const Form& form, int largest_group) {
    const int64_t row_items = divide_up(sizes_.rows, form.item_rows);
    for (int across = PANEL_COLUMNS / kItemColumns; across > 0; across /= 2) {
      Tiling tiling{.item_rows = form.item_rows, .across = across, .run = whole_run(sizes_)};
      offer(form, tiling);
      for (tiling.slices = 2; tiling.slices * across <= largest_group; tiling.slices *= 2) {
        for (tiling.down = 1; tiling.group() <= largest_group && tiling.down < 2 * row_items;
             tiling.down *= 2) {
          if (tiling.group() >= std::min(kLeastGroup, largest_group)) offer_runs(form, tiling);
        }
      }
    }
  }

  void offer_staged(const Form& form) {
    for (int across = 1; across * kItemColumns < 2 * sizes_.rows; across *= 2) {
      const int side = across * kItemColumns;
      const int down = side / form.item_rows;
      const int slices = PRODUCT_GROUP / (down * across);
      if (slices == 0) return;
      // Each slice needs a quad of each stage.
      if (4 * slices > kStagedTerms / side || slices >= 2 * sizes_.taps * quads_of(sizes_)) continue;
      offer(
          form,
          {.is_staged = true, .item_rows = form.item_rows, .slices = slices, .down = down, .across = across});
    }
  }

  const Tiling& best() const { return best_; }

 private:
  void offer_runs(const Form& form, Tiling tiling) {
    for (tiling.run = std::max(4, sizes_.row_terms); tiling.run <= kLongestSplitRun; tiling.run *= 2) {
      // More than half of the slices have work.
      if (sizes_.block % tiling.run == 0 && int64_t{tiling.slices} * tiling.run < 2 * sizes_.depth)
        offer(form, tiling);
    }
  }

  void offer(const Form& form, const Tiling& tiling) {
    const int group = tiling.cooperates() ? tiling.group() : kLeastGroup;
    const int64_t items = work_items_of(tiles_of(tiling, sizes_, device_.lanes), sizes_.batches);
    const int64_t groups = divide_up(items, group);
    const int64_t on_busiest_unit = divide_up(groups, device_.compute_units) * group;
    const std::pair rank(groups < device_.compute_units || items < items_that_fill(device_),
                         static_cast<double>(std::max<int64_t>(on_busiest_unit, form.busy_items)) *
                             item_cost(form, tiling, group));
    if (rank >= least_) return;
    least_ = rank;
    best_ = tiling;
  }

  double item_cost(const Form& form, const Tiling& tiling, int group) const {
    const auto real = [](int64_t count) { return static_cast<double>(count); };
    const int one_slice = group / tiling.slices;
    const int64_t down =
        std::clamp<int64_t>(divide_up(sizes_.rows, form.item_rows), 1, one_slice / tiling.across);
    const int64_t fetched = down * form.item_rows + std::max(tiling.across * kItemColumns, kLineColumns);
    double term = form.item_rows * kItemColumns + form.operand_cost * (form.item_rows + kItemColumns) +
                  kFetchCost * real(fetched) / real(down * tiling.across);
    if (sizes_.decodes_weights) term += kDecodeCost * kItemColumns / (form.is_staged ? tiling.down : 1);

    const int vectors = 2 * form.item_rows;
    const double ending = (tiling.slices > 1 ? kExchangeCost * vectors : 0) +
                          kFinishCost * real(divide_up(vectors, tiling.slices));
    if (form.is_staged) {
      const int64_t terms = 4 * sizes_.taps * quads_of(sizes_);
      const int64_t stages = divide_up(terms, kStagedTerms / (tiling.across * kItemColumns));
      return term * real(divide_up(terms, tiling.slices)) + kStageCost * real(stages + 1) + ending;
    }
    const int64_t runs = divide_up(sizes_.depth, int64_t{tiling.slices} * tiling.run);
    const double tap = kTapCost * form.item_rows + kRunCost * real(runs) +
                       term * real(std::min(runs * tiling.run, sizes_.depth));
    return real(sizes_.taps) * tap + ending;
  }

  const ProductSizes& sizes_;
  const Device::Traits& device_;
  Tiling best_;
  std::pair<bool, double> least_{true, HUGE_VAL};  // Whether it leaves the device idle, and its cost.
};

}  // namespace

Tiling choose_tiling(const ProductSizes& sizes, const Device::Traits& device, const GroupLimits& limits) {
  // A CPU has few threads to fill, and 16 vector registers, or 32 if they have 16 lanes.
  if (device.is_cpu) {
    return {.item_rows = device.lanes == 16 ? 8 : 4,
            .across = PANEL_COLUMNS / (2 * device.lanes),
            .run = whole_run(sizes)};
  }
  Chooser chooser(sizes, device);
  const auto largest = static_cast<int>(std::min<int64_t>(device.largest_group, PRODUCT_GROUP));
  const int largest_split = device.local_memory_bytes >= kSplitBytes ? std::min(largest, limits.direct) : 1;
  if (sizes.rows < kDirect.item_rows) chooser.offer_direct(kOneRow, largest_split);
  if (sizes.rows > 1) chooser.offer_direct(kDirect, largest_split);
  if (device.has_local_memory && device.local_memory_bytes >= kStagedBytes &&
      std::min(largest, limits.staged) == PRODUCT_GROUP) {
    // The totals of a run double the registers.
    chooser.offer_staged(device.has_unified_memory || sizes.longest_run > 0 ? kStaged : kLargeStaged);
  }
  return chooser.best();
}

Tiles tiles_of(const Tiling& tiling, const ProductSizes& sizes, int lanes) {
  return {.group = {divisor_of(tiling.slices), divisor_of(tiling.down), divisor_of(tiling.across)},
          .grid = {divisor_of(1), divisor_of(divide_up(sizes.columns, int64_t{2} * lanes * tiling.across)),
                   divisor_of(divide_up(sizes.rows, int64_t{tiling.item_rows} * tiling.down))},
          .quads = divisor_of(quads_of(sizes)),
          .run = tiling.run};
}

int64_t work_items_of(const Tiles& tiles, int64_t batches) {
  int64_t items = batches;
  for (int axis = 0; axis < 3; ++axis) items *= int64_t{tiles.group[axis].size} * tiles.grid[axis].size;
  return items;
}

int64_t items_that_fill(const Device::Traits& device) {
  return int64_t{device.compute_units} * kFillingItems;
}

// The multiplier is rounded up, by too little for any dividend of 31 bits to reach the next quotient.
Divisor divisor_of(int64_t size) {
  const auto by = static_cast<uint64_t>(std::max<int64_t>(size, 1));
  const auto shift = static_cast<int>(std::bit_width(by - 1));
  return {.size = static_cast<int>(by),
          .multiplier = static_cast<unsigned>(((uint64_t{1} << (31 + shift)) + by - 1) / by),
          .shift = shift};
}

}  // namespace opencl
