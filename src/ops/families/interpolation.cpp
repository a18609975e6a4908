// Resize.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "graph/convert.hpp"
#include "ops/geometry/cubic.hpp"
#include "ops/geometry/resize.hpp"
#include "ops/reference/checks.hpp"
#include "ops/reference/doubles.hpp"

namespace marquet {
namespace {

enum ResizeInput : uint8_t { kRegion = 1, kScales, kSizes };

enum class Coordinates : uint8_t {
  kHalfPixel,
  kHalfPixelSymmetric,
  kPytorchHalfPixel,
  kAlignCorners,
  kAsymmetric,
  kCropAndResize,
  kHalfPixelForNearest,
};
enum class Nearest : uint8_t { kRoundPreferFloor, kRoundPreferCeil, kFloor, kCeil };
enum class Positions : uint8_t { kExact, kFloat32, kFixed10 };
enum class Aspect : uint8_t { kStretch, kNotLarger, kNotSmaller };

struct Axis {
  int64_t input = 1;
  int64_t output = 1;
  double length = 1;  // Of the output, before it was rounded.
  double start = 0;   // Of the region, as fractions of the input.
  double end = 1;

  double scale() const { return length / static_cast<double>(input); }
};

// The elements of the optional inputs. One that is empty counts as left out.
struct Request {
  std::span<const double> region;
  std::span<const double> scales;
  std::span<const double> sizes;
};

Dims resized_axes(const Node& node, int rank) {
  Dims axes;
  for (const int64_t given : node.integers("axes")) {
    const int axis = normalize_axis(given, rank);
    require(std::find(axes.begin(), axes.end(), axis) == axes.end(), "axis {} is named twice", given);
    axes.push_back(axis);
  }
  if (axes.empty()) {
    axes = Dims(rank);
    std::iota(axes.begin(), axes.end(), 0);
  }
  return axes;
}

int64_t size_from(double length) {
  if (!(length < 0x1p53)) throw_size_overflow();
  return static_cast<int64_t>(length);
}

class Resizer {
 public:
  explicit Resizer(const Node& node)
      : node_(node),
        mode_(resize_mode_of(node)),
        coordinates_(static_cast<Coordinates>(
            choice_of(node, "coordinate_transformation_mode",
                      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                       "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"}))),
        nearest_(static_cast<Nearest>(
            choice_of(node, "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}))),
        aspect_(static_cast<Aspect>(
            choice_of(node, "keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}))),
        positions_(static_cast<Positions>(choice_of(node, "positions", {"exact", "float32", "fixed10"}))),
        antialias_(node.integer("antialias") != 0),
        exclude_outside_(node.integer("exclude_outside") != 0),
        cubic_coefficient_(node.real("cubic_coeff_a")) {
    require(positions_ == Positions::kExact || coordinates_ == Coordinates::kHalfPixel ||
                coordinates_ == Coordinates::kAlignCorners || coordinates_ == Coordinates::kAsymmetric,
            "rounded positions go only with half_pixel, align_corners or asymmetric");
  }

  bool crops() const { return coordinates_ == Coordinates::kCropAndResize; }
  bool only_copies() const { return mode_ == ResizeMode::kNearest && !crops(); }

  // Sizes may be unknown.
  std::array<Axis, kMaxRank> resolve(std::span<const int64_t> shape, const Request& request) const {
    const Dims resized = resized_axes(node_, static_cast<int>(shape.size()));
    const size_t count = resized.size();
    require(request.scales.empty() != request.sizes.empty(), "exactly one of scales and sizes is needed");
    const std::span<const double> targets = request.sizes.empty() ? request.scales : request.sizes;
    require(targets.size() == count, "{} has {} entries for {} axes",
            request.sizes.empty() ? "scales" : "sizes", targets.size(), count);
    require(!crops() || request.region.empty() || request.region.size() == 2 * count,
            "roi has {} entries for {} axes", request.region.size(), count);
    std::array<Axis, kMaxRank> axes;
    for (size_t i = 0; i < shape.size(); ++i) axes[i] = {shape[i], shape[i], static_cast<double>(shape[i])};
    for (size_t i = 0; i < count; ++i) {
      Axis& axis = axes[resized[i]];
      if (crops() && !request.region.empty()) {
        axis.start = request.region[i];
        axis.end = request.region[count + i];
      }
      if (request.sizes.empty()) {
        scale_by(axis, targets[i]);
      } else {
        require(targets[i] >= 0, "sizes holds {}", targets[i]);
        axis.length = targets[i];
        axis.output = size_from(axis.length);
      }
    }
    if (!request.sizes.empty() && aspect_ != Aspect::kStretch) keep_aspect(axes, resized);
    for (const Axis& axis : axes)
      require(axis.input != 0 || axis.output <= 0, "an empty axis can't be enlarged");
    return axes;
  }

  static bool is_identity(const Axis& axis) {
    return axis.length == static_cast<double>(axis.input) && axis.output == axis.input && axis.start == 0 &&
           axis.end == 1;
  }

  int64_t taps(const Axis& axis) const {
    if (mode_ == ResizeMode::kNearest || is_identity(axis)) return 1;
    return 2 * size_from(std::ceil((mode_ == ResizeMode::kLinear ? 1 : 2) / sharpness(axis)));
  }

  // Fills in the taps of one output. False if it lies outside the input.
  bool filter(const Axis& axis, int64_t output, std::span<int64_t> indices, Doubles weights) const {
    const double x =
        is_identity(axis) ? static_cast<double>(output) : source(axis, static_cast<double>(output));
    const auto last = static_cast<double>(axis.input - 1);
    if (crops() && !(x >= 0 && x <= last)) {
      std::fill(indices.begin(), indices.end(), 0);
      std::fill(weights.begin(), weights.end(), 0);
      return false;
    }
    if (indices.size() == 1) {
      indices[0] = std::min(static_cast<int64_t>(std::clamp(nearest(x), 0.0, last)), axis.input - 1);
      weights[0] = 1;
      return true;
    }
    const int64_t first = static_cast<int64_t>(std::floor(x)) + 1 - std::ssize(indices) / 2;
    double sum = 0;
    for (int64_t tap = 0; tap < std::ssize(indices); ++tap) {
      const double distance = std::abs(static_cast<double>(first + tap) - x) * sharpness(axis);
      indices[tap] = std::clamp<int64_t>(first + tap, 0, axis.input - 1);
      weights[tap] = mode_ == ResizeMode::kLinear ? std::max(1 - distance, 0.0)
                                                  : cubic_weight(distance, cubic_coefficient_);
      if (exclude_outside_ && indices[tap] != first + tap) weights[tap] = 0;
      sum += weights[tap];
    }
    if ((antialias_ || exclude_outside_) && sum != 0) {
      for (double& weight : weights) weight /= sum;
    }
    return true;
  }

 private:
  // Scales are float32, in which 0.7 * 10 is 7.
  static double as_float(double value) {
    return std::abs(value) < 0x1p22 ? static_cast<float>(value) : value;
  }

  static void scale_by(Axis& axis, double scale) {
    require(scale > 0 && std::isfinite(scale), "scales holds {}", scale);
    if (axis.input == kUnknown) return;
    axis.length = as_float(scale * static_cast<double>(axis.input));
    axis.output = size_from(axis.length);
  }

  void keep_aspect(std::array<Axis, kMaxRank>& axes, const Dims& resized) const {
    bool known = true;
    std::optional<double> scale;
    for (const int64_t i : resized) {
      known &= axes[i].input != kUnknown;
      if (axes[i].input <= 0) continue;
      const double own = axes[i].scale();
      if (!scale || (aspect_ == Aspect::kNotLarger ? own < *scale : own > *scale)) scale = own;
    }
    for (const int64_t i : resized) {
      axes[i].length = scale.value_or(0) * static_cast<double>(axes[i].input);
      axes[i].output = known ? size_from(axes[i].length + 0.5) : kUnknown;
    }
  }

  // Antialiasing stretches the filter by the inverse of this.
  double sharpness(const Axis& axis) const { return antialias_ ? std::min(axis.scale(), 1.0) : 1; }

  // As TFLite has it: the distance between outputs is rounded first.
  double rounded_source(const Axis& axis, double x) const {
    const int64_t ends = coordinates_ == Coordinates::kAlignCorners && axis.output > 1 ? 1 : 0;
    const double half = coordinates_ == Coordinates::kHalfPixel ? 0.5 : 0;
    const double step = static_cast<double>(axis.input - ends) / static_cast<double>(axis.output - ends);
    if (positions_ == Positions::kFloat32) return as_float((x + half) * as_float(step)) - half;
    return std::floor((x + half) * std::round(step * 1024)) / 1024 - half;
  }

  // Multiplies before it divides, so that a coordinate that should be whole is.
  double source(const Axis& axis, double x) const {
    if (positions_ != Positions::kExact) return rounded_source(axis, x);
    const auto input = static_cast<double>(axis.input);
    const double center = (x + 0.5) * input / axis.length;
    switch (coordinates_) {
      case Coordinates::kHalfPixel:
        return center - 0.5;
      case Coordinates::kHalfPixelSymmetric:
        return input / 2 * (1 - static_cast<double>(axis.output) / axis.length) + center - 0.5;
      case Coordinates::kPytorchHalfPixel:
        return axis.output > 1 ? center - 0.5 : 0;
      case Coordinates::kAsymmetric:
        return x * input / axis.length;
      case Coordinates::kHalfPixelForNearest:
        return center;
      case Coordinates::kAlignCorners:
        return axis.output > 1 ? x * (input - 1) / static_cast<double>(axis.output - 1) : 0;
      case Coordinates::kCropAndResize:
        break;
    }
    if (axis.output == 1) return (axis.start + axis.end) * (input - 1) / 2;
    return axis.start * (input - 1) + x * (axis.end - axis.start) * (input - 1) / (axis.length - 1);
  }

  double nearest(double x) const {
    switch (nearest_) {
      case Nearest::kRoundPreferFloor:
        return std::ceil(as_float(x) - 0.5);
      case Nearest::kRoundPreferCeil:
        return std::floor(as_float(x) + 0.5);
      case Nearest::kFloor:
        return std::floor(as_float(x));
      case Nearest::kCeil:
        break;
    }
    return std::ceil(as_float(x));
  }

  const Node& node_;
  ResizeMode mode_;
  Coordinates coordinates_;
  Nearest nearest_;
  Aspect aspect_;
  Positions positions_;
  bool antialias_;
  bool exclude_outside_;
  double cubic_coefficient_;
};

// Empty for an input that is left out or not constant.
Reals constant_operand(const Graph& graph, const Node& node, ResizeInput operand) {
  const Constant* constant = graph.constant(node.input(operand));
  if (constant == nullptr || constant->count() == 0) return {};
  Reals values(constant->count());
  convert(constant->dtype(), constant->bytes(), DType::kFloat64, values.data(), constant->count());
  return values;
}

std::array<Axis, kMaxRank> resolve_constants(const Resizer& resizer, const Graph& graph, const Node& node) {
  return resizer.resolve(graph.type(node.inputs[0]).shape,
                         {constant_operand(graph, node, kRegion), constant_operand(graph, node, kScales),
                          constant_operand(graph, node, kSizes)});
}

void infer_resize(const Inference& rule) {
  const Resizer resizer(rule.node);
  if (!resizer.only_copies() && !is_float(rule.dtype(0)) && !is_integer(rule.dtype(0))) {
    unsupported("{} can't be interpolated", rule.dtype(0));
  }
  const auto is_given = [&](ResizeInput operand) {
    return rule.has(operand) && rule.type(operand).count() != 0;
  };
  if (is_given(kRegion) && resizer.crops()) expect_reals(rule, {kRegion});
  if (is_given(kScales)) expect_reals(rule, {kScales});
  if (is_given(kSizes)) expect_dtype(rule, kSizes, {DType::kInt64, DType::kInt32});
  for (const ResizeInput operand : {kRegion, kScales, kSizes}) {
    if (is_given(operand) && rule.type(operand).quantization)
      unsupported("{} is quantised", rule.mention(operand));
  }
  if (!rule.type(0).ranked) return;
  Shape shape = rule.shape(0);
  if ((is_given(kScales) && !rule.constant(kScales)) || (is_given(kSizes) && !rule.constant(kSizes))) {
    for (const int64_t axis : resized_axes(rule.node, rule.rank(0))) shape[axis] = kUnknown;
  } else {
    const std::array<Axis, kMaxRank> axes = resolve_constants(resizer, rule.graph, rule.node);
    for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = axes[axis].output;
  }
  rule.set_shape(0, std::move(shape));
}

// Resizes one axis of elements of any type, by copying them.
const std::byte* copy_nearest(const Resizer& resizer, const Axis& axis, const Lanes& lanes,
                              const std::byte* from, int64_t element_bytes, Scratch& scratch) {
  const int64_t run = lanes.inner * element_bytes;
  std::byte* to = scratch.take<std::byte>(element_count(Dims{lanes.outer, axis.output, run})).data();
  const std::span<int64_t> indices = scratch.take<int64_t>(axis.output);
  double weight = 0;
  for (int64_t i = 0; i < axis.output; ++i) resizer.filter(axis, i, indices.subspan(i, 1), {&weight, 1});
  for (int64_t outer = 0; outer < lanes.outer; ++outer) {
    for (int64_t i = 0; i < axis.output; ++i) {
      std::memcpy(to + (outer * axis.output + i) * run, from + (outer * axis.input + indices[i]) * run, run);
    }
  }
  return to;
}

Doubles interpolate(const Resizer& resizer, const Axis& axis, const Lanes& lanes, Doubles from,
                    double extrapolation, Scratch& scratch) {
  const Doubles to = filled_doubles(element_count(Dims{lanes.outer, axis.output, lanes.inner}), 0, scratch);
  const std::span<int64_t> indices = scratch.take<int64_t>(resizer.taps(axis));
  const Doubles weights = scratch.take<double>(resizer.taps(axis));
  for (int64_t i = 0; i < axis.output; ++i) {
    const bool inside = resizer.filter(axis, i, indices, weights);
    for (int64_t outer = 0; outer < lanes.outer; ++outer) {
      double* sums = &to[(outer * axis.output + i) * lanes.inner];
      if (!inside) std::fill_n(sums, lanes.inner, extrapolation);
      for (size_t tap = 0; tap < indices.size(); ++tap) {
        if (weights[tap] == 0) continue;
        add_multiple(weights[tap], &from[(outer * axis.input + indices[tap]) * lanes.inner], lanes.inner,
                     sums);
      }
    }
  }
  return to;
}

void evaluate_resize(const Evaluation& call) {
  const Resizer resizer(call.node);
  const TensorRef input = call.input(0);
  Scratch& scratch = call.scratch;
  const std::array<Axis, kMaxRank> axes = resizer.resolve(
      input.shape(), {read_stored(call.input(kRegion), scratch), read_stored(call.input(kScales), scratch),
                      read_stored(call.input(kSizes), scratch)});
  const std::byte* copied = input.as<std::byte>();
  Doubles values = resizer.only_copies() ? Doubles() : read_reals(input, scratch);
  Dims shape(input.shape());
  // Axes that shrink go first, so that no step is larger than both the input and the output.
  for (const bool shrinking : {true, false}) {
    for (size_t i = shape.size(); i-- > 0;) {
      const Axis& axis = axes[i];
      if (Resizer::is_identity(axis) || (axis.output < axis.input) != shrinking) continue;
      const Lanes lanes(shape, i, i + 1);
      if (resizer.only_copies()) {
        copied = copy_nearest(resizer, axis, lanes, copied, dtype_size(input.dtype()), scratch);
      } else {
        values = interpolate(resizer, axis, lanes, values, call.node.real("extrapolation_value"), scratch);
      }
      shape[i] = axis.output;
    }
  }
  if (resizer.only_copies()) {
    std::memcpy(call.output(0).data, copied, call.output(0).bytes());
  } else {
    write_reals(values, call.output(0), scratch);
  }
}

constexpr OpDef kInterpolationOps[] = {
    {.op = Op::kResize,
     .summary =
         "As in ONNX, with opset 11's `tf_half_pixel_for_nn` too. With `positions` \"float32\" or "
         "\"fixed10\" (ten fraction bits), the distance between outputs is rounded first, as in TFLite.",
     .inputs = {1, 4},
     .attributes =
         "antialias:int axes:ints coordinate_transformation_mode:string cubic_coeff_a:float=-0.75 "
         "exclude_outside:int extrapolation_value:float keep_aspect_ratio_policy:string mode:string "
         "nearest_mode:string positions:string",
     .flags = kComputesInFloat,
     .shape_inputs = 0b1110,
     .infer = infer_resize,
     .evaluate = evaluate_resize},
};

}  // namespace

ResizeMode resize_mode_of(const Node& node) {
  return static_cast<ResizeMode>(choice_of(node, "mode", {"nearest", "linear", "cubic"}));
}

std::vector<ResizeFilter> resize_filters_of(const Graph& graph, const Node& node) {
  const Resizer resizer(node);
  const std::array<Axis, kMaxRank> axes = resolve_constants(resizer, graph, node);
  std::vector<ResizeFilter> filters(graph.type(node.inputs[0]).rank());
  for (size_t i = 0; i < filters.size(); ++i) {
    ResizeFilter& filter = filters[i];
    filter.input = axes[i].input;
    filter.output = axes[i].output;
    filter.taps = resizer.taps(axes[i]);
    filter.identity = Resizer::is_identity(axes[i]);
    filter.indices.resize(checked_mul(filter.output, filter.taps));
    Reals weights(filter.taps);
    for (int64_t output = 0; output < filter.output; ++output) {
      const std::span<int64_t> indices = std::span(filter.indices).subspan(output * filter.taps, filter.taps);
      filter.extrapolates |= !resizer.filter(axes[i], output, indices, weights);
      for (const double weight : weights) filter.weights.push_back(static_cast<float>(weight));
    }
  }
  return filters;
}

std::span<const OpDef> interpolation_ops() { return kInterpolationOps; }

}  // namespace marquet
