#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "marquet/model.hpp"

namespace marquet {

namespace decoding {
class Conversation;
}

struct GenerateOptions {
  // By default it goes on until a stop token, or until the conversation is full, which is an error.
  std::optional<int64_t> max_tokens{};
  double temperature = 0;  // 0 always picks the likeliest token.
  int64_t top_k = 0;       // Picks among this many of the likeliest, or among all for 0,
  double top_p = 1;        // and of those among the fewest that have this share of their probability.
  // The same seed and logits give the same tokens on every platform. By default it is random.
  std::optional<uint64_t> seed{};
  // Tokens that end it. They are neither returned nor added to the conversation.
  std::vector<int64_t> stop{};
};

// The tokens that follow a prompt, one at a time. It keeps its conversation alive, and may be dropped early.
class MARQUET_API Generation {
 public:
  Generation(Generation&&) noexcept;
  Generation& operator=(Generation&&) noexcept;
  ~Generation();

  // Adds a token to the conversation and returns it, or returns none at the end. Throws LimitExceeded if the
  // conversation is full, and InvalidInput if something else has changed it meanwhile.
  std::optional<int64_t> next(const std::function<bool()>& cancelled = {});

 private:
  friend class Decoder;
  struct Impl;
  explicit Generation(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

// One conversation with a language model, from Model::decoder. It keeps its model alive, and its calls take
// turns. It holds all prompts and all tokens that were generated, so a call that throws adds nothing else.
// `cancelled` is as in RunOptions.
class MARQUET_API Decoder {
 public:
  Decoder(Decoder&&) noexcept = default;
  Decoder& operator=(Decoder&&) noexcept = default;

  // Adds tokens, and returns the logits that follow the last as a vector of float32.
  Tensor feed(std::span<const int64_t> tokens, const std::function<bool()>& cancelled = {});
  // Adds a prompt, and returns the tokens that follow it. `on_token` gets each at once, and ends the
  // generation by returning false.
  std::vector<int64_t> generate(std::span<const int64_t> prompt, const GenerateOptions& options = {},
                                const std::function<bool(int64_t token)>& on_token = {},
                                const std::function<bool()>& cancelled = {});
  // The same, for a caller that asks for each token. The prompt has run when it returns.
  Generation start(std::span<const int64_t> prompt, const GenerateOptions& options = {},
                   const std::function<bool()>& cancelled = {});

  int64_t length() const;
  // The caller's or the model's own, whichever is less. None if neither has one.
  std::optional<int64_t> max_length() const;
  // Keeps only the first `length` tokens.
  void rewind(int64_t length, const std::function<bool()>& cancelled = {});
  void reset(const std::function<bool()>& cancelled = {});

 private:
  friend class Model;
  explicit Decoder(std::shared_ptr<decoding::Conversation> conversation)
      : conversation_(std::move(conversation)) {}
  std::shared_ptr<decoding::Conversation> conversation_;
};

}  // namespace marquet
