// Each stored byte of a, as an index into a table of 256 bytes.

#include "elementwise.h"

KERNEL(Simple) {
  if (get_global_id(0) >= items) return;
  int count;
  const int8 at = locate_lanes(&p->nest, get_global_id(0), LANES, &count);
  constant int* strides = p->nest.stride[0];
  int lanes[LANES] = {0};
  FOR_LANES(i, count) lanes[i] = ((global const uchar*)table)[AT(a)[at.s0 + i * strides[kA]]];
  store_bytes(AT(y), at.s4, strides[kY], count, load_vector(0, lanes));
}
