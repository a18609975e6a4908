// What the kernels that take a Window share. With INTEGER, the input and the weights are bytes, and their sums
// are exact.

#include "divisor.cl"

#define FOUR(array) vload4(0, p->array)

// What is read and written besides the two factors.
typedef struct {
  constant Window* p;
  global const int* table;
  global const uchar* c;
  global const uchar* d;
  global const uchar* e;
  global const uchar* f;
  global uchar* y;
} Operands;
#define OPERANDS {p, table, AT(c), AT(d), AT(e), AT(f), AT(y)}

// An index as a place on four axes, given the sizes of the last three.
INLINED int4 place_of(int index, constant Divisor* sizes) {
  const int lines = quotient(index, sizes + 2);
  const int planes = quotient(lines, sizes + 1);
  const int image = quotient(planes, sizes);
  return (int4)(image, planes - image * sizes[0].size, lines - planes * sizes[1].size, index - lines * sizes[2].size);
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

INLINED Ints load_words(global const int* table, int at) {
  if (is_aligned((global const uchar*)table, at, kFloat32)) return *(global const Ints*)(table + at);
  return load_vector(0, table + at);
}

// To a function's bounds. It keeps a NaN.
#define RAISED(x, f) ((x) < (f)->alpha ? (f)->alpha : (x))
#define CLAMPED(x, f) (RAISED(x, f) > (f)->beta ? (f)->beta : RAISED(x, f))

#define ELEMENTS(slot, start) \
  (start) + offset_of(place, p->strides[slot]) + column * p->strides[slot][4], p->strides[slot][4], count

#ifdef INTEGER
typedef Ints Sums;
#define CHANNELS(row, channel) load_words(table, (row) * p->table_width + (channel))

// The input's zero point, beyond its format's.
INLINED int computed_zero_point(const Operands* of) {
  return of->p->formats[kF].dtype == 0 ? 0 : load_integer(of->f, 0, of->p->formats[kF].dtype);
}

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

// A quantised Add, which rounds each real number as `reference` does.
OUTLINED Ints add_quantized(constant Window* p, Ints stored, Ints addend) {
#pragma OPENCL FP_CONTRACT OFF
  const Reals first = TO(float)(stored - p->requantized.zero_point) * p->requantized.scale;
  const Reals second = TO(float)(addend) * p->formats[kD].scale;
  return within(steps_of(first + second, &p->summed), p->summed_range.low, p->summed_range.high);
}

OUTLINED Ints look_up(global const int* entries, Ints stored) {
  int lanes[LANES];
  store_vector(stored & 255, 0, lanes);
  FOR_LANES(i, LANES) lanes[i] = entries[lanes[i]];
  return load_vector(0, lanes);
}
#else
typedef Reals Sums;

// The commonest epilogue is short enough to be unrolled over a work-item's vectors. They then stay in registers,
// and their residuals are all fetched at once. These vectors must be whole.
#ifdef ON_CPU
#define LOAD_PLAIN load_floats
#define CAN_LOAD_PLAIN(data, at, dtype) true
#else
#define LOAD_PLAIN load_aligned_floats
#define CAN_LOAD_PLAIN is_aligned
#endif

INLINED bool is_plain(const Operands* of, int8 batch, int dtype) {
  return of->p->plain_dtype == dtype && CAN_LOAD_PLAIN(of->c, batch.s2, kFloat32) &&
         CAN_LOAD_PLAIN(of->d, batch.s3, dtype);
}

// Adding -0 changes nothing.
INLINED Reals plain_bias(const Operands* of, int8 batch, int column) {
  return of->p->formats[kC].dtype != 0 ? LOAD_PLAIN(of->c, batch.s2 + column, kFloat32) : (Reals)-0.0f;
}

INLINED Reals plain_residual(const Operands* of, int8 batch, int row, int column, int dtype) {
  return LOAD_PLAIN(of->d, batch.s3 + row * of->p->row_strides[kD] + column, dtype);
}

INLINED void store_plain(const Operands* of, int8 batch, int row, int column, int dtype, Reals values) {
  constant Function* f = &of->p->activation;
  if (f->code == kClip) values = CLAMPED(values, f);
  store_floats(of->y, batch.s4 + row * of->p->row_strides[kY] + column, dtype, values);
}
#endif

// Makes outputs of the sums of one row, from `column` on. `batch` has the slots' offsets.
INLINED void finish(const Operands* of, int8 batch, int4 place, int column, Sums sums) {
  constant Window* p = of->p;
  global const int* table = of->table;
  const int count = min(LANES, p->columns - column);
  const int channel = batch.s5 + column;
#ifdef INTEGER
  if (p->formats[kY].dtype == kInt32) {
    int lanes[LANES];
    store_vector(sums, 0, lanes);
    const int at = batch.s4 + offset_of(place, p->strides[kY]);
    FOR_LANES(i, count) ((global int*)of->y)[at + (column + i) * p->strides[kY][4]] = lanes[i];
    return;
  }
  Reals scales = BITS_AS(float)(CHANNELS(kScales, channel));
  if (p->requantized.scale != 0) {
    sums = add_sat(sums, CHANNELS(kBiases, channel));
    const Ints steps = p->requantized.ties_away
                           ? rescale_as_tflite(sums, CHANNELS(kMultipliers, channel), CHANNELS(kShifts, channel))
                           : TO(int)(rint(bounded(TO(float)(sums) * scales)));
    Ints stored = within(steps + p->requantized.zero_point, p->range.low, p->range.high);
    if (p->formats[kD].dtype != 0)
      stored = add_quantized(p, stored, load_bytes(of->d, ELEMENTS(kD, batch.s3), p->formats + kD));
    if (p->lookup_at >= 0) stored = look_up(table + p->lookup_at, stored);
    store_bytes(of->y, ELEMENTS(kY, batch.s4), stored);
    return;
  }
  if (p->formats[kC].dtype != 0) scales *= load(of->c, ELEMENTS(kC, batch.s2), p->formats + kC);
  Reals values = TO(float)(sums) * scales + BITS_AS(float)(CHANNELS(kBiases, channel));
#else
  Reals values = sums;
  if (p->formats[kC].dtype != 0) values += load(of->c, ELEMENTS(kC, batch.s2), p->formats + kC);
#endif
  if (p->formats[kD].dtype != 0) values += load(of->d, ELEMENTS(kD, batch.s3), p->formats + kD);
  values = activate(&p->activation, values);
  if (p->slopes_at >= 0)
    values = values < 0.0f ? values * BITS_AS(float)(load_words(table, p->slopes_at + channel)) : values;
  if (p->formats[kE].dtype != 0) values += load(of->e, ELEMENTS(kE, batch.s6), p->formats + kE);
  store(of->y, ELEMENTS(kY, batch.s4), p->formats + kY, values);
}
