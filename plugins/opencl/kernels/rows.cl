// Reductions, softmax and normalisations of a, with scale b and bias c. Several workers may share a row, and
// neighbouring work-items read neighbouring vectors, whether those belong to one row or to several.

constant int kLaneNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

INLINED Reals fold(int kind, Reals total, Reals values) {
  return kind == kFoldMin ? least(total, values) : kind == kFoldMax ? most(total, values) : total + values;
}

// Folds the workers' totals, and then the lanes too if they belong to one row.
OUTLINED Reals gather_totals(constant Rows* p, int kind, local const Reals* totals, int step) {
  Reals total = totals[0];
  for (int i = 1; i < p->workers; ++i) total = fold(kind, total, totals[i * step]);
  if (p->across_rows) return total;
  float lanes[2 * LANES];
  for (int turn = LANES / 2; turn > 0; turn /= 2) {
    store_vector(total, 0, lanes);
    store_vector(total, 1, lanes);
    total = fold(kind, total, load_vector(0, lanes + turn));
  }
  return total;
}

#define INPUT(name, at, slot) load(AT(name), at, along[slot], count, p->formats + slot)
// Runs the rest of the line for each of this worker's vectors, with `at` and `count` set.
#define FOR_OWN_VECTORS(wanted) \
  for (int turn = worker; (wanted) && turn < turns && (at = start + next(p, turn, &count), true); turn += p->workers)
#define IS_INSIDE (load_vector(0, kLaneNumbers) < count)

INLINED int8 next(constant Rows* p, int turn, int* count) {
  return p->across_rows ? locate(&p->within, turn) : locate_lanes(&p->within, turn, LANES, count);
}

KERNEL(Rows) {
  local Reals firsts[MOST_WORKERS];
  local Reals seconds[MOST_WORKERS];
  const int item = get_local_id(0);
  const int kind = p->kind;
  const int group_rows = get_local_size(0) / p->workers;
  const int worker = p->across_rows ? item / group_rows : item % p->workers;
  const int row = get_group_id(0) * group_rows + (p->across_rows ? item % group_rows : item / p->workers);
  const int step = p->across_rows ? group_rows : 1;
  const bool is_real = row < items / p->workers;
  const int turns = is_real ? p->turns : 0;
  constant int* along = p->across_rows ? p->rows.stride[0] : p->within.stride[0];
  int count;
  const int8 start = locate_lanes(&p->rows, is_real ? row : 0, p->across_rows ? LANES : 1, &count);
  int8 at;

  const bool is_softmax = kind == kSoftmax || kind == kLogSoftmax;
  const bool squares = kind == kFoldSumSquare || kind == kFoldL2 || kind == kRmsNorm || kind == kL2Norm;
  const int folding = is_softmax ? kFoldMax : kind;
  Reals first = folding == kFoldMin ? INFINITY : folding == kFoldMax ? -INFINITY : 0.0f;
  FOR_OWN_VECTORS(true) {
    const Reals x = INPUT(a, at.s0, kA);
    first = IS_INSIDE ? fold(folding, first, squares ? x * x : x) : first;
  }
  firsts[item] = first;
  barrier(CLK_LOCAL_MEM_FENCE);
  first = gather_totals(p, folding, firsts + item - worker * step, step);
  if (kind == kFoldMean || kind == kLayerNorm || kind == kRmsNorm) first = divide(first, (float)p->within.count);

  Reals second = 0.0f;
  FOR_OWN_VECTORS(is_softmax || kind == kLayerNorm) {
    const Reals centered = INPUT(a, at.s0, kA) - first;
    second += IS_INSIDE ? (is_softmax ? exponential(centered) : centered * centered) : 0.0f;
  }
  seconds[item] = second;
  barrier(CLK_LOCAL_MEM_FENCE);

  if (kind < kSoftmax) {
    if (worker == 0 && is_real)
      store(AT(y), start.s4, along[kY], p->across_rows ? count : 1, p->formats + kY, kind == kFoldL2 ? root(first) : first);
    return;
  }
  second = gather_totals(p, kFoldSum, seconds + item - worker * step, step);
  Reals norm;
  switch (kind) {
    case kSoftmax: norm = second; break;
    case kLogSoftmax: norm = log(second); break;
    case kLayerNorm: norm = root(divide(second, (float)p->within.count) + p->epsilon); break;
    case kRmsNorm: norm = root(first + p->epsilon); break;
    default: norm = first == 0.0f ? INFINITY : most(root(first), p->epsilon);
  }
  FOR_OWN_VECTORS(true) {
    Reals x = INPUT(a, at.s0, kA);
    if (!squares) x -= first;
    if (kind == kSoftmax) x = exponential(x);
    x = kind == kLogSoftmax ? x - norm : divide(x, norm);
    if (p->formats[kB].dtype != 0) x *= INPUT(b, at.s1, kB);
    if (p->formats[kC].dtype != 0) x += INPUT(c, at.s2, kC);
    store(AT(y), at.s4, along[kY], count, p->formats + kY, x);
  }
}
