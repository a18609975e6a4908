#include "formats/tflite/call.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "formats/saturation.hpp"
#include "graph/convert.hpp"
#include "graph/derived_constants.hpp"

namespace marquet::tflite {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

}  // namespace

Call::Call(Scope& owner, const FileOperator& translated, const Operator* row)
    : scope(owner),
      source(translated),
      builder(owner.frame.builder),
      options(row != nullptr ? translated.options(row->options) : Table{}),
      target(row != nullptr ? row->target : Op::kCustom),
      variant(row != nullptr ? row->variant : "") {}

Binding Call::binding(size_t index) const {
  require(has(index), "input {} is missing", index);
  return scope.read(source.inputs[index]);
}

ValueId Call::input(size_t index) const {
  input_tensor(index);
  const ValueId value = binding(index).value;
  require(value != kNone, "input {} is a resource handle", index);
  return value;
}

std::vector<ValueId> Call::inputs() const {
  std::vector<ValueId> values(input_count());
  for (size_t i = 0; i < values.size(); ++i) values[i] = input(i);
  return values;
}

ValueId Call::indices(size_t index) const {
  const ValueId value = input(index);
  require(is_integer(type(value).dtype), "input {} holds {}, not integers", index, type(value).dtype);
  return cast(stored(value), DType::kInt64);
}

ValueId Call::list(size_t index) const {
  const ValueId value = indices(index);
  return type(value).rank() == 1 ? value : reshape(value, ints({-1}));
}

Ints Call::fixed(size_t index, std::string_view what) const {
  std::optional<Ints> values = known(input(index));
  if (!values) unsupported("{} must be constant", what);
  return *std::move(values);
}

std::optional<int64_t> Call::known_scalar(size_t index, std::string_view what) const {
  const std::optional<Ints> values = known(input(index));
  if (!values) return std::nullopt;
  require(values->size() == 1, "{} has {} elements, not one", what, values->size());
  return values->front();
}

int64_t Call::size(size_t index, int64_t axis) const {
  const TensorType inferred = type(input(index));
  if (inferred.ranked) {
    const int64_t found = inferred.shape[normalize_axis(axis, inferred.rank())];
    if (found != kUnknown) return found;
  }
  const Shape& shape = input_tensor(index).shape;
  if (shape.empty() && !inferred.ranked) unsupported("an input's rank is known only at run time");
  return shape[normalize_axis(axis, std::ssize(shape))];
}

const FileTensor& Call::input_tensor(size_t index) const {
  require(has(index), "input {} is missing", index);
  return scope.tensor(source.inputs[index]);
}

const FileTensor& Call::output_tensor(size_t index) const {
  require(index < output_count(), "output {} is missing", index);
  return scope.tensor(source.outputs[index]);
}

void Call::require_outputs(size_t count) const {
  require(output_count() == count, "it has {} outputs, not {}", output_count(), count);
}

void Call::set(ValueId value) {
  const FileTensor& tensor = output_tensor(outputs_set_);
  TensorType wanted = tensor.type;
  const TensorType made = type(value);
  if (made.quantization && made.dtype == wanted.dtype) wanted.quantization = tensor.scaling;
  if (made.dtype != wanted.dtype && made.real_dtype() == wanted.real_dtype()) {
    value = builder.op_as(wanted, Op::kRequantize, {value});
  }
  set_as_made(relabel(value, wanted));
}

void Call::set_as_made(ValueId value) {
  value = builder.named(value, output_tensor(outputs_set_).name);
  scope.write(source.outputs[outputs_set_++], {value});
}

void Call::set(const Binding& bound) {
  if (bound.value != kNone) {
    set(bound.value);
    return;
  }
  require(outputs_set_ < output_count() && scope.subgraph.tensors[source.outputs[outputs_set_]].resource,
          "output {} is not a resource handle", outputs_set_);
  scope.write(source.outputs[outputs_set_++], bound);
}

void Call::emit(Op code, std::vector<ValueId> operands, Attributes attributes) {
  emit_activated(kNoActivation, code, std::move(operands), std::move(attributes));
}

void Call::emit_activated(int activation, Op code, std::vector<ValueId> operands, Attributes attributes) {
  const TensorType& result = declared(outputs_set_);
  set(activate(activation, builder.op_as(result, code, std::move(operands), std::move(attributes))));
}

ValueId Call::op(Op code, std::vector<ValueId> operands, Attributes attributes) const {
  return builder.op(code, std::move(operands), std::move(attributes));
}

int Call::rank(ValueId value) const {
  if (!type(value).ranked) unsupported("an input's rank is known only at run time");
  return type(value).rank();
}

std::optional<Ints> Call::known(ValueId value) const {
  const Constant* constant = builder.graph().constant(value);
  if (constant == nullptr) return std::nullopt;
  require(is_integer(constant->dtype()), "integers are needed, not {}", constant->dtype());
  return integers_of(*constant);
}

ValueId Call::cast(ValueId value, DType dtype) const {
  return type(value).dtype == dtype ? value : op(Op::kCast, {value}, {{"to", static_cast<int64_t>(dtype)}});
}

ValueId Call::real(ValueId value) const {
  return type(value).quantization ? op(Op::kRequantize, {value}) : value;
}

ValueId Call::sizes(ValueId value, int64_t first, int64_t end) const {
  const TensorType of = type(value);
  if (of.ranked && first >= 0 && end >= first) {
    const Ints part(of.shape.begin() + std::min<int64_t>(first, of.rank()),
                    of.shape.begin() + std::min<int64_t>(end, of.rank()));
    if (std::find(part.begin(), part.end(), kUnknown) == part.end()) return ints(part);
  }
  return op(Op::kShape, {value}, {{"start", first}, {"end", end}});
}

ValueId Call::reshape(ValueId value, ValueId shape) const {
  return op(Op::kReshape, {value, shape}, {{"allowzero", 1}});
}

ValueId Call::slice(ValueId value, int64_t axis, int64_t first, int64_t end) const {
  return op(Op::kSlice, {value, ints({first}), ints({end}), ints({axis})});
}

ValueId Call::transpose(ValueId value, const Ints& order) const {
  TensorType result = type(value);
  require(rank(value) == std::ssize(order), "a tensor of shape {} stands where rank {} is needed",
          result.shape, order.size());
  Shape shape;
  Ints long_axes;
  for (const int64_t axis : order) {
    shape.push_back(result.shape[normalize_axis(axis, result.rank())]);
    if (shape.back() != 1) long_axes.push_back(axis);
  }
  if (result.quantization && result.quantization->scales.size() > 1) {
    Quantization moved = *result.quantization;
    moved.axis = std::find(order.begin(), order.end(), moved.axis) - order.begin();
    result.quantization = std::make_shared<const Quantization>(std::move(moved));
    value = stored(value);
  }
  const ConstantPtr constant = builder.graph().values[value].constant;
  if (constant && std::is_sorted(long_axes.begin(), long_axes.end())) {
    return builder.constant(reinterpreted(constant, result.dtype, shape), result.quantization);
  }
  result.shape = shape;
  return relabel(op(Op::kTranspose, {value}, {{"perm", order}}), result);
}

ValueId Call::clip(ValueId value, double low, double high, const TensorType& result) const {
  if (low == 0 && high == kInfinity) return builder.op_as(result, Op::kRelu, {value});
  return builder.op_as(result, Op::kClip, {value, number(value, low), number(value, high)});
}

ValueId Call::activate(int activation, ValueId value) const {
  const TensorType result = type(value);
  if (activation == kNoActivation) return value;
  if (activation == kTanh) return builder.op_as(result, Op::kTanh, {value});
  const auto [low, high] = bounds_of(activation);
  return saturates_within(result, low, high) ? value : clip(value, low, high, result);
}

std::pair<double, double> bounds_of(int activation) {
  switch (activation) {
    case kNoActivation:
      return {-kInfinity, kInfinity};
    case kRelu:
      return {0, kInfinity};
    case kReluMinus1To1:
      return {-1, 1};
    case kRelu6:
      return {0, 6};
    default:
      unsupported("the fused activation number {} is not supported", activation);
  }
}

ValueId weights_for(const Call& call, ValueId input, ValueId weights) {
  const TensorType type = call.type(weights);
  const TensorType data = call.type(input);
  if (data.dtype == DType::kFloat32 && is_small_float(type.dtype)) return call.cast(weights, data.dtype);
  const ConstantPtr constant = call.builder.graph().values[weights].constant;
  if (data.quantization || type.dtype != DType::kUint8 || !type.quantization || !constant ||
      type.quantization->zero_points[0] != 0) {
    return weights;
  }
  return call.builder.constant(reinterpreted(constant, DType::kInt8, type.shape), type.quantization);
}

ValueId bias_for(const Call& call, ValueId input, ValueId weights, ValueId bias) {
  if (bias == kNone || call.type(bias).count() == 0) return kNone;
  TensorType type = call.type(bias);
  if (!is_integer(type.dtype)) return call.cast(bias, call.type(input).real_dtype());
  const QuantizationPtr data = call.type(input).quantization;
  const QuantizationPtr filter = call.type(weights).quantization;
  if (!data || !filter) return bias;
  Quantization product{.rounding = Quantization::Rounding::kTflite};
  for (const float scale : filter->scales) {
    product.scales.push_back(std::max(scale * data->scales[0], std::numeric_limits<float>::denorm_min()));
  }
  product.zero_points.resize(product.scales.size());
  if (type.rank() != 1) bias = call.reshape(call.stored(bias), call.ints({-1}));
  if (dtype_size(type.dtype) < 4) bias = call.cast(call.stored(bias), DType::kInt32);
  type = call.type(bias);
  type.quantization = std::make_shared<const Quantization>(std::move(product));
  return call.relabel(bias, type);
}

Attributes dynamic_range(const Call& call, ValueId input, ValueId weights, bool asymmetric) {
  if (call.type(input).dtype != DType::kFloat32 || !call.type(weights).quantization) return {};
  return {{"quantize_input", asymmetric ? "asymmetric" : "symmetric"}};
}

}  // namespace marquet::tflite
