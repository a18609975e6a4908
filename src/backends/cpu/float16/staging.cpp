#include "backends/cpu/float16/staging.hpp"

#include <algorithm>

#include "ops/geometry/spatial.hpp"

namespace marquet::cpu {

void HalfBlocks::stage(const ConvCall& call, const PixelBlock& block, Half* to) const {
  const ConvAxis& y = shape_.y;
  const ConvAxis& x = shape_.x;
  const int64_t channels = shape_.channels;
  // How many inputs apart the staged ones lie.
  const int64_t down = y.stride / pixels.staged_y().stride;
  const int64_t across = x.stride / pixels.staged_x().stride;
  const int64_t left = block.x * x.stride - x.pad;
  const int64_t width = pixels.staged_x().reach(block.pixels);
  const Interval inside = steps_inside(left, across, width, x.input);
  Affine affine = call.prologue;
  affine.scale += block.n * call.scale_batch_stride;
  const auto fill = [&](Half* row, int64_t begin, int64_t end) {
    std::fill(row + begin * channels, row + end * channels, Half{});
  };
  const auto convert = [&](auto stage_rows, auto from, Half* row, int64_t rows) {
    from.stride *= across;
    stage_rows(from, {row + inside.begin * channels, channels}, rows * inside.size(), channels, affine);
  };
  const int64_t height = pixels.staged_y().reach(block.rows);
  const int64_t top = block.y * y.stride - y.pad;
  // Rows that run on evenly are taken as one, so that a prologue's lists are read once.
  const bool is_one_run = inside.size() * channels == staged_strides().row && !y.padded() &&
                          down * call.input.strides.row == width * across * call.input.strides.pixel;
  const int64_t rows = is_one_run ? height : 1;
  for (int64_t row = 0; row < height; row += rows, to += staged_strides().row) {
    const int64_t source = top + row * down;
    if (source < 0 || source >= y.input || inside.size() == 0) {
      fill(to, 0, width);
      continue;
    }
    fill(to, 0, inside.begin);
    fill(to, inside.end, width);
    const int64_t first = left + inside.begin * across;
    if (reads_floats_) {
      convert(kernels_.stage_floats, call.input.pixels<float>(block.n, source, first), to, rows);
    } else {
      convert(kernels_.stage_halves, call.input.pixels<Half>(block.n, source, first), to, rows);
    }
  }
}

}  // namespace marquet::cpu
