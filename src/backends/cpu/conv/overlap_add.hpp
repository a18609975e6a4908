#pragma once

// Adding overlapping patches up into an image, which is all of Col2Im and half of a transposed convolution.
// On each ConvAxis, tap t of patch i falls on output i * stride - pad + t * dilation, and `input` counts
// patches.

#include "backends/cpu/conv/conv_shape.hpp"
#include "backends/cpu/microkernels/patches.hpp"
#include "ops/geometry/spatial.hpp"

namespace marquet::cpu {

struct Rectangle {
  Interval y;
  Interval x;
};

// Some of the patches. Each has its taps in row-major order, and each tap its channels contiguously.
struct Patches {
  const float* data;  // The rectangle's first.
  Rectangle places;
  int64_t row_stride;
  int64_t patch_stride;
  int64_t tap_stride;
};

// The part of an image that one task makes.
struct Band {
  float* image;  // All of it.
  Rectangle pixels;
  int64_t row_stride;
  int64_t pixel_stride;
};

// Images are cut into bands that stay in the cache, and each is a task, so no two threads add to one pixel.
class OverlapAdder {
 public:
  // For images of `shape.filters` channels, of which there are `shape.batch`.
  OverlapAdder(Isa isa, const ConvShape& shape, int threads);

  int64_t bands() const { return bands_; }
  Rectangle band(int64_t index) const;
  // The patches that may reach these pixels.
  Rectangle patches_over(const Rectangle& pixels) const;
  // Adds what falls on the band.
  void add(const Patches& patches, int64_t channels, const Band& band) const;

 private:
  const PatchKernels& kernels_;
  ConvAxis y_;
  ConvAxis x_;
  int64_t band_size_ = 1;  // In rows, or in pixels if there is one row.
  int64_t bands_ = 1;
};

// The patch along this axis whose tap falls on the output, or -1.
inline int64_t patch_at(const ConvAxis& axis, int64_t output, int64_t tap) {
  const int64_t start = output + axis.pad - tap * axis.dilation;
  return start >= 0 && start % axis.stride == 0 && start / axis.stride < axis.input ? start / axis.stride
                                                                                    : -1;
}

}  // namespace marquet::cpu
