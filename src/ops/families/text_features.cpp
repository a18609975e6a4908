// TFLite's operators that turn a sentence into n-grams, and features into hashed bits.

#include <bit>
#include <cstring>

#include "base/interruption.hpp"
#include "ops/reference/checks.hpp"
#include "ops/strings/results.hpp"

namespace marquet {
namespace {

void infer_skip_gram(const Inference& rule) {
  expect_strings(rule, 0);
  require(rule.node.integer("ngram_size") > 0 && rule.node.integer("max_skip_size") >= 0,
          "ngram_size must be positive, and max_skip_size not negative");
  rule.set_shape(0, {kUnknown});
}

std::vector<std::string_view> words_of(std::string_view text) {
  const auto is_space = [](char c) { return c == ' ' || (c >= '\t' && c <= '\r'); };
  std::vector<std::string_view> words;
  for (auto end = text.begin(); end != text.end();) {
    const auto start = std::find_if_not(end, text.end(), is_space);
    end = std::find_if(start, text.end(), is_space);
    if (start != end) words.emplace_back(start, end);
  }
  return words;
}

// Visits each n-gram after the longer ones that start with it.
template <class Visit>
void for_each_gram(const Node& node, Strings words, Visit visit) {
  const int64_t size = node.integer("ngram_size"), count = std::ssize(words);
  const int64_t most_skipped = std::min(node.integer("max_skip_size"), count);
  const bool shorter_too = node.integer("include_all_ngrams") != 0;
  if (count < size) return;
  struct Word {
    int64_t place;
    size_t start;  // In `gram`.
  };
  std::vector<Word> taken;
  std::string gram;
  for (int64_t next = 0, steps = 0;; ++next) {
    if (++steps % 4096 == 0) check_interruption();
    const int64_t missing = size - std::ssize(taken);
    if (missing > 0 && next + (shorter_too ? 1 : missing) <= count &&
        (taken.empty() || next - taken.back().place - 1 <= most_skipped)) {
      taken.push_back({next, gram.size()});
      if (taken.size() > 1) gram += ' ';
      gram += words[next];
      continue;
    }
    if (taken.empty()) return;
    if (shorter_too || missing == 0) visit(gram);
    next = taken.back().place;
    gram.resize(taken.back().start);
    taken.pop_back();
  }
}

void evaluate_skip_gram(DynamicEvaluation& call) {
  require(call.inputs[0].count() > 0, "the input holds no sentence");
  const std::vector<std::string_view> words = words_of(call.inputs[0].data<std::string_view>()[0]);
  int64_t count = 0, characters = 0;
  for_each_gram(call.node, words, [&](std::string_view gram) {
    characters += std::ssize(gram);
    if (characters + ++count * dtype_size(DType::kString) > call.memory_limit())
      fail(Fault::kLimit, "the n-grams would pass the memory_bytes limit of {}", call.memory_limit());
  });
  StringWriter writer(call, {count}, characters);
  for_each_gram(call.node, words, [&](std::string_view gram) { writer.add(gram); });
  call.outputs[0] = writer.finish();
}

// FarmHash's Fingerprint64, for keys of 4 to 32 bytes.
class Fingerprint {
 public:
  static constexpr int64_t kLongestKey = 32;

  static uint64_t of(const std::byte* key, int64_t size) {
    const uint64_t factor = kPrimes[2] + 2 * size;
    const std::byte* end = key + size;
    if (size < 8) return mix(size + (read<uint32_t>(key) << 3), read<uint32_t>(end - 4), factor);
    const uint64_t first = read<uint64_t>(key), last = read<uint64_t>(end - 8);
    if (size <= 16) {
      const uint64_t head = first + kPrimes[2];
      return mix(std::rotr(last, 37) * factor + head, (std::rotr(head, 25) + last) * factor, factor);
    }
    const uint64_t head = first * kPrimes[1], second = read<uint64_t>(key + 8), tail = last * factor;
    return mix(std::rotr(head + second, 43) + std::rotr(tail, 30) + read<uint64_t>(end - 16) * kPrimes[2],
               head + std::rotr(second + kPrimes[2], 18) + tail, factor);
  }

 private:
  static constexpr uint64_t kPrimes[] = {0xc3a5c85c97cb3127, 0xb492b66fbe98f273, 0x9ae16a3b2f90404f};

  template <class T>
  static uint64_t read(const std::byte* bytes) {
    T value = 0;
    std::memcpy(&value, bytes, sizeof(value));
    return value;
  }
  static uint64_t mix(uint64_t a, uint64_t b, uint64_t factor) {
    const auto stir = [&](uint64_t value) { return (value * factor) ^ (value * factor >> 47); };
    return stir(b ^ stir(a ^ b)) * factor;
  }
};

void infer_lsh_projection(const Inference& rule) {
  expect_dtype(rule, 0, {DType::kFloat32});
  expect_dtype(rule, 2, {DType::kFloat32});
  rule.set_dtype(0, DType::kInt32);
  const Shape seeds = shape_of_rank(rule, 0, 2);
  require(seeds[1] <= 32, "a hash has {} bits, more than 32", seeds[1]);
  rule.set_shape(0, {rule.node.integer("sparse") != 0 ? seeds[0] : size_product(seeds[0], seeds[1])});
  if (!rule.type(1).ranked) return;
  require(rule.rank(1) > 0 && rule.shape(1)[0] != 0, "{} has no features", rule.mention(1));
  expect_shape(rule, 2, {rule.shape(1)[0]});
  constexpr int64_t kLongestFeature = Fingerprint::kLongestKey - sizeof(float);
  if (element_count(std::span(rule.shape(1)).subspan(1)) > kLongestFeature / dtype_size(rule.type(1).dtype))
    unsupported("features of more than {} bytes are not supported", kLongestFeature);
}

void evaluate_lsh_projection(const Evaluation& call) {
  const TensorRef seeds = call.input(0), features = call.input(1);
  const float* weights = call.node.input(2) == kNone ? nullptr : call.input(2).as<float>();
  const int64_t count = features.shape()[0], feature_bytes = features.bytes() / count,
                bits = seeds.shape()[1];
  const auto bit_for = [&](float seed) {
    std::byte key[Fingerprint::kLongestKey];
    std::memcpy(key, &seed, sizeof(seed));
    double score = 0;
    for (int64_t i = 0; i < count; ++i) {
      std::copy_n(features.as<std::byte>() + i * feature_bytes, feature_bytes, key + sizeof(seed));
      const auto hash =
          static_cast<double>(static_cast<int64_t>(Fingerprint::of(key, sizeof(seed) + feature_bytes)));
      score += weights != nullptr ? weights[i] * hash : hash;
    }
    count_work(count);
    return score > 0;
  };
  const bool is_sparse = call.node.integer("sparse") != 0;
  auto* result = call.output(0).as<int32_t>();
  for (int64_t hash = 0; hash < seeds.shape()[0]; ++hash) {
    uint64_t signature = hash;
    for (int64_t i = hash * bits; i < (hash + 1) * bits; ++i) {
      const bool bit = bit_for(seeds.as<float>()[i]);
      signature = signature << 1 | bit;
      if (!is_sparse) result[i] = bit;
    }
    if (is_sparse) result[hash] = static_cast<int32_t>(signature);
  }
}

constexpr OpDef kTextFeaturesOps[] = {
    {.op = Op::kSkipGram,
     .summary =
         "The runs of `ngram_size` words in the first string, which may skip up to `max_skip_size` words "
         "at each step. With `include_all_ngrams`, the shorter runs too.",
     .attributes = "ngram_size:int max_skip_size:int include_all_ngrams:int",
     .flags = kTakesStrings,
     .infer = infer_skip_gram,
     .evaluate_dynamic = evaluate_skip_gram},
    {.op = Op::kLshProjection,
     .summary =
         "Of hashes x bits seeds, features and their weights: for each seed, whether the weighted sum of "
         "the features' FarmHash fingerprints is positive. With `sparse`, each hash's bits and its "
         "number form one integer.",
     .inputs = {2, 3},
     .attributes = "sparse:int",
     .infer = infer_lsh_projection,
     .evaluate = evaluate_lsh_projection,
     .flops =
         [](const Graph& graph, const Node& node) {
           constexpr double kPerHash = 20;
           return kPerHash * static_cast<double>(graph.type(node.inputs[0]).count()) *
                  static_cast<double>(graph.type(node.inputs[1]).shape[0]);
         }},
};

}  // namespace

std::span<const OpDef> text_features_ops() { return kTextFeaturesOps; }

}  // namespace marquet
