#include "ops/reference/checks.hpp"

#include <algorithm>

namespace marquet {

void expect_reals(const Inference& rule, std::initializer_list<size_t> inputs) {
  for (const size_t input : inputs) {
    if (rule.has(input) && !is_float(rule.dtype(input))) {
      invalid("{} holds {}, not floats", rule.mention(input), rule.dtype(input));
    }
  }
}

void expect_rank(const Inference& rule, size_t input, int rank) {
  if (rule.has(input) && rule.type(input).ranked && rule.rank(input) != rank) {
    invalid("{} should have {}{}", rule.mention(input), rank, rank == 1 ? " axis" : " axes");
  }
}

void expect_shape(const Inference& rule, size_t input, std::initializer_list<int64_t> shape) {
  if (!rule.has(input) || !rule.type(input).ranked) return;
  const Shape& actual = rule.shape(input);
  if (!std::equal(actual.begin(), actual.end(), shape.begin(), shape.end(), sizes_agree)) {
    invalid("{} should have shape {}", rule.mention(input), Dims(shape));
  }
}

void expect_dtype(const Inference& rule, size_t input, std::initializer_list<DType> dtypes) {
  if (!rule.has(input) || std::find(dtypes.begin(), dtypes.end(), rule.dtype(input)) != dtypes.end()) return;
  std::string names;
  for (const DType dtype : dtypes) names += formatted("{}{}", names.empty() ? "" : " or ", dtype);
  invalid("{} holds {}, not {}", rule.mention(input), rule.dtype(input), names);
}

void expect_one_element(const Inference& rule, size_t input) {
  if (rule.has(input) && !sizes_agree(rule.type(input).count(), 1)) {
    invalid("{} should have one element", rule.mention(input));
  }
}

void expect_broadcasts_to(const Inference& rule, size_t input, std::span<const int64_t> shape) {
  if (!rule.has(input) || !rule.type(input).ranked) return;
  const Shape& actual = rule.shape(input);
  const auto fits = [](int64_t size, int64_t target) { return size == 1 || sizes_agree(size, target); };
  if (actual.size() > shape.size() || !std::equal(actual.rbegin(), actual.rend(), shape.rbegin(), fits)) {
    invalid("{} doesn't broadcast to shape {}", rule.mention(input), shape);
  }
}

Shape shape_of_rank(const Inference& rule, size_t input, int rank) {
  expect_rank(rule, input, rank);
  return rule.type(input).ranked ? rule.shape(input) : Shape(rank, kUnknown);
}

int64_t size_input(const Inference& rule, size_t input, int64_t least) {
  expect_dtype(rule, input, {DType::kInt32, DType::kInt64});
  expect_one_element(rule, input);
  const std::optional<Ints> values = rule.integers(input);
  if (!values) return kUnknown;
  if (values->front() < least) invalid("{} is {}, less than {}", rule.mention(input), values->front(), least);
  return values->front();
}

int choice_of(const Node& node, std::string_view key, std::initializer_list<std::string_view> names) {
  const std::string_view given = node.attribute(key) ? node.text(key) : *names.begin();
  const auto* found = std::find(names.begin(), names.end(), given);
  if (found != names.end()) return static_cast<int>(found - names.begin());
  std::string known;
  for (const std::string_view name : names) known += formatted("{}{}", known.empty() ? "" : ", ", name);
  invalid("{} is {}, not one of {}", key, Quoted{given}, known);
}

DType dtype_attribute(const Node& node, std::string_view key, DType otherwise) {
  const int64_t number = node.integer(key);
  if (number == 0) return otherwise;
  const std::optional<DType> dtype = dtype_numbered(number);
  if (!dtype) unsupported("{} is {}, which numbers no supported element type", key, number);
  return *dtype;
}

}  // namespace marquet
