// Operators between maps and tensors.

#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>

#include "ops/reference/elements.hpp"
#include "ops/strings/key_index.hpp"
#include "ops/strings/results.hpp"

namespace marquet {
namespace {

void expect_keys(const Inference& rule, size_t input) {
  expect_dtype(rule, input, {DType::kString, DType::kInt64});
  if (!rule.type(input).is_array()) invalid("{} must be a tensor", rule.mention(input));
  expect_rank(rule, input, 1);
}

void expect_map(const Inference& rule, DType keys) {
  const TensorType& map = rule.type(0);
  if (map.dtype != DType::kMap || map.optional || map.key_dtype != keys || dtype_size(map.item_dtype) == 0)
    invalid("{} must be a map with keys of {}, not {}", rule.mention(0), keys, describe(map));
}

// The values of input 0, as a row for each map.
struct MapRows {
  explicit MapRows(const DynamicEvaluation& call)
      : keys(call.inputs[0].keys()),
        values(call.inputs[0].values()),
        rows(values.shape().size() == 2 ? values.shape()[0] : 1) {
    const TensorType& declared = call.graph.type(call.node.inputs[0]);
    if (keys.dtype() != declared.key_dtype || values.dtype() != declared.item_dtype) {
      fail(Fault::kInvalidInput, "the map is from {} to {}, but must be from {} to {}", keys.dtype(),
           values.dtype(), declared.key_dtype, declared.item_dtype);
    }
  }

  // Copies each key's values. `column_of(place of a key, copy_to)` calls `copy_to` with each of its columns.
  template <class ColumnOf>
  void scatter(const Tensor& result, ColumnOf column_of) const {
    const int64_t bytes = dtype_size(values.dtype());
    const int64_t width = result.shape()[1];
    for (int64_t key = 0; key < keys.count(); ++key) {
      column_of(key, [&](int64_t column) {
        for (int64_t row = 0; row < rows; ++row) {
          std::memcpy(static_cast<std::byte*>(result.address()) + (row * width + column) * bytes,
                      static_cast<const std::byte*>(values.address()) + (row * keys.count() + key) * bytes,
                      bytes);
        }
      });
    }
  }

  Tensor keys;
  Tensor values;
  int64_t rows;
};

void infer_zip_map(const Inference& rule) {
  expect_keys(rule, 1);
  if (!rule.type(0).is_tensor() || rule.type(0).quantization)
    invalid("{} must be a tensor of plain numbers", rule.mention(0));
  expect_shape(rule, 0, {kUnknown, rule.type(1).count()});
  rule.outputs[0] = TensorType(DType::kMap);
  rule.outputs[0].key_dtype = rule.dtype(1);
  rule.outputs[0].item_dtype = rule.dtype(0);
}

void evaluate_zip_map(DynamicEvaluation& call) {
  call.outputs[0] = Tensor::map(call.inputs[1], call.inputs[0]);
}

void infer_dict_vectorizer(const Inference& rule) {
  expect_keys(rule, 1);
  expect_map(rule, rule.dtype(1));
  rule.set_dtype(0, rule.type(0).item_dtype);
  rule.set_shape(0, {kUnknown, rule.type(1).count()});
}

// Finds the columns that have a key.
class Vocabulary {
 public:
  explicit Vocabulary(Tensor words) : words_(std::move(words)) {
    if (words_.dtype() == DType::kString) {
      add_all(strings_.emplace(words_.count()), words_.data<std::string_view>());
    } else {
      add_all(numbers_.emplace(words_.count()), words_.data<int64_t>());
    }
  }

  template <class Visit>
  void for_each_column(const Tensor& keys, int64_t key, Visit visit) const {
    const int32_t number = strings_
                               ? strings_->find(static_cast<const std::string_view*>(keys.address())[key])
                               : numbers_->find(static_cast<const int64_t*>(keys.address())[key]);
    for (int32_t column = number < 0 ? -1 : last_[number]; column >= 0; column = before_[column])
      visit(column);
  }

 private:
  template <class Key>
  void add_all(KeyIndex<Key>& index, std::span<const Key> words) {
    last_.resize(words.size(), -1);
    for (const Key& word : words)
      before_.push_back(std::exchange(last_[index.add(word)], static_cast<int32_t>(before_.size())));
  }

  Tensor words_;  // Keeps the characters.
  std::optional<KeyIndex<std::string_view>> strings_;
  std::optional<KeyIndex<int64_t>> numbers_;
  std::vector<int32_t> last_;    // The last column of each distinct word.
  std::vector<int32_t> before_;  // For each column, the one before it that has its word, or -1.
};

std::shared_ptr<const void> prepare_dict_vectorizer(const Graph& graph, const Node& node) {
  const Constant* words = graph.constant(node.inputs[1]);
  return words != nullptr ? std::make_shared<Vocabulary>(words->decode()) : nullptr;
}

void evaluate_dict_vectorizer(DynamicEvaluation& call) {
  std::optional<Vocabulary> of_this_run;
  const Vocabulary& vocabulary = call.prepared != nullptr ? *static_cast<const Vocabulary*>(call.prepared)
                                                          : of_this_run.emplace(call.inputs[1]);
  const MapRows map(call);
  Tensor result = call.allocate(map.values.dtype(), {map.rows, call.inputs[1].count()});
  if (result.dtype() != DType::kString) std::fill_n(static_cast<char*>(result.address()), result.bytes(), 0);
  map.scatter(result, [&](int64_t key, auto copy_to) { vocabulary.for_each_column(map.keys, key, copy_to); });
  call.outputs[0] = with_own_characters(call, std::move(result));
}

void infer_cast_map(const Inference& rule) {
  expect_map(rule, DType::kInt64);
  expect_one_element(rule, 1);
  const DType from = rule.type(0).item_dtype;
  const DType to = rule.type(1).dtype;
  if (!rule.type(1).is_array() || (from != to && (from != DType::kFloat32 || to != DType::kString)))
    invalid("it can't turn a map's {} into {}", from, to);
  const int64_t size = rule.node.integer("size");
  require(size >= 0, "it can't have the size {}", size);
  rule.set_dtype(0, to);
  rule.set_shape(0, {kUnknown, size > 0 ? size : kUnknown});
}

Tensor as_decimals(const Tensor& floats) {
  std::vector<std::string> texts;
  for (const float value : floats.data<float>()) {
    char digits[64];
    texts.emplace_back(digits,
                       std::to_chars(digits, std::end(digits), value, std::chars_format::fixed, 6).ptr);
  }
  return Tensor::strings(texts, floats.shape());
}

void evaluate_cast_map(DynamicEvaluation& call) {
  MapRows map(call);
  const Tensor& gap = call.inputs[1];
  if (map.values.dtype() != gap.dtype()) map.values = as_decimals(map.values);
  const std::span<const int64_t> keys = map.keys.data<int64_t>();
  const int64_t size = call.node.integer("size");
  Tensor result = call.allocate(gap.dtype(), {map.rows, size > 0 ? size : std::ssize(keys)});
  if (gap.dtype() == DType::kString) {
    std::ranges::fill(result.mutable_data<std::string_view>(), gap.data<std::string_view>()[0]);
  } else {
    elements::fill(result.address(), result.count(), gap.address(), gap.bytes());
  }
  Ints sorted(keys.begin(), size == 0 ? keys.end() : keys.begin());
  std::sort(sorted.begin(), sorted.end());
  map.scatter(result, [&](int64_t key, auto copy_to) {
    if (size == 0) copy_to(std::ranges::lower_bound(sorted, keys[key]) - sorted.begin());
    if (size > 0 && keys[key] < 0) fail(Fault::kInvalidInput, "the map has the negative key {}", keys[key]);
    if (size > 0 && keys[key] < size) copy_to(keys[key]);
  });
  call.outputs[0] = with_own_characters(call, std::move(result));
}

constexpr OpDef kMapsOps[] = {
    {.op = Op::kZipMap,
     .summary =
         "Of a matrix and a key for each column: a map for each row, which shares the matrix's memory.",
     .inputs = {2, 2},
     .flags = kTakesStrings,
     .infer = infer_zip_map,
     .evaluate_dynamic = evaluate_zip_map},
    {.op = Op::kDictVectorizer,
     .summary =
         "Of a map and a vector of keys: a row for each map, with its value for each of the keys, or 0 "
         "or an empty string.",
     .inputs = {2, 2},
     .flags = kTakesStrings,
     .infer = infer_dict_vectorizer,
     .evaluate_dynamic = evaluate_dict_vectorizer,
     .prepare = prepare_dict_vectorizer},
    {.op = Op::kCastMap,
     .summary =
         "Of a map with int64 keys and a filler: a row of its values in the keys' order. With a `size`, "
         "each key is its value's column, and the filler takes the others. If the filler is a string, "
         "floats are written with six decimals.",
     .inputs = {2, 2},
     .attributes = "size:int",
     .flags = kTakesStrings,
     .infer = infer_cast_map,
     .evaluate_dynamic = evaluate_cast_map},
};

}  // namespace

std::span<const OpDef> maps_ops() { return kMapsOps; }

}  // namespace marquet
