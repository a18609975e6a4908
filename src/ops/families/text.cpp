// Operators that join, match, normalise and hash strings.

#include <bit>

#include "graph/strings.hpp"
#include "ops/reference/checks.hpp"
#include "ops/strings/key_index.hpp"
#include "ops/strings/pairs.hpp"
#include "ops/strings/pattern.hpp"
#include "ops/strings/utf8.hpp"

namespace marquet {
namespace {

void infer_string_concat(const Inference& rule) {
  expect_strings(rule, 0);
  expect_strings(rule, 1);
  if (rule.ranked()) rule.set_shape(0, broadcast_shapes(rule.shape(0), rule.shape(1)));
}

void evaluate_string_concat(DynamicEvaluation& call) {
  const Shape shape = broadcast_shapes(call.inputs[0].shape(), call.inputs[1].shape());
  int64_t characters = 0;
  for (const Tensor& input : call.inputs) {
    const int64_t repeats = element_count(shape) / std::max<int64_t>(input.count(), 1);
    characters = checked_add(characters, checked_mul(repeats, characters_of(input.data<std::string_view>())));
  }
  StringWriter writer(call, shape, characters);
  for_each_pair(call, shape, [&](std::string_view a, std::string_view b) { writer.add(a, b); });
  call.outputs[0] = writer.finish();
}

void infer_full_match(const Inference& rule) {
  expect_strings(rule, 0);
  rule.set_dtype(0, DType::kBool);
  if (rule.ranked()) rule.set_shape(0, rule.shape(0));
}

void evaluate_full_match(DynamicEvaluation& call) {
  const Matcher matcher(*static_cast<const Pattern*>(call.prepared));
  call.outputs[0] = call.allocate(DType::kBool, call.inputs[0].shape());
  std::ranges::transform(call.inputs[0].data<std::string_view>(),
                         call.outputs[0].mutable_data<bool>().begin(),
                         [&](std::string_view text) { return matcher.matches_whole(text); });
}

class Normalizer {
 public:
  Normalizer(const Node& node, const Constant* stop_words)
      : ignores_case_(node.integer("is_case_sensitive") == 0),
        lower_(CaseChanger::Case::kLower, node.text("locale")),
        stop_words_(stop_words != nullptr ? stop_words->count() : 0) {
    if (const int action = choice_of(node, "case_change_action", {"NONE", "LOWER", "UPPER"}); action != 0)
      changer_.emplace(action == 1 ? CaseChanger::Case::kLower : CaseChanger::Case::kUpper,
                       node.text("locale"));
    if (stop_words == nullptr) return;
    words_.reserve(stop_words->count());
    for (const std::string_view word : stop_words->tensor().data<std::string_view>()) {
      try {
        require_utf8(word, std::ssize(words_));
      } catch (const Error& error) {
        invalid("among the stop words, {}", error.what());
      }
      std::string lowered;
      stop_words_.add(words_.emplace_back(compared_form(word, lowered)));
    }
  }

  Tensor normalize(const DynamicEvaluation& call) const {
    const Strings texts = call.inputs[0].data<std::string_view>();
    std::string characters;
    characters.reserve(characters_of(texts));
    std::vector<size_t> ends;
    ends.reserve(texts.size());
    std::string lowered;
    for (int64_t i = 0; i < std::ssize(texts); ++i) {
      count_work(32 + 4 * std::ssize(texts[i]));
      require_utf8(texts[i], i);
      if (!words_.empty() && stop_words_.find(compared_form(texts[i], lowered)) >= 0) continue;
      if (changer_) {
        changer_->append(texts[i], characters);
      } else {
        characters += texts[i];
      }
      ends.push_back(characters.size());
    }
    // ONNX asks for one empty string where nothing is left.
    if (ends.empty() && !words_.empty()) ends.push_back(0);
    Shape shape = call.inputs[0].shape();
    shape.back() = std::ssize(ends);
    StringWriter writer(call, std::move(shape), std::ssize(characters));
    const std::string_view all = writer.keep(characters);
    for (size_t start = 0; const size_t end : ends) {
      writer.repeat(all.substr(start, end - start), 1);
      start = end;
    }
    return writer.finish();
  }

 private:
  std::string_view compared_form(std::string_view text, std::string& room) const {
    if (!ignores_case_) return text;
    room.clear();
    lower_.append(text, room);
    return room;
  }

  bool ignores_case_;
  CaseChanger lower_;
  std::optional<CaseChanger> changer_;
  std::vector<std::string> words_;  // What `stop_words_` points into.
  KeyIndex<std::string_view> stop_words_;
};

void infer_normalizer(const Inference& rule) {
  expect_strings(rule, 0);
  if (rule.has(1)) expect_strings(rule, 1);
  if (!rule.type(0).ranked) return;
  Shape shape = rule.shape(0);
  if (shape.size() != 1 && !(shape.size() == 2 && sizes_agree(shape[0], 1)))
    invalid("{} must be a vector or one row", rule.mention(0));
  if (rule.has(1) && rule.type(1).count() != 0) shape.back() = kUnknown;
  rule.set_shape(0, std::move(shape));
}

std::shared_ptr<const void> prepare_normalizer(const Graph& graph, const Node& node) {
  return std::make_shared<Normalizer>(node, constant_input(graph, node, 1, "stop words"));
}

// Austin Appleby's MurmurHash3, in its variant for x86 with a result of 32 bits.
[[gnu::always_inline]] inline uint32_t murmur_hash(const char* bytes, size_t length, uint32_t seed) {
  const auto scrambled = [](uint32_t word) { return std::rotl(word * 0xCC9E2D51, 15) * 0x1B873593; };
  uint32_t hash = seed;
  const size_t whole = length - length % sizeof hash;
  for (size_t place = 0; place < whole; place += sizeof hash) {
    uint32_t word = 0;
    std::memcpy(&word, bytes + place, sizeof word);
    hash = std::rotl(hash ^ scrambled(word), 13) * 5 + 0xE6546B64;
  }
  uint32_t rest = 0;
  for (size_t place = length; place > whole; --place)
    rest = rest << 8 | static_cast<uint8_t>(bytes[place - 1]);
  hash ^= scrambled(rest) ^ static_cast<uint32_t>(length);
  hash = (hash ^ hash >> 16) * 0x85EBCA6B;
  hash = (hash ^ hash >> 13) * 0xC2B2AE35;
  return hash ^ hash >> 16;
}

void infer_hash(const Inference& rule) {
  using enum DType;
  const TensorType& type = rule.type(0);
  if (!type.is_array() || type.quantization) invalid("{} can't be {}", rule.mention(0), describe(type));
  expect_dtype(rule, 0, {kString, kInt32, kUint32, kInt64, kUint64, kFloat32, kFloat64});
  rule.set_dtype(0, rule.node.integer("positive") == 1 ? kUint32 : kInt32);
  if (type.ranked) rule.set_shape(0, type.shape);
}

template <size_t kBytes>
void hash_each(const char* numbers, std::span<uint32_t> hashes, uint32_t seed) {
  for (size_t i = 0; i < hashes.size(); ++i) hashes[i] = murmur_hash(numbers + i * kBytes, kBytes, seed);
}

void hash_numbers(const Evaluation& call) {
  const TensorRef input = call.input(0);
  (dtype_size(input.dtype()) == 4 ? hash_each<4>
                                  : hash_each<8>)(input.as<char>(),
                                                  std::span(call.output(0).as<uint32_t>(), input.count()),
                                                  static_cast<uint32_t>(call.node.integer("seed")));
}

void hash_strings(DynamicEvaluation& call) {
  const auto seed = static_cast<uint32_t>(call.node.integer("seed"));
  call.outputs[0] = call.allocate(call.graph.type(call.node.outputs[0]).dtype, call.inputs[0].shape());
  std::ranges::transform(call.inputs[0].data<std::string_view>(),
                         static_cast<uint32_t*>(call.outputs[0].address()),
                         [=](std::string_view text) { return murmur_hash(text.data(), text.size(), seed); });
}

constexpr OpDef kTextOps[] = {
    {.op = Op::kStringConcat,
     .summary = "As in ONNX.",
     .inputs = {2, 2},
     .flags = kTakesStrings,
     .infer = infer_string_concat,
     .evaluate_dynamic = evaluate_string_concat},
    {.op = Op::kRegexFullMatch,
     .summary = "As in ONNX.",
     .attributes = "pattern:string",
     .flags = kTakesStrings,
     .infer = infer_full_match,
     .evaluate_dynamic = evaluate_full_match,
     .prepare = [](const Graph& /*graph*/, const Node& node) -> std::shared_ptr<const void> {
       return std::make_shared<Pattern>(node.text("pattern"));
     }},
    {.op = Op::kStringNormalizer,
     .summary = "As in ONNX, with the stop words as a constant second input.",
     .inputs = {1, 2},
     .attributes = "case_change_action:string is_case_sensitive:int locale:string",
     .flags = kTakesStrings,
     .infer = infer_normalizer,
     .evaluate_dynamic =
         [](DynamicEvaluation& call) {
           call.outputs[0] = static_cast<const Normalizer*>(call.prepared)->normalize(call);
         },
     .prepare = prepare_normalizer},
    {.op = Op::kMurmurHash3,
     .summary = "As in com.microsoft: the 32-bit hash of each element's bytes, as uint32 if `positive` and "
                "otherwise as int32.",
     .attributes = "seed:int positive:int=1",
     .flags = kTakesStrings,
     .infer = infer_hash,
     .evaluate = hash_numbers,
     .evaluate_dynamic = hash_strings},
};

}  // namespace

std::span<const OpDef> text_ops() { return kTextOps; }

}  // namespace marquet
