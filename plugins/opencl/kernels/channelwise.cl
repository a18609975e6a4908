// Depthwise convolutions, and with POOL, pools. A work-item makes a vector of channels for a few pixels of
// one line, which share each load of the weights. Its neighbours make the other channels.

#include "window.cl"

#ifdef INTEGER
#define LOAD load_bytes
#else
#define LOAD load
#endif

KERNEL(Window) {
  if (get_global_id(0) >= items) return;
  const uint vectors = (p->columns + LANES - 1) / LANES;
  const int column = (uint)get_global_id(0) % vectors * LANES;
  const int count = min(LANES, p->columns - column);
  const int runs = (p->output[3] + CHANNELWISE_PIXELS - 1) / CHANNELWISE_PIXELS;
  int4 place = place_of((uint)get_global_id(0) / vectors, (int4)(FOUR(output).s012, runs));
  place.s3 *= CHANNELWISE_PIXELS;
  const int pixels = min(CHANNELWISE_PIXELS, p->output[3] - place.s3);
  constant int* strides = p->strides[kA];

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
  FOR_TAPS(tap) {
    int4 from = place * FOUR(stride) + tap * FOUR(dilation) - FOUR(pad_before);
    uint at = offset_of(from, strides) + column * strides[4];
    const bool line_is_inside = is_inside((int4)(from.s012, 0), (int4)(FOUR(input).s012, 1));
#ifndef POOL
    Sums weights = LOAD(AT(b), offset_of(tap, p->strides[kB]) + column * p->strides[kB][4], p->strides[kB][4],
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
      const Sums x = LOAD(AT(a), at, strides[4], count, p->formats + kA);
#ifdef POOL
      sums[i] = p->takes_maximum ? most(sums[i], x) : sums[i] + x;
#else
      sums[i] += x * weights;
#endif
    }
  }

  Sums results[CHANNELWISE_PIXELS];
#pragma unroll
  for (int i = 0; i < CHANNELWISE_PIXELS; ++i) {
    results[i] = sums[i];
#ifdef POOL
    if (!p->takes_maximum) results[i] = divide(results[i], (float)max(counted[i], 1));
#endif
  }
#pragma unroll 1
  for (int i = 0; i < pixels; ++i, ++place.s3) finish(p, table, AT(c), AT(d), AT(y), 0, place, column, results[i]);
}
