// Max and average pooling over one or two axes, with channels innermost.

#include "backends/cpu/kernels/sampling.hpp"
#include "backends/cpu/vector/lowerers.hpp"
#include "backends/cpu/vector/nest.hpp"
#include "backends/cpu/vector/operands.hpp"
#include "ops/spatial.hpp"

namespace marquet::cpu {
namespace {

// Neighbouring outputs along one axis whose windows are cut alike by the input's edges.
struct Stretch {
  int64_t first;
  int64_t count;
  Interval taps;
  int64_t divisor;
};

Stretch stretch_at(const SpatialAxis& axis, int64_t index, bool counts_padding) {
  const Interval taps = axis.taps_of(index);
  const Interval padded = steps_inside(index * axis.stride, axis.dilation, axis.kernel,
                                       axis.pad_before + axis.input + axis.pad_after);
  return {index, 1, taps, counts_padding ? padded.size() : taps.size()};
}

class PoolKernel final : public Kernel {
 public:
  PoolKernel(const Target& target, const Node& node, const Spatial& spatial)
      : pool_(node.op == "MaxPool" ? sampling_kernels(target.isa).pool_max
                                   : sampling_kernels(target.isa).pool_average),
        down_(spatial.rank == 2 ? spatial.axes[0] : SpatialAxis{}),
        across_(spatial.axes[spatial.rank - 1]),
        column_axis_(spatial.rank + (spatial.channels_last ? 0 : 1)),
        batch_(spatial.batch),
        channels_(spatial.channels),
        counts_padding_(node.integer("count_include_pad") != 0) {
    for (int64_t column = 0; column < across_.output; ++column) {
      const Stretch next = stretch_at(across_, column, counts_padding_);
      const Stretch* last = stretches_.empty() ? nullptr : &stretches_.back();
      if (last != nullptr && last->taps.begin == next.taps.begin && last->taps.end == next.taps.end &&
          last->divisor == next.divisor) {
        ++stretches_.back().count;
      } else {
        stretches_.push_back(next);
      }
    }
    threads_ = threads_for(batch_ * down_.output * across_.output * round_up(channels_, 8),
                           static_cast<double>(down_.kernel) * across_.kernel / 2, target.threads);
  }

  // Whether some window lies wholly in the padding.
  bool has_empty_window() const {
    for (int64_t row = 0; row < down_.output; ++row) {
      if (down_.taps_of(row).size() == 0) return true;
    }
    return std::any_of(stretches_.begin(), stretches_.end(),
                       [](const Stretch& stretch) { return stretch.taps.size() == 0; });
  }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    x_ = {inputs[0][0], inputs[0][column_axis_ - 1], inputs[0][column_axis_]};
    y_ = {outputs[0][0], outputs[0][column_axis_ - 1], outputs[0][column_axis_]};
  }

  void run(const Frame& frame) const override {
    share_out(threads_, batch_ * down_.output, [&](int64_t begin, int64_t end, int) {
      for (int64_t line = begin; line < end; ++line) run_row(frame, line / down_.output, line % down_.output);
    });
  }

 private:
  struct Strides {
    int64_t image = 0;
    int64_t row = 0;
    int64_t column = 0;
  };

  void run_row(const Frame& frame, int64_t image, int64_t row) const {
    const Stretch rows = stretch_at(down_, row, counts_padding_);
    const float* x = frame.input<float>(0) + image * x_.image + down_.position(row, rows.taps.begin) * x_.row;
    float* y = frame.output<float>() + image * y_.image + row * y_.row;
    for (const Stretch& columns : stretches_) {
      // A distance that is never stepped may be too large to multiply.
      const auto spacing = [](int64_t count, int64_t step, int64_t stride) {
        return count > 1 ? step * stride : 0;
      };
      pool_({x + across_.position(columns.first, columns.taps.begin) * x_.column,
             spacing(columns.count, across_.stride, x_.column),
             rows.taps.size(),
             spacing(rows.taps.size(), down_.dilation, x_.row),
             columns.taps.size(),
             spacing(columns.taps.size(), across_.dilation, x_.column),
             {y + columns.first * y_.column, y_.column},
             columns.count,
             channels_,
             1.0F / (static_cast<float>(rows.divisor) * static_cast<float>(columns.divisor))});
    }
  }

  void (*pool_)(const PoolRun&);
  SpatialAxis down_;
  SpatialAxis across_;
  int column_axis_;
  int64_t batch_;
  int64_t channels_;
  bool counts_padding_;
  std::vector<Stretch> stretches_;
  int threads_ = 1;
  Strides x_;
  Strides y_;
};

}  // namespace

bool lower_pool(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  if (node.outputs.size() != 1 || !is_all_f32(lowering, node)) return false;
  const Spatial spatial = spatial_of(lowering.graph(), node);
  if (spatial.rank != 1 && spatial.rank != 2) return false;
  auto kernel = std::make_unique<PoolKernel>(target, node, spatial);
  if (kernel->has_empty_window()) return false;
  const Order order = spatial.channels_last ? Order() : Order::channels_last(spatial.rank + 2);
  const AxisMask strided = ~axis_bit(order[spatial.rank + 1]);
  return add_step(lowering,
                  {.nodes = {id},
                   .inputs = {{node.inputs[0], order, strided}},
                   .outputs = {{node.outputs[0], order, strided}}},
                  node.op == "MaxPool" ? "max_pool_f32" : "average_pool_f32",
                  sampling_kernels(target.isa).isa, std::move(kernel));
}

}  // namespace marquet::cpu
