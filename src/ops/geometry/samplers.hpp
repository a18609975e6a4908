#pragma once

// Where GridSample and the pools of regions read, one axis at a time.

#include <algorithm>
#include <cmath>

#include "ops/geometry/cubic.hpp"
#include "ops/geometry/spatial.hpp"
#include "ops/reference/checks.hpp"

namespace marquet {

// The elements of one axis that a sample reads.
struct Taps {
  int count = 0;
  int64_t indices[4] = {};
  double weights[4] = {};

  void add(double index, double weight) {
    indices[count] = static_cast<int64_t>(index);
    weights[count++] = weight;
  }
};

class GridSampler {
 public:
  GridSampler(const Node& node, DType grid)
      : mode_(static_cast<Mode>(choice_of(node, "mode", {"linear", "nearest", "cubic"}))),
        padding_(static_cast<Padding>(choice_of(node, "padding_mode", {"zeros", "border", "reflection"}))),
        corners_(node.integer("align_corners") != 0),
        single_(grid != DType::kFloat64) {}

  // The most that one axis has.
  int width() const { return mode_ == Mode::kNearest ? 1 : mode_ == Mode::kLinear ? 2 : 4; }

  // In elements. `place` runs from -1 to 1 over an axis that is not empty.
  double position(double place, double size) const {
    const double span = rounded(rounded(place + 1) * (corners_ ? size - 1 : size));
    return corners_ ? span / 2 : rounded(span - 1) / 2;
  }

  Taps taps(double place, int64_t count) const {
    const auto size = static_cast<double>(count);
    double x = position(place, size);
    if (mode_ == Mode::kNearest) x = std::nearbyint(x);
    if (!(x >= -margin() && x <= size - 1 + margin())) x = inside(x, size);
    Taps taps;
    if (!(x > -2 && x < size + 1)) return taps;
    const auto truncated = static_cast<double>(static_cast<int64_t>(x));
    const double below = truncated > x ? truncated - 1 : truncated;
    for (int i = -(width() - 1) / 2; i <= width() / 2; ++i) {
      const double distance = std::abs(below + i - x);
      const double index = inside(below + i, size);
      if (index < 0 || index >= size) continue;
      taps.add(index, mode_ == Mode::kCubic ? cubic_weight(distance, -0.75) : 1 - distance);
    }
    return taps;
  }

 private:
  enum class Mode : uint8_t { kLinear, kNearest, kCubic };
  enum class Padding : uint8_t { kZeros, kBorder, kReflection };

  // The grid's own precision decides on which side of a tie a place falls.
  double rounded(double x) const { return single_ && std::abs(x) < 0x1p100 ? static_cast<float>(x) : x; }
  double margin() const { return corners_ ? 0 : 0.5; }

  // Where the padding takes a place from.
  double inside(double x, double size) const {
    if (padding_ == Padding::kZeros) return x;
    if (padding_ == Padding::kBorder) return std::isnan(x) ? 0 : std::clamp(x, 0.0, size - 1);
    const double range = size - 1 + 2 * margin();
    if (range == 0 || !std::isfinite(x)) return 0;
    return std::abs(std::remainder(x + margin(), 2 * range)) - margin();
  }

  Mode mode_;
  Padding padding_;
  bool corners_;
  bool single_;
};

inline bool aligns_half_pixels(const Node& node) {
  return choice_of(node, "coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0;
}

// The samples of RoiAlign's bins along one axis.
class BinSampler {
 public:
  BinSampler(const Node& node, int64_t size, int64_t bins)
      : size_(size),
        bins_(static_cast<double>(bins)),
        ratio_(node.integer("sampling_ratio")),
        scale_(node.real("spatial_scale")),
        half_pixel_(aligns_half_pixels(node)) {}

  // What samples() needs. Samples that follow the bin's size are more than half a pixel apart.
  int64_t room() const { return std::max(ratio_, 2 * size_ + 8); }

  void set_region(double start, double end) {
    start_ = start * scale_ - (half_pixel_ ? 0.5 : 0);
    const double extent = (end - start) * scale_;
    bin_size_ = (half_pixel_ ? extent : std::max(extent, 1.0)) / bins_;
    count_ = ratio_ > 0 ? static_cast<double>(ratio_) : std::max(std::ceil(bin_size_), 0.0);
  }

  // In each bin, with those outside the image.
  double count() const { return count_; }

  // Those that fall on the image. They lie in order, in the room.
  std::span<const Taps> samples(int64_t bin, std::span<Taps> room) const {
    const double origin = start_ + static_cast<double>(bin) * bin_size_;
    const double step = bin_size_ / count_;
    const double first = ratio_ > 0 ? 0 : std::max(std::floor((-1 - origin) / step) - 1, 0.0);
    const auto size = static_cast<double>(size_);
    size_t found = 0;
    for (size_t i = 0; i < room.size() && first + static_cast<double>(i) < count_; ++i) {
      const double place = origin + (first + static_cast<double>(i) + 0.5) * step;
      if (!(place >= -1 && place <= size)) continue;
      const double x = std::clamp(place, 0.0, size - 1);
      Taps& taps = room[found++] = Taps{};
      taps.add(std::floor(x), 1 - (x - std::floor(x)));
      taps.add(std::ceil(x), x - std::floor(x));
    }
    return room.first(found);
  }

 private:
  int64_t size_;
  double bins_;
  int64_t ratio_;
  double scale_;
  bool half_pixel_;
  double start_ = 0;
  double bin_size_ = 0;
  double count_ = 0;
};

// The pixels that a bin of MaxRoiPool covers, of a region from `start` to `end` inclusive.
inline Interval bin_pixels(double start, double end, int64_t bin, int64_t bins, int64_t size) {
  const double extent = std::max(std::round(end) - std::round(start) + 1, 1.0);
  const auto edge = [&](int64_t i) { return static_cast<double>(i) * extent / static_cast<double>(bins); };
  const auto pixel = [&](double offset) {
    const double place = offset + std::round(start);
    return place > 0 ? static_cast<int64_t>(std::min(place, static_cast<double>(size))) : 0;
  };
  const int64_t begin = pixel(std::floor(edge(bin)));
  return {begin, std::max(begin, pixel(std::ceil(edge(bin + 1))))};
}

}  // namespace marquet
