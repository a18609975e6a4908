/* What the plugin tells its kernels. Both compile this file, so it holds only 32-bit members. Sizes are
 * arguments, so one build of a kernel serves all shapes. Strides count elements. */
#ifndef MARQUET_OPENCL_PARAMETERS_H_
#define MARQUET_OPENCL_PARAMETERS_H_

#ifndef __OPENCL_VERSION__
#include "functions.h"
#endif

#define NEST_AXES 8
#define PANEL_COLUMNS 32 /* Packed weights lie in panels, whose rows are 128 bytes of floats. */
#define CHANNELWISE_PIXELS 4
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

enum {
  kFoldSum, kFoldMean, kFoldMax, kFoldMin, kFoldSumSquare, kFoldL2,
  kSoftmax, kLogSoftmax, kLayerNorm, kRmsNorm, kL2Norm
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

typedef struct {
  Nest nest;
  Format formats[kSlots];
  Function function;
  Function activation;
} Elementwise;

typedef struct {
  Nest nest;
  int element_bytes;
  int index_dtype; /* 0 for a plain copy. */
  int axis_size;
  int axis_stride;
} Copy;

/* A work-item's vector runs along the innermost loop of `rows` if `across_rows`, and else of `within`. */
typedef struct {
  Nest rows;
  Nest within;
  Format formats[kSlots];
  int kind;
  int across_rows;
  int workers; /* Work-items that share a row: a power of two. */
  int turns;   /* The vectors that they share out. */
  float epsilon;
} Rows;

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

/* Convolutions, matrix products and pools in one form: for each batch (a group or a matrix), rows by columns,
 * summed over a window's taps and `depth` channels. Rows have four axes: image, depth, height and width. */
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
  /* Four for the rows, then the column's. That of a is its channel's, and b has taps for rows. */
  int strides[kSlots][5];
  Format formats[kSlots];
  Function activation;
  int padded;      /* Whether some taps miss the input. */
  int table_width; /* A row of padding follows the table. */
  int low;         /* The range of a quantised output. */
  int high;
  int takes_maximum;
  int counts_padding;
} Window;

#endif
