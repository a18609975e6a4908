// The operators of ai.onnx.ml that prepare features and present results.

#include <cmath>
#include <numeric>

#include "formats/onnx/classical.hpp"

namespace marquet::onnx {
namespace {

using Kind = AttributeProto::Kind;

ValueId numbers_input(Call& call, size_t index = 0) {
  const ValueId x = call.input(index);
  require(call.type(x).is_tensor(), "the input must be a tensor of numbers, not {}", describe(call.type(x)));
  return x;
}

// Applies `change` to x as a matrix whose rows have an element for each of a list's entries. Beyond two axes,
// the list goes by the size of axis 1, but still repeats along the elements in their row-major order.
template <class Change>
ValueId by_feature(Call& call, ValueId x, int64_t length, Change change) {
  if (length == 1 || !call.type(x).ranked || call.rank(x) <= 2) return change(x);
  return call.reshape_like(change(call.reshape(x, {-1, length})), x);
}

int64_t feature_count(Call& call, ValueId x) {
  if (!call.type(x).ranked) return kUnknown;
  require(call.rank(x) > 0, "the input needs at least 1 axis");
  return call.known_size(x, call.rank(x) == 1 ? 0 : 1);
}

Values scaler(Call& call) {
  const ValueId given = numbers_input(call);
  const ValueId x = call.dtype(given) == DType::kFloat64 ? given : call.cast(given, DType::kFloat32);
  const int64_t features = feature_count(call, x);
  int64_t length = 1;
  const auto operand = [&](std::string_view key) {
    const std::span<const double> list = real_list(call, key);
    if (list.size() > 1) {
      length = std::ssize(list);
      if (features != kUnknown) expect_length(key, list.size(), features);
    }
    return list.empty() ? kNone : real_constant(call, call.dtype(x), list);
  };
  const ValueId offset = operand("offset");
  const ValueId scale = operand("scale");
  const ValueId y =
      by_feature(call, x, length, [&](ValueId rows) { return call.mul(call.sub(rows, offset), scale); });
  return {call.cast(y, DType::kFloat32)};
}

Values imputer(Call& call) {
  const ValueId x = numbers_input(call);
  const bool is_real = is_float(call.dtype(x));
  const double real_mark = call.float_attribute("replaced_value_float", 0);
  const int64_t whole_mark = call.int_attribute("replaced_value_int64", 0);
  const std::span<const double> reals = real_list(call, "imputed_value_floats");
  const Ints wholes = call.ints_attribute("imputed_value_int64s");
  require(is_real ? !reals.empty() : !wholes.empty(), "an input of {} needs attribute {}", call.dtype(x),
          Quoted{is_real ? "imputed_value_floats" : "imputed_value_int64s"});
  ValueId values =
      is_real ? real_constant(call, call.dtype(x), reals) : call.cast(call.integers(wholes), call.dtype(x));
  // A list of another length gives its first entry to every feature.
  const int64_t features = feature_count(call, x);
  if (features != kUnknown && features != call.known_size(values, 0))
    values = call.gather(values, call.integers({0}));
  const ValueId mark =
      is_real ? call.scalar_like(x, real_mark) : call.cast(call.integer(whole_mark), call.dtype(x));
  return {by_feature(call, x, call.known_size(values, 0), [&](ValueId rows) {
    const bool marks_nan = is_real && std::isnan(real_mark);
    return call.where(marks_nan ? call.op(Op::kIsNaN, {rows}) : call.op(Op::kEqual, {rows, mark}), values,
                      rows);
  })};
}

Values binarizer(Call& call) {
  const ValueId x = numbers_input(call);
  const ValueId real = is_float(call.dtype(x)) ? x : call.cast(x, DType::kFloat64);
  return {call.cast(exceeds(call, real, call.float_attribute("threshold", 0)), call.dtype(x))};
}

Values normalizer(Call& call) {
  const ValueId x = call.cast(numbers_input(call), DType::kFloat32);
  const int64_t power = choice_attribute(call, "norm", {"MAX", "L1", "L2"}, "MAX");
  require(!call.type(x).ranked || call.rank(x) <= 2, "the input must be a matrix or a vector, not {}",
          describe(call.type(x)));
  if (power > 0) return {call.op(Op::kLpNormalization, {x}, {{"p", power}})};
  const ValueId lowest = call.scalar_like(x, std::numeric_limits<float>::lowest());
  const ValueId numbers = call.where(call.op(Op::kIsNaN, {x}), lowest, x);
  const ValueId peak = call.reduce(Op::kReduceMax, numbers, call.integers({-1}));
  const ValueId is_zero = call.op(Op::kEqual, {peak, call.scalar_like(x, 0)});
  return {call.div(x, call.where(is_zero, call.scalar_like(x, 1), peak))};
}

Values array_feature_extractor(Call& call) {
  const ValueId x = call.input(0);
  const ValueId picked = call.gather(x, call.flattened(call.input(1)), -1);
  // The result has at least two axes.
  if (!call.type(x).ranked) return {call.op(Op::kExpand, {picked, call.integers({1, 1})})};
  return {call.rank(x) == 1 ? call.unsqueeze(picked, {0}) : picked};
}

// Each input is cut or padded with zeros to its width.
Values feature_vectorizer(Call& call) {
  const std::span<const int64_t> widths = int_list(call, "inputdimensions");
  expect_length("inputdimensions", widths.size(), call.input_count());
  Values parts;
  for (size_t i = 0; i < widths.size(); ++i) {
    require(widths[i] >= 0, "an input has the width {}", widths[i]);
    ValueId part = call.cast(numbers_input(call, i), DType::kFloat32);
    if (call.rank(part) != 2)
      part = call.op(Op::kFlatten, {part}, {{"axis", int64_t{call.rank(part) > 1 ? 1 : 0}}});
    if (call.known_size(part, 1) != widths[i]) {
      const ValueId more = call.sub(call.integers({widths[i]}), call.size(part, 1));
      part = call.op(Op::kPad, {part, call.concat({call.integers({0, 0, 0}), more})});
    }
    parts.push_back(part);
  }
  return {call.concat(std::move(parts), 1)};
}

ValueId counting(Call& call, int64_t count) {
  Ints places(count);
  std::iota(places.begin(), places.end(), 0);
  return call.integers(places);
}

// A lookup in which the last of equal keys wins.
ValueId look_up_last(Call& call, ValueId x, ValueId keys, ValueId values, ValueId otherwise) {
  const int64_t count = call.known_size(keys, 0);
  Ints backwards(count);
  std::iota(backwards.rbegin(), backwards.rend(), 0);
  const ValueId order = call.integers(backwards);
  return call.op(Op::kLabelEncoder, {x, call.gather(keys, order), call.gather(values, order), otherwise});
}

// From strings to integers or the reverse, by the input's type.
ValueId translate(Call& call, ValueId strings, ValueId integers) {
  const ValueId x = call.input(0);
  const int64_t no_integer = call.int_attribute("default_int64", -1);
  const std::string_view no_string = call.text_attribute("default_string", "_Unused");
  if (call.dtype(x) == DType::kString)
    return look_up_last(call, x, strings, integers, call.integer(no_integer));
  return look_up_last(call, x, integers, strings, call.string(no_string));
}

Values category_mapper(Call& call) {
  const std::span<const std::string_view> strings = call.strings_attribute("cats_strings");
  const Ints integers = call.ints_attribute("cats_int64s");
  expect_length("cats_int64s", integers.size(), strings.size());
  return {translate(call, call.strings(strings), call.integers(integers))};
}

ValueId tensor_attribute(Call& call, std::string_view key) {
  return call.flattened(
      call.constant(call.surroundings().tensors().dense(call.need(key, Kind::kTensor).bytes)));
}

// A LabelEncoder's "keys" or "values", from the one attribute that has them.
ValueId encoder_list(Call& call, std::string_view role) {
  const auto key = [&](const char* kind) { return formatted("{}_{}", role, kind); };
  Values lists;
  if (call.has(key("strings"))) lists.push_back(call.strings(call.strings_attribute(key("strings"))));
  if (call.has(key("int64s"))) lists.push_back(call.integers(call.ints_attribute(key("int64s"))));
  if (call.has(key("floats")))
    lists.push_back(real_constant(call, DType::kFloat32, real_list(call, key("floats"))));
  if (call.has(key("tensor"))) lists.push_back(tensor_attribute(call, key("tensor")));
  require(lists.size() == 1, "it needs one attribute that lists its {}, but has {}", role, lists.size());
  return lists[0];
}

ValueId encoder_default(Call& call, DType dtype) {
  const std::string_view text = call.text_attribute("default_string", "_Unused");
  const int64_t whole = call.int_attribute("default_int64", -1);
  const double real = call.float_attribute("default_float", -0.0);
  if (call.has("default_tensor")) return tensor_attribute(call, "default_tensor");
  if (dtype == DType::kString) return call.string(text);
  return is_float(dtype) ? call.scalar(dtype, real) : call.cast(call.integer(whole), dtype);
}

Values label_encoder(Call& call) {
  if (call.opset() < 2) {
    const std::span<const std::string_view> classes = call.strings_attribute("classes_strings");
    return {translate(call, call.strings(classes), counting(call, std::ssize(classes)))};
  }
  const ValueId keys = encoder_list(call, "keys");
  const ValueId values = encoder_list(call, "values");
  require(call.known_size(keys, 0) == call.known_size(values, 0), "it has {} keys, but {} values",
          call.known_size(keys, 0), call.known_size(values, 0));
  return {
      call.op(Op::kLabelEncoder, {call.input(0), keys, values, encoder_default(call, call.dtype(values))})};
}

Values one_hot_encoder(Call& call) {
  const ValueId categories = strings_or_ints(call, "cats_strings", "cats_int64s");
  const int64_t count = call.known_size(categories, 0);
  ValueId x = call.input(0);
  require((call.dtype(x) == DType::kString) == (call.dtype(categories) == DType::kString),
          "the input holds {}, but the categories are {}", call.dtype(x), call.dtype(categories));
  // NaN is in no category, whereas a cast would make it 0.
  if (is_float(call.dtype(x))) x = call.where(call.op(Op::kIsNaN, {x}), call.scalar_like(x, -INFINITY), x);
  const ValueId unknown = call.int_attribute("zeros", 1) != 0 ? call.integer(count) : kNone;
  const ValueId places =
      look_up_last(call, call.cast(x, call.dtype(categories)), categories, counting(call, count), unknown);
  return {call.op(Op::kOneHot, {places, call.integer(count), call.floats({0, 1})}, {{"axis", int64_t{-1}}})};
}

Values zip_map(Call& call) {
  const ValueId labels = strings_or_ints(call, "classlabels_strings", "classlabels_int64s");
  return {call.op(Op::kZipMap, {input_rows(call), labels})};
}

Values dict_vectorizer(Call& call) {
  return {call.op(Op::kDictVectorizer,
                  {call.input(0), strings_or_ints(call, "string_vocabulary", "int64_vocabulary")})};
}

Values cast_map(Call& call) {
  constexpr DType kTypes[] = {DType::kFloat32, DType::kInt64, DType::kString};
  const DType to =
      kTypes[choice_attribute(call, "cast_to", {"TO_FLOAT", "TO_INT64", "TO_STRING"}, "TO_FLOAT")];
  const bool is_sparse = choice_attribute(call, "map_form", {"DENSE", "SPARSE"}, "DENSE") == 1;
  const int64_t size = call.int_attribute("max_map", 1);
  require(!is_sparse || size > 0, "attribute \"max_map\" is {}, but must be positive", size);
  const ValueId map = call.input(0);
  ValueId gap = call.scalar(DType::kFloat32, 0);
  // The odd text is ONNX Runtime's.
  if (to == DType::kString || call.type(map).item_dtype == DType::kString)
    gap = call.string(to == DType::kString ? "0.f" : "0");
  return {call.cast(call.op(Op::kCastMap, {map, gap}, {{"size", is_sparse ? size : 0}}), to)};
}

constexpr Converter kFeaturesConverters[] = {
    {"ai.onnx.ml.ArrayFeatureExtractor", array_feature_extractor},
    {"ai.onnx.ml.Binarizer", binarizer},
    {"ai.onnx.ml.CastMap", cast_map},
    {"ai.onnx.ml.CategoryMapper", category_mapper},
    {"ai.onnx.ml.DictVectorizer", dict_vectorizer},
    {"ai.onnx.ml.FeatureVectorizer", feature_vectorizer},
    {"ai.onnx.ml.Imputer", imputer},
    {"ai.onnx.ml.LabelEncoder", label_encoder},
    {"ai.onnx.ml.Normalizer", normalizer},
    {"ai.onnx.ml.OneHotEncoder", one_hot_encoder},
    {"ai.onnx.ml.Scaler", scaler},
    {"ai.onnx.ml.ZipMap", zip_map},
};

}  // namespace

std::span<const Converter> features_converters() { return kFeaturesConverters; }

}  // namespace marquet::onnx
