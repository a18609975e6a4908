#include "compiler.hpp"

#include <cmath>
#include <map>

namespace sample_npu {
namespace {

using kit::need;
using kit::Node;
using kit::Value;

// The axes that a ReduceMean folds if it is a pool over whole images, one bit each.
constexpr int64_t kPixelsOfNchw = 0b1100;
constexpr int64_t kPixelsOfNhwc = 0b0110;

bool is_product(Node node) { return node.is("Conv") || node.is("MatMul"); }
bool is_spatial(Node node) { return node.is("Conv") || node.is("MaxPool") || node.is("AveragePool"); }
bool is_clamp(Node node) { return node.is("Relu") || node.is("Clip") || node.is("Requantize"); }

// The inputs that the device reads as images. The others are constants, which the compiler reads.
std::vector<Value> images_of(Node node) {
  return node.is("Add") ? node.inputs() : std::vector<Value>{node.input(0)};
}

// 0 if any axis will do.
int channel_axis_of(Node node) {
  if (node.is("ReduceMean")) return node.reduced_axes() == kPixelsOfNchw ? 1 : 3;
  if (is_spatial(node)) return node.integer("channels_last") != 0 ? 3 : 1;
  return 0;
}

int filter_axis_of(Node node) { return node.is("MatMul") && node.integer("transpose_b") == 0 ? 1 : 0; }

void check_image(Value value) {
  need(value->dtype == MARQUET_ELEMENT_INT8 && value.has_one_scale(), "tensors must be int8, with one scale");
  need(value->rank >= 2 && value->rank <= 4, "tensors must have 2 to 4 axes");
}

void check_product(Node node) {
  const Value weights = node.input(1);
  need(weights.is_constant() && weights->dtype == MARQUET_ELEMENT_INT8, "the weights must be constant int8");
  need(weights.has_scales_along(filter_axis_of(node)),
       "the weights must have one scale, or one for each filter");
  for (int64_t i = 0; i < weights->quantization->count; ++i)
    need(weights.scale(i).zero_point == 0, "the weights' zero points must be 0");
  if (node.is("MatMul")) {
    need(node.input(0)->rank < 4 && weights->rank == 2 && node.integer("transpose_a") == 0,
         "a MatMul must be a fully connected layer");
  }
  if (const Value bias = node.input(2)) {
    need(bias.is_constant() && bias->dtype == MARQUET_ELEMENT_INT32 && bias.has_scales_along(0) &&
             bias.shape() == kit::Sizes{weights->shape[filter_axis_of(node)]},
         "the bias must be constant int32, quantised, with an element for each filter");
  }
}

class Compiler {
 public:
  explicit Compiler(const Partition& partition) : partition_(partition) {
    for (const Value value : partition.inputs) place(value, next_slot_++, 0);
    for (const Value value : partition.outputs) place(value, next_slot_++, 0);
    scratch_slot_ = next_slot_++;
  }

  driver::Program compile() && {
    for (const Node node : partition_.nodes) program_.code.push_back(instruction_for(node));
    return std::move(program_);
  }

 private:
  const driver::Image& place(Value value, int64_t slot, int64_t offset) {
    kit::Sizes sizes;
    for (const int32_t axis : partition_.operand(value).order) sizes.push_back(value->shape[axis]);
    sizes.insert(sizes.end() - 1, 4 - sizes.size(), 1);
    return images_[value] = {.slot = slot,
                             .offset = offset,
                             .batch = sizes[0],
                             .height = sizes[1],
                             .width = sizes[2],
                             .channels = sizes[3],
                             .scale = value.scale().scale,
                             .zero_point = value.scale().zero_point};
  }

  // What stays inside the partition lies in the scratch memory. A real compiler would reuse that.
  const driver::Image& image_of(Value value) {
    if (!images_.contains(value))
      program_.scratch_bytes += place(value, scratch_slot_, program_.scratch_bytes).bytes();
    return images_[value];
  }

  driver::Instruction instruction_for(Node node) {
    driver::Instruction it{.input = image_of(node.input(0)), .output = image_of(node.output())};
    if (is_spatial(node)) {
      it.rows = axis_of(*node.spatial(), 0);
      it.columns = axis_of(*node.spatial(), 1);
      it.groups = node.is("Conv") ? node.spatial()->groups : 1;
    }
    if (is_product(node)) {
      it.op = driver::Op::kConvolve;
      it.weights_slot = next_slot_++;
      it.first_filter = std::ssize(program_.filters);
      add_filters(node);
    } else if (node.is("MaxPool")) {
      it.op = driver::Op::kMaximum;
    } else if (node.is("AveragePool")) {
      it.op = driver::Op::kAverage;
      it.counts_pads = node.integer("count_include_pad");
    } else if (node.is("ReduceMean")) {
      it.op = driver::Op::kAverage;
      it.rows.taps = it.input.height;
      it.columns.taps = it.input.width;
    } else if (node.is("Add")) {
      it.op = driver::Op::kAdd;
      it.addend = image_of(node.input(1));
    } else {
      const kit::Scale y = node.output().scale();
      const auto stored = [&](double real) { return std::nearbyint(real / y.scale) + y.zero_point; };
      if (node.is("Relu")) it.low = stored(0);
      if (node.input(1)) it.low = stored(node.input(1).real());
      if (node.input(2)) it.high = stored(node.input(2).real());
    }
    return it;
  }

  static driver::Axis axis_of(const marquet_spatial& spatial, int axis) {
    return {.taps = spatial.kernel[axis],
            .stride = spatial.stride[axis],
            .dilation = spatial.dilation[axis],
            .pad_before = spatial.pad_before[axis],
            .pad_after = spatial.pad_after[axis]};
  }

  // The device multiplies stored integers, so the input's zero point comes off in the bias.
  void add_filters(Node node) {
    const Weights weights(node);
    const kit::Scale x = node.input(0).scale();
    const kit::Scale y = node.output().scale();
    for (int64_t filter = 0; filter < weights.filters; ++filter) {
      const double unit = double{x.scale} * weights.value.scale(filter).scale;
      int64_t bias = bias_of(node, filter, unit);
      for (int64_t i = 0; i < weights.taps * weights.depth; ++i)
        bias -= int64_t{x.zero_point} * weights.at(filter, i / weights.depth, i % weights.depth);
      program_.filters.push_back({.bias = bias, .multiplier = unit / y.scale});
    }
  }

  // In units of the sums. TFLite takes a bias to be in them, whatever its scale says.
  static int64_t bias_of(Node node, int64_t filter, double unit) {
    const Value bias = node.input(2);
    if (!bias) return 0;
    if (node.output()->quantization->rounding == MARQUET_ROUNDING_TFLITE)
      return int64_t{bias.element<int32_t>(filter)} - bias.scale(filter).zero_point;
    constexpr double kFarPastAnySum = 0x1p60;
    return std::llrint(std::clamp(bias.real(filter) / unit, -kFarPastAnySum, kFarPastAnySum));
  }

  const Partition& partition_;
  std::map<const marquet_value*, driver::Image> images_;
  int64_t next_slot_ = 0;
  int64_t scratch_slot_ = 0;
  driver::Program program_;
};

}  // namespace

void check(Node node) {
  need(is_product(node) || is_spatial(node) || is_clamp(node) || node.is("Add") || node.is("ReduceMean"),
       "the device has no {}", node->op);
  need(node->version == 1, "only version 1 of the operator is supported");
  need(node->output_count == 1, "the device gives no indices");
  for (const Value value : images_of(node)) check_image(value);
  check_image(node.output());
  need(channel_axis_of(node) == 0 || node.input(0)->rank == 4, "images must have two spatial axes");
  if (is_product(node)) check_product(node);
  if (node.is("Clip")) {
    for (const Value bound : {node.input(1), node.input(2)})
      need(!bound || (bound.is_constant() && !std::isnan(bound.real())), "bounds must be constant numbers");
  }
  // The axes are -1 while a shape is open.
  if (const int64_t axes = node.reduced_axes(); axes != -1)
    need(axes == kPixelsOfNchw || axes == kPixelsOfNhwc, "a mean must be over an image's rows and columns");
}

Weights::Weights(Node node)
    : value(node.input(1)),
      filter_axis(filter_axis_of(node)),
      filters(value->shape[filter_axis]),
      depth(value->shape[1 - filter_axis]),
      taps(node.is("Conv") ? value->shape[2] * value->shape[3] : 1) {}

// A Conv's weights are filters, channels, rows and columns, also with `channels_last`.
int8_t Weights::at(int64_t filter, int64_t tap, int64_t channel) const {
  return value.element<int8_t>(filter_axis == 0 ? (filter * depth + channel) * taps + tap
                                                : channel * filters + filter);
}

void Weights::pack(int8_t* packed) const {
  for (int64_t filter = 0; filter < filters; ++filter) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t channel = 0; channel < depth; ++channel) *packed++ = at(filter, tap, channel);
    }
  }
}

Partition::Partition(const kit::Lowering& lowering)
    : nodes(lowering.nodes()), inputs(lowering.inputs()), outputs(lowering.outputs()) {
  for (const Node node : nodes) {
    if (channel_axis == 0) channel_axis = channel_axis_of(node);
    if (is_product(node)) weights.emplace_back(node);
    // The host puts a constant operand in the device's memory once, and in the layout that is asked for.
    for (const Value value : images_of(node)) {
      if (value.is_constant() && std::count(inputs.begin(), inputs.end(), value) == 0)
        inputs.push_back(value);
    }
  }
  if (channel_axis == 0) channel_axis = 3;
}

void Partition::admit(Node node) const {
  check(node);
  need(channel_axis_of(node) == 0 || channel_axis_of(node) == channel_axis,
       "its channels are on another axis than those of the nodes before it");
  for (const Value value : images_of(node)) {
    need(value.count() > 0 && node.output().count() > 0, "the device takes no empty tensors");
    need(!node.is("Add") || value.shape() == node.output().shape(), "the device doesn't broadcast");
  }
  if (const marquet_spatial* spatial = node.spatial()) {
    need(std::max(spatial->kernel[0], spatial->kernel[1]) <= driver::kMostTaps,
         "a window may have at most {} taps on each axis", driver::kMostTaps);
  }
}

kit::Operand Partition::operand(Value value) const {
  const int32_t channels = value->rank == 4 ? channel_axis : static_cast<int32_t>(value->rank) - 1;
  kit::Operand operand{
      .value = value, .alignment = driver::kLanes, .stride_multiples = kit::Sizes(value->rank)};
  for (int32_t axis = 0; axis < value->rank; ++axis) {
    if (axis != channels) operand.order.push_back(axis);
  }
  // The axis just outside the channels steps from one pixel to the next.
  operand.stride_multiples[operand.order.back()] = driver::kLanes;
  operand.order.push_back(channels);
  return operand;
}

driver::Program Partition::compile() const { return Compiler(*this).compile(); }

}  // namespace sample_npu
