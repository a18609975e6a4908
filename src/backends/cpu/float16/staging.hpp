#pragma once

// How the dense float16 methods divide an image, and get the input of each part as halves.

#include "backends/cpu/conv/pixel_blocks.hpp"
#include "backends/cpu/float16/products.hpp"

namespace marquet::cpu {

// What a method's tasks are: each block of pixels, with each range of the filters.
class HalfBlocks {
 public:
  // `shape` is the problem's, or that of its tiles. A block has at most `most_pixels`.
  HalfBlocks(const ConvProblem& problem, const ConvShape& shape, int64_t most_pixels, int threads)
      : pixels(shape, problem.by_rows ? std::min(most_pixels, shape.x.output) : most_pixels, threads),
        kernels_(*float16_kernels(problem.isa)),
        shape_(shape),
        reads_floats_(!problem.halves->input) {}

  int64_t staged_halves() const {
    return round_up(checked_mul(pixels.staged_y().input, staged_strides().row), kScratchBytes / sizeof(Half));
  }
  ImageStrides staged_strides() const {
    return {.row = pixels.staged_x().input * shape_.channels, .pixel = shape_.channels};
  }
  // Writes what the block reads, after the prologue and with its padding.
  void stage(const ConvCall& call, const PixelBlock& block, Half* to) const;

  PixelBlocks pixels;

 private:
  const Float16Kernels& kernels_;
  ConvShape shape_;
  bool reads_floats_;
};

}  // namespace marquet::cpu
