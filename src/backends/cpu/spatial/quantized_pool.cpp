// Pools, and reductions, which are pools with one window.

#include <algorithm>
#include <vector>

#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/common/quantization.hpp"
#include "backends/cpu/common/quantized_lowerers.hpp"
#include "ops/geometry/reduce.hpp"
#include "ops/geometry/spatial.hpp"

namespace marquet::cpu {
namespace {

enum class QuantizedPooling : uint8_t { kMaximum, kSum, kMean, kMeanWithPads };

class QuantizedPoolKernel final : public Kernel {
 public:
  const QuantizeKernels* kernels = nullptr;
  QuantizedPooling pooling = QuantizedPooling::kMaximum;
  int64_t batch = 1;
  SpatialAxis y;
  SpatialAxis x;
  int64_t channels = 1;
  QuantParams from;
  QuantParams to;
  // TFLite's AveragePool rounds the mean of the stored integers, whatever their zero point.
  bool averages_stored = false;
  int threads = 1;

  int64_t most_taps() const { return std::min(y.kernel, y.input) * std::min(x.kernel, x.input); }

  // A pool's pixels may lie further apart than their channels reach. A reduction's are dense.
  RowOperand input, output;

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    input.bind(inputs, outputs);
    output.bind(inputs, outputs);
    from_stride_ = input ? input.stride() : channels * size_of(from.storage);
    to_stride_ = output ? output.stride() : channels * size_of(to.storage);
  }

  void run(const Frame& frame) const override {
    const Interval first = x.outputs_of(0);
    const Interval last = x.outputs_of(x.kernel - 1);
    share_out(threads, batch * y.output, [&](int64_t begin, int64_t end, int worker) {
      int64_t* const taps = frame.scratch<int64_t>() + worker * most_taps();
      for (int64_t row = begin; row < end; ++row) {
        // The windows that lie wholly inside a row have the same taps.
        for (int64_t column = 0, count = 0; column < x.output; column += count) {
          count = column >= first.begin && column < last.end ? last.end - column : 1;
          pool_run(frame, row, column, count, taps);
        }
      }
    });
  }

 private:
  static int64_t taps_with_pads(const SpatialAxis& axis, int64_t index) {
    return steps_inside(index * axis.stride, axis.dilation, axis.kernel,
                        axis.pad_before + axis.input + axis.pad_after)
        .size();
  }

  void pool_run(const Frame& frame, int64_t row, int64_t column, int64_t count, int64_t* taps) const {
    const int64_t down = row % y.output;
    const Interval rows = y.taps_of(down);
    const Interval columns = x.taps_of(column);
    int64_t* tap = taps;
    for (int64_t i = rows.begin; i < rows.end; ++i) {
      const int64_t start = (row / y.output * y.input + y.position(down, i)) * x.input;
      for (int64_t j = columns.begin; j < columns.end; ++j)
        *tap++ = (start + x.position(column, j)) * from_stride_;
    }
    const int64_t tap_count = tap - taps;
    const Rows<const uint8_t> windows{frame.input<uint8_t>(0), count > 1 ? x.stride * from_stride_ : 0};
    const Rows<uint8_t> results{frame.output<uint8_t>() + (row * x.output + column) * to_stride_, to_stride_};
    if (pooling == QuantizedPooling::kMaximum)
      return kernels->pool_maximum(windows, from.storage, taps, tap_count, {count, channels}, results);
    const int64_t divisor = pooling == QuantizedPooling::kSum ? 1
                            : pooling == QuantizedPooling::kMean
                                ? tap_count
                                : taps_with_pads(y, down) * taps_with_pads(x, column);
    average(windows, taps, tap_count, static_cast<float>(divisor), count, results);
  }

  void average(Rows<const uint8_t> windows, const int64_t* taps, int64_t tap_count, float divisor,
               int64_t count, Rows<uint8_t> results) const {
    constexpr int64_t kSums = 2048;
    alignas(64) float sums[kSums];
    QuantParams params = to;
    params.scale = to.scale / from.scale * divisor;
    if (averages_stored) params.zero_point = 0;
    const int64_t width = std::min(channels, kSums);
    for (int64_t pixel = 0; pixel < count; pixel += kSums / width) {
      for (int64_t channel = 0; channel < channels; channel += width) {
        const Extent extent{std::min(kSums / width, count - pixel), std::min(width, channels - channel)};
        kernels->pool_sum(windows.from(pixel, channel * size_of(from.storage)), from.storage,
                          averages_stored ? 0 : from.zero_point, taps, tap_count, extent,
                          {sums, extent.columns});
        kernels->encode({sums, extent.columns}, extent, params,
                        results.from(pixel, channel * size_of(to.storage)));
      }
    }
  }

  int64_t from_stride_ = 0;
  int64_t to_stride_ = 0;
};

// Null if the types don't suit.
std::unique_ptr<QuantizedPoolKernel> pool_kernel(const Lowering& lowering, const Node& node,
                                                 QuantizedPooling pooling, const EpilogueGroup& group) {
  const auto params = [&](ValueId value) {
    const TensorType& type = lowering.type(value);
    return pooling == QuantizedPooling::kMaximum && !type.quantization ? plain_params(type.dtype)
                                                                       : integer_params_of(lowering, value);
  };
  const std::optional<QuantParams> from = params(node.inputs[0]);
  const std::optional<QuantParams> to = params(node.outputs[0]);
  if (!from || !to || node.outputs.size() > 1 || lowering.type(node.inputs[0]).count() == 0 ||
      (pooling == QuantizedPooling::kMaximum && !same_steps(*from, *to))) {
    return nullptr;
  }
  auto kernel = std::make_unique<QuantizedPoolKernel>();
  kernel->pooling = pooling;
  kernel->from = *from;
  kernel->to = *to;
  narrow(kernel->to, group.epilogue.find(FusedOp::Kind::kClamp));
  return kernel;
}

bool add_pool(Lowering& lowering, const Target& target, Step step,
              std::unique_ptr<QuantizedPoolKernel> kernel) {
  QuantizedPoolKernel& k = *kernel;
  if (k.pooling != QuantizedPooling::kMaximum && k.most_taps() > INT32_MAX >> 8 * size_of(k.from.storage))
    return false;
  k.kernels = &quantize_kernels(target.isa);
  const double passes =
      static_cast<double>(k.most_taps()) / (k.pooling == QuantizedPooling::kMaximum ? 4 : 1);
  k.threads = threads_for(lowering.type(step.outputs[0].value).count(), passes, target.threads);
  step.scratch_bytes = checked_mul(k.most_taps(), k.threads * sizeof(int64_t));
  const char* stem = k.pooling == QuantizedPooling::kMaximum ? "maximum_quantized" : "average_quantized";
  return add_step(lowering, std::move(step), stem, k.kernels->isa, std::move(kernel));
}

}  // namespace

bool lower_quantized_pool(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const QuantizedPooling pooling = node.op == Op::kMaxPool                  ? QuantizedPooling::kMaximum
                                   : node.integer("count_include_pad") != 0 ? QuantizedPooling::kMeanWithPads
                                                                            : QuantizedPooling::kMean;
  const auto group = group_of<EpilogueGroup>(lowering, id);
  std::unique_ptr<QuantizedPoolKernel> kernel = pool_kernel(lowering, node, pooling, group);
  const Spatial spatial = spatial_of(lowering.graph(), node);
  if (kernel == nullptr || spatial.rank > 2) return false;
  kernel->batch = spatial.batch;
  if (spatial.rank == 2) kernel->y = spatial.axes[0];
  kernel->x = spatial.axes[spatial.rank - 1];
  kernel->channels = spatial.channels;
  for (const SpatialAxis* axis : {&kernel->y, &kernel->x}) {
    for (int64_t index = 0; index < axis->output; ++index) {
      if (axis->taps_of(index).size() == 0) return false;
    }
  }
  kernel->averages_stored =
      pooling == QuantizedPooling::kMean && kernel->to.ties_away && same_steps(kernel->from, kernel->to);
  const Order order = spatial.channels_last ? Order() : Order::channels_last(spatial.rank + 2);
  const int channel = spatial.channels_last ? spatial.rank + 1 : 1;
  Step step{.nodes = group.nodes};
  kernel->input = RowOperand::input(lowering, step, node.inputs[0], order, channel);
  kernel->output = RowOperand::output(lowering, step, group.result, order, channel);
  return add_pool(lowering, target, std::move(step), std::move(kernel));
}

bool lower_quantized_reduction(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const QuantizedPooling pooling = node.op == Op::kReduceMax   ? QuantizedPooling::kMaximum
                                   : node.op == Op::kReduceSum ? QuantizedPooling::kSum
                                                               : QuantizedPooling::kMean;
  const auto group = group_of<EpilogueGroup>(lowering, id);
  std::unique_ptr<QuantizedPoolKernel> kernel = pool_kernel(lowering, node, pooling, group);
  if (kernel == nullptr) return false;
  const TensorType& type = lowering.type(node.inputs[0]);
  const AxisMask reduced = reduced_axes(lowering.graph(), node);
  // The axes that are kept outside the first reduced one stay there, and the others go inside the last.
  Order order = lowering.order(node.inputs[0]);
  // The kernel's vectors run along axes that are kept. If a reduced one is innermost, a transposition
  // costs much less than summing single elements.
  if (const int innermost = innermost_axis(type.shape, order); (reduced & axis_bit(innermost)) != 0) {
    constexpr int64_t kLeastKept = 16;
    if (element_count(collapsed(type.shape, reduced)) >= kLeastKept)
      order = with_inside(order, type.rank(), axis_range(0, type.rank()) & ~reduced);
  }
  Dims outside;
  Dims inside;
  int64_t& window = kernel->x.kernel;
  for (int place = 0; place < type.rank(); ++place) {
    const int axis = order[place];
    const bool is_reduced = (reduced & axis_bit(axis)) != 0;
    (is_reduced || window == 1 ? outside : inside).push_back(axis);
    (is_reduced ? window : window == 1 ? kernel->batch : kernel->channels) *= type.shape[axis];
  }
  kernel->x.input = window;
  for (const int64_t axis : inside) outside.push_back(axis);
  order = Order(outside);
  const bool keeps = lowering.type(group.result).rank() == type.rank();
  Step step{.nodes = group.nodes,
            .inputs = {{node.inputs[0], order}},
            .outputs = {{group.result, keeps ? order : without_axes(order, type.rank(), reduced)}}};
  return add_pool(lowering, target, std::move(step), std::move(kernel));
}

}  // namespace marquet::cpu
