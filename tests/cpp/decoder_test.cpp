// The decoder's C++ and C interfaces. tests/python/test_decoder.py has the kinds of model.

#include <gtest/gtest.h>

#include <numeric>
#include <thread>

#include "api/c/c_api.hpp"
#include "marquet/marquet.hpp"

namespace marquet {
namespace {

using Tokens = std::vector<int64_t>;
constexpr int64_t kVocabulary = 11;

// Its cache holds the ids. The likeliest next token is their sum plus the input "shift", modulo the
// vocabulary.
Model summing_model() {
  Builder builder;
  std::vector<float> identity(kVocabulary * kVocabulary);
  for (int64_t i = 0; i < kVocabulary; ++i) identity[i * (kVocabulary + 1)] = 1;
  const Symbol ids = builder.input("input_ids", DType::kInt64, {1, -1});
  const Symbol past = builder.input("past", DType::kInt64, {1, -1});
  const Symbol shift = builder.input("shift", DType::kInt64, {1});
  const Symbol present = builder.op("Concat", {past, ids}, {{"axis", 1}});
  const Symbol sum = builder.op("Add", {builder.op("ReduceSum", {present}), shift});
  const Symbol next = builder.op("Mod", {sum, builder.constant(TensorView(DType::kInt64, &kVocabulary, {}))});
  builder.output(
      "logits",
      builder.op("Gather", {builder.constant(TensorView(identity, {kVocabulary, kVocabulary})), next}));
  builder.output("present", present);
  return Model::build(builder);
}

Tokens continuation(const Tokens& prompt, int64_t count, int64_t shift = 0) {
  Tokens tokens;
  for (int64_t sum = std::reduce(prompt.begin(), prompt.end()); std::ssize(tokens) < count;
       sum += tokens.back())
    tokens.push_back((sum + shift) % kVocabulary);
  return tokens;
}

Decoder decoder_of(const Model& model, int64_t shift = 0, std::optional<int64_t> max_length = {}) {
  return model.decoder(
      {.max_length = max_length, .inputs = {{"shift", TensorView(DType::kInt64, &shift, {1})}}});
}

TEST(Decoder, FeedsGeneratesAndRewinds) {
  Decoder decoder = decoder_of(summing_model());
  EXPECT_EQ(decoder.max_length(), std::nullopt);
  const Tensor logits = decoder.feed(Tokens{1, 2});
  EXPECT_EQ(logits.shape(), Shape{kVocabulary});
  EXPECT_EQ(decoder.generate(Tokens{4}, {.max_tokens = 9}), continuation({1, 2, 4}, 9));
  EXPECT_EQ(logits.data<float>()[3], 1);
  EXPECT_EQ(decoder.length(), 12);
  decoder.rewind(1);
  EXPECT_EQ(decoder.generate(Tokens{1}, {.stop = {5}}), (Tokens{2, 4, 8}));
  decoder.reset();
  EXPECT_EQ(decoder.length(), 0);
}

TEST(Decoder, ACallbackMayUseTheDecoderAndEndTheGeneration) {
  Decoder decoder = decoder_of(summing_model());
  EXPECT_EQ(decoder.generate(Tokens{1}, {}, [&](int64_t) { return decoder.length() < 4; }),
            (Tokens{1, 2, 4}));
  EXPECT_THROW(decoder.generate(Tokens{1}, {}, [&](int64_t) { return decoder.feed(Tokens{1}).has_value(); }),
               InvalidInput);
}

TEST(Decoder, ACacheOutgrowsItsFirstBufferAndIsCutBack) {
  Decoder decoder = decoder_of(summing_model());
  Tokens tokens(9000, 3);
  decoder.feed(tokens);
  decoder.rewind(4000);
  tokens.resize(4001);
  EXPECT_EQ(decoder.generate(Tokens{3}, {.max_tokens = 3}), continuation(tokens, 3));
}

TEST(Decoder, APromptThatIsCancelledAnywhereChangesNothing) {
  Decoder decoder = decoder_of(summing_model());
  decoder.feed(Tokens{1, 2});
  const Tokens prompt(1200, 7);
  for (int patience = 0;; ++patience) {
    int asked = 0;
    try {
      decoder.feed(prompt, [&] { return asked++ == patience; });
      EXPECT_GT(patience, 3);
      break;
    } catch (const Cancelled&) {
      ASSERT_EQ(decoder.length(), 2);
      ASSERT_EQ(decoder.generate(Tokens{4}, {.max_tokens = 2}), continuation({1, 2, 4}, 2));
      decoder.rewind(2);
    }
  }
  EXPECT_EQ(decoder.length(), 1202);
}

TEST(Decoder, ACallFromInsideAnotherIsRefused) {
  Decoder decoder = decoder_of(summing_model());
  EXPECT_THROW(decoder.feed(Tokens{1}, [&] { return decoder.feed(Tokens{2}).has_value(); }), InvalidInput);
  EXPECT_EQ(decoder.length(), 0);
}

TEST(Decoder, ConversationsRunAtOnce) {
  const Model model = summing_model();
  std::vector<std::jthread> threads;
  for (const int64_t shift : {0, 1, 2, 3}) {
    threads.emplace_back([&model, shift] {
      EXPECT_EQ(decoder_of(model, shift).generate(Tokens{1}, {.max_tokens = 200}),
                continuation({1}, 200, shift));
    });
  }
}

TEST(Decoder, FromC) {
  marquet_decoder* decoder = nullptr;
  int is_cancelled = 0;
  {
    const marquet_model model{summing_model()};
    EXPECT_EQ(marquet_model_decoder(&model, nullptr, &decoder), MARQUET_INVALID_INPUT);
    const int64_t shift = 0;
    const marquet_tensors inputs{.bindings = {{"shift", TensorView(DType::kInt64, &shift, {1})}}, .kept = {}};
    marquet_decoder_options options{.size = 1,
                                    .max_length = 8,
                                    .inputs = &inputs,
                                    .cancelled = [](void* flag) { return *static_cast<int*>(flag); },
                                    .user = &is_cancelled};
    EXPECT_EQ(marquet_model_decoder(&model, &options, &decoder), MARQUET_INVALID_INPUT);
    options.size = sizeof options;
    ASSERT_EQ(marquet_model_decoder(&model, &options, &decoder), MARQUET_OK) << marquet_last_error();
  }
  EXPECT_EQ(marquet_decoder_max_length(decoder), 8);

  const int64_t prompt[] = {1, 2, kVocabulary};
  const float* logits = nullptr;
  size_t count = 0;
  ASSERT_EQ(marquet_decoder_feed(decoder, prompt, 2, &logits, &count), MARQUET_OK);
  EXPECT_EQ(count, kVocabulary);
  EXPECT_EQ(marquet_decoder_feed(decoder, prompt, 3, &logits, &count), MARQUET_INVALID_INPUT);
  EXPECT_EQ(marquet_decoder_feed(decoder, nullptr, 1, nullptr, nullptr), MARQUET_INVALID_INPUT);
  is_cancelled = 1;
  EXPECT_EQ(marquet_decoder_feed(decoder, prompt, 1, nullptr, nullptr), MARQUET_CANCELLED);
  is_cancelled = 0;
  EXPECT_EQ(logits[3], 1);

  Tokens tokens;
  const auto collect = [](void* list, int64_t token) {
    static_cast<Tokens*>(list)->push_back(token);
    return 1;
  };
  EXPECT_EQ(marquet_decoder_generate(decoder, prompt, 1, nullptr, collect, &tokens), MARQUET_LIMIT_EXCEEDED);
  EXPECT_EQ(tokens, continuation({1, 2, 1}, 5));
  EXPECT_EQ(marquet_decoder_length(decoder), 8);
  EXPECT_EQ(marquet_decoder_rewind(decoder, 9), MARQUET_INVALID_INPUT);

  const uint64_t seed = 5;
  const marquet_generate_options options{.size = sizeof options,
                                         .max_tokens = 6,
                                         .temperature = 2,
                                         .top_k = 9,
                                         .top_p = 0.9,
                                         .seed = &seed,
                                         .stop = prompt,
                                         .stop_count = 1};
  tokens.clear();
  EXPECT_EQ(marquet_decoder_reset(decoder), MARQUET_OK);
  EXPECT_EQ(marquet_decoder_generate(decoder, prompt, 2, &options, collect, &tokens), MARQUET_OK);
  EXPECT_EQ(
      tokens,
      decoder_of(summing_model())
          .generate(
              Tokens{1, 2},
              {.max_tokens = 6, .temperature = 2, .top_k = 9, .top_p = 0.9, .seed = seed, .stop = {1}}));
  EXPECT_EQ(marquet_decoder_rewind(decoder, 1), MARQUET_OK);
  EXPECT_EQ(marquet_decoder_generate(
                decoder, prompt, 1, nullptr, [](void*, int64_t) { return 0; }, nullptr),
            MARQUET_OK);
  EXPECT_EQ(marquet_decoder_length(decoder), 3);
  marquet_decoder_free(decoder);
}

}  // namespace
}  // namespace marquet
