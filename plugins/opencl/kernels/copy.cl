// Strided copies of any element type, and Gather, whose indices are b.

#define MOVE(T) ((global T*)AT(y))[at.s4] = ((global const T*)AT(a))[from]

KERNEL(Copy) {
  if (get_global_id(0) >= items) return;
  int count;
  int8 at = locate_lanes(&p->nest, get_global_id(0), LANES, &count);
  const int8 step = vload8(0, p->nest.stride[0]);
  const bool whole = count == LANES && p->element_bytes == 4 && step.s0 == 1 && step.s1 == 0 && step.s4 == 1;
  for (; count > 0; --count, at += step) {
    int from = at.s0;
    if (p->index_dtype != 0) {
      const long index = load_integer(AT(b), at.s1, p->index_dtype);
      if (index < -p->axis_size || index >= p->axis_size) {
        atomic_min(fault, ticket);
        return;
      }
      from += (index < 0 ? index + p->axis_size : index) * p->axis_stride;
    }
    if (whole) {
      store_vector(load_vector(0, (global const uint*)AT(a) + from), 0, (global uint*)AT(y) + at.s4);
      return;
    }
    switch (p->element_bytes) {
      case 1: MOVE(uchar); break;
      case 2: MOVE(ushort); break;
      case 4: MOVE(uint); break;
      default: MOVE(ulong);
    }
  }
}
