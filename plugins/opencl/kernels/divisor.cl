// Division by a size that the host knows.

INLINED int quotient(int index, constant Divisor* by) {
#ifdef ON_CPU
  // PoCL's mul_hi() takes four multiplications.
  return (ulong)(uint)index * by->multiplier >> (31 + by->shift);
#else
  return mul_hi(2 * (uint)index, by->multiplier) >> by->shift;
#endif
}
