// Elementwise operators on plain integers and truth values, which are mostly masks and indices.

#include "elementwise.h"

static long apply(int code, long a, long b, long c) {
  switch (code) {
    case kAbs: return abs(a);
    case kNeg: return -(ulong)a;
    case kNot: return a == 0;
    case kAdd: return (ulong)a + b;
    case kSub: return (ulong)a - b;
    case kMul: return (ulong)a * b;
    case kMin: return min(a, b);
    case kMax: return max(a, b);
    case kAnd: return a != 0 && b != 0;
    case kOr: return a != 0 || b != 0;
    case kEqual: return a == b;
    case kLess: return a < b;
    case kLessOrEqual: return a <= b;
    case kGreater: return a > b;
    case kGreaterOrEqual: return a >= b;
    case kWhere: return a != 0 ? b : c;
    default: return a;
  }
}

#define INPUT(name, at, slot) (p->formats[slot].dtype == 0 ? 0 : load_integer(AT(name), at, p->formats[slot].dtype))

KERNEL(Simple) {
  if (get_global_id(0) >= items) return;
  const int8 at = locate(&p->nest, get_global_id(0));
  store_integer(AT(y), at.s4, p->formats[kY].dtype,
                apply(p->code, INPUT(a, at.s0, kA), INPUT(b, at.s1, kB), INPUT(c, at.s2, kC)));
}
