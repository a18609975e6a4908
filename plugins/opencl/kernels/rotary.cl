// Rotary embedding, and the writing of a cache. The tokens in a are turned by the cosines c and the sines d at
// the positions e, if there are any. In a cache they go among the past rows of b, and zeros fill the rest.
// A work-item makes a vector of pairs, or a vector of the elements after them.

#include "rotary.h"

#define STRIDE(slot) p->strides[slot][kElementAxis]
#define PLACE(slot, token, element) \
  batch * p->strides[slot][kBatchAxis] + head * p->strides[slot][kHeadAxis] + (token) * p->strides[slot][kTokenAxis] + (element) * STRIDE(slot)

WIDE_KERNEL(Rotary) {
  if (get_global_id(0) >= items) return;
  const int pair_turns = (p->pairs + LANES - 1) / LANES;
  const uint turns = pair_turns + (p->shape[kElementAxis] - 2 * p->pairs + LANES - 1) / LANES;
  const int turn = (uint)get_global_id(0) % turns;
  const uint line = (uint)get_global_id(0) / turns;
  const int row = line % p->shape[kTokenAxis];
  const int head = line / p->shape[kTokenAxis] % p->shape[kHeadAxis];
  const int batch = line / p->shape[kTokenAxis] / p->shape[kHeadAxis];

  const long given = p->places == kNoPlaces ? 0 : load_integer(AT(f), PLACE(kF, 0, 0), p->formats[kF].dtype);
  // The attention that follows reports a wrong length.
  if (p->places == kLengths && (given < 1 || given > p->most_length)) return;
  if (p->places == kStarts && (given < 0 || given > p->shape[kTokenAxis] - p->tokens)) {
    atomic_min(fault, ticket);
    return;
  }
  const int fresh = p->places == kLengths ? min(p->tokens, (int)given) : p->tokens;
  const int start = p->places == kLengths ? (int)given - fresh : (int)given;
  const int token = p->is_cache ? row - start : row;
  const bool is_new = !p->is_cache || (token >= 0 && token < fresh);
  const bool is_past = !is_new && row < p->past_rows;
  if (is_past && AT(b) == AT(y)) return;

  const bool has_pairs = turn < pair_turns;
  const int spacing = has_pairs && p->interleaved ? 2 : 1;
  const int first = has_pairs ? turn * LANES * spacing : 2 * p->pairs + (turn - pair_turns) * LANES;
  const int second = first + (p->interleaved ? 1 : p->pairs);
  const int count = min(LANES, has_pairs ? p->pairs - turn * LANES : p->shape[kElementAxis] - first);
  Reals real = 0.0f;
  Reals imaginary = 0.0f;
  if (is_new || is_past) {
    global const uchar* from = is_new ? AT(a) : AT(b);
    const int slot = is_new ? kA : kB;
    const int line_start = PLACE(slot, is_new ? token : row, 0);
    const int stride = STRIDE(slot);
    real = load(from, line_start + first * stride, spacing * stride, count, p->formats + slot);
    if (has_pairs) imaginary = load(from, line_start + second * stride, spacing * stride, count, p->formats + slot);
  }
  if (is_new && has_pairs) {
    const long named = p->formats[kE].dtype == 0 ? start + token : load_integer(AT(e), PLACE(kE, token, 0), kInt64);
    if (named < p->least_position || named >= p->table_rows) {
      atomic_min(fault, ticket);
      return;
    }
    const int position = named < 0 ? named + p->table_rows : named;
    const Reals cosines = load(AT(c), PLACE(kC, position, turn * LANES), STRIDE(kC), count, p->formats + kC);
    const Reals sines = load(AT(d), PLACE(kD, position, turn * LANES), STRIDE(kD), count, p->formats + kD);
    const Reals turned = real * cosines - imaginary * sines;
    imaginary = real * sines + imaginary * cosines;
    real = turned;
  }
  store(AT(y), PLACE(kY, row, first), spacing * STRIDE(kY), count, p->formats + kY, real);
  if (has_pairs) store(AT(y), PLACE(kY, row, second), spacing * STRIDE(kY), count, p->formats + kY, imaginary);
}
