// Operators that keep the elements and their order, and those that read shapes.

#include <algorithm>
#include <cstring>

#include "ops/op.hpp"

namespace marquet {
namespace {

void copy_elements(const Evaluation& call) {
  std::memcpy(call.output(0).data, call.input(0).data, call.input(0).bytes());
}

void infer_identity(const Inference& rule) { rule.outputs[0] = rule.type(0); }

void infer_reinterpret(const Inference& rule) {
  rule.outputs[0] = rule.type(0);
  rule.outputs[0].quantization = nullptr;
  const TensorType& declared = rule.graph.type(rule.node.outputs[0]);
  require(!declared.quantization || declared.dtype == rule.type(0).dtype,
          "the output is stored as {}, but the input as {}", declared.dtype, rule.type(0).dtype);
}

// The length of a vector input whose elements are not known yet, or kUnknown.
int64_t list_length(const Inference& rule, size_t input) {
  const int64_t length = rule.type(input).count();
  if (length > kMaxRank) throw_rank_exceeded();
  return length;
}

void infer_reshape(const Inference& rule) {
  const std::optional<Ints> target = rule.integers(1);
  if (!target) {
    if (const int64_t rank = list_length(rule, 1); rank != kUnknown) rule.set_shape(0, Shape(rank, kUnknown));
    return;
  }
  Shape shape = *target;
  const TensorType& input = rule.type(0);
  // Sizes that are copied cancel out, which settles the open size even when they are unknown.
  Shape rest = input.shape;
  int64_t open_axis = kNone;
  int64_t given = 1;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    require(shape[axis] >= -1, "the new shape has the size {}", shape[axis]);
    if (shape[axis] == -1) {
      require(open_axis == kNone, "the new shape has more than one -1");
      open_axis = axis;
    } else if (shape[axis] == 0 && rule.node.integer("allowzero") == 0) {
      require(!input.ranked || axis < input.rank(), "the new shape copies axis {}, which is outside shape {}",
              axis, input.shape);
      shape[axis] = input.ranked ? input.shape[axis] : kUnknown;
      if (input.ranked) rest[axis] = 1;
    } else {
      given = checked_mul(given, shape[axis]);
    }
  }
  const int64_t available = input.ranked ? element_count(rest) : kUnknown;
  if (open_axis != kNone && available != kUnknown) shape[open_axis] = given == 0 ? 0 : available / given;
  const int64_t count = element_count(shape);
  if (input.count() != kUnknown && count != kUnknown && count != input.count()) {
    invalid("{} can't take the shape {}", rule.mention(0), *target);
  }
  rule.set_shape(0, std::move(shape));
}

void infer_flatten(const Inference& rule) {
  if (!rule.ranked()) {
    rule.set_shape(0, {kUnknown, kUnknown});
    return;
  }
  const std::span<const int64_t> shape = rule.shape(0);
  const int64_t given = rule.node.integer("axis");
  const int64_t axis = given == rule.rank(0) ? given : normalize_axis(given, rule.rank(0));
  rule.set_shape(0, {element_count(shape.first(axis)), element_count(shape.subspan(axis))});
}

void infer_squeeze(const Inference& rule) {
  if (!rule.type(0).ranked) return;
  const Shape& input = rule.shape(0);
  const std::optional<Ints> axes = rule.has(1) ? rule.integers(1) : Ints{};
  if (!axes) {
    const int64_t dropped = list_length(rule, 1);
    if (dropped > 0 && dropped <= rule.rank(0)) rule.set_shape(0, Shape(rule.rank(0) - dropped, kUnknown));
    return;
  }
  if (axes->empty() && !rule.type(0).is_static()) return;
  Dims dropped(input.size());
  for (const int64_t given : *axes) {
    const int axis = normalize_axis(given, rule.rank(0));
    require(input[axis] == 1 || input[axis] == kUnknown, "axis {} of shape {} is not of size 1", axis, input);
    dropped[axis] = 1;
  }
  Shape shape;
  for (size_t axis = 0; axis < input.size(); ++axis) {
    if (axes->empty() ? input[axis] != 1 : dropped[axis] == 0) shape.push_back(input[axis]);
  }
  rule.set_shape(0, std::move(shape));
}

void infer_unsqueeze(const Inference& rule) {
  const int64_t added = list_length(rule, 1);
  if (!rule.type(0).ranked || added == kUnknown) return;
  Shape shape(rule.rank(0) + added, kUnknown);
  if (const std::optional<Ints> axes = rule.integers(1)) {
    for (const int64_t given : *axes) {
      int64_t& size = shape[normalize_axis(given, std::ssize(shape))];
      require(size == kUnknown, "axis {} is named twice", given);
      size = 1;
    }
    auto kept = rule.shape(0).begin();
    for (int64_t& size : shape) {
      if (size == kUnknown) size = *kept++;
    }
  }
  rule.set_shape(0, std::move(shape));
}

std::span<const int64_t> selected_sizes(const Node& node, std::span<const int64_t> shape) {
  const int64_t rank = std::ssize(shape);
  const auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = bound(node.integer("start"));
  return shape.subspan(start, std::max<int64_t>(bound(node.integer("end", rank)) - start, 0));
}

void infer_shape(const Inference& rule) {
  rule.set_dtype(0, DType::kInt64);
  rule.set_shape(0, {rule.ranked() ? std::ssize(selected_sizes(rule.node, rule.shape(0))) : kUnknown});
}

void evaluate_shape(const Evaluation& call) {
  const auto sizes = selected_sizes(call.node, call.input(0).shape());
  std::copy(sizes.begin(), sizes.end(), call.output(0).as<int64_t>());
}

constexpr uint32_t kReshaping = kMovesData | kReshapes;

constexpr OpDef kReshapeOps[] = {
    {.op = Op::kIdentity,
     .summary = "As in ONNX.",
     .flags = kReshaping | kTakesStrings,
     .infer = infer_identity,
     .evaluate = copy_elements,
     .evaluate_dynamic = [](DynamicEvaluation& call) { call.outputs[0] = call.inputs[0]; }},
    {.op = Op::kReinterpret,
     .summary = "The same stored integers, with the output's quantisation or with none.",
     .flags = kReshapes,
     .infer = infer_reinterpret,
     .evaluate = copy_elements},
    {.op = Op::kReshape,
     .summary = "As in ONNX.",
     .inputs = {2, 2},
     .attributes = "allowzero:int",
     .flags = kReshaping,
     .shape_inputs = 0b10,
     .infer = infer_reshape,
     .evaluate = copy_elements},
    {.op = Op::kFlatten,
     .summary = "As in ONNX.",
     .attributes = "axis:int=1",
     .flags = kReshaping,
     .infer = infer_flatten,
     .evaluate = copy_elements},
    {.op = Op::kSqueeze,
     .summary = "As in ONNX.",
     .inputs = {1, 2},
     .flags = kReshaping,
     .shape_inputs = 0b10,
     .infer = infer_squeeze,
     .evaluate = copy_elements},
    {.op = Op::kUnsqueeze,
     .summary = "As in ONNX.",
     .inputs = {2, 2},
     .flags = kReshaping,
     .shape_inputs = 0b10,
     .infer = infer_unsqueeze,
     .evaluate = copy_elements},
    {.op = Op::kShape,
     .summary = "As in ONNX.",
     .attributes = "start:int end:int",
     .flags = kReadsShapeOnly,
     .infer = infer_shape,
     .evaluate = evaluate_shape},
    {.op = Op::kSize,
     .summary = "As in ONNX.",
     .flags = kReadsShapeOnly,
     .infer = [](const Inference& rule) { rule.outputs[0] = TensorType(DType::kInt64, {}); },
     .evaluate = [](const Evaluation& call) { *call.output(0).as<int64_t>() = call.input(0).count(); }},
};

}  // namespace

std::span<const OpDef> reshape_ops() { return kReshapeOps; }

}  // namespace marquet
