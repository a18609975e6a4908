// Operators that find the largest or smallest elements along an axis.

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/interruption.hpp"
#include "ops/reference/elements.hpp"

namespace marquet {
namespace {

using namespace elements;

// Calls `body(keys, outer, inner)` for each line along the axis. Its keys are `around.inner` apart, and
// greater for a better element.
template <class Body>
void for_each_line(const Evaluation& call, const AroundAxis& around, bool largest, Body body) {
  const TensorRef input = call.input(0);
  const std::span<int64_t> keys = call.scratch.take<int64_t>(around.length * around.inner);
  const int64_t block_bytes = std::ssize(keys) * dtype_size(input.dtype());
  for (int64_t outer = 0; outer < around.outer; ++outer) {
    order_keys(input.dtype(), input.as<std::byte>() + outer * block_bytes, std::ssize(keys), keys.data());
    if (!largest) {
      for (int64_t& key : keys) key = ~key;
    }
    for (int64_t inner = 0; inner < around.inner; ++inner) body(keys.data() + inner, outer, inner);
  }
}

void infer_arg(const Inference& rule) {
  require_kind(rule, 0, kOrdered);
  rule.set_dtype(0, DType::kInt64);
  if (!rule.ranked()) return;
  Shape shape = rule.shape(0);
  const int axis = normalize_axis(rule.node.integer("axis"), rule.rank(0));
  const bool axis_is_empty = shape[axis] == 0;
  shape[axis] = 1;
  if (axis_is_empty && element_count(shape) > 0) invalid("axis {} of {} is empty", axis, rule.mention(0));
  if (rule.node.integer("keepdims") == 0) shape.erase(shape.begin() + axis);
  rule.set_shape(0, std::move(shape));
}

template <bool kLargest>
void evaluate_arg(const Evaluation& call) {
  const TensorRef input = call.input(0);
  const AroundAxis around(input.shape(), normalize_axis(call.node.integer("axis"), input.rank()));
  const bool last = call.node.integer("select_last_index") != 0;
  auto* result = call.output(0).as<int64_t>();
  for_each_line(call, around, kLargest, [&](const int64_t* keys, int64_t, int64_t) {
    int64_t best = 0;
    int64_t best_key = keys[0];
    for (int64_t i = 1; i < around.length; ++i) {
      const int64_t key = keys[i * around.inner];
      if (key > best_key || (last && key == best_key)) {
        best = i;
        best_key = key;
      }
    }
    *result++ = best;
  });
}

void infer_top(const Inference& rule) {
  require_kind(rule, 0, kNumbers);
  require_kind(rule, 1, kIntegers);
  require_single(rule, 1);
  rule.set_dtype(1, DType::kInt64);
  if (!rule.type(0).ranked) return;
  Shape shape = rule.shape(0);
  int64_t& size = shape[normalize_axis(rule.node.integer("axis"), rule.rank(0))];
  const std::optional<Ints> wanted = rule.integers(1);
  if (wanted && (wanted->front() < 0 || (size != kUnknown && wanted->front() > size))) {
    invalid("k is {}, which is outside the axis of {}", wanted->front(), rule.mention(0));
  }
  size = wanted ? wanted->front() : kUnknown;
  rule.set_shape(0, shape);
  rule.set_shape(1, std::move(shape));
}

void evaluate_top(const Evaluation& call) {
  const TensorRef input = call.input(0);
  const int axis = normalize_axis(call.node.integer("axis"), input.rank());
  const AroundAxis around(input.shape(), axis);
  const int64_t wanted = call.output(0).shape()[axis];
  const int64_t size = dtype_size(input.dtype());
  const std::span<int64_t> order = call.scratch.take<int64_t>(around.length);
  const bool largest = call.node.integer("largest") != 0;
  int64_t comparisons = 0;
  for_each_line(call, around, largest, [&](const int64_t* keys, int64_t outer, int64_t inner) {
    std::iota(order.begin(), order.end(), 0);
    const auto is_better = [&](int64_t a, int64_t b) {
      return std::pair(keys[a * around.inner], b) > std::pair(keys[b * around.inner], a);
    };
    std::partial_sort(order.begin(), order.begin() + wanted, order.end(),
                      interruptible(is_better, comparisons));
    for (int64_t place = 0; place < wanted; ++place) {
      const int64_t from = (outer * around.length + order[place]) * around.inner + inner;
      const int64_t to = (outer * wanted + place) * around.inner + inner;
      std::memcpy(call.output(0).as<std::byte>() + to * size, input.as<std::byte>() + from * size, size);
      if (call.output(1)) call.output(1).as<int64_t>()[to] = order[place];
    }
  });
}

constexpr OpDef arg(Op op, decltype(OpDef::evaluate) evaluate) {
  return {.op = op,
          .summary = "As in ONNX. NaN is the largest value.",
          .attributes = "axis:int keepdims:int=1 select_last_index:int",
          .flags = kWidensQuantized,
          .infer = infer_arg,
          .evaluate = evaluate};
}

constexpr OpDef kRankingOps[] = {
    arg(Op::kArgMax, evaluate_arg<true>),
    arg(Op::kArgMin, evaluate_arg<false>),
    {.op = Op::kTopK,
     .summary = "As in ONNX. The result is always sorted, and NaN is the largest value.",
     .inputs = {2, 2},
     .outputs = {1, 2},
     .attributes = "axis:int=-1 largest:int=1 sorted:int",
     .flags = kMovesData,
     .shape_inputs = 0b10,
     .infer = infer_top,
     .evaluate = evaluate_top},
};

}  // namespace

std::span<const OpDef> ranking_ops() { return kRankingOps; }

}  // namespace marquet
