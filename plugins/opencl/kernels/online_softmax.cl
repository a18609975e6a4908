// A softmax that takes its scores a few at a time. It keeps the largest score so far, its `peak`, and the
// `total` of the exponentials about it. Whatever has been summed is scaled down when the peak rises.

// While all of a row's keys are hidden, their weights are then 0 and not NaN.
INLINED Reals center_of(Reals peak) { return peak == -INFINITY ? 0.0f : peak; }

// Raises the peak to at least `other`, and returns the factor for the sums so far.
INLINED Reals raise_peak(Reals* peak, Reals other) {
  const Reals before = *peak;
  *peak = most(before, other);
  return exponential(before - center_of(*peak));
}

// A hidden key's values may be anything.
INLINED Reals weighed(Reals weights, Reals values) { return weights == 0.0f ? 0.0f : weights * values; }

INLINED Reals averaged(Reals sums, Reals total, int zeroes_hidden_rows, int zeroes_nan) {
  Reals means = sums / total;
  if (zeroes_hidden_rows) means = total == 0.0f ? 0.0f : means;
  if (zeroes_nan) means = total != total ? 0.0f : means;
  return means;
}
