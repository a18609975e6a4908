#include "pictures/resizer.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace marquet::cli {
namespace {

constexpr int kAlpha = 3;

}  // namespace

Resizer::Resizer(Extent rows, Extent columns, int channels, TakeRow take)
    : rows_(windows_along(rows)),
      columns_(windows_along(columns)),
      channels_(channels),
      weighs_by_alpha_(channels > kAlpha && (rows.count != rows.size || columns.count != columns.size)),
      take_(std::move(take)),
      across_(columns.size * channels) {}

std::vector<Resizer::Window> Resizer::windows_along(Extent extent) {
  std::vector<Window> windows(extent.size);
  for (int64_t i = 0; i < extent.size; ++i) {
    const double step = static_cast<double>(extent.count) / extent.size;
    const double reach = std::max(step, 1.0);
    const double centre = (i + 0.5) * step - 0.5;
    const int64_t first = std::max<int64_t>(std::floor(centre - reach) + 1, 0);
    const int64_t end = std::min<int64_t>(std::ceil(centre + reach), extent.count);
    windows[i].start = extent.start + first;
    std::vector<double>& weights = windows[i].weights;
    for (int64_t at = first; at < end; ++at) weights.push_back(1 - std::abs(at - centre) / reach);
    const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (double& weight : weights) weight /= sum;
  }
  return windows;
}

void Resizer::add_row(std::span<const uint16_t> samples) {
  const int64_t y = rows_added_++;
  if (rows_finished_ == rows_.size() || y < rows_[rows_finished_].start) return;
  resize_across(samples);
  for (size_t row = rows_finished_; row < rows_.size() && rows_[row].start <= y; ++row) {
    if (row - rows_finished_ == under_way_.size()) under_way_.emplace_back(across_.size());
    const Window& window = rows_[row];
    const double weight = window.weights[y - window.start];
    std::vector<double>& sums = under_way_[row - rows_finished_];
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += weight * across_[i];
    // Windows end in the order in which they start.
    if (y + 1 == window.start + std::ssize(window.weights)) finish_row();
  }
}

void Resizer::resize_across(std::span<const uint16_t> samples) {
  double* result = across_.data();
  for (const Window& window : columns_) {
    for (int channel = 0; channel < channels_; ++channel) {
      const bool is_weighed = weighs_by_alpha_ && channel != kAlpha;
      const uint16_t* pixel = samples.data() + window.start * channels_;
      double sum = 0;
      for (const double weight : window.weights) {
        sum += weight * pixel[channel] * (is_weighed ? pixel[kAlpha] : 1);
        pixel += channels_;
      }
      *result++ = sum;
    }
  }
}

void Resizer::finish_row() {
  std::vector<double>& row = under_way_.front();
  for (size_t pixel = 0; weighs_by_alpha_ && pixel < row.size(); pixel += channels_) {
    const double alpha = row[pixel + kAlpha];
    for (int channel = 0; alpha > 0 && channel < kAlpha; ++channel) row[pixel + channel] /= alpha;
  }
  take_(row);
  under_way_.pop_front();
  ++rows_finished_;
}

}  // namespace marquet::cli
