#pragma once

// Kernels that go between images and the rows of patches that a matrix product reads or writes.

#include <cstdint>

#include "backends/cpu/microkernels/gemm.hpp"

namespace marquet::cpu {

// Adds `planes` times `rows` runs of `length` floats to contiguous ones, which don't overlap.
struct RunSums {
  const float* from;
  int64_t from_plane;
  int64_t from_row;
  int64_t from_step;
  float* to;
  int64_t to_plane;
  int64_t to_row;
  int64_t planes;
  int64_t rows;
  int64_t length;
};

// Bilinear samples of a channels-last image, which has zeros around it. Sample i is taken at
// (y + y_offsets[i * offset_step], x + i * x_step + x_offsets[i * offset_step]).
struct OffsetSamples {
  const float* image;
  int64_t row_stride;
  int64_t pixel_stride;
  int64_t height;
  int64_t width;
  int64_t channels;
  const float* zeros;  // A pixel of them.
  int64_t y;
  int64_t x;
  int64_t x_step;
  const float* y_offsets;
  const float* x_offsets;
  int64_t offset_step;
  const float* factors;  // Null, or one for each sample.
  int64_t factor_step;
  int64_t count;
  Rows<float> to;
};

struct PatchKernels {
  Isa isa;
  void (*add_runs)(const RunSums& sums);
  void (*sample)(const OffsetSamples& samples);
};

const PatchKernels& patches_kernels(Isa cap);

}  // namespace marquet::cpu
