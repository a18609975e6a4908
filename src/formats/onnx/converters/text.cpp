// Operators on text. A list of strings that the file gives as an attribute becomes a constant input.

#include <algorithm>

#include "formats/onnx/converters.hpp"

namespace marquet::onnx {
namespace {

using Kind = AttributeProto::Kind;

ValueId optional_strings(Call& call, std::string_view key) {
  return call.has(key) ? call.strings(call.strings_attribute(key)) : kNone;
}

Values string_normalizer(Call& call) {
  return call.same_op({call.input(0), optional_strings(call, "stopwords")},
                      call.attributes("case_change_action is_case_sensitive locale"));
}

Values tokenizer(Call& call) {
  return call.same_op({call.input(0), optional_strings(call, "separators")},
                      call.attributes("mark mincharnum pad_value tokenexp"));
}

Values tf_idf_vectorizer(Call& call) {
  const Ints& columns = call.need("ngram_indexes", Kind::kInts).integers;
  require(!columns.empty(), "ngram_indexes is empty");
  const Ints integers = call.ints_attribute("pool_int64s");
  const std::span<const std::string_view> strings = call.strings_attribute("pool_strings");
  require(integers.empty() != strings.empty(), "it needs one of pool_int64s and pool_strings");
  const AttributeProto* weights = call.find("weights", Kind::kFloats);
  call.need("mode", Kind::kString);
  Attributes attributes = call.attributes("max_gram_length max_skip_count min_gram_length mode ngram_counts");
  attributes.emplace_back("columns", checked_add(std::ranges::max(columns), 1));
  return call.same_op({call.input(0), strings.empty() ? call.integers(integers) : call.strings(strings),
                       call.integers(columns),
                       weights == nullptr || weights->reals.empty() ? kNone : call.floats(weights->reals)},
                      std::move(attributes));
}

constexpr Converter kTextConverters[] = {
    {"RegexFullMatch", nullptr, "pattern"},  {"StringConcat"},
    {"StringNormalizer", string_normalizer}, {"StringSplit", nullptr, "delimiter maxsplit"},
    {"TfIdfVectorizer", tf_idf_vectorizer},  {"com.microsoft.MurmurHash3", nullptr, "positive seed"},
    {"com.microsoft.Tokenizer", tokenizer},
};

}  // namespace

std::span<const Converter> text_converters() { return kTextConverters; }

}  // namespace marquet::onnx
