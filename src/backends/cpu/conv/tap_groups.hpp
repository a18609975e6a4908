#pragma once

// How the taps of a depthwise window are grouped for a multiply-add that takes `unit` of them.

#include <vector>

#include "backends/cpu/conv/conv_shape.hpp"

namespace marquet::cpu {

// The taps of one step: a part of the window. Tap t of it lies t % rows down and t / rows across.
struct TapGroup {
  int64_t row;
  int64_t column;  // Negative if it sticks out of the window on the left.
  int64_t rows;
  int64_t columns;
};

// Bands of `unit` rows go column by column, so that each input is interleaved once for all the columns. A
// last band of fewer rows takes as many columns at a time as fit.
std::vector<TapGroup> group_taps(const ConvShape& shape, int unit);

// Where a tap of a row's first output lies: this far below the window's top, in this column of the input.
struct Tap {
  int64_t row;
  int64_t column;  // Negative in the padding.
};
// `unit` for each step. One that only fills up a group repeats another.
std::vector<Tap> taps_of_first_pixel(const ConvShape& shape, int unit);

// Steps that read the same interleaved pixels, each a few outputs after the one before, share a line.
// Position p of a line is its first group as output p has it.
struct TapLines {
  TapLines() = default;
  // For up to `pixels` outputs at a time, and `step_bytes` for each position.
  TapLines(const ConvShape& shape, int unit, int64_t pixels, int64_t step_bytes);

  struct Line {
    TapGroup group;
    int64_t extra;   // How many more positions it has than there are outputs.
    int64_t offset;  // In bytes.
  };
  std::vector<Line> lines;
  std::vector<int32_t> offsets;  // Of each step's first position.
  int64_t bytes = 0;
};

}  // namespace marquet::cpu
