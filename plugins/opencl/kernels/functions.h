/* The elementwise operators that are not activations, each with its name and its formula on real numbers. The
 * operands are a, b and c, and the attributes of those names are f->alpha and f->beta. A line here is all
 * that this backend needs for another operator. */
#ifndef MARQUET_OPENCL_FUNCTIONS_H_
#define MARQUET_OPENCL_FUNCTIONS_H_

/* clang-format off */

/* On vectors. */
#define VECTOR_FUNCTIONS(X) \
  X(Abs, fabs(a)) \
  X(Neg, -a) \
  X(Sign, a > 0.0f ? (Reals)1.0f : a < 0.0f ? (Reals)-1.0f : a) \
  X(Ceil, ceil(a)) \
  X(Floor, floor(a)) \
  X(Round, rint(a)) \
  X(Sqrt, root(a)) \
  X(Rsqrt, divide(1.0f, root(a))) \
  X(Reciprocal, divide(1.0f, a)) \
  X(Exp, exponential(a)) \
  X(IsNaN, TRUTH(a != a)) \
  X(Add, a + b) \
  X(Sub, a - b) \
  X(Mul, a * b) \
  X(Div, divide(a, b)) \
  X(Min, least(a, b)) \
  X(Max, most(a, b)) \
  X(PRelu, a < 0.0f ? a * b : a) \
  X(Equal, TRUTH(a == b)) \
  X(Less, TRUTH(a < b)) \
  X(LessOrEqual, TRUTH(a <= b)) \
  X(Greater, TRUTH(a > b)) \
  X(GreaterOrEqual, TRUTH(a >= b)) \
  X(Where, a != 0.0f ? b : c)

/* On single floats, without c. These are long and rare, so they are compiled once and not for each lane. */
#define LANE_FUNCTIONS(X) \
  X(Log, log(a)) \
  X(Sin, sin(a)) \
  X(Cos, cos(a)) \
  X(Erf, erf(a)) \
  X(Elu, a < 0 ? f->alpha * expm1(a) : a) \
  X(Softplus, softplus(a)) \
  X(Mish, a * tanh(softplus(a))) \
  X(Pow, b == 2 ? a * a : pow(a, b))

/* clang-format on */

#endif
