// Resize and Pad: each output is a weighted sum of the inputs that one table per axis names.

KERNEL(Resample) {
  if (get_global_id(0) >= items) return;
  int entries[NEST_AXES];
  uint rest = get_global_id(0);
  int to = 0;
  int count = 1;
  for (int axis = 0; axis < p->nest.rank; ++axis) {
    const int lanes = axis == 0 ? p->lanes : 1;
    const uint size = (p->nest.size[axis] + lanes - 1) / lanes;
    const int index = rest % size * lanes;
    rest /= size;
    if (axis == 0) count = min(lanes, p->nest.size[0] - index);
    entries[axis] = p->start[axis] + index * p->taps[axis];
    to += index * p->nest.stride[axis][kY];
  }
  Reals sum = 0.0f;
  bool outside = false;
  for (int tap = 0; tap < p->all_taps; ++tap) {
    rest = tap;
    int from = 0;
    float weight = 1;
    for (int axis = 0; axis < p->nest.rank; ++axis) {
      const uint taps = p->taps[axis];
      const int2 entry = vload2(entries[axis] + (taps > 1 ? rest % taps : 0), table);
      if (taps > 1) rest /= taps;
      outside |= entry.s0 < 0;
      from += entry.s0 * p->nest.stride[axis][kA];
      weight *= as_float(entry.s1);
    }
    if (!outside && weight != 0) sum += weight * load(AT(a), from, p->nest.stride[0][kA], count, &p->from);
  }
  store(AT(y), to, p->nest.stride[0][kY], count, &p->to, outside ? (Reals)p->fill : sum);
}
