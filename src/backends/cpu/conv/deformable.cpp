// DeformConv of float32 in two dimensions. A task samples the patches of a block of pixels, and multiplies
// them by the filters while they are in the cache.

#include <algorithm>
#include <vector>

#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/common/parameter.hpp"
#include "backends/cpu/conv/convolution.hpp"
#include "backends/cpu/microkernels/patches.hpp"
#include "base/message.hpp"
#include "base/os/float_mode.hpp"
#include "ops/geometry/spatial.hpp"

namespace marquet::cpu {
namespace {

enum Input : uint8_t { kImage, kFilters, kOffsets, kBias, kMask };

// A matrix for each group: [tap][channel] by filters.
struct FilterPacking {
  const GemmKernels* kernels;
  int64_t groups;
  int64_t taps;
  int64_t depth;
  int64_t columns;

  int64_t group_floats() const { return packed_size(*kernels, depth, columns); }
  int64_t floats() const { return checked_mul(groups, group_floats()); }

  void operator()(const float* filters, float* packed, Threads threads = Threads()) const {
    for (int64_t g = 0; g < groups; ++g)
      pack(*kernels, {filters + g * columns * depth, depth, columns, 1, depth, taps},
           packed + g * group_floats(), threads);
  }
};

class DeformableKernel final : public Kernel {
 public:
  DeformableKernel(Lowering& lowering, const Target& target, const Node& node, Step& step)
      : patches_(patches_kernels(target.isa)),
        spatial_(spatial_of(lowering.graph(), node)),
        taps_(spatial_.product(&SpatialAxis::kernel)),
        offset_groups_(node.integer("offset_group")),
        pixels_(spatial_.product(&SpatialAxis::output)),
        patch_floats_(checked_mul(taps_, spatial_.channels)),
        packing_{.kernels = &gemm_kernels(target.isa),
                 .groups = spatial_.groups,
                 .taps = taps_,
                 .depth = patch_floats_ / spatial_.groups,
                 .columns = spatial_.filters / spatial_.groups},
        zeros_(spatial_.channels / offset_groups_) {
    add_inputs(lowering, node, step);
    choose_blocks(target);
    const int64_t channels = spatial_.channels / spatial_.groups;
    for (int64_t i = 0; spatial_.groups > 1 && i < patch_floats_; ++i) {
      const int64_t k = i % packing_.depth;
      places_.push_back(k / channels * spatial_.channels + i / packing_.depth * channels + k % channels);
    }
  }

  int64_t scratch_bytes() const {
    const int64_t floats = checked_mul(worker_floats_, threads_);
    return checked_mul(checked_add(floats, filters_.is_constant() ? 0 : packing_.floats()), sizeof(float));
  }

  void bind(std::span<const Dims> inputs, std::span<const Dims>) override {
    image_strides_ = inputs[image_.index()];
    offset_strides_ = inputs[offsets_.index()];
    mask_strides_ = mask_.index() < 0 ? Dims(4, 0) : inputs[mask_.index()];
  }

  void run(const Frame& frame) const override {
    const SubnormalsAsZeros flushing;
    const float* filters = filters_.in(frame);
    if (!filters_.is_constant()) {
      float* packed = frame.scratch<float>() + threads_ * worker_floats_;
      packing_(filters, packed, Threads(threads_));
      filters = packed;
    }
    const int64_t blocks = divide_up(pixels_, block_);
    Threads(threads_).for_each(spatial_.batch * blocks, [&](int64_t task, int worker) {
      const int64_t first = task % blocks * block_;
      const int64_t count = std::min(block_, pixels_ - first);
      float* room = frame.scratch<float>() + worker * worker_floats_;
      const int64_t width = spatial_.axes[1].output;
      for (int64_t done = 0, run = 0; done < count; done += run) {
        const int64_t x = (first + done) % width;
        run = std::min(count - done, width - x);
        sample(frame, task / blocks, (first + done) / width, {x, x + run}, room + done * patch_floats_);
      }
      multiply(room, count, filters, bias_.in(frame),
               frame.output<float>() + (task / blocks * pixels_ + first) * spatial_.filters);
    });
  }

 private:
  void add_inputs(Lowering& lowering, const Node& node, Step& step) {
    const auto as_it_lies = [&](ValueId value) {
      if (value == kNone) return Operand{};
      return Operand{.value = value, .order = lowering.order(value), .strided = axis_range(0, 4)};
    };
    image_ = {step,
              {.value = node.inputs[kImage], .order = Order::channels_last(4), .strided = ~axis_bit(1)}};
    offsets_ = {step, as_it_lies(node.inputs[kOffsets])};
    mask_ = {step, as_it_lies(node.input(kMask))};
    bias_ = Parameter::vector(lowering, step, node.input(kBias), spatial_.filters);
    const ValueId filters = node.inputs[kFilters];
    if (lowering.constant(filters) == nullptr) {
      filters_ = {step, {filters}};
      return;
    }
    const std::string tag = formatted("deform_conv {}", Dims{spatial_.groups, spatial_.filters, taps_});
    filters_ =
        Parameter(pack_floats(lowering, filters, tag, packing_.floats(), packing_, {.is_permutation = true}));
  }

  void choose_blocks(const Target& target) {
    constexpr int64_t kMostPixels = 16 * kTileRows;
    const double operations = static_cast<double>(spatial_.batch * pixels_) *
                              static_cast<double>(packing_.floats()) / packing_.kernels->lanes;
    threads_ = threads_worth(operations, target.threads);
    const int64_t fitting = cache_sizes().l2 / 4 / int64_t{sizeof(float)} / patch_floats_;
    const int64_t blocks = divide_up(pixels_, std::clamp(fitting, 2 * kLeastBlockRows, kMostPixels));
    block_ = round_up(divide_up(pixels_, round_up(blocks, divide_up(threads_, spatial_.batch))), kTileRows);
    worker_floats_ = round_up(checked_mul(block_, patch_floats_), kScratchFloats);
  }

  // Writes the patches of these pixels of a row, each as [tap][channel].
  void sample(const Frame& frame, int64_t item, int64_t y, Interval xs, float* patches) const {
    const SpatialAxis& down = spatial_.axes[0];
    const SpatialAxis& across = spatial_.axes[1];
    const auto plane_of = [&](const Parameter& tensor, const Dims& strides, int64_t plane) {
      return tensor.in(frame) + item * strides[0] + plane * strides[1] + y * strides[2] +
             xs.begin * strides[3];
    };
    const int64_t channels = std::ssize(zeros_);
    for (int64_t plane = 0; plane < offset_groups_ * taps_; ++plane) {
      const int64_t tap = plane % taps_;
      const int64_t channel = plane / taps_ * channels;
      patches_.sample({.image = image_.in(frame) + item * image_strides_[0] + channel,
                       .row_stride = image_strides_[2],
                       .pixel_stride = image_strides_[3],
                       .height = down.input,
                       .width = across.input,
                       .channels = channels,
                       .zeros = zeros_.data(),
                       .y = down.position(y, tap / across.kernel),
                       .x = across.position(xs.begin, tap % across.kernel),
                       .x_step = across.stride,
                       .y_offsets = plane_of(offsets_, offset_strides_, 2 * plane),
                       .x_offsets = plane_of(offsets_, offset_strides_, 2 * plane + 1),
                       .offset_step = offset_strides_[3],
                       .factors = plane_of(mask_, mask_strides_, plane),
                       .factor_step = mask_strides_[3],
                       .count = xs.size(),
                       .to = {patches + tap * spatial_.channels + channel, patch_floats_}});
    }
  }

  void multiply(const float* patches, int64_t count, const float* filters, const float* bias,
                float* to) const {
    const float* rows[kMaxBlockRows];
    for (int64_t i = 0; i < count; ++i) rows[i] = patches + i * patch_floats_;
    Epilogue epilogue;
    epilogue.bias = bias;
    for (int64_t g = 0; g < spatial_.groups; ++g) {
      multiply_block(*packing_.kernels,
                     {.a_rows = rows,
                      .a_offsets = places_.empty() ? nullptr : &places_[g * packing_.depth],
                      .a_depth_stride = 1,
                      .rows = count,
                      .b = {filters + g * packing_.group_floats(), packing_.depth, packing_.columns},
                      .c = {to + g * packing_.columns, spatial_.filters},
                      .epilogue = epilogue.from(0, g * packing_.columns)});
    }
  }

  const PatchKernels& patches_;
  Spatial spatial_;
  int64_t taps_;
  int64_t offset_groups_;
  int64_t pixels_;  // Of one output image.
  int64_t patch_floats_;
  FilterPacking packing_;
  std::vector<float> zeros_;     // For the channels of an offset group.
  std::vector<int64_t> places_;  // Of each group's elements in a patch. None for one group.
  Parameter image_, filters_, offsets_, bias_, mask_;
  Dims image_strides_, offset_strides_, mask_strides_;
  int threads_ = 1;
  int64_t block_ = 1;
  int64_t worker_floats_ = 0;
};

}  // namespace

bool lower_deformable(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const TensorType& images = lowering.type(node.inputs[kImage]);
  if (!is_all_f32(lowering, node) || images.rank() != 4 || images.count() == 0) return false;
  Step step{.nodes = {id}, .outputs = {{node.outputs[0], Order::channels_last(4)}}};
  auto kernel = std::make_unique<DeformableKernel>(lowering, target, node, step);
  step.scratch_bytes = kernel->scratch_bytes();
  return add_step(lowering, std::move(step), "deform_conv_f32", patches_kernels(target.isa).isa,
                  std::move(kernel));
}

}  // namespace marquet::cpu
