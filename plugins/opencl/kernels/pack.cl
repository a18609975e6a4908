// Lays the weights a of a product out in panels, and fills the last one up.

KERNEL(Packing) {
  if (get_global_id(0) >= items) return;
  const int8 at = locate(&p->nest, get_global_id(0));
  const int count = min(LANES, p->columns - at.s2);
  store(AT(y), at.s4, 1, LANES, &p->to, count > 0 ? load(AT(a), at.s0, p->column_stride, count, &p->from) : 0.0f);
}
