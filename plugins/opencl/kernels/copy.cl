// Strided copies of any element type, gathers by the indices in b, and the interleaving of a and c.

#include "copy.h"

#define WORDS JOIN(uint, LANES)

// False unless the bytes are whole vectors, at addresses that allow more than an element at a time.
INLINED bool move_vectors(global uchar* to, global const uchar* from, uint bytes) {
  const uint addresses = (uint)(size_t)to | (uint)(size_t)from;
  if (addresses % sizeof(uint) != 0 || bytes % sizeof(WORDS) != 0) return false;
#ifndef ON_CPU
  // A GPU's work-item has one vector.
  if (addresses % sizeof(WORDS) == 0) {
    *(global WORDS*)to = *(global const WORDS*)from;
    return true;
  }
#endif
  for (uint i = 0; i < bytes / sizeof(WORDS); ++i)
    store_vector(load_vector(i, (global const uint*)from), i, (global uint*)to);
  return true;
}

#define MOVE(T) ((global T*)y)[to] = ((global const T*)x)[from]

INLINED void move(global uchar* y, int to, global const uchar* x, int from, int bytes) {
  switch (bytes) {
    case 1: MOVE(uchar); break;
    case 2: MOVE(ushort); break;
    case 4: MOVE(uint); break;
    default: MOVE(ulong);
  }
}

// In a transposing copy, a work-group then covers a tile, and uses all of each line that it reads or writes.
// -1 beyond the innermost loop's end.
INLINED int turn_in_bands(constant Copy* p, uint item) {
  const uint across = (p->nest.size[0] + p->lanes - 1) / p->lanes;
  const uint down = p->nest.size[1];
  const uint bands = (across + p->band - 1) / p->band;
  const uint line = item / p->band;
  const uint band = line / down;
  const uint column = band % bands * p->band + item % p->band;
  return column < across ? (band / bands * down + line % down) * across + column : -1;
}

KERNEL(Copy) {
  if (get_global_id(0) >= items) return;
  const int turn = p->band == 0 ? get_global_id(0) : turn_in_bands(p, get_global_id(0));
  if (turn < 0) return;
  int count;
  int8 at = locate_lanes(&p->nest, turn, p->lanes, &count);
  const int8 step = vload8(0, p->nest.stride[0]);
  const int bytes = p->element_bytes;
  for (; count > 0; --count, at += step) {
    int from = at.s0;
    for (int axis = 0; axis < p->indexed_axes; ++axis) {
      const long index = load_integer(AT(b), at.s1 + axis * p->index_stride, p->index_dtype);
      const int size = p->axis_sizes[axis];
      if (index < -size || index >= size) {
        atomic_min(fault, ticket);
        return;
      }
      from += (int)(index < 0 ? index + size : index) * p->axis_strides[axis];
    }
    if (p->is_contiguous && move_vectors(AT(y) + (long)at.s4 * bytes, AT(a) + (long)from * bytes, count * bytes)) return;
    move(AT(y), at.s4, AT(a), from, bytes);
    if (p->second_offset != 0) move(AT(y), at.s4 + p->second_offset, AT(c), at.s2, bytes);
  }
}
