// Max and average pooling with channels innermost. A step takes two axes, and a third takes another.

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

// Whether some window lies wholly in the padding.
bool has_empty_window(const SpatialAxis& axis) {
  for (int64_t index = 0; index < axis.output; ++index) {
    if (axis.taps_of(index).size() == 0) return true;
  }
  return false;
}

class PoolKernel final : public Kernel {
 public:
  struct Axis {
    int number = -1;  // None for the rows of a line.
    SpatialAxis windows{};
  };

  PoolKernel(const Target& target, const Node& node, const Shape& output, Order order, Axis down, Axis across)
      : pool_(node.op == "MaxPool" ? sampling_kernels(target.isa).pool_max
                                   : sampling_kernels(target.isa).pool_average),
        down_(down.windows),
        across_(across.windows),
        row_axis_(down.number),
        column_axis_(across.number),
        order_(order),
        images_(collapsed(
            output, axis_bit(down.number) | axis_bit(across.number) | axis_bit(order[output.size() - 1]))),
        channels_(output[order[output.size() - 1]]),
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
    threads_ = threads_for(element_count(output) / channels_ * round_up(channels_, 8),
                           static_cast<double>(down_.kernel) * across_.kernel / 2, target.threads);
  }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    nest_ = Nest(images_, order_, {inputs[0], outputs[0]});
    x_ = {row_axis_ < 0 ? 0 : inputs[0][row_axis_], inputs[0][column_axis_]};
    y_ = {row_axis_ < 0 ? 0 : outputs[0][row_axis_], outputs[0][column_axis_]};
  }

  void run(const Frame& frame) const override {
    share_out(threads_, nest_.count() * down_.output, [&](int64_t begin, int64_t end, int) {
      for (int64_t line = begin; line < end; ++line)
        run_row(frame, nest_.at(line / down_.output), line % down_.output);
    });
  }

 private:
  struct Strides {
    int64_t row = 0;
    int64_t column = 0;
  };

  void run_row(const Frame& frame, const Nest::Tile& image, int64_t row) const {
    const Stretch rows = stretch_at(down_, row, counts_padding_);
    const float* x =
        frame.input<float>(0) + nest_.offset(0, image) + down_.position(row, rows.taps.begin) * x_.row;
    float* y = frame.output<float>() + nest_.offset(1, image) + row * y_.row;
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
  int row_axis_;
  int column_axis_;
  Order order_;
  Dims images_;
  int64_t channels_;
  bool counts_padding_;
  std::vector<Stretch> stretches_;
  int threads_ = 1;
  Nest nest_;
  Strides x_;
  Strides y_;
};

}  // namespace

bool lower_pool(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  if (node.outputs.size() != 1 || !is_all_f32(lowering, node)) return false;
  const Spatial spatial = spatial_of(lowering.graph(), node);
  if (spatial.rank < 1 || spatial.rank > 3 ||
      std::any_of(spatial.axes.begin(), spatial.axes.begin() + spatial.rank, has_empty_window)) {
    return false;
  }
  const Order order = spatial.channels_last ? Order() : Order::channels_last(spatial.rank + 2);
  const AxisMask strided = ~axis_bit(order[spatial.rank + 1]);
  const auto axis = [&](int index) {
    return index < 0 ? PoolKernel::Axis{} : PoolKernel::Axis{order[index + 1], spatial.axes[index]};
  };
  const char* stem = node.op == "MaxPool" ? "max_pool_f32" : "average_pool_f32";
  const auto add = [&](ValueId from, ValueId to, PoolKernel::Axis down, PoolKernel::Axis across) {
    return add_step(lowering,
                    {.nodes = {id}, .inputs = {{from, order, strided}}, .outputs = {{to, order, strided}}},
                    stem, sampling_kernels(target.isa).isa,
                    std::make_unique<PoolKernel>(target, lowering.node(id), lowering.type(to).shape, order,
                                                 down, across));
  };
  if (spatial.rank < 3)
    return add(node.inputs[0], node.outputs[0], axis(spatial.rank - 2), axis(spatial.rank - 1));
  TensorType slices = lowering.type(node.outputs[0]);
  slices.shape[order[1]] = spatial.axes[0].input;
  const ValueId pooled = lowering.temporary(std::move(slices));
  const int64_t width = spatial.axes[2].output;
  add(lowering.node(id).inputs[0], pooled, axis(1), axis(2));
  return add(pooled, lowering.node(id).outputs[0], axis(0), {order[3], {.input = width, .output = width}});
}

}  // namespace marquet::cpu
