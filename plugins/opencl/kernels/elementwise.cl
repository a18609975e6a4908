// Elementwise operators on real numbers, in the output's order. All work-items take the same branch.

#define TRUTH(condition) ((condition) ? (Reals)1.0f : (Reals)0.0f)

static float softplus(float x) { return (x < 0 ? 0 : x) + log1p(exp(-fabs(x))); }

// These are long and rare, so they are compiled once and not for each lane.
OUTLINED float apply_to_lane(constant Function* f, float a, float b) {
  switch (f->code) {
    case kLog: return log(a);
    case kSin: return sin(a);
    case kCos: return cos(a);
    case kErf: return erf(a);
    case kElu: return a < 0 ? f->alpha * expm1(a) : a;
    case kSoftplus: return softplus(a);
    case kMish: return a * tanh(softplus(a));
    default: return b == 2 ? a * a : pow(a, b);
  }
}

static Reals apply(constant Function* f, Reals a, Reals b, Reals c) {
  if (f->code <= kGeluTanh) return activate(f, a);
  switch (f->code) {
    case kAbs: return fabs(a);
    case kNeg: return -a;
    case kSign: return a > 0.0f ? (Reals)1.0f : a < 0.0f ? (Reals)-1.0f : a;
    case kCeil: return ceil(a);
    case kFloor: return floor(a);
    case kRound: return rint(a);
    case kSqrt: return root(a);
    case kRsqrt: return divide(1.0f, root(a));
    case kReciprocal: return divide(1.0f, a);
    case kExp: return exponential(a);
    case kIsNaN: return TRUTH(a != a);
    case kAdd: return a + b;
    case kSub: return a - b;
    case kMul: return a * b;
    case kDiv: return divide(a, b);
    case kMin: return least(a, b);
    case kMax: return most(a, b);
    case kPRelu: return a < 0.0f ? a * b : a;
    case kEqual: return TRUTH(a == b);
    case kLess: return TRUTH(a < b);
    case kLessOrEqual: return TRUTH(a <= b);
    case kGreater: return TRUTH(a > b);
    case kGreaterOrEqual: return TRUTH(a >= b);
    case kWhere: return a != 0.0f ? b : c;
  }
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
