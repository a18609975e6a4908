// Operators that move elements, mostly ones whose attributes became inputs in a later opset.

#include <algorithm>

#include "formats/onnx/converters.hpp"
#include "graph/convert.hpp"

namespace marquet::onnx {
namespace {

Values reshape(Call& call) {
  return call.same_op({call.input(0), call.list_operand(1, "shape")}, call.attributes("allowzero"));
}

Values change_axes(Call& call) { return call.same_op({call.input(0), call.list_operand(1, "axes")}, {}); }

Values concat(Call& call) {
  return {call.concat(call.inputs(),
                      call.opset() < 4 ? call.int_attribute("axis", 1) : call.int_attribute("axis"))};
}

Values split(Call& call) {
  const auto parts = static_cast<int64_t>(call.declared_outputs());
  require(call.int_attribute("num_outputs", parts) == parts,
          "num_outputs differs from the number of outputs, {}", parts);
  ValueId sizes = call.cast(call.list_operand(1, "split"), DType::kInt64);
  if (sizes != kNone && call.type(sizes).count() == 0) sizes = kNone;
  return call.op_with_outputs(parts, Op::kSplit, {call.input(0), sizes}, call.attributes("axis"));
}

Values slice(Call& call) {
  return {call.op(Op::kSlice, {call.input(0), call.list_operand(1, "starts"), call.list_operand(2, "ends"),
                               call.list_operand(3, "axes"), call.optional_input(4)})};
}

Values pad(Call& call) {
  const ValueId x = call.input(0);
  const ValueId pads = call.list_operand(1, call.has("paddings") ? "paddings" : "pads");
  ValueId value =
      call.has("value") ? call.scalar_like(x, call.float_attribute("value")) : call.optional_input(2);
  if (value != kNone && call.type(value).count() == 0) value = kNone;
  return call.same_op({x, pads, value, call.optional_input(3)}, call.attributes("mode"));
}

Values tile(Call& call) {
  const ValueId x = call.input(0);
  if (call.input_count() < 3) return call.same_op({x, call.input(1)}, {});
  // The first version repeats one axis.
  const auto operand = [&](size_t index) {
    return call.flattened(call.cast(call.input(index), DType::kInt64));
  };
  const ValueId ones = call.filled(call.shape(call.shape(x)), call.integer(1));
  return call.same_op({x, call.op(Op::kScatterElements, {ones, operand(2), operand(1)})}, {});
}

// The mean of each element and the updates that go to it.
ValueId scatter_mean(Call& call, bool by_slices) {
  const DType dtype = call.dtype(call.input(0));
  require((is_float(dtype) || is_integer(dtype)) && call.dtype(call.input(2)) == dtype,
          "there is no mean of {} data and {} updates", dtype, call.dtype(call.input(2)));
  const auto wide = [&](ValueId x) {
    return is_float(dtype) || dtype == DType::kUint64 ? call.widened(x) : call.cast(x, DType::kInt64);
  };
  const ValueId data = wide(call.input(0));
  const ValueId indices = call.input(1);
  const ValueId updates = wide(call.input(2));
  const Attributes axis = by_slices ? Attributes{} : call.attributes("axis");
  const auto sum = [&](ValueId own, ValueId sent) {
    Attributes attributes = axis;
    attributes.emplace_back("reduction", "add");
    return call.op(call.namesake(), {own, indices, sent}, std::move(attributes));
  };
  const auto ones = [&](ValueId x) { return call.filled(call.shape(x), call.scalar_like(x, 1)); };
  const ValueId counts = sum(ones(data), ones(updates));
  if (is_float(dtype)) return call.cast(call.div(sum(data, updates), counts), dtype);
  // Each term is divided first, so that the result is exact where the sum would overflow.
  const ValueId update_counts =
      call.op(by_slices ? Op::kGatherND : Op::kGatherElements, {counts, indices}, axis);
  const auto sum_of = [&](Op op) {
    return sum(call.op(op, {data, counts}), call.op(op, {updates, update_counts}));
  };
  const ValueId quotients = sum_of(Op::kFloorDiv);
  return call.cast(call.add(quotients, call.div(sum_of(Op::kMod), counts)), dtype);
}

Values scatter(Call& call) {
  if (call.name() == "Scatter")
    return {call.op(Op::kScatterElements, call.inputs(), call.attributes("axis"))};
  const bool by_slices = call.name() == "ScatterND";
  if (call.text_attribute("reduction") == "mean") return {scatter_mean(call, by_slices)};
  return call.same_op(call.inputs(), call.attributes(by_slices ? "reduction" : "axis reduction"));
}

Values center_crop_pad(Call& call) {
  const ValueId x = call.input(0);
  const ValueId axes = call.has("axes") ? call.integers(call.ints_attribute("axes")) : call.axes_from(x, 0);
  const ValueId growth = call.sub(call.cast(call.input(1), DType::kInt64), call.gather(call.shape(x), axes));
  // Division rounds towards zero, so an odd element is added to or taken from the end.
  const ValueId before = call.div(growth, call.integer(2));
  return {call.op(Op::kPad, {x, call.concat({before, call.sub(growth, before)}), kNone, axes})};
}

// An experiment of the early opsets. The border is left, top, right, bottom; `scale` is a height and a width.
Values crop(Call& call) {
  const ValueId x = call.input(0);
  const Ints border = call.ints_attribute("border");
  require(border.size() == 4, "the border has {} entries, not 4", border.size());
  const ValueId axes = call.integers({2, 3});
  const ValueId starts = call.integers({border[1], border[0]});
  const ValueId ends =
      call.has("scale") ? call.add(starts, call.integers(call.ints_attribute("scale")))
                        : call.sub(call.gather(call.shape(x), axes), call.integers({border[3], border[2]}));
  return {call.op(Op::kSlice, {x, starts, ends, axes})};
}

// Upsample, and Resize before opset 11. "nearest" rounds down on axes that grow and up on those that shrink.
ValueId resize_by_scales(Call& call, ValueId scales) {
  const std::string_view given = call.text_attribute("mode", "nearest");
  const std::string mode(given == "bilinear" ? "linear" : given);
  const auto resize = [&](ValueId x, ValueId factors, const char* rounding) {
    return call.op(
        Op::kResize, {x, kNone, factors},
        {{"mode", mode}, {"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", rounding}});
  };
  bool may_shrink = call.name() == "Resize" && mode == "nearest";
  if (const Constant* known = call.constant_of(scales); known != nullptr && may_shrink) {
    const std::vector<float> factors = floats_of(*known);
    may_shrink = std::any_of(factors.begin(), factors.end(), [](float factor) { return factor < 1; });
  }
  if (!may_shrink) return resize(call.input(0), scales, "floor");
  const ValueId one = call.scalar_like(scales, 1);
  const ValueId shrunk = resize(call.input(0), call.op(Op::kMin, {scales, one}), "ceil");
  return resize(shrunk, call.op(Op::kMax, {scales, one}), "floor");
}

Values upsample(Call& call) {
  if (call.has("height_scale")) {
    const Reals scales{1, 1, call.float_attribute("height_scale"), call.float_attribute("width_scale")};
    return {resize_by_scales(call, call.floats(scales))};
  }
  const AttributeProto* scales = call.find("scales", AttributeProto::Kind::kFloats);
  return {resize_by_scales(call, scales != nullptr ? call.floats(scales->reals) : call.input(1))};
}

Values resize(Call& call) {
  if (call.opset() < 11) return {resize_by_scales(call, call.input(1))};
  // Opset 11 has no way to leave these out but to pass an empty tensor.
  const auto operand = [&](size_t index) {
    const ValueId value = call.optional_input(index);
    return value != kNone && call.type(value).count() == 0 ? kNone : value;
  };
  return call.same_op(
      {call.input(0), operand(1), operand(2), operand(3)},
      call.attributes("antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
                      "extrapolation_value keep_aspect_ratio_policy mode nearest_mode"));
}

Values grid_sample(Call& call) {
  std::string_view mode = call.text_attribute("mode", "linear");
  if (mode == "bilinear" || mode == "bicubic") mode.remove_prefix(2);
  Attributes attributes = call.attributes("align_corners padding_mode");
  attributes.emplace_back("mode", std::string(mode));
  return call.same_op(call.inputs(), std::move(attributes));
}

Values optional(Call& call) {
  const AttributeProto* declared = call.find("type", AttributeProto::Kind::kType);
  if (const ValueId x = call.optional_input(0); x != kNone) return call.same_op({x}, {});
  if (declared == nullptr) invalid("an empty optional needs the attribute \"type\"");
  const ValueInfo info = parse_type(declared->bytes);
  if (!info.unsupported_type.empty()) unsupported("the {} type is not supported", info.unsupported_type);
  Attributes attributes{{"dtype", static_cast<int64_t>(info.type.dtype)}};
  if (info.type.dtype == DType::kSequence) {
    attributes.emplace_back("item_dtype", static_cast<int64_t>(info.type.item_dtype));
  }
  return call.same_op({}, std::move(attributes));
}

Values optional_has_element(Call& call) {
  const ValueId x = call.optional_input(0);
  if (x != kNone && call.type(x).optional) return call.same_op({x}, {});
  return {call.scalar(DType::kBool, x == kNone ? 0 : 1)};
}

Values optional_get_element(Call& call) {
  const ValueId x = call.input(0);
  return call.type(x).optional ? call.same_op({x}, {}) : Values{x};
}

constexpr Converter kMovementConverters[] = {
    {"CenterCropPad", center_crop_pad},
    {"Concat", concat},
    {"Crop", crop},
    {"DynamicSlice", slice},
    {"GridSample", grid_sample},
    {"Optional", optional},
    {"OptionalGetElement", optional_get_element},
    {"OptionalHasElement", optional_has_element},
    {"Pad", pad},
    {"Reshape", reshape},
    {"Resize", resize},
    {"Scatter", scatter},
    {"ScatterElements", scatter},
    {"ScatterND", scatter},
    {"Slice", slice},
    {"Split", split},
    {"Squeeze", change_axes},
    {"Tile", tile},
    {"Unsqueeze", change_axes},
    {"Upsample", upsample},
    {"com.microsoft.GridSample", grid_sample},
};

}  // namespace

std::span<const Converter> movement_converters() { return kMovementConverters; }

}  // namespace marquet::onnx
