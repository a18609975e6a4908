// What the forms of attention share. The queries are a, the keys b and the values c; d and e are masks, and f
// has counts of keys. The lanes of a vector of scores or sums belong to neighbouring rows, so a softmax needs
// nothing across lanes. No score is ever in global memory. The including file defines OWN_KEYS, the number of
// keys whose scores a work-item has at one time.

#include "attention.h"
#include "online_softmax.cl"

#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)
#define ROW_COUNT (p->queries * p->sharers)

// Some rows of one head, and one part of their keys.
typedef struct {
  int8 starts;  // Of the head, in each slot.
  int first_row;
  int part;
  int level;  // The key that the first query is level with.
  int limit;  // Of the keys that any query sees.
  int begin;
  int end;
} Task;

// LANES of a task's rows. Those past the last repeat it.
typedef struct {
  Ints queries;
  Ints sharers;
  int count;
} RowVector;

#define FIRST_SEEN(own) (p->window < 0 ? (own) * 0 : (own) + 1 - p->window)

// Tasks of `rows` rows. A wrong length is reported, and leaves no keys. (Oclgrind can't run a function
// that returns a struct.)
INLINED void find_task(constant Attention* p, uint index, int rows, global const uchar* counts, global int* fault,
                       int ticket, Task* task) {
  const uint tiles = (ROW_COUNT + rows - 1) / rows;
  task->part = index % p->parts;
  index /= p->parts;
  // Under a causal mask the last rows have the most work, so they start first.
  task->first_row = (tiles - 1 - index % tiles) * rows;
  const int head = index / tiles;
  task->starts = locate(&p->heads, head);
  task->starts.s1 = locate(&p->key_heads, head).s1;
  task->starts.s2 = locate(&p->value_heads, head).s2;
  task->level = p->past;
  task->limit = p->keys;
  if (p->counts != kNoCounts) {
    long given = load_integer(counts, task->starts.s7, kInt64);
    if (p->counts == kCountsAreLengths && (given < 1 || given > p->keys)) {
      atomic_min(fault, ticket);
      given = 0;
    }
    const int count = clamp(given, 0L, (long)INT_MAX - 1);
    task->limit = min(task->limit, count);
    if (p->counts != kCountsHide) task->level = count - p->queries;
    if (p->counts == kCountsAreLengths) task->level = max(task->level, 0);
  }
  const int last_query = (min(task->first_row + rows, ROW_COUNT) - 1) / p->sharers;
  const int end = p->causal ? clamp(task->level + last_query + 1, 0, task->limit) : task->limit;
  const int begin = clamp(FIRST_SEEN(task->level + task->first_row / p->sharers), 0, end);
  const int blocks = (end - begin + KEY_BLOCK - 1) / KEY_BLOCK;
  const int share = (blocks + p->parts - 1) / p->parts * KEY_BLOCK;
  task->begin = min(begin + task->part * share, end);
  task->end = min(task->begin + share, end);
}

INLINED void find_rows(constant Attention* p, int first, RowVector* rows) {
  int queries[LANES];
  int sharers[LANES];
  UNROLLED(i, LANES) {
    const uint row = min(first + i, ROW_COUNT - 1);
    queries[i] = row / p->sharers;
    sharers[i] = row - queries[i] * p->sharers;
  }
  rows->queries = load_vector(0, queries);
  rows->sharers = load_vector(0, sharers);
  rows->count = min(LANES, ROW_COUNT - first);
}

INLINED Ints offsets_of(constant Attention* p, const RowVector* rows, int slot, int start) {
  return start + rows->queries * p->row_strides[slot] + rows->sharers * p->sharer_strides[slot];
}

INLINED float load_mask(global const uchar* data, int at, int dtype) {
  return dtype == kBool ? data[at] : load_float(data, at, dtype);
}

OUTLINED Reals gather_rows(global const uchar* data, Ints offsets, int dtype) {
  int at[LANES];
  float lanes[LANES];
  store_vector(offsets, 0, at);
  FOR_LANES(i, LANES) lanes[i] = load_mask(data, at[i], dtype);
  return load_vector(0, lanes);
}

// A vector of the row at `start`, from `column` on, with zeros from `columns` on.
INLINED Reals load_columns(constant Attention* p, int slot, global const uchar* data, int start, int column,
                           int columns) {
  const int stride = p->column_strides[slot];
  const int dtype = p->formats[slot].dtype;
  const bool is_whole = stride == 1 && column + LANES <= columns;
#ifdef ON_CPU
  if (is_whole) return load_floats(data, start + column, dtype);
  float lanes[LANES] = {0};
  FOR_LANES(i, min(LANES, columns - column)) lanes[i] = load_float(data, start + (column + i) * stride, dtype);
  return load_vector(0, lanes);
#else
  if (is_whole && is_aligned(data, start + column, dtype)) return load_aligned_floats(data, start + column, dtype);
  // This is compiled in many places and seldom runs, so it is kept short.
  float4 lanes = 0.0f;
#pragma unroll 1
  for (int i = min(column + LANES, columns) - 1; i >= column; --i)
    lanes = (float4)(load_float(data, start + i * stride, dtype), lanes.s012);
  return lanes;
#endif
}

// A key past the task's last repeats it.
#define KEY_COLUMNS(key, column) \
  load_columns(p, kB, AT(b), task.starts.s1 + min(key, task.end - 1) * p->row_strides[kB], column, p->depth)
#define VALUE_COLUMNS(key, column) \
  load_columns(p, kC, AT(c), task.starts.s2 + min(key, task.end - 1) * p->row_strides[kC], column, p->width)

OUTLINED Reals squashed(Reals x) { return tanh(x); }

// Turns the products for the keys `first_key`, `first_key + step`... into scores.
INLINED void score(constant Attention* p, const Task* task, const RowVector* rows, global const uchar* d,
                   global const uchar* e, int first_key, int step, Reals* scores) {
#pragma unroll 1
  for (int i = 0; i < p->op_count; ++i) {
    const int kind = p->ops[i].kind;
    const float number = p->ops[i].number;
    if (kind == kScaleScores) {
      UNROLLED(j, OWN_KEYS) scores[j] *= number;
    } else if (kind == kTanhScores || kind == kCapScores) {
      const float cap = kind == kCapScores ? number : 1.0f;
      UNROLLED(j, OWN_KEYS) {
        const Reals capped = cap * squashed(scores[j] / cap);
        scores[j] = kind == kCapScores ? (scores[j] == -INFINITY ? scores[j] : capped) : capped;
      }
    } else {
      const int slot = p->ops[i].slot;
      const int dtype = p->formats[slot].dtype;
      global const uchar* data = slot == kD ? d : e;
      const Ints starts = offsets_of(p, rows, slot, slot == kD ? task->starts.s3 : task->starts.s6);
      const bool rows_differ = p->row_strides[slot] != 0 || p->sharer_strides[slot] != 0;
      UNROLLED(j, OWN_KEYS) {
        const Ints at = starts + min(first_key + j * step, task->end - 1) * p->column_strides[slot];
        const Reals mask = rows_differ ? gather_rows(data, at, dtype) : (Reals)load_mask(data, at.s0, dtype);
        scores[j] = kind == kAddMask ? scores[j] + mask : (kind == kKeepWhere ? mask == 0.0f : mask != 0.0f) ? number : scores[j];
      }
    }
  }
  const Ints own = task->level + rows->queries;
  const Ints last = p->causal ? min(own, (Ints)(task->end - 1)) : (Ints)(task->end - 1);
  const Ints first = FIRST_SEEN(own);
  UNROLLED(j, OWN_KEYS) {
    const int key = first_key + j * step;
    scores[j] = key >= first && key <= last ? scores[j] : -INFINITY;
  }
}

// The softmax before any key. Of the work-items whose totals are added up, one `counts_sinks`.
INLINED void start_softmax(constant Attention* p, const Task* task, const RowVector* rows, global const uchar* e,
                           bool counts_sinks, Reals* peak, Reals* total) {
  const bool has_sinks = p->has_sinks && task->part == 0;
  *peak = has_sinks ? gather_rows(e, offsets_of(p, rows, kE, task->starts.s6), p->formats[kE].dtype) : -INFINITY;
  *total = has_sinks && counts_sinks ? 1.0f : 0.0f;
}

// Writes the results of LANES columns, for each of which `sums` has a vector of rows.
OUTLINED void write_columns(constant Attention* p, const Task* task, const RowVector* rows, global uchar* y,
                            int column, const Reals* sums, Reals peak, Reals total) {
  const int count = min(LANES, p->width - column);
  if (count <= 0) return;
  const bool is_part = p->parts > 1;
  const int stride = p->column_strides[kY];
  const int dtype = p->formats[kY].dtype;
  int starts[LANES];
  float columns[LANES][LANES];
  float peaks[LANES];
  float totals[LANES];
  store_vector(offsets_of(p, rows, kY, task->starts.s4 + task->part * p->part_stride), 0, starts);
  store_vector(peak, 0, peaks);
  store_vector(total, 0, totals);
  FOR_LANES(j, LANES)
    store_vector(is_part ? sums[j] : averaged(sums[j], total, p->zeroes_hidden_rows, p->zeroes_nan), 0, columns[j]);
  FOR_LANES(i, rows->count) {
    if (stride == 1 && count == LANES) {
      float lanes[LANES];
      FOR_LANES(j, LANES) lanes[j] = columns[j][i];
      store_floats(y, starts[i] + column, dtype, load_vector(0, lanes));
    } else {
      FOR_LANES(j, count) store_float(y, starts[i] + (column + j) * stride, dtype, columns[j][i]);
    }
    if (is_part && column == 0) vstore2((float2)(peaks[i], totals[i]), 0, (global float*)y + starts[i] + p->width);
  }
}

#ifndef ON_CPU
// A team's tile in local memory has a vector to spare in each line, so that lines start in different banks.
#define PITCH (TEAM_SIZE + 1)

// Puts this work-item's vector of a chunk of four rows' queries in `lines`, as a vector of rows for each
// element. Element x of work-item i's vector goes to line x * TEAM_SIZE + i, and lines are `pitch` apart.
INLINED void stage_queries(constant Attention* p, global const uchar* a, int4 starts, int column, local float4* lines,
                           int pitch) {
  const float4 q0 = load_columns(p, kA, a, starts.s0, column, p->depth);
  const float4 q1 = load_columns(p, kA, a, starts.s1, column, p->depth);
  const float4 q2 = load_columns(p, kA, a, starts.s2, column, p->depth);
  const float4 q3 = load_columns(p, kA, a, starts.s3, column, p->depth);
  lines[0] = (float4)(q0.s0, q1.s0, q2.s0, q3.s0);
  lines[TEAM_SIZE * pitch] = (float4)(q0.s1, q1.s1, q2.s1, q3.s1);
  lines[2 * TEAM_SIZE * pitch] = (float4)(q0.s2, q1.s2, q2.s2, q3.s2);
  lines[3 * TEAM_SIZE * pitch] = (float4)(q0.s3, q1.s3, q2.s3, q3.s3);
}

// Adds the products of four rows' queries, as stage_queries() has them, and four elements of a key.
INLINED float4 add_products(float4 sums, const float4* queries, float4 key) {
  return sums + queries[0] * key.s0 + queries[1] * key.s1 + queries[2] * key.s2 + queries[3] * key.s3;
}

INLINED void add_weighed(float4* sums, float4 weights, float4 values) {
  sums[0] += weighed(weights, values.s0);
  sums[1] += weighed(weights, values.s1);
  sums[2] += weighed(weights, values.s2);
  sums[3] += weighed(weights, values.s3);
}

// So that the compiler leaves a whole work-group enough registers.
#define ATTENTION_KERNEL __attribute__((reqd_work_group_size(TEAMS * TEAM_SIZE, 1, 1))) WIDE_KERNEL(Attention)
#endif
