// Pools that take one channel at a time. The rows under a window are folded into a line, which holds the
// padding, and then the line is folded along its length.

#include <cmath>

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/microkernels/planes.hpp"
#include "backends/cpu/spatial/pool_windows.hpp"

namespace marquet::cpu {
namespace {

class PlanarPoolKernel final : public Kernel {
 public:
  PlanarPoolKernel(const Target& target, const Node& node, const Spatial& spatial,
                   const std::array<SpatialAxis, 3>& axes)
      : kernels_(planes_kernels(target.isa)),
        pooling_(node.op == Op::kMaxPool  ? Pooling::kMax
                 : node.op == Op::kLpPool ? Pooling::kSumOfPowers
                                          : Pooling::kSum),
        power_(node.op == Op::kLpPool ? node.integer("p") : 1),
        planes_(spatial.batch * spatial.channels),
        depth_(axes[0]),
        down_(axes[1]),
        across_(axes[2]),
        columns_(std::min(across_.output,
                          std::max<int64_t>(kLineFloats, 4 * across_.reach()) / across_.stride + 1)),
        line_(round_up((columns_ - 1) * across_.stride + across_.reach() + kLineSlack, 16)),
        rows_(std::clamp<int64_t>(kBlockFloats / line_, 1, down_.output)) {
    const int64_t outputs = planes_ * spatial.product(&SpatialAxis::output);
    threads_ = threads_for(
        outputs, static_cast<double>(depth_.kernel * down_.kernel * across_.stride + across_.kernel),
        target.threads);
    for (int64_t row = 0; row < down_.output; ++row) row_taps_.push_back(down_.taps_of(row));
    if (pooling_ != Pooling::kSum) return;
    const bool counts_padding = node.integer("count_include_pad") != 0;
    for (int64_t column = 0; column < across_.output; ++column)
      column_divisors_.push_back(static_cast<float>(divisor_at(across_, column, counts_padding)));
    for (int64_t row = 0; row < depth_.output * down_.output; ++row) {
      row_divisors_.push_back(static_cast<float>(divisor_at(depth_, row / down_.output, counts_padding)) *
                              static_cast<float>(divisor_at(down_, row % down_.output, counts_padding)));
    }
  }

  int64_t scratch_bytes() const { return threads_ * worker_floats() * int64_t{sizeof(float)}; }

  void run(const Frame& frame) const override {
    const int64_t down = divide_up(down_.output, rows_);
    const int64_t across = divide_up(across_.output, columns_);
    share_out(threads_, planes_ * depth_.output * down * across, [&](int64_t begin, int64_t end, int worker) {
      float* lines = frame.scratch<float>() + worker * worker_floats() + line_;
      for (int64_t block = begin; block < end; ++block)
        pool_block(frame, block / across / down, block / across % down * rows_, block % across * columns_,
                   lines);
    });
  }

 private:
  // A block's lines stay in the first cache.
  static constexpr int64_t kLineFloats = 2048;
  static constexpr int64_t kBlockFloats = 4096;

  int64_t worker_floats() const { return round_up((rows_ + 1) * line_, 32); }

  void pool_block(const Frame& frame, int64_t slice, int64_t top, int64_t left, float* lines) const {
    const int64_t rows = std::min(rows_, down_.output - top);
    const int64_t columns = std::min(columns_, across_.output - left);
    const int64_t start = across_.position(left, 0);
    const int64_t length = (columns - 1) * across_.stride + across_.reach();
    const Interval inside = steps_inside(start, 1, length, across_.input);
    const float padding = pooling_ == Pooling::kMax ? -INFINITY : 0;
    for (int64_t row = 0; row < rows && inside.size() < length; ++row) {
      float* line = lines + row * line_;
      for (int64_t at = 0; at < inside.begin; ++at) line[at] = padding;
      for (int64_t at = inside.end; at < length; ++at) line[at] = padding;
    }
    const int64_t z = slice % depth_.output;
    const Interval layers = depth_.taps_of(z);
    for (int64_t layer = layers.begin; layer < layers.end; ++layer) {
      const int64_t plane = slice / depth_.output * depth_.input + depth_.position(z, layer);
      const float* x = frame.input<float>(0) + plane * down_.input * across_.input + start + inside.begin;
      fold_rows(x, {top, top + rows}, layer == layers.begin, inside.size(), lines + inside.begin);
    }
    float* y = frame.output<float>() + (slice * down_.output + top) * across_.output + left;
    const bool divides = pooling_ == Pooling::kSum;
    kernels_.fold_windows({.pooling = pooling_,
                           .x = {lines, line_},
                           .length = length,
                           .taps = across_.kernel,
                           .stride = across_.stride,
                           .dilation = across_.dilation,
                           .y = {y, across_.output},
                           .rows = rows,
                           .columns = columns,
                           .column_divisors = divides ? &column_divisors_[left] : nullptr,
                           .row_divisors = divides ? &row_divisors_[z * down_.output + top] : nullptr,
                           .takes_square_root = power_ == 2});
    for (int64_t row = 0; row < rows && power_ > 2; ++row) {
      for (float& sum : std::span(y + row * across_.output, columns))
        sum = std::pow(sum, 1 / static_cast<float>(power_));
    }
  }

  // Neighbouring rows whose windows the image's edges cut alike share a call.
  void fold_rows(const float* x, Interval rows, bool starts, int64_t columns, float* lines) const {
    for (int64_t row = rows.begin, end = row; row < rows.end; row = end) {
      const Interval taps = row_taps_[row];
      while (end < rows.end && row_taps_[end].begin == taps.begin && row_taps_[end].end == taps.end) ++end;
      // A distance that is never stepped may be too large to multiply.
      kernels_.fold_rows({.pooling = pooling_,
                          .power = power_,
                          .x = {x + down_.position(row, taps.begin) * across_.input,
                                end - row > 1 ? down_.stride * across_.input : 0},
                          .taps = taps.size(),
                          .tap_stride = taps.size() > 1 ? down_.dilation * across_.input : 0,
                          .y = {lines + (row - rows.begin) * line_, line_},
                          .starts = starts,
                          .rows = end - row,
                          .columns = columns});
    }
  }

  const PlaneKernels& kernels_;
  Pooling pooling_;
  int64_t power_;
  int64_t planes_;
  SpatialAxis depth_;
  SpatialAxis down_;
  SpatialAxis across_;
  int64_t columns_;  // Of a block's results.
  int64_t line_;
  int64_t rows_;
  int threads_ = 1;
  std::vector<Interval> row_taps_;
  std::vector<float> column_divisors_;
  std::vector<float> row_divisors_;
};

// Whether this beats vectors of channels, with the transposes that those may need.
bool suits_planes(const Spatial& spatial, const SpatialAxis& across, int innermost, int width_axis) {
  constexpr int64_t kFewChannels = 4;
  constexpr int64_t kWideRow = 8;
  if (spatial.channels < kFewChannels) return across.output > spatial.channels;
  return innermost == width_axis && across.output >= kWideRow && (across.stride <= 2 || across.stride == 4);
}

}  // namespace

bool lower_planar_pool(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  if (node.outputs.size() != 1 || !is_all_f32(lowering, node)) return false;
  const Spatial spatial = spatial_of(lowering.graph(), node);
  const std::optional<std::array<SpatialAxis, 3>> axes = pooled_volume(spatial);
  if (!axes) return false;
  // A line holds the padding, which attributes can make far longer than the image.
  const SpatialAxis& across = axes->back();
  if (std::max(across.reach(), across.stride) > 4 * across.input + kLineSlack) return false;
  Dims planar{0, spatial.channels_last ? spatial.rank + 1 : 1};
  for (int axis = 0; axis < spatial.rank; ++axis) planar.push_back(axis + (spatial.channels_last ? 1 : 2));
  const ValueId input = node.inputs[0];
  const int innermost = innermost_axis(lowering.type(input).shape, lowering.order(input));
  // Higher powers of ordinary numbers overflow float32.
  constexpr int64_t kHighestPower = 4;
  if (node.op == Op::kLpPool ? node.integer("p") > kHighestPower
                             : !suits_planes(spatial, across, innermost, static_cast<int>(planar.back())))
    return false;
  auto kernel = std::make_unique<PlanarPoolKernel>(target, node, spatial, *axes);
  Step step{.nodes = {id},
            .inputs = {{input, Order(planar)}},
            .outputs = {{node.outputs[0], Order(planar)}},
            .scratch_bytes = kernel->scratch_bytes()};
  const char* stem = node.op == Op::kMaxPool  ? "max_pool_f32"
                     : node.op == Op::kLpPool ? "lp_pool_f32"
                                              : "average_pool_f32";
  return add_step(lowering, std::move(step), stem, planes_kernels(target.isa).isa, std::move(kernel));
}

}  // namespace marquet::cpu
