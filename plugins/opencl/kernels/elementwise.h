/* What the plugin tells elementwise.cl, integers.cl and lookup.cl. */
#ifndef MARQUET_OPENCL_ELEMENTWISE_H_
#define MARQUET_OPENCL_ELEMENTWISE_H_

#include "parameters.h"

#define MOST_INSTRUCTIONS 24
/* A CPU is slow to start a work-item, so there each has this many vectors. */
#define CPU_ITEM_VECTORS 16

/* Each input slot has a register, which starts with that operand. The outputs' numbers name other sources. */
enum { kLastResult = kY, kImmediate = kZ };

typedef struct {
  Function function;
  int sources[3];
  float immediates[3];
  int kept_in; /* The register that takes the result, or kLastResult for none. */
} Instruction;

typedef struct {
  Nest nest;
  Format formats[kSlots];
  int length;
  Instruction instructions[MOST_INSTRUCTIONS];
} Elementwise;

/* One function, of the slots a, b and c. */
typedef struct {
  Nest nest;
  Format formats[kSlots];
  int code;
} Simple;

#endif
