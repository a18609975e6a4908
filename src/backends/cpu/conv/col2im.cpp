// Col2Im of float32 in up to three dimensions, a plane at a time. It reads the columns in any layout.

#include <algorithm>

#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"
#include "backends/cpu/conv/overlap_add.hpp"
#include "graph/convert.hpp"

namespace marquet::cpu {
namespace {

class Col2ImKernel final : public Kernel {
 public:
  // The shape's batch counts slices of single channels.
  Col2ImKernel(Isa isa, const ConvShape& shape, const ConvAxis& depth, int64_t channels, int threads)
      : shape_(shape), depth_(depth), channels_(channels), threads_(threads), adder_(isa, shape, threads) {}

  void bind(std::span<const Dims> inputs, std::span<const Dims>) override {
    item_stride_ = inputs[0][0];
    tap_stride_ = inputs[0][1];
    patch_stride_ = inputs[0][2];
  }

  void run(const Frame& frame) const override {
    share_out(threads_, shape_.batch * adder_.bands(), [&](int64_t begin, int64_t end, int) {
      for (int64_t task = begin; task < end; ++task)
        make_band(frame, task / adder_.bands(), task % adder_.bands());
    });
  }

 private:
  void make_band(const Frame& frame, int64_t slice, int64_t index) const {
    const int64_t width = shape_.x.output;
    const Band band{.image = frame.output<float>() + slice * shape_.y.output * width,
                    .pixels = adder_.band(index),
                    .row_stride = width,
                    .pixel_stride = 1};
    const auto [y, x] = band.pixels;
    std::fill_n(band.image + y.begin * width + x.begin, y.size() * x.size(), 0.0F);
    const int64_t plane = slice / depth_.output;
    const int64_t row_stride = shape_.x.input * patch_stride_;
    for (int64_t tap = 0; tap < depth_.kernel; ++tap) {
      const int64_t z = patch_at(depth_, slice % depth_.output, tap);
      if (z < 0) continue;
      const int64_t first_tap = (plane % channels_ * depth_.kernel + tap) * shape_.taps();
      adder_.add({.data = frame.input<float>(0) + plane / channels_ * item_stride_ + first_tap * tap_stride_ +
                          z * shape_.y.input * row_stride,
                  .places = {.y = {0, shape_.y.input}, .x = {0, shape_.x.input}},
                  .row_stride = row_stride,
                  .patch_stride = patch_stride_,
                  .tap_stride = tap_stride_},
                 1, band);
    }
  }

  ConvShape shape_;
  ConvAxis depth_;
  int64_t channels_;
  int threads_;
  OverlapAdder adder_;
  int64_t item_stride_ = 0;
  int64_t tap_stride_ = 0;
  int64_t patch_stride_ = 0;
};

}  // namespace

bool lower_col2im(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const ValueId columns = node.inputs[0];
  const Shape& result = lowering.type(node.outputs[0]).shape;
  const Constant* block = lowering.constant(node.inputs[2]);
  if (!is_f32(lowering, columns) || !is_f32(lowering, node.outputs[0]) || result.size() > 5 ||
      block == nullptr || lowering.type(columns).count() == 0) {
    return false;
  }
  // The convolution that would have cut the image into these patches.
  Dims image(result);
  Dims filters(result.size(), 1);
  image[0] = image[1] = 1;
  convert(block->dtype(), block->bytes(), DType::kInt64, filters.data() + 2, block->count());
  const Spatial cut = spatial_of(node, image, filters);
  const auto axis = [&](int from_end) {
    const SpatialAxis given = from_end <= cut.rank ? cut.axes[cut.rank - from_end] : SpatialAxis{};
    return ConvAxis{.input = given.output,
                    .output = given.input,
                    .kernel = given.kernel,
                    .stride = given.stride,
                    .dilation = given.dilation,
                    .pad = given.pad_before};
  };
  ConvShape shape{.batch = result[0] * result[1] * axis(3).output, .y = axis(2), .x = axis(1)};
  // Runs lie along x, so a single column is taken as a row.
  if (shape.x.input == 1 && shape.x.output == 1 && shape.x.kernel == 1 && shape.x.pad == 0)
    std::swap(shape.x, shape.y);
  const int threads =
      threads_for(lowering.type(columns).count() + lowering.type(node.outputs[0]).count(), 1, target.threads);
  return add_step(
      lowering,
      {.nodes = {id},
       .inputs = {{.value = columns, .order = lowering.order(columns), .strided = axis_range(0, 3)}},
       .outputs = {{node.outputs[0]}}},
      "col2im_f32", patches_kernels(target.isa).isa,
      std::make_unique<Col2ImKernel>(target.isa, shape, axis(3), result[1], threads));
}

}  // namespace marquet::cpu
