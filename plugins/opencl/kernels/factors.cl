// How the kernels of products find their factors, and make terms of what is stored. The macros are:
//
//   INTEGER        Both factors are bytes.
//   HALF_INPUT     The input is float16.
//   HALF_WEIGHTS   The weights are float16, and with HALF so are the terms.
//   CODE_BITS      The weights are Codes.
//   PROLOGUE       The input is scaled, shifted and clamped by channel.
//   GATE           The type of the prologue's scales, if they are computed.
//   TRANSPOSED     It is a ConvTranspose.

#include "window.cl"

// Terms are added in runs, in the type that is quickest, and each run's total is added to the sums. A GPU
// multiplies floats up to four times as fast as integers, and a run of BYTE_RUN is exact in them.
#if defined(HALF)
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define TERM half
#define RUN HALF_RUN
#define TO_SUMS TO(float)
#elif defined(INTEGER) && defined(ON_CPU)
#define TERM int
#elif defined(INTEGER)
#define TERM float
#define RUN BYTE_RUN
#define TO_SUMS TO(int)
#else
#define TERM float
#endif
typedef JOIN(TERM, LANES) Terms;
typedef JOIN(TERM, 4) FourTerms;
#define TO_TERMS(lanes) JOIN(JOIN(convert_, TERM), lanes)

// ---- The input ----

#if defined(INTEGER)
#define INPUT uchar
#elif defined(HALF_INPUT)
#define INPUT ushort
#define INPUT_DTYPE kFloat16
#else
#define INPUT float
#define INPUT_DTYPE kFloat32
#endif
typedef INPUT Input;
typedef JOIN(INPUT, 4) FourInputs;

typedef struct {
  global const Input* start;
  bool in_quads;  // Whether any four channels from a multiple of four on are one aligned vector.
  int flip;       // Makes a byte unsigned.
  int zero_point;
} Source;

// Oclgrind can't run a function that returns a struct.
INLINED void find_source(const Operands* of, global const uchar* a, int8 batch, Source* source) {
  source->start = (global const Input*)a + batch.s0;
  source->in_quads = of->p->in_quads && (size_t)source->start % sizeof(FourInputs) == 0;
#ifdef INTEGER
  source->flip = of->p->formats[kA].dtype == kInt8 ? 128 : 0;
  source->zero_point = of->p->formats[kA].zero_point + computed_zero_point(of) + source->flip;
#else
  source->flip = source->zero_point = 0;
#endif
}

// Where a row would read if there were no padding, at its first tap.
INLINED uint start_of(constant Window* p, int4 place) { return offset_of(place * FOUR(stride), p->strides[kA]); }

// Whether a row's tap lies inside the input. If so, `*at` is its first channel.
INLINED bool find_tap(constant Window* p, int4 place, uint start, int4 tap, int* at) {
  const int4 shift = tap * FOUR(dilation) - FOUR(pad_before);
#ifdef TRANSPOSED
  const int4 from = (place - shift) / FOUR(stride);
  *at = offset_of(from, p->strides[kA]);
  return is_inside(from, FOUR(input)) && all(from * FOUR(stride) == place - shift);
#else
  *at = start + offset_of(shift, p->strides[kA]);
  return !p->padded || is_inside(place * FOUR(stride) + shift, FOUR(input));
#endif
}

#ifdef PROLOGUE
// From 1 to 4 neighbours, then zeros.
INLINED float4 load_four(global const uchar* data, int at, int count, int dtype) {
#if LANES == 4
  if (count == 4) return load_floats(data, at, dtype);
#else
  if (count == 4 && dtype == kFloat32) return vload4(0, (global const float*)data + at);
#endif
  return (float4)(load_float(data, at, dtype), count > 1 ? load_float(data, at + 1, dtype) : 0.0f,
                  count > 2 ? load_float(data, at + 2, dtype) : 0.0f,
                  count > 3 ? load_float(data, at + 3, dtype) : 0.0f);
}

INLINED float4 do_prologue(const Operands* of, float4 x, int image, int channel, int count) {
  constant Window* p = of->p;
  global const uchar* table = (global const uchar*)of->table;
#ifdef GATE
  x *= load_four(of->f, image * p->strides[kF][0] + channel, count, GATE);
#else
  x *= load_four(table, p->prologue_scales_at + channel, count, kFloat32);
#endif
  x += load_four(table, p->prologue_shifts_at + channel, count, kFloat32);
  return CLAMPED(x, &p->prologue);
}
#endif

// The first `count` are those of an image's channels from this one on. The others are finite.
INLINED FourTerms four_inputs(const Operands* of, const Source* source, FourInputs stored, int image, int channel,
                              int count) {
#if defined(INTEGER)
  return TO_TERMS(4)((convert_int4(stored) ^ source->flip) - source->zero_point);
#elif defined(HALF) && defined(HALF_INPUT) && !defined(PROLOGUE)
  return as_half4(stored);
#else
#ifdef HALF_INPUT
  float4 x = vloada_half4(0, (const half*)&stored);
#else
  float4 x = stored;
#endif
#ifdef PROLOGUE
  x = do_prologue(of, x, image, channel, count);
#endif
  return TO_TERMS(4)(x);
#endif
}

INLINED TERM one_input(const Operands* of, const Source* source, Input stored, int image, int channel) {
#if defined(INTEGER)
  return (stored ^ source->flip) - source->zero_point;
#elif defined(HALF_INPUT) || defined(PROLOGUE)
  return four_inputs(of, source, (FourInputs)stored, image, channel, 1).s0;
#else
  return stored;
#endif
}

// ---- The weights ----

// A panel's row holds ROW_TERMS terms of each column.
#if defined(CODE_BITS)
#define WEIGHT uint
#define ROW_TERMS (32 / CODE_BITS)
#else
#define ROW_TERMS 1
#if defined(INTEGER)
#define WEIGHT char
#elif defined(HALF_WEIGHTS)
#define WEIGHT ushort
#else
#define WEIGHT float
#endif
#endif
typedef WEIGHT Weight;
typedef JOIN(WEIGHT, LANES) Weights;

// The first row, from this column on.
INLINED global const Weight* find_weights(constant Window* p, global const uchar* b, int8 batch, uint column) {
  return (global const Weight*)b + batch.s1 + column / PANEL_COLUMNS * p->panel_stride + column % PANEL_COLUMNS;
}

// What makes terms of some columns' weights.
typedef struct {
  Reals scales;
  Ints zero_points;
} Decoding;

// For the block that term k is in.
INLINED void find_decoding(const Operands* of, global const uchar* b, int8 batch, uint column, int k,
                           Decoding* decoding) {
  constant Window* p = of->p;
#if defined(CODE_BITS)
  global const int* block = (global const int*)b + p->codes.blocks_at +
                            (column / PANEL_COLUMNS * p->codes.blocks + quotient(k, &p->codes.block)) * BLOCK_WORDS;
  decoding->scales = BITS_AS(float)(load_words(block, column % PANEL_COLUMNS));
  decoding->zero_points =
      TO(int)(((global const JOIN(uchar, LANES)*)(block + PANEL_COLUMNS))[column % PANEL_COLUMNS / LANES]);
#elif defined(INTEGER)
  global const int* table = of->table;
  decoding->zero_points = CHANNELS(kWeightZeroPoints, batch.s5 + column);
#endif
}

// Term number `term` of a row.
INLINED Terms decode(Weights stored, const Decoding* decoding, int term) {
#if defined(CODE_BITS)
  // The float 2^23 + n has n in its lowest bits. A conversion would take several times as long.
  const uint two_to_23 = 0x4b000000;
  const Reals code = BITS_AS(float)(stored >> (uint)(term * CODE_BITS) & ((1U << CODE_BITS) - 1) | two_to_23);
  return (code - BITS_AS(float)(decoding->zero_points | (int)two_to_23)) * decoding->scales;
#elif defined(INTEGER)
  return TO_TERMS(LANES)(TO(int)(stored) - decoding->zero_points);
#elif defined(HALF)
  return BITS_AS(half)(stored);
#elif defined(HALF_WEIGHTS)
  return JOIN(vloada_half, LANES)(0, (const half*)&stored);
#else
  return stored;
#endif
}
