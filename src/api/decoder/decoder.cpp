#include "marquet/decoder.hpp"

#include <algorithm>

#include "api/decoder/conversation.hpp"
#include "api/decoder/lookups.hpp"
#include "api/decoder/sampler.hpp"
#include "base/interruption.hpp"

namespace marquet {
namespace {

using decoding::Conversation;

template <class Work>
auto decoding_with(Conversation& conversation, const std::function<bool()>& cancelled, Work work) {
  return Interruption::during("decoding", 0, cancelled,
                              [&] { return work(Conversation::Access(conversation)); });
}

void refuse_empty(std::span<const int64_t> tokens) {
  if (tokens.empty())
    fail(Fault::kInvalidInput, "the prompt is empty, but a decoder needs at least one token");
}

}  // namespace

struct Generation::Impl {
  std::shared_ptr<Conversation> conversation;
  decoding::Sampler sampler;
  std::vector<int64_t> stop;
  int64_t tokens_left;
  uint64_t revision = 0;
  Tensor logits{};  // For the next token, if they are known.

  std::optional<int64_t> next(const Conversation::Access& access) {
    if (tokens_left == 0) return std::nullopt;
    if (access.revision() != revision)
      fail(Fault::kInvalidInput, "the conversation has changed since this generation's last token");
    if (!logits.has_value()) logits = access.feed({});
    // A head may have more columns than the embedding has rows.
    const int64_t token =
        sampler.pick(logits.data<float>().first(std::min(logits.count(), conversation->vocabulary())));
    if (std::ranges::count(stop, token) > 0) {
      tokens_left = 0;
      return std::nullopt;
    }
    access.append(token);
    revision = access.revision();
    logits = {};
    --tokens_left;
    return token;
  }
};

Generation::Generation(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Generation::Generation(Generation&&) noexcept = default;
Generation& Generation::operator=(Generation&&) noexcept = default;
Generation::~Generation() = default;

std::optional<int64_t> Generation::next(const std::function<bool()>& cancelled) {
  return decoding_with(*impl_->conversation, cancelled,
                       [&](const Conversation::Access& access) { return impl_->next(access); });
}

Tensor Decoder::feed(std::span<const int64_t> tokens, const std::function<bool()>& cancelled) {
  refuse_empty(tokens);
  return decoding_with(*conversation_, cancelled, [&](const Conversation::Access& access) {
    access.check(tokens, 0);
    return access.feed(tokens);
  });
}

Generation Decoder::start(std::span<const int64_t> prompt, const GenerateOptions& options,
                          const std::function<bool()>& cancelled) {
  const int64_t most = options.max_tokens.value_or(decoding::kNoLimit);
  if (most < 0) fail(Fault::kInvalidInput, "max_tokens must not be negative, but is {}", most);
  for (const int64_t token : options.stop) {
    if (token >= 0 && token < conversation_->vocabulary()) continue;
    fail(Fault::kInvalidInput, "stop token {} is outside the vocabulary, whose ids are 0 to {}", token,
         conversation_->vocabulary() - 1);
  }
  auto impl = std::make_unique<Generation::Impl>(Generation::Impl{.conversation = conversation_,
                                                                  .sampler = decoding::Sampler(options),
                                                                  .stop = options.stop,
                                                                  .tokens_left = most});
  decoding_with(*conversation_, cancelled, [&](const Conversation::Access& access) {
    if (conversation_->length() == 0) refuse_empty(prompt);
    access.check(prompt, most > 0 ? 1 : 0);
    impl->logits = access.feed(prompt);
    impl->revision = access.revision();
  });
  return Generation(std::move(impl));
}

std::vector<int64_t> Decoder::generate(std::span<const int64_t> prompt, const GenerateOptions& options,
                                       const std::function<bool(int64_t)>& on_token,
                                       const std::function<bool()>& cancelled) {
  Generation generation = start(prompt, options, cancelled);
  std::vector<int64_t> tokens;
  while (const std::optional<int64_t> token = generation.next(cancelled)) {
    tokens.push_back(*token);
    if (on_token && !on_token(*token)) break;
  }
  return tokens;
}

int64_t Decoder::length() const { return conversation_->length(); }

std::optional<int64_t> Decoder::max_length() const {
  const int64_t most = conversation_->max_length();
  return most == decoding::kNoLimit ? std::nullopt : std::optional(most);
}

void Decoder::rewind(int64_t length, const std::function<bool()>& cancelled) {
  Interruption::during("rewinding", 0, cancelled, [&] { conversation_->rewind(length); });
}

void Decoder::reset(const std::function<bool()>& cancelled) { rewind(0, cancelled); }

}  // namespace marquet
