// What product.cl and channelwise.cl share. The input is a, the weights b, the bias c and the residual d.
// With INTEGER, the input and the weights are quantised bytes, and their sums are exact.

#define FOUR(array) vload4(0, p->array)

// A row's image, depth, height and width, in a tensor of these sizes.
INLINED int4 place_of(uint row, int4 sizes) {
  const uint lines = row / sizes.s3;
  const uint planes = lines / sizes.s2;
  const uint image = sizes.s1 == 1 ? planes : planes / sizes.s1;
  return (int4)(image, planes - image * sizes.s1, lines - planes * sizes.s2, row - lines * sizes.s3);
}

// Unsigned, since it may wrap round for a place in the padding.
INLINED uint offset_of(int4 place, constant int* strides) {
  return (uint)place.s0 * strides[0] + (uint)place.s1 * strides[1] + (uint)place.s2 * strides[2] +
         (uint)place.s3 * strides[3];
}

INLINED bool is_inside(int4 place, int4 sizes) {
  const int4 inside = as_uint4(place) < as_uint4(sizes);
  return (inside.s1 & inside.s2 & inside.s3) != 0;
}

#define FOR_TAPS(tap)                                      \
  for (int4 tap = 0; tap.s1 < p->window[1]; ++tap.s1)      \
    for (tap.s2 = 0; tap.s2 < p->window[2]; ++tap.s2)      \
      for (tap.s3 = 0; tap.s3 < p->window[3]; ++tap.s3)

#ifdef INTEGER
typedef Ints Sums;
#define CHANNELS(row, channel) load_vector(0, table + (row) * p->table_width + (channel))

// TFLite rounds twice: the product's high half with ties up, then the shift with ties away from zero.
static Ints rescale_as_tflite(Ints sums, Ints multipliers, Ints shifts) {
  typedef JOIN(long, LANES) Longs;
  const Longs left = TO(long)(max(shifts, (Ints)0));
  const Longs right = TO(long)(max(-shifts, (Ints)0));
  const Longs raised = clamp(TO(long)(sums) * ((Longs)1 << left), (Longs)INT_MIN, (Longs)INT_MAX);
  const Longs high = (raised * TO(long)(multipliers) + (1L << 30)) >> 31;
  const Longs nudge = ((Longs)1 << right >> 1) + (high < 0L && right > 0L);  // True is -1.
  return TO(int)(clamp((high + nudge) >> right, (Longs)-1024, (Longs)1024));
}
#else
typedef Reals Sums;
#endif

#define ELEMENTS(slot, start) \
  (start) + offset_of(place, p->strides[slot]) + column * p->strides[slot][4], p->strides[slot][4], count

// Makes outputs of the sums of one row, from `column` on. `batch` has the slots' offsets. Integers take their
// bias from the table, so that slot counts channels.
INLINED void finish(constant Window* p, global const int* table, global const uchar* bias,
                    global const uchar* residual, global uchar* y, int8 batch, int4 place, int column, Sums sums) {
  const int count = min(LANES, p->columns - column);
#ifdef INTEGER
  const int channel = batch.s2 + column;
  const Reals scales = BITS_AS(float)(CHANNELS(kScales, channel));
  if (p->formats[kY].scale != 0) {
    sums = add_sat(sums, CHANNELS(kBiases, channel));
    const Ints steps = p->formats[kY].ties_away
                           ? rescale_as_tflite(sums, CHANNELS(kMultipliers, channel), CHANNELS(kShifts, channel))
                           : TO(int)(rint(bounded(TO(float)(sums) * scales)));
    store_bytes(y, ELEMENTS(kY, batch.s4), within(steps + p->formats[kY].zero_point, p->low, p->high));
    return;
  }
  Reals values = TO(float)(sums) * scales + BITS_AS(float)(CHANNELS(kBiases, channel));
#else
  Reals values = sums;
  if (p->formats[kC].dtype != 0) values += load(bias, ELEMENTS(kC, batch.s2), p->formats + kC);
#endif
  if (p->formats[kD].dtype != 0) values += load(residual, ELEMENTS(kD, batch.s3), p->formats + kD);
  store(y, ELEMENTS(kY, batch.s4), p->formats + kY, activate(&p->activation, values));
}
