// GridSample and RoiAlign on channels-last images: each result is a weighted sum of a few pixels.

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/microkernels/elementwise.hpp"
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

  void blend(const Frame& frame, int64_t item, std::span<const int64_t> pixels, const float* weights,
             int64_t result) const {
    const int64_t channels = input_[1];
    float* to = frame.output<float>() + result * channels;
    if (pixels.empty()) return std::fill(to, to + channels, 0.0F);
    const float* image = frame.input<float>(0) + item * channels * input_[2] * input_[3];
    kernels_.blend({{image, channels}, {to}, pixels.data(), weights, std::ssize(pixels), 1, channels});
  }

  Shape input_;
  Shape output_;
  int threads_;

 private:
  const SamplingKernels& kernels_;
};

class GridKernel final : public SamplingKernel {
 public:
  GridKernel(const Lowering& lowering, const Target& target, const Node& node)
      : SamplingKernel(lowering, target, node), sampler_(node, DType::kFloat32) {}

  void run(const Frame& frame) const override {
    const int64_t points = output_[2] * output_[3];
    share_out(threads_, output_[0] * points, [&](int64_t begin, int64_t end, int) {
      int64_t pixels[16];
      float weights[16];
      for (int64_t point = begin; point < end; ++point) {
        const float* place = frame.input<float>(1) + 2 * point;
        const Taps down = sampler_.taps(place[1], input_[2]);
        const Taps across = sampler_.taps(place[0], input_[3]);
        size_t count = 0;
        for (int y = 0; y < down.count; ++y) {
          for (int x = 0; x < across.count; ++x, ++count) {
            pixels[count] = down.indices[y] * input_[3] + across.indices[x];
            weights[count] = static_cast<float>(down.weights[y] * across.weights[x]);
          }
        }
        blend(frame, point / points, {pixels, count}, weights, point);
      }
    });
  }

 private:
  GridSampler sampler_;
};

// The sum of a bin's samples gives each pixel the product of a weight for its row and one for its column.
class RegionKernel final : public SamplingKernel {
 public:
  RegionKernel(const Lowering& lowering, const Target& target, const Node& node)
      : SamplingKernel(lowering, target, node),
        elementwise_(elementwise_kernels(target.isa)),
        down_(node, input_[2], output_[2]),
        across_(node, input_[3], output_[3]),
        has_wide_items_(lowering.type(node.inputs[2]).dtype == DType::kInt64) {}

  int64_t scratch_bytes() const { return checked_mul(worker_bytes(), threads_); }

  void run(const Frame& frame) const override {
    const auto item_of = [&](int64_t region) {
      return has_wide_items_ ? frame.input<int64_t>(2)[region] : frame.input<int32_t>(2)[region];
    };
    for (int64_t region = 0; region < output_[0]; ++region) {
      if (item_of(region) >= 0 && item_of(region) < input_[0]) continue;
      fail(Fault::kInvalidInput, "a region names item {} of a batch of {}", item_of(region), input_[0]);
    }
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

  int64_t room() const { return std::max(down_.room(), across_.room()); }
  int64_t worker_bytes() const {
    const int64_t area = input_[2] * input_[3];
    return round_up(
        room() * sizeof(Taps) + area * sizeof(int64_t) + (area + input_[2] + input_[3]) * sizeof(float), 128);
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
  BinSampler down_;
  BinSampler across_;
  bool has_wide_items_;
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

bool lower_grid_sample(Lowering& lowering, const Target& target, NodeId id) {
  std::optional<Step> step = sampling_step(lowering, id);
  return step && add_step(lowering, std::move(*step), "grid_sample_f32", sampling_kernels(target.isa).isa,
                          std::make_unique<GridKernel>(lowering, target, lowering.node(id)));
}

bool lower_roi_align(Lowering& lowering, const Target& target, NodeId id) {
  std::optional<Step> step = sampling_step(lowering, id);
  if (!step || lowering.node(id).text("mode") != "avg") return false;
  auto kernel = std::make_unique<RegionKernel>(lowering, target, lowering.node(id));
  step->scratch_bytes = kernel->scratch_bytes();
  return add_step(lowering, std::move(*step), "roi_align_f32", sampling_kernels(target.isa).isa,
                  std::move(kernel));
}

}  // namespace marquet::cpu
