#pragma once

// How the integer methods divide an image, and stage the input of each part.

#include "backends/cpu/conv/convolution.hpp"

namespace marquet::cpu {

struct PixelBlock {
  int64_t n;
  int64_t y;
  int64_t x;
  int64_t rows;
  int64_t pixels;  // In each row.
};

// The output's pixels in blocks, each of whole rows of one image or of part of one row.
class PixelBlocks {
 public:
  PixelBlocks() = default;
  // Blocks have `most` pixels at most. Where it is easy, their count is made a multiple of `shares`, and
  // their size one of `tile_rows`.
  PixelBlocks(const ConvShape& shape, int64_t most, int64_t shares, int64_t tile_rows = 1);

  int64_t count() const { return shape_.batch * down_ * across_; }
  int64_t largest() const { return rows_ * pixels_; }
  int64_t width() const { return pixels_; }
  PixelBlock operator[](int64_t index) const;

  // The staged input of a block is dense and padded, and leaves out what a kernel of size 1 steps over. These
  // axes describe it for the largest block.
  const ConvAxis& staged_y() const { return staged_y_; }
  const ConvAxis& staged_x() const { return staged_x_; }
  // With room to read a vector past the end.
  int64_t staged_bytes(Storage storage) const;
  // The input may be a ring only if the block reads one row of it.
  void stage(const ConvCall& call, Storage from, const PixelBlock& block, Storage storage, uint8_t* to) const;

 private:
  ConvShape shape_;
  int64_t rows_ = 1;
  int64_t pixels_ = 1;
  int64_t down_ = 1;
  int64_t across_ = 1;
  ConvAxis staged_y_;
  ConvAxis staged_x_;
};

}  // namespace marquet::cpu
