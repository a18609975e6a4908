// The products of product.cl, through local memory, for GPUs. A work-group makes a square tile. In each stage
// its work-items decode two vectors each of the input and of the weights, which all of them then multiply, while
// the next stage's are on their way. The smaller the tile, the deeper is a stage, and the more slices share it.

#include "tile.cl"

// The depth goes by in quads of terms. In local memory a vector is one term of four rows or columns. A quad of
// those is followed by a gap, and so is a tile's width of quads, so that neighbours use different banks.
#define QUAD_PITCH 5
#define STAGED (2 * PRODUCT_GROUP)
#define MOST_QUADS 32
#define STAGE_VECTORS (STAGED / 4 * QUAD_PITCH + MOST_QUADS)

// A work-item stages one quad of two rows, and two terms of four columns.
typedef struct {
  int4 places[2];
  uint starts[2];
  int input_quad;
  int column;
  int weight_quad;
  int term;  // 0 or 2.
} Share;

// As they are stored, so that nothing waits for the loads until the next stage.
typedef struct {
  FourInputs inputs[2];
  int counts[2];  // Of the inputs that exist: 0 in the padding.
  int channel;
  Weights weights[2];
  Decoding decoding;
  int k;  // Of the first of the weights. `depth` if there are none.
} Fetched;

INLINED FourInputs fetch_inputs(const Source* source, int at, int step, int count) {
  global const Input* x = source->start + at;
  if (source->in_quads && count == 4) return *(global const FourInputs*)x;
  FourInputs four = 0;
  if (count > 0) four.s0 = x[0];
  if (count > 1) four.s1 = x[step];
  if (count > 2) four.s2 = x[2 * step];
  if (count > 3) four.s3 = x[3 * step];
  return four;
}

// For the stage that starts at this quad, of `quads`.
INLINED void fetch(const Operands* of, const Item* item, const Source* source, global const uchar* b,
                   const Share* share, int first, int quads, Fetched* to) {
  constant Window* p = of->p;
  const int step = p->strides[kA][4];
  int quad = first + share->input_quad;
  int tap = quotient(quad, &p->tiles.quads);
  to->channel = 4 * (quad - tap * p->tiles.quads.size);
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    int at;
    const bool hits = find_tap(p, share->places[i], share->starts[i], place_of(tap, p->tap_axes), &at);
    to->counts[i] = hits && quad < quads ? min(4, p->depth - to->channel) : 0;
    to->inputs[i] = fetch_inputs(source, at + (uint)to->channel * step, step, to->counts[i]);
  }

  quad = first + share->weight_quad;
  tap = quotient(quad, &p->tiles.quads);
  to->k = quad < quads ? 4 * (quad - tap * p->tiles.quads.size) + share->term : p->depth;
  global const Weight* weights = find_weights(p, b, item->batch, share->column);
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const uint row = (uint)(tap * p->depth + to->k + i) / ROW_TERMS;
    to->weights[i] = to->k + i < p->depth ? *(global const Weights*)(weights + row * PANEL_COLUMNS) : (Weights)0;
  }
#ifdef CODE_BITS
  if (to->k < p->depth) find_decoding(of, b, item->batch, share->column, to->k, &to->decoding);
#endif
}

__attribute__((reqd_work_group_size(PRODUCT_GROUP, 1, 1))) WIDE_KERNEL(Window) {
  local Sums shared[2 * STAGE_VECTORS];
  local Terms* inputs = (local Terms*)shared;
  local Terms* weights = inputs + STAGE_VECTORS;
  const Operands operands = OPERANDS;
  Item item;
  find_item(p, &item);
  Source source;
  find_source(&operands, AT(a), item.batch, &source);
  const uint side = 8 * ACROSS;
  const uint stage_quads = STAGED / side;
  const int pitch = side / 4 * QUAD_PITCH + 1;
  const int quads = (p->depth + 3) / 4 * p->window[1] * p->window[2] * p->window[3];

  // Neighbours read along a row of the input, and along a row of a panel. Those past the edge repeat it.
  const uint id = get_local_id(0);
  const uint row = id / stage_quads;
  const uint vector = id % (side / 4);
  const uint pair = id / (side / 4);
  Share share;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    share.places[i] = place_of(min((int)(item.tile_row + row + i * side / 2), p->rows - 1), p->row_axes);
    share.starts[i] = start_of(p, share.places[i]);
  }
  share.input_quad = id % stage_quads;
  share.column = min((int)(item.tile_column + 4 * vector), (p->columns - 1) & ~3);
  share.weight_quad = pair / 2;
  share.term = pair % 2 * 2;
  local TERM* staged_inputs = (local TERM*)(inputs + share.input_quad * pitch + row / 4 * QUAD_PITCH) + row % 4;
  local Terms* staged_weights = weights + share.weight_quad * pitch + vector * QUAD_PITCH + share.term;

  Sums sums[ITEM_VECTORS];
  FOR_VECTORS sums[v] = 0;
#ifdef RUN
  Terms totals[ITEM_VECTORS];
  FOR_VECTORS totals[v] = 0;
  int in_run = 0;
#endif
  Fetched next;
  find_decoding(&operands, AT(b), item.batch, share.column, 0, &next.decoding);
  fetch(&operands, &item, &source, AT(b), &share, 0, quads, &next);

  for (int first = 0; first < quads; first += stage_quads) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      FourTerms four = 0;
      if (next.counts[i] > 0)
        four = four_inputs(&operands, &source, next.inputs[i], share.places[i].s0, next.channel, next.counts[i]);
      local TERM* to = staged_inputs + i * ACROSS * QUAD_PITCH * 4;
      to[0] = four.s0;
      to[4] = four.s1;
      to[8] = four.s2;
      to[12] = four.s3;
      const Terms terms = decode(next.weights[i], &next.decoding, (uint)(next.k + i) % ROW_TERMS);
      staged_weights[i] = next.k + i < p->depth ? terms : (Terms)0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    fetch(&operands, &item, &source, AT(b), &share, first + stage_quads, quads, &next);

    const int end = min((int)stage_quads, quads - first);
#pragma unroll 1
    for (int quad = item.slice; quad < end; quad += SLICES) {
      local const Terms* of_rows = inputs + quad * pitch + item.down * QUAD_PITCH;
      local const Terms* of_columns = weights + quad * pitch + item.across * QUAD_PITCH;
#pragma unroll
      for (int term = 0; term < 4; ++term) {
        const Terms left = of_columns[term];
        const Terms right = of_columns[ACROSS * QUAD_PITCH + term];
#pragma unroll
        for (int v = 0; v < ITEM_VECTORS; v += 8) {
          const Terms four = of_rows[v / 8 * DOWN * QUAD_PITCH + term];
#define ADD_ROW(r)                        \
  TOTALS[v + 2 * r] += four.s##r * left; \
  TOTALS[v + 2 * r + 1] += four.s##r * right;
          ADD_ROW(0) ADD_ROW(1) ADD_ROW(2) ADD_ROW(3)
        }
      }
#ifdef RUN
      if (++in_run % (RUN / 4) == 0) END_RUN
#endif
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  END_RUN

  if (SLICES > 1) add_slices(p, &item, sums, shared, 4);
  finish_item(&operands, &item, sums, item.tile_row + 4 * item.down, item.tile_column + 4 * item.across,
              (int2)(4 * DOWN, 4 * ACROSS));
}
