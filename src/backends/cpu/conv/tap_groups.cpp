#include "backends/cpu/conv/tap_groups.hpp"

#include <algorithm>
#include <utility>

#include "backends/cpu/matmul/gemm.hpp"

namespace marquet::cpu {

std::vector<TapGroup> group_taps(const ConvShape& shape, int unit) {
  std::vector<TapGroup> groups;
  for (int64_t row = 0; row < shape.y.kernel; row += unit) {
    const int64_t rows = std::min<int64_t>(unit, shape.y.kernel - row);
    const int64_t columns = std::min(unit / rows, shape.x.kernel);
    for (int64_t column = shape.x.kernel - round_up(shape.x.kernel, columns); column < shape.x.kernel;
         column += columns) {
      groups.push_back({.row = row, .column = column, .rows = rows, .columns = columns});
    }
  }
  return groups;
}

std::vector<Tap> taps_of_first_pixel(const ConvShape& shape, int unit) {
  std::vector<Tap> taps;
  for (const TapGroup& group : group_taps(shape, unit)) {
    for (int64_t t = 0; t < unit; ++t) {
      const int64_t column = std::clamp<int64_t>(group.column + t / group.rows, 0, shape.x.kernel - 1);
      const int64_t x = column * shape.x.dilation - shape.x.pad;
      taps.push_back(
          {.row = (group.row + t % group.rows) * shape.y.dilation, .column = x < shape.x.input ? x : -1});
    }
  }
  return taps;
}

TapLines::TapLines(const ConvShape& shape, int unit, int64_t pixels, int64_t step_bytes) {
  // Each step's line, and its first position there.
  std::vector<std::pair<int64_t, int64_t>> places;
  for (const TapGroup& group : group_taps(shape, unit)) {
    const auto distance = [&](const Line& line) {
      return (group.column - line.group.column) * shape.x.dilation;
    };
    auto line = std::ranges::find_if(lines, [&](const Line& other) {
      return other.group.row == group.row && distance(other) % shape.x.stride == 0 &&
             distance(other) / shape.x.stride <= other.extra + pixels;
    });
    if (line == lines.end()) line = lines.insert(line, {.group = group, .extra = 0, .offset = 0});
    line->extra = distance(*line) / shape.x.stride;
    places.emplace_back(line - lines.begin(), line->extra);
  }
  for (Line& line : lines) line.offset = std::exchange(bytes, bytes + (pixels + line.extra) * step_bytes);
  for (const auto& [line, position] : places)
    offsets.push_back(static_cast<int32_t>(lines[line].offset + position * step_bytes));
}

}  // namespace marquet::cpu
