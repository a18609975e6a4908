// Depthwise convolutions, and with POOL, pools. A work-item makes a vector of channels for a few pixels of
// one line, which share each load of the weights. Its neighbours make the other channels.

#include "window.cl"

#ifdef INTEGER
#define LOAD load_bytes
#else
#define LOAD(data, at, stride, count, format) \
  (are_floats ? load_floats(data, at, kFloat32) : load(data, at, stride, count, format))
#endif

INLINED bool has_float_vectors(constant Window* p, int slot) {
  return p->formats[slot].dtype == kFloat32 && p->strides[slot][4] == 1;
}

// `are_floats` is a constant, which leaves the usual case a loop without a choice of formats.
INLINED void add_taps(const Operands* of, global const uchar* a, global const uchar* b, int4 place, int column,
                      bool are_floats, Sums* sums, int* counted) {
  constant Window* p = of->p;
  constant int* strides = p->strides[kA];
  const int count = min(LANES, p->columns - column);
  const int pixels = min(p->pixels, p->output[3] - place.s3);
#ifdef INTEGER
  global const int* table = of->table;
  const int zero_point = computed_zero_point(of);
#endif
  FOR_TAPS(tap) {
    int4 from = place * FOUR(stride) + tap * FOUR(dilation) - FOUR(pad_before);
    uint at = offset_of(from, strides) + column * strides[4];
    const bool line_is_inside = is_inside((int4)(from.s012, 0), (int4)(FOUR(input).s012, 1));
#ifndef POOL
    Sums weights = LOAD(b, offset_of(tap, p->strides[kB]) + column * p->strides[kB][4], p->strides[kB][4],
                        count, p->formats + kB);
#endif
#ifdef INTEGER
    weights -= CHANNELS(kWeightZeroPoints, column);
#endif
#pragma unroll
    for (int i = 0; i < CHANNELWISE_PIXELS; ++i, from.s3 += p->stride[3], at += (uint)p->stride[3] * strides[3]) {
      const bool hits = i < pixels && line_is_inside && (uint)from.s3 < p->input[3];
#ifdef POOL
      counted[i] += p->counts_padding
                        ? is_inside(from + FOUR(pad_before), FOUR(pad_before) + FOUR(input) + FOUR(pad_after))
                        : hits;
#endif
      if (!hits) continue;
      const Sums x = LOAD(a, at, strides[4], count, p->formats + kA);
#ifdef POOL
      sums[i] = p->takes_maximum ? most(sums[i], x) : sums[i] + x;
#elif defined(INTEGER)
      sums[i] += (x - zero_point) * weights;
#else
      sums[i] += x * weights;
#endif
    }
  }
}

WIDE_KERNEL(Window) {
  if (get_global_id(0) >= items) return;
  const Operands operands = OPERANDS;
  const uint vectors = (p->columns + LANES - 1) / LANES;
  const int column = (uint)get_global_id(0) % vectors * LANES;
  const int count = min(LANES, p->columns - column);
  int4 place = place_of((uint)get_global_id(0) / vectors, p->row_axes);
  place.s3 *= p->pixels;
  const int pixels = min(p->pixels, p->output[3] - place.s3);

  Sums sums[CHANNELWISE_PIXELS];
  int counted[CHANNELWISE_PIXELS];
#pragma unroll
  for (int i = 0; i < CHANNELWISE_PIXELS; ++i) {
    sums[i] = 0;
    counted[i] = 0;
#ifdef POOL
    if (p->takes_maximum) sums[i] = -INFINITY;
#endif
  }
#ifdef INTEGER
  const bool are_floats = false;
#else
  const bool are_floats =
      count == LANES && has_float_vectors(p, kA) && (p->formats[kB].dtype == 0 || has_float_vectors(p, kB));
#endif
  if (are_floats) {
    add_taps(&operands, AT(a), AT(b), place, column, true, sums, counted);
  } else {
    add_taps(&operands, AT(a), AT(b), place, column, false, sums, counted);
  }

#ifdef POOL
#pragma unroll
  for (int i = 0; i < CHANNELWISE_PIXELS; ++i) {
    if (!p->takes_maximum) sums[i] = divide(sums[i], (float)max(counted[i], 1));
  }
#endif
#ifndef INTEGER
  if (count == LANES && p->formats[kD].dtype == 0 && is_plain(&operands, 0, kFloat32)) {
    const int row = ((place.s0 * p->output[1] + place.s1) * p->output[2] + place.s2) * p->output[3] + place.s3;
    const Reals bias = plain_bias(&operands, 0, column);
#pragma unroll
    for (int i = 0; i < CHANNELWISE_PIXELS; ++i) {
      if (i < pixels) store_plain(&operands, 0, row + i, column, kFloat32, sums[i] + bias);
    }
    return;
  }
#endif
  // Each takes its turn in front, since an array that is indexed at run time can't stay in registers.
#pragma unroll 1
  for (int made = 0; made < pixels; ++made, ++place.s3) {
    finish(&operands, 0, place, column, sums[0]);
#pragma unroll
    for (int i = 1; i < CHANNELWISE_PIXELS; ++i) sums[i - 1] = sums[i];
  }
}
