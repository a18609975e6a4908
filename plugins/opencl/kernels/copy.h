/* What the plugin tells copy.cl. */
#ifndef MARQUET_OPENCL_COPY_H_
#define MARQUET_OPENCL_COPY_H_

#include "parameters.h"

#define MOST_INDEXED_AXES 4

typedef struct {
  Nest nest;
  int element_bytes;
  int lanes;         /* The elements of a work-item. */
  int is_contiguous; /* Whether those are neighbours on both sides, and so move as vectors of words. */
  /* If not 0, the source's elements are neighbours along the second loop, and the work-items go down it in
   * bands of this many. */
  int band;
  /* Slot b has a tuple of indices, which picks a place on each of these axes of the source. */
  int indexed_axes;
  int index_dtype;
  int index_stride;
  int axis_sizes[MOST_INDEXED_AXES];
  int axis_strides[MOST_INDEXED_AXES];
  int second_offset; /* If not 0, slot c is copied too, to this many elements further on. */
} Copy;

#endif
