// Reductions, softmax and normalisations of a + d, with scale b and bias c. The sum is written to z.
//
// On a GPU, several workers share a row, and neighbouring work-items read neighbouring vectors, whether those
// belong to one row or to several. Terms are always added in the same order. On a CPU each row has one worker.

#include "rows.h"

constant int kLaneNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

INLINED Reals fold(int kind, Reals total, Reals values) {
  return kind == kFoldMin ? least(total, values) : kind == kFoldMax ? most(total, values) : total + values;
}

OUTLINED Reals fold_lanes(int kind, Reals total) {
#if LANES == 4
  total = fold(kind, total, total.s2301);
  return fold(kind, total, total.s1032).s0;
#else
  float lanes[2 * LANES];
  for (int turn = LANES / 2; turn > 0; turn /= 2) {
    store_vector(total, 0, lanes);
    store_vector(total, 1, lanes);
    total = fold(kind, total, load_vector(0, lanes + turn));
  }
  return total;
#endif
}

#ifdef ON_CPU
#define STAGE kWholeRows
#define WORKERS 1
#define PARTS 1
#define FOLD_WORKERS(kind, total, shared) (total)
#else
#define STAGE p->stage
#define WORKERS p->workers
#define PARTS p->parts
#define FOLD_WORKERS(kind, total, shared) fold_workers(kind, total, shared + item - worker * step, worker, WORKERS, step)
#define FAN_IN 16  // Its square is MOST_ROW_WORKERS, so two barriers are enough.

// Gives each of a row's workers the total of all. Theirs lie `step` apart in `totals`.
static Reals fold_workers(int kind, Reals total, local Reals* totals, int worker, int workers, int step) {
  totals[worker * step] = total;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (worker < FAN_IN) {
    for (int i = worker + FAN_IN; i < workers; i += FAN_IN) total = fold(kind, total, totals[i * step]);
    totals[worker * step] = total;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  total = totals[0];
  for (int i = 1; i < min(workers, FAN_IN); ++i) total = fold(kind, total, totals[i * step]);
  return total;
}
#endif

INLINED int8 next(constant Rows* p, int turn, int* count) {
  if (p->within.rank > 1) return p->across_rows ? locate(&p->within, turn) : locate_lanes(&p->within, turn, LANES, count);
  if (!p->across_rows) *count = min(LANES, p->within.count - (turn *= LANES));
  return turn * vload8(0, p->within.stride[0]);
}

// How many of a row's elements come before this turn.
INLINED int elements_before(constant Rows* p, int turn) {
  if (p->across_rows) return turn;
  const int line = (p->within.size[0] + LANES - 1) / LANES;
  return turn / line * p->within.size[0] + turn % line * LANES;
}

#define HAS(slot) (p->formats[slot].dtype != 0)
#define INPUT(name, at, slot) load(AT(name), at, along[slot], count, p->formats + slot)
// To add -0 changes no number, nor the sign of a zero.
#define ELEMENTS (INPUT(a, at.s0, kA) + (adds ? INPUT(d, at.s3, kD) : (Reals)-0.0f))
// Runs the rest of the line for each of this worker's vectors, with `at` and `count` set.
#define FOR_OWN_VECTORS(wanted) \
  for (int turn = begin + worker; (wanted) && turn < end && (at = start + next(p, turn, &count), true); turn += WORKERS)
// The same for each of its measured parts.
#define FOR_OWN_PARTS(wanted) \
  for (int part = worker; (wanted) && is_real && part < p->measured_parts && (count = rows, true); part += WORKERS)
#define PLACE_OF(part, measure) start.s6 + ((part) * kMeasures + (measure)) * p->rows.count, p->rows.stride[0][kE], rows
#define MEASURE(measure) load(AT(e), PLACE_OF(part, measure), p->formats + kE)
#define IS_INSIDE (load_vector(0, kLaneNumbers) < count)

WIDE_KERNEL(Rows) {
#ifndef ON_CPU
  local Reals firsts[MOST_ROW_WORKERS];
  local Reals seconds[MOST_ROW_WORKERS];
#endif
  const int item = get_local_id(0);
  const int kind = p->kind;
  const int group_owners = get_local_size(0) / WORKERS;
  const int worker = p->across_rows ? item / group_owners : item % WORKERS;
  const int step = p->across_rows ? group_owners : 1;
  const int own_part = (uint)get_group_id(0) % PARTS;
  const int owner =
      (uint)get_group_id(0) / PARTS * group_owners + (p->across_rows ? item % group_owners : item / WORKERS);
  const bool is_real = owner < p->owners;
  const int part_turns = (p->turns + PARTS - 1) / PARTS;
  const int begin = min(own_part * part_turns, p->turns);
  const int end = is_real ? min(begin + part_turns, p->turns) : begin;
  constant int* along = p->across_rows ? p->rows.stride[0] : p->within.stride[0];
  int count;
  const int8 start = locate_lanes(&p->rows, is_real ? owner : 0, p->across_rows ? LANES : 1, &count);
  const int rows = count;
  const bool writes_totals = worker == 0 && is_real;
  const bool adds = HAS(kD);
  const bool reads_rows = STAGE != kJoinParts;
  const float length = STAGE == kMeasureParts ? elements_before(p, end) - elements_before(p, begin) : p->within.count;
  int8 at;

  const bool is_softmax = kind == kSoftmax || kind == kLogSoftmax;
  const bool squares = kind == kFoldSumSquare || kind == kFoldL2 || kind == kRmsNorm || kind == kL2Norm;
  const int folding = is_softmax ? kFoldMax : kind;
  Reals first = folding == kFoldMin ? INFINITY : folding == kFoldMax ? -INFINITY : 0.0f;
  FOR_OWN_VECTORS(reads_rows) {
    const Reals x = ELEMENTS;
    first = IS_INSIDE ? fold(folding, first, squares ? x * x : x) : first;
  }
  FOR_OWN_PARTS(!reads_rows) first = IS_INSIDE ? fold(folding, first, MEASURE(kFirstMeasure)) : first;
  if (!p->across_rows) first = fold_lanes(folding, first);
  first = FOLD_WORKERS(folding, first, firsts);
  const bool averages = kind == kFoldMean || kind == kLayerNorm || kind == kRmsNorm;
  // A part may be masked all through, though its row is not.
  const Reals center = averages ? divide(first, length) : is_softmax ? (first == -INFINITY ? 0.0f : first) : first;

  const bool has_second = is_softmax || kind == kLayerNorm;
  Reals second = 0.0f;
  FOR_OWN_VECTORS(has_second && reads_rows) {
    const Reals centered = ELEMENTS - center;
    second += IS_INSIDE ? (is_softmax ? exponential(centered) : centered * centered) : 0.0f;
  }
  FOR_OWN_PARTS(has_second && !reads_rows) {
    const Reals elements = MEASURE(kCountMeasure);
    const Reals moved = MEASURE(kFirstMeasure) / (is_softmax ? (Reals)1.0f : elements) - center;
    const Reals own = MEASURE(kSecondMeasure);
    second += IS_INSIDE && elements > 0.0f ? (is_softmax ? own * exponential(moved) : own + elements * moved * moved) : 0.0f;
  }
  if (has_second && !p->across_rows) second = fold_lanes(kFoldSum, second);
  second = FOLD_WORKERS(kFoldSum, second, seconds);

  if (STAGE == kMeasureParts) {
#pragma unroll 1
    for (int measure = 0; writes_totals && measure < kMeasures; ++measure) {
      store_any(AT(y), PLACE_OF(own_part, measure), p->formats + kY,
                measure == kFirstMeasure ? first : measure == kSecondMeasure ? second : (Reals)length);
    }
    return;
  }
  if (kind < kSoftmax) {
    if (writes_totals) {
      store(AT(y), start.s4, along[kY], rows, p->formats + kY,
            activate(&p->activation, kind == kFoldL2 ? root(center) : center));
    }
    return;
  }
  Reals norm;
  switch (kind) {
    case kSoftmax: norm = second; break;
    case kLogSoftmax: norm = log(second); break;
    case kLayerNorm: norm = root(divide(second, length) + p->epsilon); break;
    case kRmsNorm: norm = root(center + p->epsilon); break;
    default: norm = center == 0.0f ? INFINITY : most(root(center), p->epsilon);
  }
  FOR_OWN_VECTORS(true) {
    Reals x = ELEMENTS;
    if (HAS(kZ)) store(AT(z), at.s5, along[kZ], count, p->formats + kZ, x);
    if (!squares) x -= center;
    if (kind == kSoftmax) x = exponential(x);
    x = kind == kLogSoftmax ? x - norm : divide(x, norm);
    if (HAS(kB)) x *= INPUT(b, at.s1, kB);
    if (HAS(kC)) x += INPUT(c, at.s2, kC);
    store(AT(y), at.s4, along[kY], count, p->formats + kY, x);
  }
}
