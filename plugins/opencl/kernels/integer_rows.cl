// Sums of plain integers, such as a mask's count of tokens. A work-group has one row.

#include "rows.h"

KERNEL(Rows) {
  local ulong totals[MOST_ROW_WORKERS];
  const int worker = get_local_id(0);
  const int8 start = locate(&p->rows, get_group_id(0));
  ulong total = 0;
  for (int turn = worker; turn < p->within.count; turn += p->workers)
    total += load_integer(AT(a), start.s0 + locate(&p->within, turn).s0, p->formats[kA].dtype);
  totals[worker] = total;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (worker != 0) return;
  for (int i = 1; i < p->workers; ++i) total += totals[i];
  store_integer(AT(y), start.s4, p->formats[kY].dtype, total);
}
