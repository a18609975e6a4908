// Elementwise operators on real numbers, in the output's order. All work-items take the same branch.

#define TRUTH(condition) ((condition) ? (Reals)1.0f : (Reals)0.0f)

static float softplus(float x) { return (x < 0 ? 0 : x) + log1p(exp(-fabs(x))); }

#define CASE(name, formula) case k##name: return formula;

OUTLINED float apply_to_lane(constant Function* f, float a, float b) {
  switch (f->code) { LANE_FUNCTIONS(CASE) }
  return a;
}

static Reals apply(constant Function* f, Reals a, Reals b, Reals c) {
  if (f->code <= kGeluTanh) return activate(f, a);
  switch (f->code) { VECTOR_FUNCTIONS(CASE) }
  float firsts[LANES];
  float seconds[LANES];
  store_vector(a, 0, firsts);
  store_vector(b, 0, seconds);
#pragma unroll 1
  for (int i = 0; i < LANES; ++i) firsts[i] = apply_to_lane(f, firsts[i], seconds[i]);
  return load_vector(0, firsts);
}

#define INPUT(name, at, slot) \
  (p->formats[slot].dtype == 0 ? (Reals)0.0f : load(AT(name), at, p->nest.stride[0][slot], count, p->formats + slot))

KERNEL(Elementwise) {
  if (get_global_id(0) >= items) return;
  int count;
  const int8 at = locate_lanes(&p->nest, get_global_id(0), LANES, &count);
  const Reals result = apply(&p->function, INPUT(a, at.s0, kA), INPUT(b, at.s1, kB), INPUT(c, at.s2, kC));
  store(AT(y), at.s4, p->nest.stride[0][kY], count, p->formats + kY, activate(&p->activation, result));
}
