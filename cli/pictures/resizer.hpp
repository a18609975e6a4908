#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <span>
#include <vector>

namespace marquet::cli {

// Along one axis, `count` pixels from `start` on become `size` pixels.
struct Extent {
  int64_t start;
  int64_t count;
  int64_t size;
};

// Crops and resizes a picture as its rows arrive, with the triangle filter that Pillow calls bilinear. It
// holds only the rows of the result that are under way.
class Resizer {
 public:
  using TakeRow = std::function<void(std::span<const double>)>;

  // A fourth channel is alpha. `take` gets each row of the result, from the top.
  Resizer(Extent rows, Extent columns, int channels, TakeRow take);

  void add_row(std::span<const uint16_t> samples);

 private:
  // The pixels that one pixel of the result is made from.
  struct Window {
    int64_t start;
    std::vector<double> weights;
  };
  static std::vector<Window> windows_along(Extent extent);

  void resize_across(std::span<const uint16_t> samples);
  void finish_row();

  std::vector<Window> rows_;
  std::vector<Window> columns_;
  int channels_;
  bool weighs_by_alpha_;  // So that the colour of a transparent pixel doesn't tint its neighbours.
  TakeRow take_;
  int64_t rows_added_ = 0;
  size_t rows_finished_ = 0;
  std::vector<double> across_;
  std::deque<std::vector<double>> under_way_;
};

}  // namespace marquet::cli
