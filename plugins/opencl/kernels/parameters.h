/* What the plugin tells its kernels. Both compile this file, so it holds only 32-bit members. Sizes are
 * arguments, so one build of a kernel serves all shapes. Strides count elements. */
#ifndef MARQUET_OPENCL_PARAMETERS_H_
#define MARQUET_OPENCL_PARAMETERS_H_

#ifndef __OPENCL_VERSION__
#include "functions.h"
#endif

#define NEST_AXES 8
#define PANEL_COLUMNS 32     /* Packed weights lie in panels, whose rows are 128 bytes of floats. */
#define CHANNELWISE_PIXELS 4 /* The most that a work-item makes. */
#define PRODUCT_GROUP 256    /* The work-group of staged_product.cl, and the largest of a split product.cl. */
/* The most terms that are added in half precision, and the most products of bytes that a float holds. */
#define HALF_RUN 32
#define BYTE_RUN 256
/* What follows the codes for each block of each panel: a float scale for each column, then a byte of zero
 * point. */
#define BLOCK_WORDS (PANEL_COLUMNS + PANEL_COLUMNS / 4)
#define MOST_WORKERS 64 /* The largest work-group of a kernel that uses local memory. */

/* Kernels call their operands by these letters, and write y and z. Only a wide kernel has those after y. */
enum { kA, kB, kC, kD, kY, kZ, kE, kF, kSlots };

/* As ONNX numbers them. */
enum { kFloat32 = 1, kUint8 = 2, kInt8 = 3, kInt32 = 6, kInt64 = 7, kBool = 9, kFloat16 = 10 };

/* clang-format off */
#define FUNCTION_CODE(name, formula) k##name,
enum {
  kIdentity,
  /* Those that can be fused into another kernel. */
  kClip, kLeakyRelu, kHardSigmoid, kHardSwish, kSigmoid, kSwish, kTanh, kGelu, kGeluTanh,
  /* Those that take only truth values. */
  kNot, kAnd, kOr,
  VECTOR_FUNCTIONS(FUNCTION_CODE) LANE_FUNCTIONS(FUNCTION_CODE)
};
/* clang-format on */

/* The rows of the table of a product of integers, which has a column for each output channel. Scales are
 * floats, and so are the biases of a float output. */
enum { kWeightZeroPoints, kBiases, kMultipliers, kShifts, kScales, kTableRows };

/* How real numbers are stored. */
typedef struct {
  int dtype;   /* 0 for an operand that is absent. */
  float scale; /* 0 if not quantised. */
  int zero_point;
  int ties_away;
} Format;

typedef struct {
  int code;
  float alpha;
  float beta;
} Function;

/* At least one loop, innermost first, with a stride for each slot. */
typedef struct {
  int rank;
  int count;
  int size[NEST_AXES];
  int stride[NEST_AXES][8];
} Nest;

/* Axis a's table starts at `start[a]`, and holds `taps[a]` pairs of an input index and a weight for each
 * output index. An index of -1 makes the output `fill`. */
typedef struct {
  Nest nest; /* No axes are merged. */
  int taps[NEST_AXES];
  int start[NEST_AXES];
  int all_taps;
  int lanes; /* 1 unless the innermost axis is left alone. */
  Format from;
  Format to;
  float fill;
} Resample;

typedef struct {
  Nest nest; /* Over the vectors of the panels. Slot c counts columns. */
  Format from;
  Format to;
  int columns;
  int column_stride;
} Packing;

/* For 0 <= n < 2^31, n / size is the high half of 2 * n * multiplier, shifted right. GPUs have no divider. */
typedef struct {
  int size;
  unsigned multiplier;
  int shift;
} Divisor;

/* Of stored integers. */
typedef struct {
  int low;
  int high;
} Range;

/* Weights that stay quantised, while the input is floats. A row of a panel has a word of codes for each
 * column, with the first term in the lowest bits. Codes and zero points are unsigned. */
typedef struct {
  int code_bits;
  int panel_words;
  Divisor block; /* The terms that share a scale. */
  int blocks;    /* In one column. */
  int blocks_at; /* The word where the scales start. */
} Codes;

/* A Gather of rows of a table, which are the columns of its panels. Slot a counts a row's elements. */
typedef struct {
  Nest nest;
  Codes codes;
  int rows;
  int index_dtype;
  int output_dtype;
} CodeGather;

/* How a product is shared out. A work-group has some slices of the depth, each with work-items down and
 * across a tile of the result. A grid of tiles covers each batch. */
typedef struct {
  Divisor group[3]; /* Slices, down and across: powers of two. */
  Divisor grid[3];  /* 1, then the tiles across and down. */
  Divisor quads;    /* Of one tap: its terms in fours, the last of which may be short. */
  int run;          /* In product.cl, the terms of a tap that a slice takes at a time. */
} Tiles;

/* Convolutions, matrix products and pools in one form: for each batch (a group or a matrix), rows by columns,
 * summed over a window's taps and `depth` channels. Rows have four axes: image, depth, height and width.
 *
 * The input is a and the weights are b. Then the result is activation(sums + c + d) + e, but sums of integers
 * are scaled by c and have their bias in the table. f is the prologue's gate, or the zero point of an input
 * of plain bytes. Slot z has no operand, and counts output channels. */
typedef struct {
  Nest batches;
  int rows;
  int columns;
  int depth;
  int input[4];
  int output[4];
  int window[4];
  int stride[4];
  int dilation[4];
  int pad_before[4];
  int pad_after[4];
  Divisor row_axes[3]; /* The last three of `output` and `window`. */
  Divisor tap_axes[3];
  /* Four for the rows, then the column's. That of a is its channel's, and b has taps for rows. */
  int strides[kSlots][5];
  Format formats[kSlots];
  int padded;   /* Whether some taps miss the input. */
  int in_quads; /* Whether each row's channels are neighbours, and start a multiple of four after the first's.
                 */
  Tiles tiles;
  int panel_stride;
  Codes codes;

  Function prologue; /* The bounds of its clamp. */
  Function activation;
  /* The type of y and d if the epilogue is plain, and else 0. It then has at most a bias of float32 by
   * column, a residual and a clamp. Columns are neighbours, and rows lie `row_strides` apart. */
  int plain_dtype;
  int row_strides[kSlots];
  /* A quantised result goes from sums to `requantized`, then with operand d to `summed`, then to a lookup. */
  Format requantized;
  Range range;
  Format summed;
  Range summed_range;

  /* A product of integers has kTableRows of this width at the table's start. The rest is at these words, or
   * -1 if it is absent. */
  int table_width;
  int prologue_scales_at;
  int prologue_shifts_at;
  int slopes_at;
  int lookup_at;
  int padding_at; /* A row of the input, for the taps that miss it. */

  /* For channelwise.cl, whose last row axis is a line's runs of pixels. */
  int pixels;
  int takes_maximum;
  int counts_padding;
} Window;

#endif
