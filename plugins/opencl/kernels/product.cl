// Matrix products, and convolutions as products whose patches are never written out. A work-item keeps
// TILE_ROWS rows by two vectors of sums in registers, and its neighbours read the rest of the panel's row.
// No local memory is used: on the GPUs of phones and boards it is no quicker than the cache.

#include "window.cl"

#define TILE_COLUMNS (2 * LANES)

#ifdef INTEGER
typedef uchar Input;
typedef uchar4 FourInputs;
#else
typedef float Input;
typedef float4 FourInputs;
#endif

#if defined(INTEGER)
typedef char Weight;
#define INPUT(x) (((x) ^ flip) - zero)
#define WEIGHTS(v) (TO(int)(load_vector(v, weights)) - weight_zeros[v])
#elif defined(HALF)
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef half Weight;
#define INPUT(x) (half)(x)
#define WEIGHTS(v) load_vector(v, weights)
#elif defined(HALF_WEIGHTS)
typedef half Weight;
#define INPUT(x) (x)
#define WEIGHTS(v) JOIN(vload_half, LANES)(v, weights)
#else
typedef float Weight;
#define INPUT(x) (x)
#define WEIGHTS(v) load_vector(v, weights)
#endif

// Only a short run of terms is added in half precision, whose error grows with their number.
#ifdef HALF
typedef JOIN(half, LANES) Terms;
#define RUN 32
#define TOTALS partial
#else
typedef Sums Terms;
#define RUN depth
#define TOTALS sums
#endif

#define FOR_ROWS _Pragma("unroll") for (int r = 0; r < TILE_ROWS; ++r)
// Adds each row's input times the panel's next row.
#define ADD_TERMS(input)                 \
  {                                      \
    const Terms left = WEIGHTS(0);       \
    const Terms right = WEIGHTS(1);      \
    FOR_ROWS {                           \
      const Terms factor = INPUT(input); \
      TOTALS[r][0] += factor * left;     \
      TOTALS[r][1] += factor * right;    \
    }                                    \
    weights += PANEL_COLUMNS;            \
  }

INLINED int4 following(int4 place, int4 sizes) {
  if (place.s3 + 1 < sizes.s3) return (int4)(place.s012, place.s3 + 1);
  if (place.s2 + 1 < sizes.s2) return (int4)(place.s01, place.s2 + 1, 0);
  return place.s1 + 1 < sizes.s1 ? (int4)(place.s0, place.s1 + 1, 0, 0) : (int4)(place.s0 + 1, 0, 0, 0);
}

KERNEL(Window) {
  const uint tiles = (p->rows + TILE_ROWS - 1) / TILE_ROWS;
  const uint panels = (p->columns + PANEL_COLUMNS - 1) / PANEL_COLUMNS;
  const int part = get_global_id(0) % (PANEL_COLUMNS / TILE_COLUMNS) * TILE_COLUMNS;
  const uint tile = get_global_id(0) / (PANEL_COLUMNS / TILE_COLUMNS);
  const int first_row = tile % tiles * TILE_ROWS;
  const int panel = tile / tiles % panels;
  const int column = panel * PANEL_COLUMNS + part;
  if (get_global_id(0) >= items || column >= p->columns) return;
  const int8 batch = locate(&p->batches, tile / tiles / panels);
  const int rows = min(TILE_ROWS, p->rows - first_row);
  const int depth = p->depth;
  const long step = p->strides[kA][4];
  global const Input* input = (global const Input*)AT(a) + batch.s0;
  global const Input* padding = (global const Input*)(table + kTableRows * p->table_width);
  global const Weight* weights = (global const Weight*)AT(b) + batch.s1 + part +
                                 panel * PANEL_COLUMNS * depth * p->window[1] * p->window[2] * p->window[3];
#ifdef INTEGER
  const int flip = p->formats[kA].dtype == kInt8 ? 128 : 0;
  const int zero = p->formats[kA].zero_point + flip;
  const Ints weight_zeros[2] = {CHANNELS(kWeightZeroPoints, batch.s2 + column),
                                CHANNELS(kWeightZeroPoints, batch.s2 + column + LANES)};
#endif

  // Rows past the last repeat it.
  int4 places[TILE_ROWS];
  uint starts[TILE_ROWS];
  Sums sums[TILE_ROWS][2];
  int4 place = place_of(first_row, FOUR(output));
  FOR_ROWS {
    places[r] = place;
    starts[r] = offset_of(place * FOUR(stride), p->strides[kA]);
    sums[r][0] = sums[r][1] = 0;
    if (r + 1 < rows) place = following(place, FOUR(output));
  }

  FOR_TAPS(tap) {
    const int4 shift = tap * FOUR(dilation) - FOUR(pad_before);
    const uint shifted = offset_of(shift, p->strides[kA]);
    global const Input* x[TILE_ROWS];
    FOR_ROWS {
#ifdef TRANSPOSED
      const int4 from = (places[r] - shift) / FOUR(stride);
      const bool hits = is_inside(from, FOUR(input)) && all(from * FOUR(stride) == places[r] - shift);
      x[r] = hits ? input + (int)offset_of(from, p->strides[kA]) : padding;
#else
      const bool hits = !p->padded || is_inside(places[r] * FOUR(stride) + shift, FOUR(input));
      x[r] = hits ? input + (int)(starts[r] + shifted) : padding;
#endif
    }
    long at = 0;
    for (int k = 0; k < depth;) {
      const int end = min(k + RUN, depth);
#ifdef HALF
      Terms partial[TILE_ROWS][2];
      FOR_ROWS partial[r][0] = partial[r][1] = 0;
#endif
#ifndef ON_CPU
      // A GPU loads four neighbours as quickly as one. A CPU spreads a number over a vector as it loads it.
      for (; step == 1 && k + 4 <= end; k += 4, at += 4) {
        FourInputs four[TILE_ROWS];
        FOR_ROWS four[r] = vload4(0, x[r] + at);
        ADD_TERMS(four[r].s0)
        ADD_TERMS(four[r].s1)
        ADD_TERMS(four[r].s2)
        ADD_TERMS(four[r].s3)
      }
#endif
#pragma unroll 1
      for (; k < end; ++k, at += step) ADD_TERMS(x[r][at])
#ifdef HALF
      FOR_ROWS {
        sums[r][0] += TO(float)(partial[r][0]);
        sums[r][1] += TO(float)(partial[r][1]);
      }
#endif
    }
  }

  // Only this copy is indexed at run time, so the sums themselves can stay in registers.
  Sums results[2 * TILE_ROWS];
#pragma unroll
  for (int i = 0; i < 2 * TILE_ROWS; ++i) results[i] = sums[i / 2][i % 2];
  place = places[0];
#pragma unroll 1
  for (int r = 0; r < rows; ++r, place = following(place, FOUR(output))) {
#pragma unroll 1
    for (int v = 0; v < 2 && column + v * LANES < p->columns; ++v)
      finish(p, table, AT(c), AT(d), AT(y), batch, place, column + v * LANES, results[2 * r + v]);
  }
}
