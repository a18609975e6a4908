// RoiAlign and MaxRoiPool, on channels-last images.

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/microkernels/elementwise.hpp"
#include "backends/cpu/microkernels/planes.hpp"
#include "backends/cpu/microkernels/sampling.hpp"
#include "ops/geometry/samplers.hpp"

namespace marquet::cpu {
namespace {

// Its first input and its output are dense and channels-last.
class SamplingKernel : public Kernel {
 protected:
  SamplingKernel(const Lowering& lowering, const Target& target, const Node& node)
      : input_(lowering.type(node.inputs[0]).shape),
        output_(lowering.type(node.outputs[0]).shape),
        threads_(threads_for(lowering.type(node.outputs[0]).count(), 8, target.threads)),
        kernels_(sampling_kernels(target.isa)) {}

  void check_item(double item) const {
    if (!(item >= 0 && item < static_cast<double>(input_[0])))
      fail(Fault::kInvalidInput, "a region names item {} of a batch of {}", item, input_[0]);
  }

  const float* pixel(const Frame& frame, int64_t item, int64_t y, int64_t x) const {
    return frame.input<float>(0) + ((item * input_[2] + y) * input_[3] + x) * input_[1];
  }

  void blend(const Frame& frame, int64_t item, std::span<const int64_t> pixels, const float* weights,
             int64_t result) const {
    const int64_t channels = input_[1];
    float* to = frame.output<float>() + result * channels;
    if (pixels.empty()) return std::fill(to, to + channels, 0.0F);
    kernels_.blend({{pixel(frame, item, 0, 0), channels},
                    {to},
                    pixels.data(),
                    weights,
                    std::ssize(pixels),
                    1,
                    channels});
  }

  Shape input_;
  Shape output_;
  int threads_;
  const SamplingKernels& kernels_;
};

// The sum of a bin's samples gives each pixel the product of a weight for its row and one for its column.
class RegionKernel final : public SamplingKernel {
 public:
  RegionKernel(const Lowering& lowering, const Target& target, const Node& node)
      : SamplingKernel(lowering, target, node),
        elementwise_(elementwise_kernels(target.isa)),
        planes_(planes_kernels(target.isa)),
        takes_mean_(node.text("mode") == "avg"),
        down_(node, input_[2], output_[2]),
        across_(node, input_[3], output_[3]),
        has_wide_items_(lowering.type(node.inputs[2]).dtype == DType::kInt64) {}

  int64_t scratch_bytes() const { return checked_mul(worker_bytes(), threads_); }

  void run(const Frame& frame) const override {
    const auto item_of = [&](int64_t region) {
      return has_wide_items_ ? frame.input<int64_t>(2)[region] : frame.input<int32_t>(2)[region];
    };
    for (int64_t region = 0; region < output_[0]; ++region) check_item(static_cast<double>(item_of(region)));
    share_out(threads_, output_[0], [&](int64_t begin, int64_t end, int worker) {
      for (int64_t region = begin; region < end; ++region)
        pool_region(frame, region, item_of(region), frame.scratch<std::byte>() + worker * worker_bytes());
    });
  }

 private:
  // The weights of an axis's indices from `begin` up to `end`.
  struct Spread {
    Spread(const BinSampler& sampler, int64_t bin, std::span<Taps> room, float* all) : weights(all) {
      const std::span<const Taps> samples = sampler.samples(bin, room);
      if (samples.empty()) return;
      begin = std::min(samples.front().indices[0], samples.back().indices[0]);
      end = std::max(samples.front().indices[1], samples.back().indices[1]) + 1;
      std::fill(weights + begin, weights + end, 0.0F);
      for (const Taps& taps : samples) {
        for (const int i : {0, 1}) weights[taps.indices[i]] += static_cast<float>(taps.weights[i]);
      }
    }

    float* weights;
    int64_t begin = 0;
    int64_t end = 0;
  };

  int64_t room() const { return down_.room() + across_.room(); }
  int64_t worker_bytes() const {
    const int64_t area = input_[2] * input_[3];
    return round_up(
        room() * sizeof(Taps) + area * sizeof(int64_t) + (area + input_[2] + input_[3]) * sizeof(float), 128);
  }

  // Of the samples' weighted corners, and of 0 if some samples lie outside the image.
  void take_largest(const Frame& frame, int64_t region, int64_t item, const BinSampler& down,
                    const BinSampler& across, std::span<Taps> room) const {
    const int64_t bins = output_[2] * output_[3];
    for (int64_t bin = 0; bin < bins; ++bin) {
      const std::span<const Taps> rows = down.samples(bin / output_[3], room.first(down.room()));
      const std::span<const Taps> columns = across.samples(bin % output_[3], room.last(across.room()));
      const auto found = static_cast<double>(rows.size() * columns.size());
      float* result = frame.output<float>() + (region * bins + bin) * output_[1];
      std::fill_n(result, output_[1], found == 0 || found < down.count() * across.count() ? 0 : -INFINITY);
      for (const Taps& y : rows) {
        for (const Taps& x : columns) {
          for (int corner = 0; corner < 4; ++corner) {
            planes_.raise(static_cast<float>(y.weights[corner / 2] * x.weights[corner % 2]),
                          pixel(frame, item, y.indices[corner / 2], x.indices[corner % 2]), output_[1],
                          result);
          }
        }
      }
    }
  }

  void pool_region(const Frame& frame, int64_t region, int64_t item, std::byte* scratch) const {
    const std::span<Taps> taps(reinterpret_cast<Taps*>(scratch), room());
    auto* pixels = reinterpret_cast<int64_t*>(taps.data() + taps.size());
    auto* weights = reinterpret_cast<float*>(pixels + input_[2] * input_[3]);
    float* by_row = weights + input_[2] * input_[3];
    const float* box = frame.input<float>(1) + 4 * region;
    BinSampler down = down_;
    BinSampler across = across_;
    across.set_region(box[0], box[2]);
    down.set_region(box[1], box[3]);
    if (!takes_mean_) return take_largest(frame, region, item, down, across, taps);
    for (int64_t row = 0; row < output_[2]; ++row) {
      const Spread rows(down, row, taps, by_row);
      for (int64_t column = 0; column < output_[3]; ++column) {
        const Spread columns(across, column, taps, by_row + input_[2]);
        size_t count = 0;
        for (int64_t y = rows.begin; y < rows.end; ++y) {
          for (int64_t x = columns.begin; rows.weights[y] != 0 && x < columns.end; ++x) {
            if (columns.weights[x] == 0) continue;
            pixels[count] = y * input_[3] + x;
            weights[count++] = rows.weights[y] * columns.weights[x];
          }
        }
        blend(frame, item, {pixels, count}, weights, (region * output_[2] + row) * output_[3] + column);
      }
    }
    // Divided last, so that a whole mean is exact. A bin may have no samples.
    const auto samples = static_cast<float>(std::max(1.0, down.count() * across.count()));
    const int64_t size = output_[1] * output_[2] * output_[3];
    float* sums = frame.output<float>() + region * size;
    elementwise_.map({.operation = Operation::kDivide,
                      .operands = {{sums}, {&samples, 0, true}},
                      .result = {sums},
                      .columns = size});
  }

  const ElementwiseKernels& elementwise_;
  const PlaneKernels& planes_;
  bool takes_mean_;
  BinSampler down_;
  BinSampler across_;
  bool has_wide_items_;
};

class RegionPoolKernel final : public SamplingKernel {
 public:
  RegionPoolKernel(const Lowering& lowering, const Target& target, const Node& node)
      : SamplingKernel(lowering, target, node), scale_(node.real("spatial_scale")) {}

  void run(const Frame& frame) const override {
    for (int64_t region = 0; region < output_[0]; ++region) check_item(frame.input<float>(1)[5 * region]);
    share_out(threads_, output_[0] * output_[2], [&](int64_t begin, int64_t end, int) {
      for (int64_t line = begin; line < end; ++line) pool_row(frame, line);
    });
  }

 private:
  void pool_row(const Frame& frame, int64_t line) const {
    const int64_t channels = input_[1];
    const float* box = frame.input<float>(1) + 5 * (line / output_[2]);
    const Interval rows =
        bin_pixels(box[2] * scale_, box[4] * scale_, line % output_[2], output_[2], input_[2]);
    for (int64_t bin = 0; bin < output_[3]; ++bin) {
      const Interval columns = bin_pixels(box[1] * scale_, box[3] * scale_, bin, output_[3], input_[3]);
      float* result = frame.output<float>() + (line * output_[3] + bin) * channels;
      if (rows.size() == 0 || columns.size() == 0) {
        std::fill_n(result, channels, 0.0F);
        continue;
      }
      kernels_.pool_max({.x = pixel(frame, static_cast<int64_t>(box[0]), rows.begin, columns.begin),
                         .window_stride = 0,
                         .tap_rows = rows.size(),
                         .tap_row_stride = input_[3] * channels,
                         .tap_columns = columns.size(),
                         .tap_column_stride = channels,
                         .y = {result},
                         .pixels = 1,
                         .channels = channels,
                         .divisor = 1});
    }
  }

  double scale_;
};

// None unless the node samples float32 images at float32 places.
std::optional<Step> sampling_step(const Lowering& lowering, NodeId id) {
  const Node& node = lowering.node(id);
  const TensorType& images = lowering.type(node.inputs[0]);
  if (images.rank() != 4 || images.count() == 0 || !is_f32(lowering, node.inputs[0]) ||
      !is_f32(lowering, node.inputs[1]) || !is_f32(lowering, node.outputs[0])) {
    return std::nullopt;
  }
  Step step{.nodes = {id}, .outputs = {{node.outputs[0], Order::channels_last(4)}}};
  for (const ValueId input : node.inputs) step.inputs.push_back({input});
  step.inputs[0].order = Order::channels_last(4);
  return step;
}

}  // namespace

bool lower_roi_pool(Lowering& lowering, const Target& target, NodeId id) {
  std::optional<Step> step = sampling_step(lowering, id);
  return step && add_step(lowering, std::move(*step), "roi_pool_f32", sampling_kernels(target.isa).isa,
                          std::make_unique<RegionPoolKernel>(lowering, target, lowering.node(id)));
}

bool lower_roi_align(Lowering& lowering, const Target& target, NodeId id) {
  std::optional<Step> step = sampling_step(lowering, id);
  if (!step) return false;
  auto kernel = std::make_unique<RegionKernel>(lowering, target, lowering.node(id));
  step->scratch_bytes = kernel->scratch_bytes();
  return add_step(lowering, std::move(*step), "roi_align_f32", sampling_kernels(target.isa).isa,
                  std::move(kernel));
}

}  // namespace marquet::cpu
