// A work-item's part of a product: ITEM_ROWS rows by two vectors of sums, over one slice of the depth.

#include "factors.cl"

#define ITEM_VECTORS (2 * ITEM_ROWS)
#define FOR_ROWS _Pragma("unroll") for (int r = 0; r < ITEM_ROWS; ++r)
#define FOR_VECTORS _Pragma("unroll") for (int v = 0; v < ITEM_VECTORS; ++v)
#ifdef ON_CPU
#define SLICES 1
#define DOWN 1
#define ACROSS (PANEL_COLUMNS / (2 * LANES))
#else
#define SLICES (p->tiles.group[0].size)
#define DOWN (p->tiles.group[1].size)
#define ACROSS (p->tiles.group[2].size)
#endif

typedef struct {
  int8 batch;  // The slots' offsets.
  int tile_row;
  int tile_column;
  int slice;
  int down;
  int across;
} Item;

INLINED void find_item(constant Window* p, Item* item) {
#ifdef ON_CPU
  const int4 in_group = (int4)((int)(get_global_id(0) / ACROSS), 0, 0, (int)(get_global_id(0) % ACROSS));
#else
  const int4 in_group = place_of(get_global_id(0), p->tiles.group);
#endif
  const int4 in_grid = place_of(in_group.s0, p->tiles.grid);
  item->batch = locate(&p->batches, in_grid.s0);
  item->tile_row = in_grid.s3 * DOWN * ITEM_ROWS;
  item->tile_column = in_grid.s2 * ACROSS * 2 * LANES;
  item->slice = in_group.s1;
  item->down = in_group.s2;
  item->across = in_group.s3;
}

#ifdef RUN
#define TOTALS totals
#define END_RUN FOR_VECTORS { sums[v] += TO_SUMS(totals[v]); totals[v] = 0; }
#else
#define TOTALS sums
#define END_RUN
#endif

#ifndef ON_CPU
// Beyond this many, slices are first added in pairs.
#define MOST_IN_SERIES 16

// Leaves the total of vector v in slice v % SLICES, so that all slices share the epilogue. The order of the
// additions is fixed. `shared` has room for `round` vectors of each work-item, and must not be in use.
INLINED void add_slices(constant Window* p, const Item* item, Sums* sums, local Sums* shared, int round) {
  const int one_slice = DOWN * ACROSS;
  const int in_series = min(SLICES, MOST_IN_SERIES);
  local Sums* own = shared + get_local_id(0);
  local const Sums* first_slice = own - item->slice * one_slice;
#pragma unroll 1
  for (int first = 0; first < ITEM_VECTORS; first += round) {
    FOR_VECTORS {
      if (v - v % round == first) own[v % round * PRODUCT_GROUP] = sums[v];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int left = SLICES / 2; left >= in_series; left /= 2) {
      for (int i = 0; i < round && item->slice < left; ++i)
        own[i * PRODUCT_GROUP] += own[i * PRODUCT_GROUP + left * one_slice];
      barrier(CLK_LOCAL_MEM_FENCE);
    }
    for (int i = (item->slice - first) & (SLICES - 1); i < round; i += SLICES) {
      Sums total = 0;
      for (int slice = 0; slice < in_series; ++slice) total += first_slice[i * PRODUCT_GROUP + slice * one_slice];
      FOR_VECTORS sums[v] = v == first + i ? total : sums[v];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
}
#endif

// Makes outputs of the vectors that this slice holds. The work-item's first sum is at `row` and `column`. Its
// second four rows, and its second vector of columns, come `gap` later.
INLINED void finish_item(const Operands* of, const Item* item, Sums* sums, int row, int column, int2 gap) {
  constant Window* p = of->p;
#define ROW_OF(v) (row + (v) / 2 % 4 + (v) / 8 * gap.s0)
#define COLUMN_OF(v) (column + (v) % 2 * gap.s1)
#ifndef INTEGER
  if (SLICES == 1 && ROW_OF(ITEM_VECTORS - 1) < p->rows && COLUMN_OF(1) + LANES <= p->columns &&
      is_plain(of, item->batch, INPUT_DTYPE)) {
    const Reals biases[2] = {plain_bias(of, item->batch, COLUMN_OF(0)), plain_bias(of, item->batch, COLUMN_OF(1))};
    FOR_VECTORS sums[v] += biases[v % 2];
    if (p->formats[kD].dtype != 0) {
      FOR_VECTORS sums[v] += plain_residual(of, item->batch, ROW_OF(v), COLUMN_OF(v), INPUT_DTYPE);
    }
    FOR_VECTORS store_plain(of, item->batch, ROW_OF(v), COLUMN_OF(v), INPUT_DTYPE, sums[v]);
    return;
  }
#endif
#ifdef ON_CPU
  // Only this copy is indexed at run time, so the sums themselves can stay in registers.
  Sums results[ITEM_VECTORS];
  FOR_VECTORS results[v] = sums[v];
#endif
  int4 place = 0;
#pragma unroll 1
  for (uint own = item->slice; own < ITEM_VECTORS; own += SLICES) {
    const int at_row = ROW_OF(own);
    const int at_column = COLUMN_OF(own);
    if (at_row >= p->rows || at_column >= p->columns) continue;
    if (own % 2 == 0 || SLICES > 1) place = place_of(at_row, p->row_axes);
#ifdef ON_CPU
    const Sums result = results[own];
#else
    Sums result = sums[0];
    FOR_VECTORS result = v == own ? sums[v] : result;
#endif
    finish(of, item->batch, place, at_column, result);
  }
}
