// Joins the sums that attention has made for each part of the keys.

#include "attention.h"
#include "online_softmax.cl"

KERNEL(AttentionParts) {
  if (get_global_id(0) >= items) return;
  int count;
  const int8 at = locate_lanes(&p->nest, get_global_id(0), LANES, &count);
  constant int* strides = p->nest.stride[0];
  Reals peak = -INFINITY;
  Reals total = 0.0f;
  Reals sums = 0.0f;
#define PART(start, slot) load(AT(a), (start) + part * p->part_stride, strides[slot], count, p->formats + kA)
  for (int part = 0; part < p->parts; ++part) peak = most(peak, PART(at.s1 + p->width, kB));
  for (int part = 0; part < p->parts; ++part) {
    const Reals factor = exponential(PART(at.s1 + p->width, kB) - center_of(peak));
    total += factor * PART(at.s1 + p->width + 1, kB);
    sums += weighed(factor, PART(at.s0, kA));
  }
  store(AT(y), at.s4, strides[kY], count, p->formats + kY, averaged(sums, total, p->zeroes_hidden_rows, p->zeroes_nan));
}
