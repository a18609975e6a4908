// Operators whose data decides how many elements they give.

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/interruption.hpp"
#include "ops/reference/elements.hpp"

namespace marquet {
namespace {

using namespace elements;

// The places of the elements of an input that are not zero.
Ints nonzero_places(const DynamicEvaluation& call, size_t input) {
  const Tensor& tensor = call.inputs[input];
  const Tensor flags = call.allocate(DType::kBool, {tensor.count()});
  convert(tensor.dtype(), tensor.address(), DType::kBool, flags.address(), tensor.count());
  const auto* flag = static_cast<const uint8_t*>(flags.address());
  Ints places;
  for (int64_t place = 0; place < tensor.count(); ++place) {
    if (flag[place] != 0) places.push_back(place);
  }
  return places;
}

void infer_nonzero(const Inference& rule) {
  require_kind(rule, 0, kOrdered);
  if (rule.type(0).quantization) unsupported("{} is quantised", rule.mention(0));
  rule.set_dtype(0, DType::kInt64);
  rule.set_shape(0, {rule.ranked() ? rule.rank(0) : kUnknown, kUnknown});
}

void evaluate_nonzero(DynamicEvaluation& call) {
  const Shape& shape = call.inputs[0].shape();
  Ints places = nonzero_places(call, 0);
  call.outputs[0] = call.allocate(DType::kInt64, {std::ssize(shape), std::ssize(places)});
  const std::span<int64_t> indices = call.outputs[0].mutable_data<int64_t>();
  for (size_t axis = shape.size(); axis-- > 0;) {
    for (size_t i = 0; i < places.size(); ++i) {
      indices[axis * places.size() + i] = places[i] % shape[axis];
      places[i] /= shape[axis];
    }
  }
}

// Compress and Unique pick slices along an axis or, without one, from the flattened input.
struct Slices {
  Slices(const Node& node, const Shape& whole)
      : shape(node.attribute("axis") ? whole : Shape{element_count(whole)}),
        axis(normalize_axis(node.integer("axis"), std::ssize(shape))) {}

  Shape with_count(int64_t count) const {
    Shape result = shape;
    result[axis] = count;
    return result;
  }

  Tensor pick(const DynamicEvaluation& call, const Ints& places) const {
    const Tensor& input = call.inputs[0];
    Tensor output = call.allocate(input.dtype(), with_count(std::ssize(places)));
    if (output.count() == 0) return output;
    const AroundAxis around(shape, axis);
    const int64_t bytes = around.inner * dtype_size(input.dtype());
    auto* target = static_cast<std::byte*>(output.address());
    for (int64_t outer = 0; outer < around.outer; ++outer) {
      const std::byte* block = static_cast<const std::byte*>(input.address()) + outer * around.length * bytes;
      for (const int64_t place : places) target = std::copy_n(block + place * bytes, bytes, target);
    }
    return output;
  }

  Shape shape;
  int axis;
};

void set_picked_shape(const Inference& rule) {
  if (!rule.node.attribute("axis")) {
    rule.set_shape(0, {kUnknown});
  } else if (rule.type(0).ranked) {
    rule.set_shape(0, Slices(rule.node, rule.shape(0)).with_count(kUnknown));
  }
}

void infer_compress(const Inference& rule) {
  if (!rule.type(0).is_tensor())
    invalid("{} must be a tensor, not {}", rule.mention(0), describe(rule.type(0)));
  require_kind(rule, 1, kBools);
  if (rule.type(1).ranked && rule.rank(1) != 1) invalid("{} must have rank 1", rule.mention(1));
  set_picked_shape(rule);
}

void evaluate_compress(DynamicEvaluation& call) {
  const Slices slices(call.node, call.inputs[0].shape());
  const Ints places = nonzero_places(call, 1);
  if (!places.empty()) checked_index(places.back(), slices.shape[slices.axis]);
  call.outputs[0] = slices.pick(call, places);
}

void infer_unique(const Inference& rule) {
  require_kind(rule, 0, kOrdered);
  set_picked_shape(rule);
  for (size_t output = 1; output < 4; ++output) {
    rule.set_dtype(output, DType::kInt64);
    rule.set_shape(output, {kUnknown});
  }
}

void set_list(DynamicEvaluation& call, size_t output, const Ints& values) {
  if (output >= call.outputs.size()) return;
  call.outputs[output] = call.allocate(DType::kInt64, {std::ssize(values)});
  std::copy(values.begin(), values.end(), call.outputs[output].mutable_data<int64_t>().begin());
}

void evaluate_unique(DynamicEvaluation& call) {
  const Tensor& input = call.inputs[0];
  const Slices slices(call.node, input.shape());
  const AroundAxis around(slices.shape, slices.axis);
  const Tensor key_memory = call.allocate(DType::kInt64, {input.count()});
  int64_t* keys = key_memory.mutable_data<int64_t>().data();
  order_keys(input.dtype(), input.address(), input.count(), keys);
  const auto precedes = [&](int64_t a, int64_t b) {
    for (int64_t block = 0; block < input.count(); block += around.length * around.inner) {
      const int64_t* first = keys + block + a * around.inner;
      const auto [left, right] = std::mismatch(first, first + around.inner, keys + block + b * around.inner);
      if (left != first + around.inner) return *left < *right;
    }
    return false;
  };
  const Tensor order_memory = call.allocate(DType::kInt64, {around.length});
  const std::span<int64_t> order = order_memory.mutable_data<int64_t>();
  std::iota(order.begin(), order.end(), 0);
  const auto comes_first = [&](int64_t a, int64_t b) { return a < b ? !precedes(b, a) : precedes(a, b); };
  int64_t comparisons = 0;
  std::sort(order.begin(), order.end(), interruptible(comes_first, comparisons));

  // Each slice learns the first of its equals, and then that one's place in the result.
  Ints firsts;
  Ints inverse(around.length);
  for (const int64_t slice : order) {
    count_work(16);
    if (firsts.empty() || precedes(firsts.back(), slice)) firsts.push_back(slice);
    inverse[slice] = firsts.back();
  }
  if (call.node.integer("sorted") == 0)
    std::sort(firsts.begin(), firsts.end(), interruptible(std::less(), comparisons));
  for (size_t place = 0; place < firsts.size(); ++place) order[firsts[place]] = place;
  Ints counts(firsts.size());
  for (int64_t& entry : inverse) {
    entry = order[entry];
    ++counts[entry];
  }
  call.outputs[0] = slices.pick(call, firsts);
  set_list(call, 1, firsts);
  set_list(call, 2, inverse);
  set_list(call, 3, counts);
}

constexpr OpDef kOps[] = {
    {.op = Op::kNonZero,
     .summary = "As in ONNX.",
     .infer = infer_nonzero,
     .evaluate_dynamic = evaluate_nonzero},
    {.op = Op::kCompress,
     .summary = "As in ONNX.",
     .inputs = {2, 2},
     .attributes = "axis:int",
     .flags = kMovesData,
     .infer = infer_compress,
     .evaluate_dynamic = evaluate_compress},
    {.op = Op::kUnique,
     .summary = "As in ONNX.",
     .outputs = {1, 4},
     .attributes = "axis:int sorted:int=1",
     .flags = kMovesData,
     .infer = infer_unique,
     .evaluate_dynamic = evaluate_unique},
};

}  // namespace

std::span<const OpDef> selection_ops() { return kOps; }

}  // namespace marquet
