// Attention on a CPU, where a work-item has a vector of rows to itself and private memory is plentiful.

#define OWN_KEYS 8

#include "attention.cl"

// Copies some keys or values into `lines`, as floats that lie side by side.
OUTLINED void stage(constant Attention* p, int slot, global const uchar* data, int start, int first, int last,
                    int columns, float (*lines)[MOST_HEAD_SIZE]) {
  for (int j = 0; j < OWN_KEYS; ++j) {
    const int row = start + min(first + j, last) * p->row_strides[slot];
    for (int column = 0; column < columns; column += LANES)
      *(Reals*)(lines[j] + column) = load_columns(p, slot, data, row, column, columns);
  }
}

WIDE_KERNEL(Attention) {
  if (get_global_id(0) >= items) return;
  Task task;
  find_task(p, get_global_id(0), LANES, AT(f), fault, ticket, &task);
  RowVector rows;
  find_rows(p, task.first_row, &rows);
  const int depth = p->depth;
  const int width = p->width;
  Reals queries[MOST_HEAD_SIZE];
  Reals sums[MOST_HEAD_SIZE];
  float lines[OWN_KEYS][MOST_HEAD_SIZE] __attribute__((aligned(sizeof(Reals))));
  const Ints query_starts = offsets_of(p, &rows, kA, task.starts.s0);
  for (int i = 0; i < depth; ++i)
    queries[i] = gather_rows(AT(a), query_starts + i * p->column_strides[kA], p->formats[kA].dtype);
  for (int i = 0; i < (width + LANES - 1) / LANES * LANES; ++i) sums[i] = 0.0f;
  Reals peak;
  Reals total;
  start_softmax(p, &task, &rows, AT(e), true, &peak, &total);

  for (int block = task.begin; block < task.end; block += OWN_KEYS) {
    stage(p, kB, AT(b), task.starts.s1, block, task.end - 1, depth, lines);
    Reals scores[OWN_KEYS];
    UNROLLED(j, OWN_KEYS) scores[j] = 0.0f;
#pragma unroll 1
    for (int i = 0; i < depth; ++i) UNROLLED(j, OWN_KEYS) scores[j] += queries[i] * lines[j][i];
    score(p, &task, &rows, AT(d), AT(e), block, 1, scores);
    Reals highest = scores[0];
    UNROLLED(j, OWN_KEYS) highest = most(highest, scores[j]);
    const Reals factor = raise_peak(&peak, highest);
    total *= factor;
    Ints hides = 0;
    UNROLLED(j, OWN_KEYS) {
      scores[j] = exponential(scores[j] - center_of(peak));
      total += scores[j];
      hides |= scores[j] == 0.0f;
    }
    stage(p, kC, AT(c), task.starts.s2, block, task.end - 1, width, lines);
    const bool is_careful = any(hides);
#pragma unroll 1
    for (int i = 0; i < width; ++i) {
      Reals sum = sums[i] * factor;
      if (is_careful) {
        UNROLLED(j, OWN_KEYS) sum += weighed(scores[j], lines[j][i]);
      } else {
        UNROLLED(j, OWN_KEYS) sum += scores[j] * lines[j][i];
      }
      sums[i] = sum;
    }
  }
  for (int column = 0; column < width; column += LANES)
    write_columns(p, &task, &rows, AT(y), column, sums + column, peak, total);
}
