#include "ops/op.hpp"

#include <algorithm>

#include "graph/convert.hpp"
#include "ops/sizes.hpp"

namespace marquet {

bool Inference::ranked() const {
  return std::all_of(node.inputs.begin(), node.inputs.end(),
                     [&](ValueId input) { return input == kNone || graph.type(input).ranked; });
}

std::optional<Ints> Inference::integers(size_t input) const {
  if (!has(input)) return std::nullopt;
  if (!is_integer(dtype(input))) invalid("{} must hold integers, not {}", mention(input), dtype(input));
  if (constant(input) == nullptr) return std::nullopt;
  return integers_of(*constant(input));
}

std::string Inference::mention(size_t input) const {
  const Value& value = graph.values[node.inputs[input]];
  const std::string name =
      value.name.empty() ? formatted("input {}", input) : formatted("input {}", Quoted{value.name});
  return value.type.ranked ? formatted("{} (shape {})", name, value.type.shape) : name;
}

void Inference::set_dtype(size_t output, DType dtype) const {
  if (output < outputs.size()) outputs[output].dtype = dtype;
}

void Inference::set_shape(size_t output, Shape shape) const {
  if (output >= outputs.size()) return;
  outputs[output].ranked = true;
  outputs[output].shape = std::move(shape);
}

void Inference::require_same_dtype(std::initializer_list<size_t> inputs) const {
  std::optional<size_t> first;
  for (const size_t input : inputs) {
    if (!has(input)) continue;
    if (!first) first = input;
    if (dtype(input) != dtype(*first)) {
      invalid("{} holds {}, but {} holds {}", mention(*first), dtype(*first), mention(input), dtype(input));
    }
  }
}

Tensor DynamicEvaluation::allocate(DType dtype, Shape shape) const {
  if (nominal_bytes(dtype, shape) > memory_limit_) {
    fail(Fault::kLimit, "a result of shape {} would pass the memory_bytes limit of {}", shape, memory_limit_);
  }
  return new_result(dtype, std::move(shape));
}

std::vector<Tensor> DynamicEvaluation::run_body(size_t /*body*/, std::span<Tensor> /*arguments*/) {
  unsupported("a body can't run outside a model's run");
}

int normalize_axis(int64_t axis, int64_t rank) {
  require(axis >= -rank && axis < rank, "axis {} is outside a tensor of rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape result = a.size() < b.size() ? b : a;
  for (size_t axis = 0; axis < shorter.size(); ++axis) {
    int64_t& size = result[result.size() - shorter.size() + axis];
    const int64_t other = shorter[axis];
    if (size == 1 || (size == kUnknown && other != 1)) size = other;
    require(other == size || other == 1 || other == kUnknown, "shapes {} and {} don't broadcast", a, b);
  }
  return result;
}

Dims broadcast_strides(std::span<const int64_t> shape, size_t rank) {
  const Dims dense = row_major_strides(shape);
  Dims strides(rank);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) strides[rank - shape.size() + axis] = dense[axis];
  }
  return strides;
}

}  // namespace marquet
