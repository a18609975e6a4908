#pragma once

// Euclidean distances, summed from the differences. Expanding the square would let a matrix product do the
// work, but cancels for points that are close together and far from the origin.

#include <cstdint>

#include "backends/cpu/common/isa.hpp"

namespace marquet::cpu {

// From each of some rows to each of some points. A panel has, feature by feature, `panel_bytes` of
// neighbouring points' coordinates. The last is padded.
template <class T>
struct Distances {
  const T* x;  // Row-major.
  const T* panels;
  T* y;
  int64_t y_stride;
  int64_t rows;
  int64_t points;
  int64_t features;
  bool takes_root;
};

struct DistanceKernels {
  Isa isa;
  int64_t panel_bytes;
  void (*of_floats)(const Distances<float>& job);
  void (*of_doubles)(const Distances<double>& job);
};

const DistanceKernels& distance_kernels(Isa cap);

}  // namespace marquet::cpu
