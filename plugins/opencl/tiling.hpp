#pragma once

// Which kernel does a product, and how its work-items share it out.

#include "lowering.hpp"

namespace opencl {

// For each batch, rows by columns, summed over `depth` terms for each tap.
struct ProductSizes {
  int64_t batches = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t taps = 1;
  int64_t depth = 1;
  int longest_run = 0;  // If terms are added in a narrower type, the most before they must be widened.
  int row_terms = 1;    // In one row of a panel. A run starts at a row.
  int block = 0;        // If a column has several scales, the terms that share one. A run lies within them.
  bool decodes_weights = false;
};

// A work-group has `slices` of the depth, each with work-items `down` and `across` a tile of the result.
struct Tiling {
  bool is_staged = false;  // Through local memory.
  int item_rows = 1;
  int slices = 1;
  int down = 1;
  int across = 1;
  int run = 1;

  // Whether its work-items meet at barriers. If not, a work-group may have any size.
  bool cooperates() const { return is_staged || slices > 1; }
  int group() const { return slices * down * across; }
};

// The largest work-groups that the kernels' programs allow.
struct GroupLimits {
  int direct = PRODUCT_GROUP;
  int staged = PRODUCT_GROUP;
};

// On a GPU, the cheapest of those that fill the device, or of all if the product is too small for any to.
Tiling choose_tiling(const ProductSizes& sizes, const Device::Traits& device, const GroupLimits& limits);
Tiles tiles_of(const Tiling& tiling, const ProductSizes& sizes, int lanes);
int64_t work_items_of(const Tiles& tiles, int64_t batches);

// The work-items with which all of a GPU's compute units have enough to run while others wait for memory.
int64_t items_that_fill(const Device::Traits& device);

// One of 0 is taken as 1.
Divisor divisor_of(int64_t size);

}  // namespace opencl
