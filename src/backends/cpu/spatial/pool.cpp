// Max and average pooling with channels innermost. A step takes two axes, and a third takes another.

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/float16/regions.hpp"
#include "backends/cpu/spatial/pool_windows.hpp"

namespace marquet::cpu {
namespace {

// Neighbouring outputs along one axis whose windows are cut alike by the input's edges.
struct Stretch {
  int64_t first;
  int64_t count;
  Interval taps;
  int64_t divisor;
};

struct PoolAxis {
  int number = -1;  // None for the rows of a line.
  SpatialAxis windows{};
};

// The windows whose sizes divide the sums, for each image, row and column. An average is divided once, by
// its last step, so that a whole one is exact.
struct Divisors {
  SpatialAxis images{};
  SpatialAxis rows{};
  SpatialAxis columns{};
};

template <class T>
class PoolKernel final : public Kernel {
 public:
  // `kernels` has the functions for T.
  PoolKernel(const auto& kernels, const Target& target, const Node& node, const Shape& output, Order order,
             PoolAxis down, PoolAxis across, std::optional<Divisors> divisors)
      : pool_(node.op == Op::kMaxPool ? kernels.pool_max : kernels.pool_average),
        down_(down.windows),
        across_(across.windows),
        row_axis_(down.number),
        column_axis_(across.number),
        order_(order),
        images_(collapsed(
            output, axis_bit(down.number) | axis_bit(across.number) | axis_bit(order[output.size() - 1]))),
        channels_(output[order[output.size() - 1]]),
        counts_padding_(node.integer("count_include_pad") != 0),
        divisors_(divisors) {
    for (int64_t column = 0; column < across_.output; ++column) {
      const Stretch next{column, 1, across_.taps_of(column),
                         divisors_ ? divisor_at(divisors_->columns, column, counts_padding_) : 1};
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
      for (int64_t line = begin; line < end; ++line) run_row(frame, line / down_.output, line % down_.output);
    });
  }

 private:
  struct Strides {
    int64_t row = 0;
    int64_t column = 0;
  };

  float row_divisor(int64_t image, int64_t row) const {
    if (!divisors_) return 1;
    const SpatialAxis& images = divisors_->images;
    return static_cast<float>(divisor_at(images, image % images.output, counts_padding_)) *
           static_cast<float>(divisor_at(divisors_->rows, row, counts_padding_));
  }

  void run_row(const Frame& frame, int64_t number, int64_t row) const {
    const Nest::Tile image = nest_.at(number);
    const Interval taps = down_.taps_of(row);
    const float divisor = row_divisor(number, row);
    const T* x = frame.input<T>(0) + nest_.offset(0, image) + down_.position(row, taps.begin) * x_.row;
    T* y = frame.output<T>() + nest_.offset(1, image) + row * y_.row;
    for (const Stretch& columns : stretches_) {
      // A distance that is never stepped may be too large to multiply.
      const auto spacing = [](int64_t count, int64_t step, int64_t stride) {
        return count > 1 ? step * stride : 0;
      };
      pool_({x + across_.position(columns.first, columns.taps.begin) * x_.column,
             spacing(columns.count, across_.stride, x_.column),
             taps.size(),
             spacing(taps.size(), down_.dilation, x_.row),
             columns.taps.size(),
             spacing(columns.taps.size(), across_.dilation, x_.column),
             {y + columns.first * y_.column, y_.column},
             columns.count,
             channels_,
             divisor * static_cast<float>(columns.divisor)});
    }
  }

  void (*pool_)(const PoolRun<T>&);
  SpatialAxis down_;
  SpatialAxis across_;
  int row_axis_;
  int column_axis_;
  Order order_;
  Dims images_;
  int64_t channels_;
  bool counts_padding_;
  std::optional<Divisors> divisors_;
  std::vector<Stretch> stretches_;
  int threads_ = 1;
  Nest nest_;
  Strides x_;
  Strides y_;
};

}  // namespace

bool lower_pool(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const bool halves = is_half(lowering, target, node.inputs[0]) &&
                      lowering.type(node.inputs[0]).count() > 0 && keeps_halves(lowering.graph(), node);
  if (node.outputs.size() != 1 || !(halves || is_all_f32(lowering, node))) return false;
  const Spatial spatial = spatial_of(lowering.graph(), node);
  if (!pooled_volume(spatial)) return false;
  const Order order = spatial.channels_last ? Order() : Order::channels_last(spatial.rank + 2);
  const AxisMask strided = ~axis_bit(order[spatial.rank + 1]);
  const auto axis = [&](int index) {
    return index < 0 ? PoolAxis{} : PoolAxis{order[index + 1], spatial.axes[index]};
  };
  const bool is_max = node.op == Op::kMaxPool;
  const std::string stem = std::string(is_max ? "max_pool" : "average_pool") + (halves ? "_f16" : "_f32");
  const auto add = [&](ValueId from, ValueId to, PoolAxis down, PoolAxis across,
                       std::optional<Divisors> divisors) {
    const auto add_as = [&]<class T>(T, const auto& kernels) {
      return add_step(
          lowering, {.nodes = {id}, .inputs = {{from, order, strided}}, .outputs = {{to, order, strided}}},
          stem, kernels.isa,
          std::make_unique<PoolKernel<T>>(kernels, target, lowering.node(id), lowering.type(to).shape, order,
                                          down, across, is_max ? std::nullopt : divisors));
    };
    return halves ? add_as(Half{}, *float16_kernels(target.isa))
                  : add_as(float{}, sampling_kernels(target.isa));
  };
  if (spatial.rank < 3) {
    const PoolAxis down = axis(spatial.rank - 2);
    const PoolAxis across = axis(spatial.rank - 1);
    return add(node.inputs[0], node.outputs[0], down, across,
               Divisors{.rows = down.windows, .columns = across.windows});
  }
  TensorType slices = lowering.type(node.outputs[0]);
  slices.shape[order[1]] = spatial.axes[0].input;
  const ValueId pooled = lowering.temporary(std::move(slices));
  const int64_t width = spatial.axes[2].output;
  add(lowering.node(id).inputs[0], pooled, axis(1), axis(2), std::nullopt);
  return add(pooled, lowering.node(id).outputs[0], axis(0), {order[3], {.input = width, .output = width}},
             Divisors{.images = spatial.axes[1], .rows = spatial.axes[0], .columns = spatial.axes[2]});
}

}  // namespace marquet::cpu
