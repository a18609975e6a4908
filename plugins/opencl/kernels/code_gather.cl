// Gathers rows of a table b that is packed as Codes, by the indices c. A work-item makes one element.

#include "divisor.cl"

KERNEL(CodeGather) {
  if (get_global_id(0) >= items) return;
  const int8 at = locate(&p->nest, get_global_id(0));
  const long index = load_integer(AT(c), at.s2, p->index_dtype);
  if (index < -p->rows || index >= p->rows) {
    atomic_min(fault, ticket);
    return;
  }
  const int row = index < 0 ? index + p->rows : index;
  const int panel = row / PANEL_COLUMNS;
  const int column = row % PANEL_COLUMNS;
  constant Codes* codes = &p->codes;
  global const uint* words = (global const uint*)AT(b);
  const int bit = at.s0 * codes->code_bits;
  const uint word = words[panel * codes->panel_words + bit / 32 * PANEL_COLUMNS + column];
  const int code = word >> bit % 32 & ((1 << codes->code_bits) - 1);
  global const uint* block =
      words + codes->blocks_at + (panel * codes->blocks + quotient(at.s0, &codes->block)) * BLOCK_WORDS;
  const int zero_point = ((global const uchar*)(block + PANEL_COLUMNS))[column];
  store_float(AT(y), at.s4, p->output_dtype, (code - zero_point) * as_float(block[column]));
}
