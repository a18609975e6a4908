/* What the plugin tells rows.cl and integer_rows.cl. */
#ifndef MARQUET_OPENCL_ROWS_H_
#define MARQUET_OPENCL_ROWS_H_

#include "parameters.h"

#define MOST_ROW_WORKERS 256

/* clang-format off */
enum {
  kFoldSum, kFoldMean, kFoldMax, kFoldMin, kFoldSumSquare, kFoldL2,
  kSoftmax, kLogSoftmax, kLayerNorm, kRmsNorm, kL2Norm
};
/* clang-format on */

/* Long rows are split into parts. One launch then measures each part, and another makes the results. */
enum { kWholeRows, kMeasureParts, kJoinParts };

/* What is measured: a sum or an extreme; a sum of exponentials or of squares about it; and the elements.
 * The measures lie by part, by these, and by row, for which slot e has the strides. */
enum { kFirstMeasure, kSecondMeasure, kCountMeasure, kMeasures };

/* A work-item's vector runs along the innermost loop of `rows` if `across_rows`, and else of `within`. */
typedef struct {
  Nest rows;
  Nest within;
  Format formats[kSlots];
  Function activation; /* Of a reduction's result. */
  int kind;
  int stage;
  int across_rows;
  int owners;         /* Rows, or vectors of them. */
  int parts;          /* Work-groups that share an owner. */
  int workers;        /* Work-items of each that do: a power of two. */
  int turns;          /* The vectors that they share out. */
  int measured_parts; /* For kJoinParts. */
  float epsilon;
} Rows;

#endif
