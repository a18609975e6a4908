#include "backends/cpu/conv/overlap_add.hpp"

#include <algorithm>
#include <numeric>

#include "backends/cpu/common/task_grid.hpp"
#include "backends/cpu/matmul/gemm.hpp"

namespace marquet::cpu {

OverlapAdder::OverlapAdder(Isa isa, const ConvShape& shape, int threads)
    : kernels_(patches_kernels(isa)), y_(shape.y), x_(shape.x) {
  // Patches that reach two bands are made for both, so a band is this many times as long as they overlap.
  constexpr int64_t kOverlaps = 8;
  const ConvAxis& axis = y_.output > 1 ? y_ : x_;
  const int64_t step_bytes = (y_.output > 1 ? x_.output : 1) * shape.filters * int64_t{sizeof(float)};
  const int64_t least = kOverlaps * std::min(axis.reach(1) - axis.stride, axis.output);
  int64_t bands = divide_up(axis.output, std::max({cache_sizes().l2 / 4 / step_bytes, least, int64_t{1}}));
  if (shape.batch * bands < kTasksPerThread * threads)
    bands = round_up(bands, threads / std::gcd<int64_t>(threads, shape.batch));
  band_size_ = round_up(divide_up(axis.output, bands), axis.stride);
  bands_ = divide_up(axis.output, band_size_);
}

Rectangle OverlapAdder::band(int64_t index) const {
  Rectangle pixels{.y = {0, y_.output}, .x = {0, x_.output}};
  Interval& cut = y_.output > 1 ? pixels.y : pixels.x;
  cut = {index * band_size_, std::min((index + 1) * band_size_, cut.end)};
  return pixels;
}

Rectangle OverlapAdder::patches_over(const Rectangle& pixels) const {
  const auto along = [](const ConvAxis& axis, const Interval& outputs) {
    const int64_t last_tap = axis.reach(1) - 1;
    return steps_inside(last_tap - axis.pad - outputs.begin, axis.stride, axis.input,
                        outputs.size() + last_tap);
  };
  return {.y = along(y_, pixels.y), .x = along(x_, pixels.x)};
}

// A stride's worth of neighbouring taps is one run. The runs of neighbouring patches then don't overlap, and
// no load has to wait for a store that it covers only in part.
void OverlapAdder::add(const Patches& patches, int64_t channels, const Band& band) const {
  const bool joins_taps =
      x_.dilation == 1 && band.pixel_stride == channels && (channels == 1 || patches.tap_stride == channels);
  const int64_t width = band.pixels.x.size();
  const int64_t count = patches.places.x.size();
  for (int64_t tap_y = 0; tap_y < y_.kernel; ++tap_y) {
    const int64_t top = patches.places.y.begin * y_.stride - y_.pad + tap_y * y_.dilation;
    const Interval rows =
        steps_inside(top - band.pixels.y.begin, y_.stride, patches.places.y.size(), band.pixels.y.size());
    if (rows.size() == 0) continue;
    for (int64_t tap = 0, taps = 0; tap < x_.kernel; tap += taps) {
      taps = joins_taps ? std::min(x_.stride, x_.kernel - tap) : 1;
      const int64_t left =
          patches.places.x.begin * x_.stride - x_.pad + tap * x_.dilation - band.pixels.x.begin;
      // For patches that the band's sides all cut alike.
      const auto add_patches = [&](int64_t first, int64_t end) {
        const int64_t x = left + first * x_.stride;
        const Interval kept{std::max<int64_t>(-x, 0), std::min(taps, width - x)};
        if (first == end || kept.size() <= 0) return;
        kernels_.add_runs({.from = patches.data + rows.begin * patches.row_stride +
                                   first * patches.patch_stride +
                                   (tap_y * x_.kernel + tap + kept.begin) * patches.tap_stride,
                           .from_plane = patches.row_stride,
                           .from_row = patches.patch_stride,
                           .from_step = channels == 1 ? patches.tap_stride : 1,
                           .to = band.image + (top + rows.begin * y_.stride) * band.row_stride +
                                 (band.pixels.x.begin + x + kept.begin) * band.pixel_stride,
                           .to_plane = rows.size() == 1 ? 0 : y_.stride * band.row_stride,
                           .to_row = end - first == 1 ? 0 : x_.stride * band.pixel_stride,
                           .planes = rows.size(),
                           .rows = end - first,
                           .length = kept.size() * channels});
      };
      const Interval whole = steps_inside(left, x_.stride, count, width - taps + 1);
      if (whole.begin > 0) add_patches(whole.begin - 1, whole.begin);
      add_patches(whole.begin, whole.end);
      if (whole.end < count) add_patches(whole.end, whole.end + 1);
    }
  }
}

}  // namespace marquet::cpu
