// Matrix products, and convolutions as products whose patches are never written out, with factors that go
// from global memory straight to registers. Neighbouring work-items read the rest of a panel's row. This is the
// form for few rows, where no weight is read twice, and for devices whose local memory is no quicker than
// their cache. With MASKED, no stored number stands for the padding, so there is no row of it in the table.

#include "tile.cl"

// The terms of one turn of the quick loop.
#if ROW_TERMS > 4
#define TURN ROW_TERMS
#else
#define TURN 4
#endif

// A CPU spreads a number over a vector as it loads it, so it gains nothing from loading four.
#if !defined(ON_CPU) || defined(HALF_INPUT) || defined(PROLOGUE) || defined(CODE_BITS)
#define LOADS_QUADS
#endif

#ifdef MASKED
#define UNLESS_PADDING(terms) (hits[r] ? (terms) : 0)
#else
#define UNLESS_PADDING(terms) (terms)
#endif

#ifdef ON_CPU
#define LOAD_PAIR(row) const Weights low = load_vector(0, row), high = load_vector(1, row)
// From memory, since spreading a register's lane would take turns from the multiplications.
#define LANE(four, lane) ((volatile TERM*)&(four))[lane]
#else
#define LANE(four, lane) (four).s##lane
#define LOAD_PAIR(row)                                                 \
  const JOIN(WEIGHT, 8) both = *(global const JOIN(WEIGHT, 8)*)(row); \
  const Weights low = both.lo, high = both.hi
#endif

// Adds each row's input times the term of this number, counted from the row at `weights`.
#define ADD_TERMS(input, term)                                        \
  {                                                                   \
    LOAD_PAIR(weights + (term) / ROW_TERMS * PANEL_COLUMNS);          \
    const Terms left = decode(low, decodings, (term) % ROW_TERMS);   \
    const Terms right = decode(high, decodings + 1, (term) % ROW_TERMS); \
    FOR_ROWS {                                                        \
      const Terms factor = input;                                     \
      TOTALS[2 * r] += factor * left;                                 \
      TOTALS[2 * r + 1] += factor * right;                            \
    }                                                                 \
  }

INLINED void add_slice(const Operands* of, const Item* item, global const uchar* a, global const uchar* b, int row,
                       int column, Sums* sums) {
  constant Window* p = of->p;
  Source source;
  find_source(of, a, item->batch, &source);
  const int depth = p->depth;
  const long step = p->strides[kA][4];
  global const Weight* of_tap = find_weights(p, b, item->batch, column);
#ifdef RUN
  Terms totals[ITEM_VECTORS];
  FOR_VECTORS totals[v] = 0;
#endif

  // Rows past the last repeat it.
  int4 places[ITEM_ROWS];
  uint starts[ITEM_ROWS];
  FOR_ROWS {
    places[r] = place_of(min(row + r, p->rows - 1), p->row_axes);
    starts[r] = start_of(p, places[r]);
  }

  FOR_TAPS(tap) {
    global const Input* x[ITEM_ROWS];
    bool hits[ITEM_ROWS];
    FOR_ROWS {
      int at;
      hits[r] = find_tap(p, places[r], starts[r], tap, &at);
#ifdef MASKED
      x[r] = source.start + (hits[r] ? at : 0);
#else
      x[r] = hits[r] ? source.start + at : (global const Input*)(of->table + p->padding_at);
#endif
    }
    for (int first = item->slice * p->tiles.run; first < depth; first += SLICES * p->tiles.run) {
      const int end = min(first + p->tiles.run, depth);
      global const Weight* weights = of_tap + first / ROW_TERMS * PANEL_COLUMNS;
      int k = first;
      Decoding decodings[2];
      find_decoding(of, b, item->batch, column, first, decodings);
      find_decoding(of, b, item->batch, column + LANES, first, decodings + 1);
#ifdef LOADS_QUADS
      const int quads_end = source.in_quads ? end : 0;
#if ITEM_ROWS == 1
#pragma unroll 2
#else
#pragma unroll 1
#endif
      for (; k + TURN <= quads_end; k += TURN, weights += TURN / ROW_TERMS * PANEL_COLUMNS) {
#pragma unroll
        for (int term = 0; term < TURN; term += 4) {
          FourTerms four[ITEM_ROWS];
          FOR_ROWS {
            const FourInputs stored = *(global const FourInputs*)(x[r] + k + term);
            four[r] = UNLESS_PADDING(four_inputs(of, &source, stored, places[r].s0, k + term, 4));
          }
          ADD_TERMS(LANE(four[r], 0), term)
          ADD_TERMS(LANE(four[r], 1), term + 1)
          ADD_TERMS(LANE(four[r], 2), term + 2)
          ADD_TERMS(LANE(four[r], 3), term + 3)
        }
      }
#endif
#pragma unroll 1
      for (long at = k * step; k < end; ++k, at += step) {
        ADD_TERMS(UNLESS_PADDING(one_input(of, &source, x[r][at], places[r].s0, k)), (uint)k % ROW_TERMS)
        if ((uint)(k + 1) % ROW_TERMS == 0) weights += PANEL_COLUMNS;
      }
      END_RUN
    }
    of_tap += depth * PANEL_COLUMNS;
  }
}

WIDE_KERNEL(Window) {
  const Operands operands = OPERANDS;
  Item item;
  find_item(p, &item);
  const int row = item.tile_row + item.down * ITEM_ROWS;
  const int column = item.tile_column + item.across * 2 * LANES;
  const bool has_work = get_global_id(0) < items && row < p->rows && column < p->columns;
  Sums sums[ITEM_VECTORS];
  FOR_VECTORS sums[v] = 0;
  if (has_work) add_slice(&operands, &item, AT(a), AT(b), row, column, sums);
#ifndef ON_CPU
  local Sums shared[2 * PRODUCT_GROUP];
  if (SLICES > 1) add_slices(p, &item, sums, shared, 2);
#endif
  if (has_work) finish_item(&operands, &item, sums, row, column, (int2)(4, LANES));
}
