/* What the plugin tells rotary.cl. */
#ifndef MARQUET_OPENCL_ROTARY_H_
#define MARQUET_OPENCL_ROTARY_H_

#include "parameters.h"

/* What slot f holds for each batch entry, and so where its tokens go and what their positions are. */
enum {
  kNoPlaces, /* They start at 0. */
  kStarts,
  kLengths /* With the new tokens, of which a padded prompt has fewer than `tokens`. */
};

/* Every operand is seen as batch, heads, tokens and the elements of a head. */
enum { kBatchAxis, kHeadAxis, kTokenAxis, kElementAxis, kTokenAxes };

typedef struct {
  Format formats[kSlots];
  int strides[kSlots][kTokenAxes];
  int shape[kTokenAxes]; /* Of the output. */
  int tokens;
  int past_rows;
  int is_cache; /* Otherwise the output has the new tokens alone. */
  int places;
  int most_length;
  int pairs; /* That are rotated. */
  int interleaved;
  int least_position; /* A negative one counts from the tables' end. */
  int table_rows;
} Rotary;

#endif
