// A run of elementwise operators on real numbers and truth values, in the output's order. It is interpreted,
// so that one program serves all runs. All work-items take the same branches, and wait mostly for memory.

#include "elementwise.h"

#define TRUTH(condition) ((condition) ? (Reals)1.0f : (Reals)0.0f)

static float softplus(float x) { return (x < 0 ? 0 : x) + log1p(exp(-fabs(x))); }

#define LANE_CASE(name, formula) case k##name: return formula;

OUTLINED float apply_to_lane(constant Function* f, float a, float b) {
  switch (f->code) { LANE_FUNCTIONS(LANE_CASE) }
  return a;
}

OUTLINED Reals apply_to_lanes(constant Function* f, Reals a, Reals b) {
  float firsts[LANES];
  float seconds[LANES];
  store_vector(a, 0, firsts);
  store_vector(b, 0, seconds);
#pragma unroll 1
  for (int i = 0; i < LANES; ++i) firsts[i] = apply_to_lane(f, firsts[i], seconds[i]);
  return load_vector(0, firsts);
}

#define INPUTS(X) X(a, kA, s0) X(b, kB, s1) X(c, kC, s2) X(d, kD, s3) X(e, kE, s6) X(f, kF, s7)

// FETCH declares one of the instruction's operands, and FETCHED is its vector number v.
#ifdef ON_CPU
#define ITEM_VECTORS CPU_ITEM_VECTORS
#define FOR_VECTORS _Pragma("unroll 1") for (int v = 0; v * LANES < count; ++v)
#define FETCH(operand, index)                                             \
  const Reals operand##_number = instruction->immediates[index];          \
  const int operand##_step = instruction->sources[index] != kImmediate; \
  const Reals* operand = operand##_step ? registers[instruction->sources[index]] : &operand##_number;
#define FETCHED(operand) operand[v * operand##_step]
#define KEEP_RESULT FOR_VECTORS registers[instruction->kept_in][v] = RESULT;
#else
// A GPU would keep an array with computed indices in memory.
#define ITEM_VECTORS 1
#define FOR_VECTORS for (int v = 0; v < 1; ++v)
#define READ_IF(name, slot, part) source == slot ? registers[slot][0]:
#define FETCH(operand, index)                                                                     \
  Reals operand = instruction->immediates[index];                                                 \
  {                                                                                               \
    const int source = instruction->sources[index];                                               \
    if (source != kImmediate) operand = INPUTS(READ_IF) registers[kLastResult][0];                \
  }
#define FETCHED(operand) operand
#define KEEP_IF(name, slot, part) if (instruction->kept_in == slot) registers[slot][0] = registers[kLastResult][0];
#define KEEP_RESULT INPUTS(KEEP_IF)
#endif

#define RESULT registers[kLastResult][ITEM_VECTORS == 1 ? 0 : v]
#define ELEMENTS(part) at.part + v * LANES * strides.part, strides.part, min(LANES, count - v * LANES)
#define LOAD(name, slot, part)     \
  if (p->formats[slot].dtype != 0) \
    FOR_VECTORS registers[slot][ITEM_VECTORS == 1 ? 0 : v] = load(AT(name), ELEMENTS(part), p->formats + slot);
#define APPLY(formula)               \
  FOR_VECTORS {                      \
    const Reals a = FETCHED(first);  \
    const Reals b = FETCHED(second); \
    const Reals c = FETCHED(third);  \
    RESULT = formula;                \
  }
#define CASE(name, formula) case k##name: APPLY(formula) break;

WIDE_KERNEL(Elementwise) {
  if (get_global_id(0) >= items) return;
  int count;
  const int8 at = locate_lanes(&p->nest, get_global_id(0), ITEM_VECTORS * LANES, &count);
  const int8 strides = vload8(0, p->nest.stride[0]);
  Reals registers[kSlots][ITEM_VECTORS];
  FOR_VECTORS RESULT = 0.0f;
  INPUTS(LOAD)
#pragma unroll 1
  for (int i = 0; i < p->length; ++i) {
    constant Instruction* instruction = p->instructions + i;
    constant Function* f = &instruction->function;
    FETCH(first, 0)
    FETCH(second, 1)
    FETCH(third, 2)
    switch (f->code) {
      CASE(Not, TRUTH(a == 0.0f))
      CASE(And, TRUTH(a != 0.0f && b != 0.0f))
      CASE(Or, TRUTH(a != 0.0f || b != 0.0f))
      VECTOR_FUNCTIONS(CASE)
      default: APPLY(f->code <= kGeluTanh ? activate(f, a) : apply_to_lanes(f, a, b))
    }
    if (instruction->kept_in != kLastResult) { KEEP_RESULT }
  }
  FOR_VECTORS store(AT(y), ELEMENTS(s4), p->formats + kY, RESULT);
}
