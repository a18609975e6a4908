#include "formats/armnn/site.hpp"

#include <numeric>

#include "base/dims.hpp"

namespace marquet::armnn {

const Weights& Site::weights(std::string_view name) const {
  const auto found = layer.weights.find(name);
  require(found != layer.weights.end(), "it lacks the tensor `{}`", name);
  return found->second;
}

ValueId Site::held(std::string_view name) const {
  return builder.constant(constant_of(weights(name)), type_of(weights(name).info).quantization);
}

int Site::rank(ValueId value) const {
  if (!type(value).ranked) unsupported("the rank of its input must be known");
  return type(value).rank();
}

Shape Site::shape(ValueId value) const {
  const TensorType known = type(value);
  if (!known.is_static()) unsupported("the sizes of its input must be fixed, but it is {}", describe(known));
  return known.shape;
}

int64_t Site::size(ValueId value, int64_t axis) const {
  const int64_t known = type(value).shape[normalize_axis(axis, rank(value))];
  if (known == kUnknown) unsupported("axis {} of its input must have a fixed size", axis);
  return known;
}

bool Site::follows_axis(size_t axis, int64_t start, int64_t length) const {
  const Shape sizes = type(inputs[0]).shape;
  if (!shape_in_file || shape_in_file->size() != sizes.size()) return false;
  const int64_t usual = (*shape_in_file)[axis];
  if (usual == sizes[axis] || usual == kUnknown) return false;
  if (start != 0 || length != usual)
    unsupported("it has a size built in that `shapes` changes: it takes a part of axis {}", axis);
  return true;
}

void Site::require_rank(ValueId value, int wanted, std::string_view what) const {
  require(rank(value) == wanted, "the {} must have {} dimensions, not {}", what, wanted, type(value).shape);
}

ValueId Site::op(Op code, std::vector<ValueId> operands, Attributes attributes) const {
  return builder.op(code, std::move(operands), std::move(attributes));
}

ValueId Site::cast(ValueId value, DType dtype) const {
  return type(value).dtype == dtype ? value : op(Op::kCast, {value}, {{"to", static_cast<int64_t>(dtype)}});
}

ValueId Site::widened(ValueId value) const {
  const DType dtype = type(value).dtype;
  return dtype == DType::kFloat16 || dtype == DType::kBfloat16 ? cast(value, DType::kFloat32) : value;
}

ValueId Site::dequantized(ValueId value) const {
  return type(value).quantization ? op(Op::kRequantize, {value}) : value;
}

ValueId Site::real(ValueId value) const { return widened(dequantized(value)); }

ValueId Site::times(ValueId value, double factor) const {
  return factor == 1 ? value : op(Op::kMul, {value, scalar(factor)});
}

ValueId Site::reshape(ValueId value, const Ints& sizes) const {
  const int64_t has_zero = std::ranges::count(sizes, 0) > 0 ? 1 : 0;
  return op(Op::kReshape, {value, ints(sizes)}, {{"allowzero", has_zero}});
}

ValueId Site::transpose(ValueId value, const Ints& order) const {
  const TensorType given = type(value);
  require(rank(value) == std::ssize(order), "the permutation {} lacks the rank of {}", order, given.shape);
  if (!given.quantization || given.quantization->scales.size() == 1)
    return op(Op::kTranspose, {value}, {{"perm", order}});
  Quantization moved = *given.quantization;
  moved.axis = std::ranges::find(order, moved.axis) - order.begin();
  return relabel(op(Op::kTranspose, {relabel(value, nullptr)}, {{"perm", order}}),
                 std::make_shared<const Quantization>(std::move(moved)));
}

ValueId Site::relabel(ValueId value, QuantizationPtr quantization) const {
  TensorType result = type(value);
  result.quantization = std::move(quantization);
  if (same_quantization(type(value), result)) return value;
  const ConstantPtr constant = builder.graph().values[value].constant;
  return constant ? builder.constant(constant, result.quantization)
                  : builder.op_as(result, Op::kReinterpret, {value});
}

void Site::finish(Op code, std::vector<ValueId> operands, Attributes attributes) {
  outputs.push_back(
      builder.op_as(declared.at(outputs.size()), code, std::move(operands), std::move(attributes)));
}

void Site::finish_copy(ValueId value) {
  const TensorType& wanted = declared.at(outputs.size());
  outputs.push_back(wanted.dtype == type(value).dtype ? relabel(value, wanted.quantization) : value);
}

Ints moving_axis(int rank, int from, int to) {
  Ints order(rank);
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return order;
}

}  // namespace marquet::armnn
