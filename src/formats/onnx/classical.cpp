#include "formats/onnx/classical.hpp"

#include <algorithm>
#include <numbers>

#include "graph/convert.hpp"

namespace marquet::onnx {
namespace {

using Kind = AttributeProto::Kind;

// Winitzki's approximation, which is off by up to 0.2%, since ONNX Runtime's results show it.
ValueId probit(Call& call, ValueId p) {
  constexpr double kShape = 0.147;
  const ValueId one = call.scalar_like(p, 1);
  const ValueId x = call.sub(call.scaled(p, 2), one);
  const ValueId log = call.op(Op::kLog, {call.mul(call.sub(one, x), call.add(one, x))});
  const ValueId v = call.shifted(call.scaled(log, 0.5), 2 / (std::numbers::pi * kShape));
  const ValueId root = call.op(Op::kSqrt, {call.sub(call.mul(v, v), call.scaled(log, 1 / kShape))});
  const ValueId size = call.op(Op::kSqrt, {call.scaled(call.sub(root, v), 2)});
  return call.mul(size, call.op(Op::kSign, {x}));
}

// A softmax in which scores of 0 take no part, and stay 0.
ValueId softmax_of_nonzeros(Call& call, ValueId x) {
  const ValueId last = call.integers({-1});
  const ValueId powers = call.op(Op::kExp, {call.sub(x, call.reduce(Op::kReduceMax, x, last))});
  const ValueId kept =
      call.where(exceeds(call, call.op(Op::kAbs, {x}), 1e-7), powers, call.scalar_like(x, 0));
  return call.div(kept, call.reduce(Op::kReduceSum, kept, last));
}

}  // namespace

std::span<const int64_t> int_list(Call& call, std::string_view key) {
  return call.has(key) ? call.need(key, Kind::kInts).integers : std::span<const int64_t>();
}

std::span<const double> real_list(Call& call, std::string_view key) {
  return call.has(key) ? call.need(key, Kind::kFloats).reals : std::span<const double>();
}

Reals tensor_list(Call& call, std::string_view key) {
  if (!call.has(key)) return {};
  const Tensor tensor = call.surroundings().tensors().dense(call.need(key, Kind::kTensor).bytes)->decode();
  require(is_float(tensor.dtype()) || is_integer(tensor.dtype()), "attribute {} must hold numbers, not {}",
          Quoted{key}, tensor.dtype());
  Reals values(tensor.count());
  convert(tensor.dtype(), tensor.address(), DType::kFloat64, values.data(), tensor.count());
  return values;
}

void expect_length(std::string_view key, size_t length, size_t expected) {
  require(length == expected, "attribute {} has {} entries, but needs {}", Quoted{key}, length, expected);
}

int choice_attribute(Call& call, std::string_view key, std::initializer_list<std::string_view> names,
                     std::string_view otherwise) {
  const std::string_view given = call.text_attribute(key, otherwise);
  const auto* found = std::find(names.begin(), names.end(), given);
  if (found == names.end()) {
    invalid("attribute {} is {}, which is none of {}", Quoted{key}, Quoted{given},
            quoted_list(std::vector<std::string>(names.begin(), names.end())));
  }
  return static_cast<int>(found - names.begin());
}

ValueId real_constant(Call& call, DType dtype, std::span<const double> values, Shape shape) {
  if (shape.empty()) shape = {std::ssize(values)};
  call.surroundings().tensors().admit(dtype, shape);
  Tensor tensor(dtype, std::move(shape));
  convert(DType::kFloat64, values.data(), dtype, tensor.address(), tensor.count());
  return call.draft().builder.constant(std::move(tensor));
}

ValueId strings_or_ints(Call& call, std::string_view strings_key, std::string_view ints_key) {
  const std::span<const std::string_view> strings = call.strings_attribute(strings_key);
  const Ints ints = call.ints_attribute(ints_key);
  require(strings.empty() != ints.empty(), "it needs either attribute {} or {}", Quoted{strings_key},
          Quoted{ints_key});
  return strings.empty() ? call.integers(ints) : call.strings(strings);
}

ValueId input_rows(Call& call) {
  const ValueId x = call.input(0);
  const TensorType type = call.type(x);
  require(type.is_tensor() && (!type.ranked || type.rank() == 1 || type.rank() == 2),
          "the input must be a matrix or a vector of numbers, not {}", describe(type));
  if (type.ranked) return type.rank() == 2 ? x : call.unsqueeze(x, {0});
  return call.op(Op::kReshape, {x, call.concat({call.integers({-1}), call.size(x, -1)})});
}

ValueId columns_of(Call& call, ValueId matrix, int64_t first, int64_t end) {
  if (first == 0 && end == call.known_size(matrix, 1)) return matrix;
  return call.slice(matrix, 1, call.integers({first}), call.integers({end}));
}

PostTransform post_transform_of(Call& call) {
  return static_cast<PostTransform>(choice_attribute(
      call, "post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"}, "NONE"));
}

ValueId transformed(Call& call, ValueId scores, PostTransform transform) {
  if (transform == PostTransform::kProbit) return probit(call, scores);
  if (transform == PostTransform::kNone || call.known_size(scores, 1) == 1) return scores;
  if (transform == PostTransform::kLogistic) return call.op(Op::kSigmoid, {scores});
  if (transform == PostTransform::kSoftmaxZero) return softmax_of_nonzeros(call, scores);
  return call.op(Op::kSoftmax, {scores}, {{"axis", int64_t{1}}});
}

ValueId scores_of_both(Call& call, ValueId second, PostTransform transform, bool complements) {
  const bool is_logit = transform == PostTransform::kLogistic;
  const bool is_probit = transform == PostTransform::kProbit;
  const ValueId first = (complements && !is_logit) || is_probit
                            ? call.sub(call.scalar_like(second, 1), second)
                            : call.op(Op::kNeg, {second});
  const ValueId both = call.concat({first, second}, 1);
  return is_logit || is_probit ? transformed(call, both, transform) : both;
}

namespace {

ValueId labels_at(Call& call, ValueId labels, ValueId places) {
  if (call.dtype(labels) == DType::kInt64) {
    int64_t next = 0;
    const auto is_its_place = [&](int64_t label) { return label == next++; };
    if (std::ranges::all_of(integers_of(*call.constant_of(labels)), is_its_place)) return places;
  }
  return call.gather(labels, places);
}

}  // namespace

ValueId best_labels(Call& call, ValueId labels, ValueId scores) {
  return labels_at(call, labels,
                   call.op(Op::kArgMax, {scores}, {{"axis", int64_t{1}}, {"keepdims", int64_t{0}}}));
}

ValueId binary_labels(Call& call, ValueId labels, ValueId is_second) {
  return labels_at(call, labels, call.squeeze(call.cast(is_second, DType::kInt64), 1));
}

ValueId exceeds(Call& call, ValueId x, double threshold) {
  return call.op(Op::kGreater, {x, call.scalar_like(x, threshold)});
}

}  // namespace marquet::onnx
