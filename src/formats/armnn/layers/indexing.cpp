// Layers that pick or place elements by their indices, and those that deal in shapes.

#include "formats/armnn/site.hpp"
#include "formats/slice_axes.hpp"

namespace marquet::armnn {
namespace {

constexpr int64_t kPastEnd = INT64_MAX;

ValueId indices_of(const Site& site, size_t input) {
  const DType dtype = site.type(site.inputs[input]).dtype;
  require(dtype == DType::kInt32 || dtype == DType::kInt64, "input {} must be Signed32, not {}", input,
          dtype);
  return site.cast(site.inputs[input], DType::kInt64);
}

void slice(Site& site) {
  const Ints& begin = site.list("begin");
  const ValueId x = site.inputs[0];
  Ints end = site.list("size");
  require(std::ssize(begin) == site.rank(x) && end.size() == begin.size(),
          "it needs a start and a size for each axis of {}", site.type(x).shape);
  for (size_t axis = 0; axis < end.size(); ++axis) {
    const bool follows = site.follows_axis(axis, begin[axis], end[axis]);
    end[axis] = follows ? kPastEnd : begin[axis] + end[axis];
    const int64_t size = site.type(x).shape[axis];
    require(follows || size == kUnknown || end[axis] <= size, "it ends at {} on an axis of size {}",
            end[axis], size);
  }
  site.finish_copy(site.op(Op::kSlice, {x, site.ints(begin), site.ints(end)}));
}

void strided_slice(Site& site) {
  const Ints &begin = site.list("begin"), &end = site.list("end"), &stride = site.list("stride");
  require(end.size() == begin.size() && stride.size() == begin.size() && begin.size() < 32,
          "it needs as many ends and strides as starts, and fewer than 32");
  const auto mask = [&](std::string_view name) { return static_cast<uint32_t>(site.integer(name)); };
  ValueId x = site.inputs[0];
  const SliceAxes plan = slice_axes(std::ssize(begin), site.rank(x), mask("ellipsis_mask"),
                                    mask("new_axis_mask"), mask("shrink_mask"));
  Ints starts, ends, steps;
  for (const int64_t entry : plan.entries) {
    const auto is_in = [&](std::string_view name) { return (mask(name) >> entry & 1) != 0; };
    const bool forwards = stride[entry] > 0;
    const int64_t start = starts.emplace_back(!is_in("begin_mask") ? begin[entry] : forwards ? 0 : -1);
    const int64_t stop = !is_in("end_mask") ? end[entry] : forwards ? kPastEnd : -kPastEnd;
    ends.push_back(!is_in("shrink_mask") ? stop : start == -1 ? kPastEnd : start + 1);
    steps.push_back(is_in("shrink_mask") ? 1 : stride[entry]);
  }
  if (!plan.axes.empty())
    x = site.op(Op::kSlice, {x, site.ints(starts), site.ints(ends), site.ints(plan.axes), site.ints(steps)});
  if (!plan.dropped.empty()) x = site.op(Op::kSqueeze, {x, site.ints(plan.dropped)});
  if (!plan.added.empty()) x = site.op(Op::kUnsqueeze, {x, site.ints(plan.added)});
  site.finish_copy(x);
}

void reverse(Site& site) {
  const ValueId axes = site.reshape(indices_of(site, 1), {-1});
  const auto each = [&](int64_t value) {
    return site.op(Op::kExpand, {site.ints({value}), site.ints({site.size(axes, 0)})});
  };
  site.outputs = {site.op(Op::kSlice, {site.inputs[0], each(-1), each(-kPastEnd), axes, each(-1)})};
}

// Parsers give a scalar index one axis, and still declare the result without it.
void gather(Site& site) {
  ValueId indices = indices_of(site, 1);
  const TensorType& declared = site.declared[0];
  if (site.type(indices).shape == Shape{1} && declared.ranked &&
      declared.rank() == site.rank(site.inputs[0]) - 1)
    indices = site.reshape(indices, {});
  site.outputs = {site.op(Op::kGather, {site.inputs[0], indices}, {{"axis", site.integer("axis")}})};
}

void gather_nd(Site& site) { site.outputs = {site.op(Op::kGatherND, {site.inputs[0], indices_of(site, 1)})}; }

// The output's shape, which an input repeats. Arm NN goes by the declared one.
ValueId shape_to_fill(const Site& site) {
  return site.declared[0].is_static() ? site.ints(site.declared[0].shape)
                                      : site.reshape(indices_of(site, 0), {-1});
}

void fill(Site& site) {
  const TensorType& declared = site.declared[0];
  const DType dtype = declared.dtype == DType::kUndefined ? DType::kFloat32 : declared.real_dtype();
  site.outputs = {
      site.op(Op::kExpand, {site.builder.scalar(dtype, site.number("value")), shape_to_fill(site)})};
}

// Without `has_input`, the first input is the shape of a tensor of zeros.
void scatter_nd(Site& site) {
  if (site.flag("has_axis"))
    unsupported("scattering along one axis runs on none of Arm NN's backends, nor here");
  ValueId updates = site.dequantized(site.inputs[2]);
  constexpr int64_t kSubtract = 2;
  if (site.integer("function") == kSubtract) updates = site.op(Op::kNeg, {updates});
  const ValueId start =
      site.flag("has_input")
          ? site.dequantized(site.inputs[0])
          : site.op(Op::kExpand, {site.builder.scalar(site.type(updates).dtype, 0), shape_to_fill(site)});
  site.outputs = {
      site.op(Op::kScatterND, {start, indices_of(site, 1), updates},
              {{"reduction", site.choice("function", {"none", "add", "add", "max", "min", "mul"})}})};
}

// A scalar has one axis in Arm NN.
void rank_layer(Site& site) {
  site.outputs = {site.builder.scalar(DType::kInt32, std::max(site.rank(site.inputs[0]), 1))};
}

void shape_layer(Site& site) {
  const ValueId sizes = site.rank(site.inputs[0]) == 0 ? site.ints({1}) : site.op(Op::kShape, site.inputs);
  site.outputs = {site.cast(sizes, DType::kInt32)};
}

constexpr Translation kIndexingLayers[] = {
    {Kind::kFill, fill},         {Kind::kGather, gather},     {Kind::kGatherNd, gather_nd},
    {Kind::kRank, rank_layer},   {Kind::kReverseV2, reverse}, {Kind::kScatterNd, scatter_nd},
    {Kind::kShape, shape_layer}, {Kind::kSlice, slice},       {Kind::kStridedSlice, strided_slice},
};

}  // namespace

std::span<const Translation> indexing_layers() { return kIndexingLayers; }

}  // namespace marquet::armnn
